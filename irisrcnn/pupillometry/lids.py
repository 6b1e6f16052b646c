"""Measuring the eyelids in one frame. No function here assumes that the camera is upright."""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import to_grey
from irisrcnn.core.resampling import resize_image
from irisrcnn.eye.results import Iris
from irisrcnn.eye.shapes import Opening
from irisrcnn.inference.opening import compute_eye_box

_THUMBNAIL_SIZE = 16
# The iris thumbnail covers this fraction of the side of the thumbnail of the surroundings.
_IRIS_THUMBNAIL_FRACTION = 0.3
# The side in pixels to which the eye opening's logits are resized before contour extraction.
_OPENING_SIZE = 256
# The directions along which the opening's width is measured, as angles and as unit vectors.
_ANGLES = np.radians(np.arange(0, 180, 3))
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def find_iris_hull(iris: Iris) -> np.ndarray:
    """Return the convex hull of the visible iris, N x 1 x 2. It follows the lids that cover it."""
    pixels = np.ascontiguousarray(iris.patch).view(np.uint8)
    contours = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return (cv2.convexHull(np.concatenate(contours)) + iris.extent[:2]).astype(np.float32)


def measure_min_width(hull: np.ndarray) -> float:
    """Return the width of `hull` in its narrowest direction, in pixels."""
    return min(cv2.minAreaRect(hull)[1]) + 1


def measure_pupil_occlusion(hull: np.ndarray, pupil: Ellipse) -> float:
    """Return the fraction of the pupil's diameter that lies outside the iris `hull`.

    The result is negative if neither a lid nor the frame's edge touches the pupil.
    """
    return 0.5 - cv2.pointPolygonTest(hull, pupil.center, True) / (2 * pupil.radius)


def measure_aperture(opening: Opening) -> float:
    """Return the largest distance between the lids in pixels: the opening's narrowest width.

    The result is NaN if no opening is found, or if a lid's apex lies outside the frame.
    """
    x0, y0, x1, y1 = opening.box
    mask = resize_image(opening.logits, (_OPENING_SIZE, _OPENING_SIZE)) > 0
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return math.nan
    hull = cv2.convexHull(max(contours, key=len))[:, 0]
    cell_size = np.array([x1 - x0, y1 - y0]) / _OPENING_SIZE
    projections = (hull * cell_size) @ _DIRECTIONS
    widths = np.ptp(projections, axis=0)
    narrowest = widths.argmin()
    apexes = hull[[projections[:, narrowest].argmin(), projections[:, narrowest].argmax()]]
    if apexes.min() <= 0 or apexes.max() >= _OPENING_SIZE - 1:
        return math.nan
    # A contour passes through the centres of the outermost cells.
    return float(widths[narrowest] + cell_size.mean())


class Appearance(NamedTuple):
    """Flattened grey thumbnails of an eye with its `surroundings`, and of its `iris` alone."""

    surroundings: np.ndarray
    iris: np.ndarray

    @classmethod
    def from_image(cls, image: np.ndarray, x: float, y: float, diameter: float) -> Self:
        """Sample `image` around an iris with this centre and diameter, in pixels."""
        iris = _make_thumbnail(image, x, y, _IRIS_THUMBNAIL_FRACTION * diameter)
        return cls(_make_thumbnail(image, x, y, diameter), iris)

    def measure_scene_change(self, other: "Appearance") -> float:
        """Return 0 if most of the surroundings are unchanged in `other`, apart from a gain.

        The result is 1 or more for a blank image or a different scene.

        It is the median absolute difference after gain correction, divided by the median absolute
        deviation of this thumbnail.
        """
        gain = np.median((self.surroundings + 1) / (other.surroundings + 1))
        contrast = np.median(np.abs(self.surroundings - np.median(self.surroundings)))
        difference = np.median(np.abs(self.surroundings - gain * other.surroundings))
        return float(difference / max(contrast, 1))

    def measure_iris_similarity(self, other: "Appearance") -> float:
        """Return the normalized cross-correlation of the iris thumbnails, from -1 to 1.

        1 is added to each variance (in grey levels squared), so that a blank image scores 0.
        """
        first, second = self.iris - self.iris.mean(), other.iris - other.iris.mean()
        variances = (first @ first + first.size) * (second @ second + second.size)
        return float(first @ second / np.sqrt(variances))

    def measure_brightness_ratio(self, other: "Appearance") -> float:
        """Return the median intensity of `other` over that of this appearance."""
        return float(np.median(other.surroundings) / max(np.median(self.surroundings), 1))


def _make_thumbnail(image: np.ndarray, x: float, y: float, diameter: float) -> np.ndarray:
    x0, y0, x1, y1 = compute_eye_box(x, y, diameter, image.shape)
    stride = max(1, min(x1 - x0, y1 - y0) // (4 * _THUMBNAIL_SIZE))
    pixels = np.ascontiguousarray(image[y0:y1:stride, x0:x1:stride])
    thumbnail = resize_image(pixels, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    return to_grey(thumbnail).astype(np.float32).ravel()
