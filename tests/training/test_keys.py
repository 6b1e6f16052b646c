"""Keys that change what is learned, or on what."""

import numpy as np
import pytest
import torch
from detectron2.utils.events import EventStorage

from irisrcnn import IrisError
from irisrcnn.modeling import precision
from irisrcnn.modeling.checkpoints import create_model
from irisrcnn.modeling.config import load_config
from irisrcnn.modeling.weights import load_initial_weights
from irisrcnn.training.launch import launch_processes
from irisrcnn.training.stages import enter_stage
from irisrcnn.training.trainer import Trainer
from tests.configs import small_config
from tests.helpers import load_image


def draw_samples(eyes, directory, settings, count=12):
    samples = Trainer(small_config("paper", eyes, directory, settings)).samples
    return [samples[number] for number in range(count)]


def test_a_vertical_flip_turns_image_and_mask(tmp_path, eyes):
    pairs = {
        load_image(file)[::step].tobytes(): (
            step,
            load_image(eyes / "masks" / file.name)[::step] > 0,
        )
        for file in (eyes / "images").iterdir()
        for step in (1, -1)
    }
    steps = set()
    for item in draw_samples(eyes, tmp_path, {"INPUT.RANDOM_FLIP": "vertical"}):
        step, mask = pairs[item["image"][0].numpy().tobytes()]
        assert np.array_equal(item["instances"].gt_masks.tensor[0], mask)
        steps.add(step)
    assert steps == {1, -1}


@pytest.mark.parametrize(
    ("kind", "size", "min_shape", "max_shape"),
    [
        ("relative", [0.5, 0.75], (48, 96), (48, 96)),
        ("relative_range", [0.5, 0.75], (48, 96), (96, 128)),
        ("absolute", [40, 500], (40, 128), (40, 128)),
        ("absolute_range", [40, 60], (40, 40), (60, 60)),
    ],
)
def test_crops_have_detectron2s_sizes(tmp_path, eyes, kind, size, min_shape, max_shape):
    crop = {"INPUT.CROP.ENABLED": True, "INPUT.CROP.TYPE": kind, "INPUT.CROP.SIZE": size}
    shapes = np.array([item["image"].shape[1:] for item in draw_samples(eyes, tmp_path, crop)])
    assert (shapes >= min_shape).all() and (shapes <= max_shape).all()
    assert (len(np.unique(shapes, axis=0)) > 1) == (min_shape != max_shape)


def test_freeze_at_holds_in_every_stage(tmp_path):
    model = create_model(small_config("paper", "none", tmp_path, {"MODEL.BACKBONE.FREEZE_AT": 4}))
    for stage in ("res4+", "all"):
        enter_stage(model, stage)
        resnet = model.backbone.bottom_up.named_parameters()
        assert {name.split(".")[0] for name, weight in resnet if weight.requires_grad} == {"res5"}


@pytest.mark.parametrize("encoder", ["mobilenetv2_050", "mobilenetv3_small_050"])
def test_other_encoders_learn(tmp_path, eyes, encoder):
    trainer = Trainer(small_config("compact", eyes, tmp_path, {"MODEL.COMPACT.ENCODER": encoder}))
    trainer.run_step(trainer.start_stage("all"), next(trainer.iterate_batches()))
    # DDP would stop at a weight that gets no gradient.
    assert all(weight.grad is not None for weight in trainer.model.parameters())


def test_imagenet_weights_must_be_the_encoders():
    cfg = load_config("compact", ["MODEL.WEIGHTS", "timm://mobilenetv2_050"])
    with pytest.raises(IrisError, match=r"MODEL\.COMPACT\.ENCODER"):
        load_initial_weights(create_model(cfg), cfg)


def test_mixed_precision_leaves_boxes_unrounded(tmp_path, eyes, monkeypatch):
    monkeypatch.setattr(precision, "_has_bfloat16", lambda device: True)
    trainer, types = (
        Trainer(small_config("paper", eyes, tmp_path, {"SOLVER.AMP.ENABLED": True})),
        [],
    )
    heads = trainer.model.roi_heads
    for align in (*heads.box_pooler.level_poolers, *heads.mask_pooler.level_poolers):
        align.register_forward_pre_hook(lambda _, inputs: types.append(inputs[0].dtype))
    with EventStorage():
        trainer.run_step(trainer.start_stage("all"), next(trainer.iterate_batches()))
    assert set(types) == {torch.float32}


def test_several_processes_never_share_one_named_gpu():
    with pytest.raises(IrisError, match="CUDA_VISIBLE_DEVICES"):
        launch_processes(print, "cuda:0", process_count=2)
