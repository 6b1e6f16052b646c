"""Approximates an iris by polygons with few enough vertices to edit by hand."""

import cv2
import numpy as np

from irisrcnn.core.regions import fill_convex_hull, find_pupil_hole
from irisrcnn.eye.results import Iris
from irisrcnn.labelling.draft_names import VERTEX_STEP, Outline

MAX_VERTICES = {"iris": 20, "pupil": 12}
# Contours are traced on a mask that is padded by _PADDING pixels and enlarged _UPSAMPLING times.
_UPSAMPLING = 4
_PADDING = 3


def create_outlines(iris: Iris) -> list[Outline]:
    """Return the draft polygons of `iris`. Vertices are pixel corners, as in COCO.

    The "iris" polygon ends at the lids and covers the pupil. The "pupil" polygon is the measured
    ellipse, or else the mask's hole. A pupil that is judged not visible gets no polygon.
    """
    origin, image_size = np.array(iris.extent[:2]), iris.grey.shape[::-1]
    hole = find_pupil_hole(iris.patch)
    contours = {"iris": _trace_contour(iris.patch | hole) + origin}
    if iris.pupil is not None:
        contours["pupil"] = iris.pupil.sample_outline(120) + 0.5
    elif hole.any() and iris.pupil_estimate.is_visible:
        contours["pupil"] = _trace_contour(hole) + origin
    outlines: list[Outline] = []
    for label, contour in contours.items():
        points = np.clip(_simplify_contour(contour, MAX_VERTICES[label]), 0, image_size)
        points = np.round(points / VERTEX_STEP) * VERTEX_STEP
        outlines.append((label, points.ravel().tolist()))
    return outlines


def _trace_contour(mask: np.ndarray) -> np.ndarray:
    """Return N x 2 subpixel points around all of `mask`, also where lashes split it."""
    # Without smoothing, a small iris's few vertices would follow the pixel staircase.
    blurred = cv2.GaussianBlur(np.pad(mask, _PADDING).astype(np.float32), (0, 0), 0.8)
    upsampled = cv2.resize(blurred, None, fx=_UPSAMPLING, fy=_UPSAMPLING) > blurred.max() / 2
    contours = _find_contours(upsampled)
    contour = max(contours, key=cv2.contourArea)
    # If the largest component has under 95% of the area, use the convex hull of all components.
    if cv2.contourArea(contour) < 0.95 * sum(map(cv2.contourArea, contours)):
        contour = _find_contours(fill_convex_hull(upsampled))[0]
    points = (contour.reshape(-1, 2) + 0.5) / _UPSAMPLING - _PADDING
    # A contour passes through the centers of the border pixels, half a pixel inside the border.
    border_area = cv2.arcLength(contour, True) / 2 / _UPSAMPLING**2
    return _scale_to_area(points, _compute_area(points) + border_area)


def _find_contours(mask: np.ndarray) -> list[np.ndarray]:
    return cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _simplify_contour(contour: np.ndarray, max_vertices: int) -> np.ndarray:
    """Reduce an N x 2 `contour` to `max_vertices` by Douglas-Peucker, and keep its area."""
    # The maximum deviation in pixels. It grows until few enough vertices remain.
    tolerance = 0.25
    while True:
        points = cv2.approxPolyDP(contour.astype(np.float32), tolerance, True)[:, 0]
        if len(points) <= max_vertices:
            break
        tolerance *= 1.1
    if len(points) < 3:
        return contour
    # Chords lie inside a convex contour, which would bias labels towards smaller irises.
    return _scale_to_area(points.astype(float), _compute_area(contour))


def _scale_to_area(points: np.ndarray, area: float) -> np.ndarray:
    """Scale a polygon about its mean vertex to `area` in pixels, at most doubling its area."""
    center = points.mean(axis=0)
    return center + (points - center) * np.sqrt(area / max(_compute_area(points), area / 2))


def _compute_area(points: np.ndarray) -> float:
    return cv2.contourArea(points.astype(np.float32))
