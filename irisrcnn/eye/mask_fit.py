"""Pupil and limbus ellipses from an iris mask alone.

An outline that the lids occlude is fitted to its visible arcs. Strong perspective makes an outline
ovoid, so that each arc fits a different ellipse; a complete outline is therefore fitted by its
moments instead.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import Box, find_pupil_hole
from irisrcnn.core.resampling import limit_size, resize_image
from irisrcnn.eye.conics import MIN_POINTS, EllipseFit, compute_shape_distance, fit_ellipse

# A larger patch is reduced to this many pixels on its longer side before contours are traced.
_WORKING_SIDE = 384
_NEIGHBOR_OFFSETS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


@dataclass(frozen=True)
class _Thresholds:
    # The fraction of an outline that must support a fit: in general, for an occluded pupil, and
    # for a limbus without a pupil.
    min_coverage: float = 0.3
    min_pupil_coverage: float = 0.4
    min_coverage_without_pupil: float = 0.45
    # At or above this coverage, a pupil is complete, and its shape is a prior for the limbus.
    full_coverage: float = 0.7
    # The widest gap, in radii, in a pupil outline that is complete, and in one that nearly is.
    max_complete_gap: float = 0.5
    max_nearly_complete_gap: float = 1.3
    # The RMS deviation, in radii, that perspective causes between a pupil and its ellipse.
    max_distortion: float = 0.06
    # Beyond this `compute_shape_distance` from the pupil, the mask's convex hull is not the limbus.
    max_shape_distance: float = 0.35
    # Minor over major axis. Without a pupil, a flatter ellipse is the slit between the lids.
    min_roundness_without_pupil: float = 0.55


_THRESHOLDS = _Thresholds()


def fit_boundaries(
    patch: np.ndarray, extent: Box, shape: tuple[int, ...]
) -> tuple[Ellipse | None, Ellipse | None]:
    """Fit the pupil and the limbus of one iris.

    Args:
        patch: The bool mask of the iris, cropped to `extent`.
        extent: The patch's box in the frame.
        shape: The frame's (H, W). Outline points on the frame's edge are ignored.

    Returns:
        (pupil, limbus) in the frame's pixels; each is None where the mask does not determine it.
    """
    inner, outer, is_cropped = _find_boundary_points(patch, extent, shape)
    if len(outer) < MIN_POINTS:
        return None, None
    pupil = _fit_pupil(inner)
    hull_ellipse = Ellipse.from_outline(cv2.convexHull(outer.astype(np.float32))[:, 0])
    is_complete = pupil is not None and pupil.coverage >= _THRESHOLDS.full_coverage
    if pupil is None or (is_complete and _is_at_lid_margin(pupil.ellipse, hull_ellipse)):
        limbus = _require_coverage(fit_ellipse(outer), _THRESHOLDS.min_coverage_without_pupil)
        is_round = (
            limbus and _compute_roundness(limbus.ellipse) >= _THRESHOLDS.min_roundness_without_pupil
        )
        return None, limbus.ellipse if limbus and is_round else None
    shape_prior = pupil.ellipse if is_complete else None
    limbus = _require_coverage(
        fit_ellipse(outer, shape_prior, pupil.ellipse), _THRESHOLDS.min_coverage
    )
    if is_complete and not is_cropped:
        limbus = _select_limbus(limbus, hull_ellipse, pupil.ellipse)
    elif not is_complete and limbus:
        pupil = _require_coverage(
            fit_ellipse(inner, limbus.ellipse), _THRESHOLDS.min_pupil_coverage
        )
    elif not is_complete:
        pupil = None if is_cropped else _require_coverage(pupil, _THRESHOLDS.min_pupil_coverage)
    if (
        pupil
        and limbus
        and _compute_roundness(pupil.ellipse) < 0.7 * _compute_roundness(limbus.ellipse)
    ):
        # Perspective flattens both equally, so this is only the visible part of the pupil.
        pupil = None
    if pupil and limbus and not limbus.ellipse.contains(pupil.ellipse):
        # The pupil must lie inside the limbus, so keep only the fit with the higher coverage.
        pupil, limbus = (pupil, None) if pupil.coverage > limbus.coverage else (None, limbus)
    return pupil.ellipse if pupil else None, limbus.ellipse if limbus else None


def _fit_pupil(points: np.ndarray) -> EllipseFit | None:
    """Fit N x 2 `points`: by moments if they form a closed outline, and otherwise as arcs."""
    if len(points) < MIN_POINTS:
        return None
    x, y = (points - points.mean(axis=0)).T
    ring = points[np.argsort(np.arctan2(y, x))]
    moment_ellipse, widest_gap = Ellipse.from_outline(ring), math.inf
    # Pixel quantisation alone causes a deviation of 0.3 px.
    if (
        moment_ellipse.compute_normalized_radius(*points.T).std()
        < _THRESHOLDS.max_distortion + 0.3 / moment_ellipse.radius
    ):
        widest_gap = (
            np.hypot(*np.diff(ring, axis=0, append=ring[:1]).T).max() / moment_ellipse.radius
        )
    arc_fit = None if widest_gap < _THRESHOLDS.max_complete_gap else fit_ellipse(points)
    if widest_gap < _THRESHOLDS.max_nearly_complete_gap and not _require_coverage(
        arc_fit, _THRESHOLDS.full_coverage
    ):
        return EllipseFit(moment_ellipse, 1 - widest_gap / (2 * math.pi))
    return _require_coverage(arc_fit, _THRESHOLDS.min_coverage)


def _is_at_lid_margin(hole: Ellipse, hull_ellipse: Ellipse) -> bool:
    """Whether `hole` is a flat ellipse near the center of a long side of `hull_ellipse`.

    Such a hole in the mask is an eyelid's shadow, or the visible part of a mostly occluded pupil.
    """
    x, y = np.subtract(hole.center, hull_ellipse.center).tolist()
    cos, sin = (
        math.cos(math.radians(hull_ellipse.angle)),
        math.sin(math.radians(hull_ellipse.angle)),
    )
    major_offset = (x * cos + y * sin) / hull_ellipse.axes[0]
    minor_offset = (y * cos - x * sin) / hull_ellipse.axes[1]
    return abs(minor_offset) - abs(major_offset) > _compute_roundness(hole)


def _select_limbus(
    arc_fit: EllipseFit | None, hull_ellipse: Ellipse, pupil: Ellipse
) -> EllipseFit | None:
    """Choose between the fit to the visible arcs and the ellipse of the mask's hull.

    Lids flatten the iris but not a complete pupil, so the pupil's shape distinguishes occlusion
    from perspective.
    """
    hull_distance = compute_shape_distance(hull_ellipse, pupil)
    if hull_distance > _THRESHOLDS.max_shape_distance:
        return arc_fit
    # Occlusion only removes area, so the true limbus is no smaller than the hull (within 3%).
    if (
        arc_fit
        and arc_fit.ellipse.radius > 0.97 * hull_ellipse.radius
        and arc_fit.ellipse.contains(pupil)
    ):
        pupil_offset = arc_fit.ellipse.compute_normalized_radius(*np.array(pupil.center))
        # The arc fit needs more coverage the more it differs from the pupil in center and shape.
        penalty = 2 * pupil_offset + compute_shape_distance(arc_fit.ellipse, pupil) - hull_distance
        if arc_fit.coverage >= _THRESHOLDS.min_coverage + penalty:
            return arc_fit
    return EllipseFit(hull_ellipse, _THRESHOLDS.min_coverage)


def _compute_roundness(ellipse: Ellipse) -> float:
    return ellipse.axes[1] / ellipse.axes[0]


def _require_coverage(fit: EllipseFit | None, coverage: float) -> EllipseFit | None:
    return fit if fit is not None and fit.coverage >= coverage else None


def _find_boundary_points(
    patch: np.ndarray, extent: Box, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the inner and the outer boundary, each N x 2, and whether the frame crops the iris."""
    size = patch.shape[1], patch.shape[0]
    working_size = limit_size(size, _WORKING_SIDE)
    pixels = resize_image(np.ascontiguousarray(patch).view(np.uint8), working_size)
    pixels = cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    contours = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    if not contours:
        return np.zeros((0, 2)), np.zeros((0, 2)), False
    # Subsample the contours, since `fit_ellipse` uses at most 100 points.
    outlines = [c[:: 1 + min(max(working_size) // 96, len(c) // 64)] for c in contours]
    neighbours = (np.concatenate(outlines) + _NEIGHBOR_OFFSETS).reshape(-1, 2)
    outside = np.flatnonzero(pixels[neighbours[:, 1], neighbours[:, 0]] == 0)
    neighbours = neighbours[outside]
    # The boundary runs half-way between a pixel of the iris and its neighbour outside.
    points = neighbours - _NEIGHBOR_OFFSETS[outside % 4] / 2
    points = (
        (points - 0.5) * (size[0] / working_size[0], size[1] / working_size[1]) + extent[:2] - 0.5
    )
    x, y = points.T
    in_frame = (x > -0.25) & (x < shape[1] - 0.75) & (y > -0.25) & (y < shape[0] - 0.75)
    at_pupil = find_pupil_hole(pixels.view(bool))[neighbours[:, 1], neighbours[:, 0]]
    is_cropped = int(in_frame.sum()) < 0.8 * len(in_frame)
    return points[in_frame & at_pupil], points[in_frame & ~at_pupil], is_cropped
