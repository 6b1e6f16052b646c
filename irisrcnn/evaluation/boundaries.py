"""Comparison of predicted ellipses with ground truth, for the benchmarks and tests."""

import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import find_pupil_hole
from irisrcnn.eye.results import Segmentation
from irisrcnn.synthesis.rendering import RenderedEye, render_eye


def find_enclosed_pupil(mask: np.ndarray) -> np.ndarray:
    """Return the pupil hole of a boolean iris mask if iris surrounds it, or else an empty mask."""
    hole = find_pupil_hole(mask)
    border = cv2.dilate(hole.view(np.uint8), None).view(bool) & ~hole
    is_enclosed = hole.any() and mask[border].mean() > 0.9
    return hole if is_enclosed else np.zeros_like(hole)


def fit_equal_area_circle(mask: np.ndarray) -> Ellipse:
    """Return the circle with the centroid and area of a non-empty boolean mask."""
    y, x = np.nonzero(mask)
    radius = math.sqrt(len(x) / math.pi)
    return Ellipse.from_axes(x.mean(), y.mean(), radius, radius, 0)


def get_first_ellipse(result: Segmentation, boundary: str) -> Ellipse | None:
    """Return the "pupil" or "limbus" of the iris with the highest score, if it is measured."""
    return getattr(result.irises[0], boundary) if result.irises else None


def is_within_tolerance(
    predicted: Ellipse, expected: Ellipse, max_distance: float, max_radius_error: float
) -> bool:
    """Compare the centers to `max_distance` pixels, and the radii to a relative error."""
    is_near = math.dist(predicted.center, expected.center) <= max_distance
    return is_near and abs(predicted.radius / expected.radius - 1) <= max_radius_error


def compute_ellipse_errors(
    result: Segmentation, boundary: str, expected: Ellipse
) -> tuple[float, float]:
    """Return the center and radius errors in pixels of the "pupil" or "limbus"; inf if absent."""
    predicted = get_first_ellipse(result, boundary)
    if predicted is None:
        return math.inf, math.inf
    return math.dist(predicted.center, expected.center), abs(predicted.radius - expected.radius)


def render_occluded_eyes(seeds: Iterable[int], hidden_fraction: float) -> Iterator[RenderedEye]:
    """Render one 400 x 300 eye per seed, whose lids hide `hidden_fraction` of the iris."""
    for seed in seeds:
        # Bisect `upper_lid` on small renders. A higher value leaves more of the iris visible.
        low, high = -0.3, 1.2
        for _ in range(7):
            upper_lid = (low + high) / 2
            eye = render_eye(seed, (64, 48), upper_lid=upper_lid)
            iris_area = np.pi * (eye.limbus.radius**2 - eye.pupil.radius**2)
            if eye.mask.sum() < (1 - hidden_fraction) * iris_area:
                low = upper_lid
            else:
                high = upper_lid
        yield render_eye(seed, (400, 300), colour=seed % 2 == 0, upper_lid=upper_lid)
