"""Converting a network's outputs to irises."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import Box, fill_convex_hull, find_pupil_hole
from irisrcnn.core.resampling import paste_logits
from irisrcnn.eye.results import Iris
from irisrcnn.eye.shapes import AmodalShapes
from irisrcnn.inference.estimates import estimate_ellipses
from irisrcnn.inference.frame_masks import split_frame_mask
from irisrcnn.models.info import ModelInfo


@dataclass(frozen=True)
class MaskThresholds:
    """The limits for cleaning up one iris's mask.

    Attributes:
        min_component_fraction: A connected component below this fraction of the largest one's area
            is removed as a speck.
        min_hole_fraction: A hole below this fraction of the iris's area is filled as a pinhole.
        min_hole_solidity: A pupil hole that fills at most this fraction of its convex hull is
            ragged, and is replaced by an ellipse.
        ring_hole_fraction: Clean-up is skipped for one component with one hole, if the hole
            exceeds this fraction of the area inside the outer contour, and `ring_hole_solidity`.
        ring_hole_solidity: The fraction of its convex hull that such a hole must exceed.
    """

    min_component_fraction: float = 0.08
    min_hole_fraction: float = 0.004
    min_hole_solidity: float = 0.94
    ring_hole_fraction: float = 0.02
    ring_hole_solidity: float = 0.92


THRESHOLDS = MaskThresholds()
# From this window width in pixels, logits are resized as uint8 instead of float.
_MAX_FLOAT_PASTE_WIDTH = 1024


def decode_outputs(
    outputs: Sequence[np.ndarray], info: ModelInfo, grey: np.ndarray, view_box: Box
) -> list[Iris]:
    """Convert the outputs of a single-image graph to irises.

    Args:
        outputs: The arrays that `info.interface.outputs` names.
        info: The model's description.
        grey: The whole frame, uint8 H x W.
        view_box: The region of the frame that the network ran on, in pixels.

    Returns:
        The irises in frame pixels, highest score first.
    """
    if not info.interface.per_iris:
        return split_frame_mask(
            outputs[2][0], info.mask_logit_threshold, info.score_threshold, grey
        )
    irises = []
    for detection in zip(*outputs, strict=True):
        named_outputs = dict(zip(info.interface.outputs, detection, strict=True))
        irises.append(decode_iris(named_outputs, info, grey, view_box))
    return remove_duplicates(irises)


def decode_iris(
    outputs: dict[str, np.ndarray], info: ModelInfo, grey: np.ndarray, view_box: Box
) -> Iris | None:
    """Convert the named `outputs` of one detection. The other arguments are as in `decode_outputs`.

    Returns:
        None if the score is below the model's threshold, or the mask is empty.
    """
    score = float(outputs["scores"])
    if score < info.score_threshold:
        return None
    logits = outputs["logits"] - info.mask_logit_threshold
    if not _is_clean_ring(logits):
        logits = fill_pinholes(remove_specks(logits))
        if "maps" not in outputs:
            logits = round_ragged_pupil(logits)
    left, top, right, bottom = view_box
    (x, y, _, _), mask = _paste_mask(logits, outputs["windows"], (bottom - top, right - left))
    if not mask.any():
        return None
    iris = Iris.from_mask(score, left + x, top + y, mask, grey)
    if "maps" in outputs:
        window = outputs["windows"] * ((right - left, bottom - top) * 2) + (left, top) * 2
        pupil, limbus = estimate_ellipses(outputs, window, iris, info.ellipse_threshold)
        face = outputs["faces"].reshape(2, 2) if "faces" in outputs else None
        iris.shapes = AmodalShapes(pupil, limbus, window, outputs["maps"], face)
    return iris


def _paste_mask(
    logits: np.ndarray, window: np.ndarray, shape: tuple[int, int]
) -> tuple[Box, np.ndarray]:
    """Threshold `logits` at the resolution of an image of `shape`; see `paste_logits`."""
    if (window[2] - window[0]) * shape[1] < _MAX_FLOAT_PASTE_WIDTH:
        box, pasted = paste_logits(logits, window, shape)
        return box, pasted > 0
    # In 8 bits, which resolve 1/16 of a logit, a large mask takes half the time.
    box, levels = paste_logits((16 * logits + 128).clip(0, 255).astype(np.uint8), window, shape)
    return box, np.greater(levels, 127, out=levels.view(bool))


def remove_duplicates(irises: Iterable[Iris | None]) -> list[Iris]:
    """Sort by descending score, and drop each None and each duplicate of a better iris."""
    unique_irises: list[Iris] = []
    for iris in sorted(filter(None, irises), key=lambda iris: -iris.score):
        if not any(is_duplicate(iris, other) for other in unique_irises):
            unique_irises.append(iris)
    return unique_irises


def is_duplicate(first: Iris, second: Iris) -> bool:
    """Whether two detections are of one iris, or one is of the other's pupil."""
    return _contains_center(first, second) or _contains_center(second, first)


