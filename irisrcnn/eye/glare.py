"""Refitting a pupil whose edge lies partly under glare.

A network that was trained on bright pupils tends to include glare in the pupil. The visible part
of the dark edge determines the true outline.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.eye.conics import refit_ellipse

_RAY_COUNT = 40
# The pupil is sampled on concentric rings, whose radii are in pupil radii.
_RING_STEP = 0.04
_RINGS = np.arange(0.3, 1.45, _RING_STEP)
# Indices in _RINGS of the rings that give the reference intensities: 0.54 and 1.34 radii.
_PUPIL_RING, _IRIS_RING = 6, -3
_EDGE_RINGS = (_RINGS > 0.7) & (_RINGS < 1.1)


@dataclass(frozen=True)
class _Thresholds:
    # Grey levels between pupil and iris, below which the edge is not located.
    min_contrast: int = 10
    # Fractions of the outline under glare. Below min_glare it is a small specular reflection, which
    # needs no refit.
    # At or above severe_glare, a pupil that cannot be refitted is rejected.
    min_glare: float = 0.15
    severe_glare: float = 0.25
    # The fraction of the outline that must be a visible dark edge.
    min_edge: float = 0.35
    # In radii: the largest residual of an inlier, and the tolerance of the fit.
    max_residual: float = 0.05
    fit_tolerance: float = 0.08


_THRESHOLDS = _Thresholds()


def refit_pupil_under_glare(
    pupil: Ellipse, shape_prior: Ellipse, grey: np.ndarray
) -> Ellipse | None:
    """Fit a pupil to its dark edge if glare crosses that edge.

    Args:
        pupil: The network's estimate.
        shape_prior: The ellipse whose shape the fit is regularised towards.
        grey: The frame, uint8 H x W.

    Returns:
        `pupil` itself if no refit is needed, the new ellipse, or None if glare hides too much.
    """
    rays = pupil.sample_outline(_RAY_COUNT) - pupil.center
    grid = (pupil.center + rays * _RINGS[:, None, None]).astype(np.float32)
    intensities = cv2.remap(grey, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    # Low quantiles (1/6 and 1/3), so that glare on a ring does not raise its reference intensity.
    pupil_level = int(np.sort(intensities[_PUPIL_RING])[_RAY_COUNT // 6])
    iris_level = int(np.sort(intensities[_IRIS_RING])[_RAY_COUNT // 3])
    is_glare = intensities > iris_level + 0.6 * (255 - iris_level)
    glare_fraction = is_glare[_EDGE_RINGS].any(axis=0).mean()
    if (
        iris_level - pupil_level < _THRESHOLDS.min_contrast
        or glare_fraction < _THRESHOLDS.min_glare
    ):
        return pupil
    darkness = (iris_level - intensities.astype(np.float32)) / (iris_level - pupil_level)
    edge_radii, is_visible = _find_dark_edge(darkness, is_glare)
    fitted = _fit_visible_edge(
        pupil, pupil.center + rays * edge_radii[:, None], is_visible, shape_prior
    )
    return fitted or (pupil if glare_fraction < _THRESHOLDS.severe_glare else None)


def _find_dark_edge(darkness: np.ndarray, is_glare: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, per ray, the radius at which its first dark run ends, and whether iris follows.

    Both arguments are rings x rays. `darkness` is 0 at the iris's intensity and 1 at the pupil's.
    The radii are in pupil radii. The flag is False if the edge is within 3 rings of glare, on that
    ray or an adjacent one, or too near either end of the ray.
    """
    is_dark = darkness > 0.5
    last_dark_ring = (is_dark[:-1] & ~is_dark[1:]).argmax(axis=0)
    is_near_edge = np.abs(np.arange(len(_RINGS))[:, None] - last_dark_ring) <= 3
    has_glare = (is_glare & is_near_edge).any(axis=0)
    has_glare |= np.roll(has_glare, 1) | np.roll(has_glare, -1)
    # Subpixel position: a soft count of the dark rings among the 7 around the edge.
    dark_ring_count = ((2 * darkness - 0.5).clip(0, 1) * is_near_edge).sum(axis=0)
    edge_radii = _RINGS[last_dark_ring] + _RING_STEP * (dark_ring_count - 3.5)
    return edge_radii, (last_dark_ring >= 3) & (last_dark_ring < len(_RINGS) - 4) & ~has_glare


def _fit_visible_edge(
    pupil: Ellipse, points: np.ndarray, is_visible: np.ndarray, shape_prior: Ellipse
) -> Ellipse | None:
    """Refit three times with a decreasing inlier threshold. Return None with too few inliers."""
    inliers = is_visible
    for factor in (3, 2, 1):
        tolerance = factor * _THRESHOLDS.max_residual
        fitted = refit_ellipse(
            pupil, points, inliers.astype(float), shape_prior, _THRESHOLDS.fit_tolerance
        )
        inliers = is_visible & (np.abs(fitted.compute_normalized_radius(*points.T) - 1) < tolerance)
        if inliers.mean() < _THRESHOLDS.min_edge:
            return None
    return fitted
