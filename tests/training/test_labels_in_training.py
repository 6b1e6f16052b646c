import numpy as np
import pytest
import torch
from detectron2.utils.events import EventStorage

from irisrcnn.core.regions import find_pupil_hole
from irisrcnn.data.annotations import Annotation, IrisLabel
from irisrcnn.modeling import checkpoints
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.synthesis.scene import Scene
from irisrcnn.training.loading import collate_samples
from irisrcnn.training.targets import build_sample
from irisrcnn.training.trainer import Trainer
from tests.configs import small_config


def test_an_unsplit_dataset_is_not_validated_on_what_it_trains_on(tmp_path, eyes):
    info = Trainer(small_config("fcn", f"{eyes}:all", tmp_path)).info
    assert (len(info.trained_on.images), len(info.validated_on.images)) == (24, 6)
    assert not set(info.trained_on.images) & set(info.validated_on.images)


@pytest.mark.parametrize("kind", ["paper", "fcn"])
@pytest.mark.parametrize("covered", [True, False])
def test_a_covered_pupil_is_not_learned_as_iris(tmp_path, kind, covered):
    distance = np.hypot(*np.mgrid[-48:48, -64:64])
    mask = (distance < 40) & (covered | (distance > 12))
    assert find_pupil_hole(mask).any() != covered
    scene = Scene(mask * np.uint8(99), Annotation(mask.shape, (IrisLabel.from_mask(mask),)))
    cfg = small_config(kind, "unused", tmp_path)
    torch.manual_seed(0)
    model, outputs = checkpoints.create_model(cfg).train(), []
    last = model.head if kind == "fcn" else model.roi_heads.mask_head.predictor
    last.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    item = build_sample(scene, cfg, build_model_info(cfg), np.random.default_rng(0))
    with EventStorage():
        (gradient,) = torch.autograd.grad(model(collate_samples([item]))["loss_mask"], outputs)
    center_row = gradient[:, 0, gradient.shape[2] // 2]
    assert bool(center_row[:, center_row.shape[1] // 2].any()) != covered
    assert center_row[:, 1].any()