def _contains_center(outer: Iris, inner: Iris) -> bool:
    x0, y0, x1, y1 = outer.extent
    left, top, right, bottom = inner.extent
    return x0 <= (left + right) / 2 <= x1 and y0 <= (top + bottom) / 2 <= y1


def _is_clean_ring(logits: np.ndarray) -> bool:
    """Whether the mask is one component with one convex hole. This usual case is quick to test."""
    contours, hierarchy = cv2.findContours(
        (logits > 0).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    if len(contours) != 2 or hierarchy[0, 1, 3] != 0:
        return False
    iris_area, hole_area = map(cv2.contourArea, contours)
    hull_area = cv2.contourArea(cv2.convexHull(contours[1]))
    is_large = hole_area > THRESHOLDS.ring_hole_fraction * iris_area
    return is_large and hole_area > THRESHOLDS.ring_hole_solidity * hull_area


def remove_specks(logits: np.ndarray) -> np.ndarray:
    """Negate the h x w `logits` of each component that is much smaller than the largest."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
    if count <= 2:
        return logits
    areas = stats[:, cv2.CC_STAT_AREA]
    is_speck = areas < THRESHOLDS.min_component_fraction * areas[1:].max()
    return np.where(is_speck[labels], -np.abs(logits), logits)


def fill_pinholes(logits: np.ndarray) -> np.ndarray:
    """Negate the h x w `logits` of each enclosed hole other than the pupil."""
    background = cv2.copyMakeBorder(
        (logits <= 0).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1
    )
    count, labels, stats, _ = cv2.connectedComponentsWithStats(background, connectivity=4)
    if count <= 2:
        return logits
    # Label 0 is the iris, label 1 the outer background, and the others are holes.
    areas = stats[:, cv2.CC_STAT_AREA]
    is_pinhole = (areas < areas[2:].max()) | (areas < THRESHOLDS.min_hole_fraction * areas[0])
    is_pinhole[:2] = False
    return np.where(is_pinhole[labels[1:-1, 1:-1]], np.abs(logits), logits)


def round_ragged_pupil(logits: np.ndarray) -> np.ndarray:
    """Replace a ragged pupil hole in h x w `logits` by the ellipse with the same moments.

    A pupil is convex, also where a lid cuts it, but in a dark iris the network's hole may not be.
    """
    mask = logits > 0
    hole = find_pupil_hole(mask) if mask.any() else mask
    if not hole.any():
        return logits
    hull = fill_convex_hull(hole)
    if hole.sum() > THRESHOLDS.min_hole_solidity * hull.sum():
        return logits
    pupil = Ellipse.from_mask(hole)
    y, x = np.ogrid[: mask.shape[0], : mask.shape[1]]
    distance_outside = (pupil.compute_normalized_radius(x, y) - 1) * pupil.radius
    is_near_hole = cv2.dilate(hull.view(np.uint8), None) > 0
    filled = np.where(is_near_hole, np.maximum(np.abs(logits), 1), logits)
    return np.minimum(filled, 2 * distance_outside).astype(np.float32)
