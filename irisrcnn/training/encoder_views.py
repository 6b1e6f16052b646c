"""The encoder's training data: each image frontal and off-axis, both sharp and degraded.

The irises come from the segmenter and not from the labels, so that the encoder learns to tolerate
the segmenter's errors.
"""

import logging
from dataclasses import dataclass, replace

import cv2
import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_name
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.parallel import map_ahead
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.data.eyes import get_iris_key
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.encoding.normalization import normalize_iris
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.synthesis.noise import log_uniform
from irisrcnn.synthesis.off_axis_recipes import OFF_AXIS, ORIGINAL, augment_scene
from irisrcnn.synthesis.scene import Scene

# The augmentations of each image: one original copy and three random off-axis copies.
_SUBSETS = (ORIGINAL, OFF_AXIS, OFF_AXIS, OFF_AXIS)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class View:
    """One augmented copy of an image, normalized.

    Attributes:
        eye: (subject, eye).
        fingerprint: The original image's fingerprint, which all of its views share.
        is_frontal: False for an off-axis copy.
        is_degraded: Whether blur, low contrast, noise and JPEG compression were applied.
        texture: `NormalizedIris.texture` as float16.
    """

    eye: tuple[str, str]
    fingerprint: str
    is_frontal: bool
    is_degraded: bool
    texture: np.ndarray


def make_views(dataset: Dataset, segmenter: Segmenter, seed: int, workers: int) -> list[View]:
    """Return up to eight views of each sample. Those that would give no code are left out."""

    def make_sample_views(sample: Sample) -> list[View]:
        rng = np.random.default_rng([seed, int(hash_name(sample.name), 16)])
        eye, views = get_iris_key(sample, dataset), []
        try:
            scene = Scene.without_iris(to_grey(read_image(sample.image)))
            fingerprint = sample.compute_fingerprint()
        except IrisError as error:
            logger.warning("%s (left out)", error)
            return []
        for subset in _SUBSETS:
            for iris in segmenter.segment(augment_scene(scene, subset, rng).scene.image).irises[:1]:
                degraded = replace(iris, grey=_degrade_image(iris.grey, max(iris.patch.shape), rng))
                for version in (iris, degraded):
                    normalized = normalize_iris(version.to_iris_image())
                    if not isinstance(normalized, str):
                        flags = subset == ORIGINAL, version is degraded
                        texture = normalized.texture.astype(np.float16)
                        views.append(View(eye, fingerprint, *flags, texture))
        return views

    views_by_sample = map_ahead(make_sample_views, dataset.samples, workers)
    progress = create_progress_bar(views_by_sample, "image", len(dataset.samples))
    return [view for views in progress for view in views]


def _degrade_image(grey: np.ndarray, diameter: int, rng: np.random.Generator) -> np.ndarray:
    """Apply the blur, low contrast, noise and compression of an eye tracker's camera."""
    blurred = cv2.GaussianBlur(grey, (0, 0), diameter * log_uniform(rng, 0.004, 0.014))
    gain = log_uniform(rng, 0.3, 1)
    noise = rng.standard_normal(grey.shape, np.float32) * gain * log_uniform(rng, 1, 6)
    image = gain * blurred + (1 - gain) * rng.uniform(0, 100) + noise
    options = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 100)))
    jpeg = cv2.imencode(".jpg", image.clip(0, 255).astype(np.uint8), options)[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
