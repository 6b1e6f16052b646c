"""Interpolating retuned weights toward the base model, to limit the F1 lost on other eyes.

Replay cannot fully confine a labelling convention, such as a tighter outline, to the new sensor. As
the weights move linearly toward the base weights, the F1 lost on other eyes decreases faster than
the F1 gained on the new sensor.
"""

import logging
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from irisrcnn.evaluation.scoring import compute_iris_metrics
from irisrcnn.inference.streaming import segment_images
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.models.info import ModelInfo
from irisrcnn.synthesis.composer import create_rendered_scene
from irisrcnn.synthesis.rendering import render_varied_eye

# The largest accepted median F1 decrease on the rendered eyes, in percentage points. Images from
# real cameras lose about 1.5 times as much.
_MAX_F1_LOSS = 0.3
# The fractions of the weight change that are tried, in this order.
_KEPT_FRACTIONS = (1, 0.85, 0.7, 0.6, 0.5)
# Disjoint from the seeds of the replayed eyes, and of those on which `retune` reports the cost.
_RENDER_SEEDS = range(1000, 1040)

logger = logging.getLogger(__name__)


class RenderedEyes:
    """Rendered eyes with the F1 that a `reference` model, described by `info`, reaches on them."""

    def __init__(self, reference: nn.Module, info: ModelInfo, seeds: Sequence[int] = _RENDER_SEEDS):
        self._scenes = [create_rendered_scene(render_varied_eye(seed)) for seed in seeds]
        self.reference_scores = self.score_model(reference, info)

    def score_model(self, model: nn.Module, info: ModelInfo) -> np.ndarray:
        """Return the F1 of `model` on each eye, in percent."""
        results = segment_images(TorchNetwork(model, info), (scene.image for scene in self._scenes))
        pairs = zip(results, self._scenes, strict=True)
        return np.array(
            [compute_iris_metrics(result.mask, scene.annotation)["f1"] for result, scene in pairs]
        )


def interpolate_weights(
    model: nn.Module, base: nn.Module, info: ModelInfo, eyes: RenderedEyes
) -> None:
    """Move `model` toward `base` in place, until its F1 on `eyes` is near the reference's.

    At least half of the change from `base` is kept.
    """
    for fraction, next_fraction in pairwise(_KEPT_FRACTIONS):
        if np.median(eyes.reference_scores - eyes.score_model(model, info)) <= _MAX_F1_LOSS:
            return
        logger.info(
            "other eyes lose too much F1; keeping %.0f%% of the change", 100 * next_fraction
        )
        with torch.no_grad():
            for weight, base_weight in zip(model.parameters(), base.parameters(), strict=True):
                weight.lerp_(base_weight, 1 - next_fraction / fraction)
