"""Transforms that simulate difficult input images, for the benchmarks and tests.

A transform takes an image, its H x W uint8 mask (0..255) and a random generator, and returns the
transformed image and mask.
"""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import mask_to_uint8, to_grey
from irisrcnn.core.regions import compute_padded_box, find_pupil_hole
from irisrcnn.core.resampling import resize_image
from irisrcnn.evaluation.metrics import compute_pixel_metrics
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.synthesis import occluders, off_axis_recipes
from irisrcnn.synthesis.scene import Scene

Pair = tuple[np.ndarray, np.ndarray]
Transform = Callable[[np.ndarray, np.ndarray, np.random.Generator], Pair]


def warp_off_axis(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    """Apply Varkarakis et al.'s off-axis augmentation, without its contrast step.

    It warps a frontal image so that the eye seems to be viewed at an angle.
    """
    subset = off_axis_recipes.OFF_AXIS if rng.random() < 0.5 else off_axis_recipes.BOTH
    scene = Scene.from_mask(image, mask > 127)
    warped = off_axis_recipes.augment_scene(scene, subset, rng, contrast=False).scene
    return warped.image, warped.annotation.irises[0].visible


def _reverse_channels(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    return image[..., ::-1] if image.ndim == 3 else image, mask


def _rotate_randomly(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    height, width = mask.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(0, 360), 1)
    size = width, height
    return cv2.warpAffine(image, matrix, size), cv2.warpAffine(mask, matrix, size)


def _crop_off_third(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    """Crop a third of the iris out of the frame, on a random side."""
    x0, y0, x1, y1 = compute_padded_box(mask, 0)
    dx, dy = (x1 - x0) // 3, (y1 - y0) // 3
    crops = np.s_[:, x0 + dx :], np.s_[:, : x1 - dx], np.s_[y0 + dy :], np.s_[: y1 - dy]
    crop = crops[rng.integers(4)]
    return image[crop], mask[crop]


def _crop_to_iris(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    x0, y0, x1, y1 = compute_padded_box(mask, 0)
    return image[y0:y1, x0:x1], mask[y0:y1, x0:x1]


def _pad_frame(
    image: np.ndarray, mask: np.ndarray, rng: np.random.Generator, fraction: float, aspect: float
) -> Pair:
    """Pad to a width / height of `aspect`, so that the iris spans `fraction` of the width."""
    x0, _, x1, _ = compute_padded_box(mask, 0)
    width = (x1 - x0) / fraction
    padding = np.maximum(np.rint((width / aspect, width)).astype(int) - mask.shape, 0)
    top, left = rng.integers(padding + 1).tolist()
    borders = top, int(padding[0]) - top, left, int(padding[1]) - left, cv2.BORDER_CONSTANT
    grey = [int(image.mean())] * 3
    return cv2.copyMakeBorder(image, *borders, value=grey), cv2.copyMakeBorder(mask, *borders)


def _resize_frame(
    image: np.ndarray, mask: np.ndarray, rng: np.random.Generator, width: int
) -> Pair:
    size = width, round(width * mask.shape[0] / mask.shape[1])
    return resize_image(image, size), resize_image(mask, size)


def _darken_iris(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    disc = np.maximum(mask, mask_to_uint8(find_pupil_hole(mask > 127)))
    gain = 1 - 0.75 * cv2.GaussianBlur(disc, (0, 0), 3) / 255
    return (to_grey(image) * gain).astype(np.uint8), mask


def _add_reflections(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    pupil = find_pupil_hole(mask > 127)
    if pupil.any():
        image = occluders.add_reflections(to_grey(image), Ellipse.from_mask(pupil), rng)
    return image, mask


TRANSFORMS: dict[str, Transform] = {
    "original": lambda image, mask, rng: (image, mask),
    "BGR order": _reverse_channels,
    "off-axis": warp_off_axis,
    "rotated by any angle": _rotate_randomly,
    "a third cut off": _crop_off_third,
    "iris fills the frame": _crop_to_iris,
    "iris 15% of a 4:3 frame": partial(_pad_frame, fraction=0.15, aspect=4 / 3),
    "iris 6% of a 16:9 frame": partial(_pad_frame, fraction=0.06, aspect=16 / 9),
    "iris 6% of a 3:4 portrait": partial(_pad_frame, fraction=0.06, aspect=3 / 4),
    "100 px wide": partial(_resize_frame, width=100),
    "5,656 px wide (24 MP)": partial(_resize_frame, width=5656),
    "iris darkened to 25%": _darken_iris,
    "LED rings, glints, glare": _add_reflections,
}


def score_transform(segmenter: Segmenter, pairs: Sequence[Pair], transform: Transform) -> float:
    """Return the mean F1 in percent over `pairs` after `transform`, with a fixed random seed."""
    rng, scores = np.random.default_rng(0), []
    for pair in pairs:
        image, mask = transform(*pair, rng)
        scores.append(compute_pixel_metrics(segmenter.segment(image).mask, mask > 127)["f1"])
    return fmean(scores)


def score_joined(segmenter: Segmenter, pairs: Sequence[Pair]) -> tuple[float, float]:
    """Join two eyes side by side. Return the mean F1 and the percentage with exactly two irises."""
    scores, has_two_irises = [], []
    for index, (left_image, left_mask) in enumerate(pairs):
        right_image, right_mask = pairs[index - len(pairs) // 2]
        size = left_mask.shape[1], left_mask.shape[0]
        result = segmenter.segment(np.hstack([left_image, resize_image(right_image, size)]))
        mask = np.hstack([left_mask, resize_image(right_mask, size)])
        scores.append(compute_pixel_metrics(result.mask, mask > 127)["f1"])
        has_two_irises.append(len(result.irises) == 2)
    return fmean(scores), 100 * fmean(has_two_irises)
