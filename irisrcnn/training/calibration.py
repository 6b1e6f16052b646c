"""Calibrating the ellipses' confidences, on subjects that the model was not trained on."""

import logging
import math
from collections.abc import Iterator
from itertools import tee
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.data.annotations import IrisLabel
from irisrcnn.data.samples import Dataset
from irisrcnn.eye.results import Iris
from irisrcnn.inference.streaming import segment_images
from irisrcnn.modeling import checkpoints
from irisrcnn.modeling.compact.shapes import ELLIPSE_TOLERANCES
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.synthesis.scene import Scene
from irisrcnn.training.samples import TrainingSamples
from irisrcnn.training.stages import Schedule

# The fraction of frames that are synthesized as in training, to supply the incorrect ellipses that
# Platt scaling needs. The others are dataset images without augmentation.
_COMPOSED_FRACTION = 0.3
# The L2 penalty toward slope 1 and offset 0, which matters if few ellipses are incorrect.
_RIDGE_WEIGHT = 1.0
logger = logging.getLogger(__name__)


def calibrate_run(cfg: CfgNode, schedule: Schedule, datasets: list[Dataset]) -> None:
    """Fit Platt scaling to the final outputs of the run's best checkpoint, and save it there.

    TEST.CALIBRATION_FRAMES frames are drawn equally from the validation `datasets`.
    """
    if not cfg.TEST.CALIBRATION_FRAMES or not cfg.MODEL.COMPACT.WHOLE_SHAPES:
        return
    path = Path(cfg.OUTPUT_DIR, checkpoints.BEST_CHECKPOINT)
    model, info = checkpoints.restore_model(path, cfg.MODEL.DEVICE)
    real_cfg = cfg.clone()
    real_cfg.DATASETS.TRAIN_SHARES = (1,) * len(datasets)
    # The model was trained on the renderer's eyes, so they would make it overconfident.
    real_cfg.INPUT.SCENES.update(RENDERED_SHARE=0.0, NEGATIVE_SHARE=0.0)
    scenes = _draw_scenes(TrainingSamples(real_cfg, info, schedule, datasets), cfg)
    calibration = model.shapes.calibration
    # The weights may carry the calibration of the model that they started from.
    calibration[0], calibration[1] = 1, 0
    scenes, input_scenes = tee(scenes)
    results = segment_images(TorchNetwork(model, info), (scene.image for scene in input_scenes))
    rows: list[np.ndarray] = []
    for scene, result in zip(scenes, results, strict=True):
        rows += _check_scene(result.irises, scene)
    confidences, correct, decidable = torch.tensor(np.array(rows)).float().view(-1, 2, 3).unbind(2)
    calibration.copy_(fit_platt_scaling(confidences.logit(1e-6), correct, decidable))
    logger.info("calibrated the confidences on %d irises", len(rows))
    step = checkpoints.read_checkpoint(path)["step"]
    checkpoints.save_checkpoint(path, model, cfg, info, step=step)


def _draw_scenes(samples: TrainingSamples, cfg: CfgNode) -> Iterator[Scene]:
    for index in range(cfg.TEST.CALIBRATION_FRAMES):
        rng = np.random.default_rng([cfg.SEED, index])
        if cfg.INPUT.SCENES.ENABLED and rng.random() < _COMPOSED_FRACTION:
            yield samples.composer.compose_frame(index, rng)
        else:
            yield samples.draw_real_scene(rng)


def _check_scene(irises: list[Iris], scene: Scene) -> Iterator[np.ndarray]:
    """Per detection on a labelled iris, 2 x 3 values: for the pupil and the limbus, the confidence,
    whether the ellipse is correct, and whether the label can decide that."""
    for iris in irises:
        for label in scene.annotation.irises:
            if (label.disc[iris.mask] > 127).mean() > 0.5:
                yield _check_iris(iris, label)


def _check_iris(iris: Iris, label: IrisLabel) -> np.ndarray:
    tolerances = ELLIPSE_TOLERANCES
    pupil, limbus = iris.pupil_estimate, iris.limbus_estimate
    disc_area = label.disc.sum() / 255
    diameter = 2 * math.sqrt(disc_area / math.pi)
    if label.limbus is not None:
        diameter = 2 * Ellipse.from_outline(label.limbus).radius

    def is_correct(ellipse: Ellipse | None, outline: np.ndarray | None, tolerance: float) -> bool:
        if ellipse is None or outline is None:
            return False
        expected = Ellipse.from_outline(outline)
        is_centered = math.dist(ellipse.center, expected.center) < tolerances.center * diameter
        return is_centered and abs(ellipse.radius / expected.radius - 1) < tolerance

    pupil_correct = is_correct(pupil.ellipse, label.pupil, tolerances.pupil_radius)
    if pupil_correct and label.pupil is not None:
        pupil_area = math.pi * Ellipse.from_outline(label.pupil).radius ** 2
        visible_area = disc_area - label.visible.sum() / 255
        pupil_correct = visible_area > tolerances.min_visible_pupil * pupil_area
    limbus_correct = is_correct(limbus.ellipse, label.limbus, tolerances.limbus_radius)
    return np.array(
        [
            [
                pupil.confidence,
                pupil_correct,
                label.pupil is not None or not label.is_pupil_visible,
            ],
            [limbus.confidence, limbus_correct, label.limbus is not None],
        ]
    )


def fit_platt_scaling(logits: Tensor, correct: Tensor, weights: Tensor) -> Tensor:
    """Fit a logistic regression of `correct` on `logits`, separately for each of M columns.

    Args:
        logits: N x M uncalibrated logits.
        correct: N x M targets, 0 or 1.
        weights: N x M loss weights; 0 excludes an entry.

    Returns:
        2 x M: the slopes, then the offsets.
    """
    identity = torch.stack([logits.new_ones(logits.shape[1]), logits.new_zeros(logits.shape[1])])
    fit = identity.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([fit], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        scaled = logits * fit[0] + fit[1]
        entropy = F.binary_cross_entropy_with_logits(scaled, correct, weights, reduction="sum")
        total = entropy + _RIDGE_WEIGHT * (fit - identity).square().sum()
        total.backward()
        return total

    optimizer.step(compute_loss)
    return fit.detach()
