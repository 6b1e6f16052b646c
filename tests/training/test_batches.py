"""The compact model's fixed-size batches, their replay, and a step that never reads the device."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from irisrcnn import IrisError
from irisrcnn.core.resampling import resize_image
from irisrcnn.data.annotations import Annotation, IrisLabel
from irisrcnn.modeling.checkpoints import create_model
from irisrcnn.modeling.compact.batches import crop_frames, mirror_batch, shrink_frames
from irisrcnn.modeling.compact.roi_losses import crop_targets
from irisrcnn.modeling.fcn import MaskBatch
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.synthesis.composer import create_rendered_scene
from irisrcnn.synthesis.rendering import render_eye
from irisrcnn.synthesis.scene import Scene
from irisrcnn.training.gradients import build_gradient_function
from irisrcnn.training.loading import collate_samples, count_workers, iterate_batches
from irisrcnn.training.targets import build_sample
from irisrcnn.training.trainer import Trainer
from tests.configs import small_config
from tests.helpers import compute_f1

REPLAY = {"DATALOADER.REPLAY.DRAWS_PER_FRAME": 4, "DATALOADER.REPLAY.CAPACITY": 4}


def build_batch(scenes, cfg):
    rng = np.random.default_rng(0)
    return collate_samples(
        [build_sample(scene, cfg, build_model_info(cfg), rng) for scene in scenes]
    )


@pytest.mark.parametrize("mirrored", [False, True])
def test_roi_targets_match_the_cropped_pixels(tmp_path, mirrored):
    scenes = [
        create_rendered_scene(render_eye(seed, radius=0.17, center=(0.4, 0.5))) for seed in range(4)
    ]
    scenes = [scene.with_image(scene.annotation.labels * np.uint8(80)) for scene in scenes]
    batch = build_batch(scenes, small_config("compact", "unused", tmp_path))
    batch = mirror_batch(batch) if mirrored else batch
    windows = batch.boxes[:, 0] + torch.tensor([-0.05, -0.02, 0.03, 0.06])
    labels = (crop_frames(batch.frames, windows, 48)[:, 0] / 80).numpy()
    targets = crop_targets(batch, windows, torch.ones(4), 48)
    assert compute_f1(targets.layers[:, 1].numpy() > 0.5, labels > 1.5) > 97
    for outline, label_image in zip(targets.outlines[:, 0], labels, strict=True):
        pupil_center = (np.argwhere(label_image > 2.5).mean(axis=0)[::-1] + 0.5) / 48
        assert outline.mean(dim=0).numpy() == pytest.approx(pupil_center, abs=0.02)


def test_thumbnails_are_those_of_inference(eye):
    frames = torch.tensor(eye.image)[None, None].float()
    expected = resize_image(eye.image, (64, 48))
    assert np.abs(shrink_frames(frames, (64, 48))[0, 0].numpy() - expected).max() < 2


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("compact", REPLAY), ("compact", {"MODEL.COMPACT.WHOLE_SHAPES": False}), ("fcn", {})],
)
def test_a_step_has_static_shapes_and_reads_no_tensor(tmp_path, eye, kind, settings):
    cfg = small_config(kind, "unused", tmp_path, settings)
    batch = build_batch([create_rendered_scene(eye), Scene.without_iris(eye.image)], cfg)
    model = create_model(cfg).train()
    # A fake tensor has no values, so a host read or a data-dependent shape raises an error.
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake_batch = batch._make(map(mode.from_tensor, batch))
        losses = build_gradient_function(model, cfg)(fake_batch)
        with pytest.raises(DataDependentOutputException):
            losses["loss_mask"].item()
    # DDP stops at a parameter that gets no gradient.
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_a_batch_without_irises_has_finite_gradients(tmp_path, eye):
    cfg = small_config("compact", "unused", tmp_path)
    model = create_model(cfg).train()
    build_gradient_function(model, cfg)(build_batch([Scene.without_iris(eye.image)] * 2, cfg))
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_too_many_irises_are_refused(tmp_path, eye):
    annotation = Annotation(eye.mask.shape, (IrisLabel.from_mask(eye.mask),) * 65)
    with pytest.raises(IrisError, match="65 irises"):
        build_batch([Scene(eye.image, annotation)], small_config("compact", "unused", tmp_path))


@pytest.mark.parametrize("kind", ["compact", "paper"])
def test_workers_give_the_same_batch(tmp_path, eyes, kind):
    configs = (small_config(kind, eyes, tmp_path, {"DATALOADER.NUM_WORKERS": n}) for n in (0, 1))
    direct, transferred = (next(Trainer(cfg).iterate_batches()) for cfg in configs)
    if kind == "paper":
        direct, transferred = direct[1]["image"], transferred[1]["image"]
        assert not transferred.is_shared()
    torch.testing.assert_close(direct, transferred, rtol=0, atol=0)


def test_workers_are_automatic_only_on_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    cfg = small_config("compact", "unused", tmp_path)
    assert count_workers(cfg, torch.device("cpu")) == 0
    assert count_workers(cfg, torch.device("cuda")) >= 1


def test_replay_draws_only_the_newest_frames(tmp_path):
    cfg = small_config("compact", "unused", tmp_path, REPLAY | {"SOLVER.MAX_ITER": 16})
    samples = [MaskBatch(*torch.full((3,), index)) for index in range(10)]
    drawn = set()
    for step, batch in enumerate(iterate_batches(samples, cfg, torch.device("cpu"), 0)):
        step_indices = set(batch.images.tolist())
        oldest = step // 4 * 2
        assert step_indices <= set(range(oldest, oldest + 4))
        drawn |= step_indices
    assert len(drawn) >= 8
