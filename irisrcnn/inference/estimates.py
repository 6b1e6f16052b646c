"""Converting a network's ellipses to measurements in frame pixels, and rejecting poor ones."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import find_hull_vertices
from irisrcnn.eye.conics import refit_ellipse
from irisrcnn.eye.glare import refit_pupil_under_glare
from irisrcnn.eye.results import Iris
from irisrcnn.eye.shapes import Estimate, trace_map_edges


@dataclass(frozen=True)
class EllipseThresholds:
    """The limits that adjust an ellipse or its confidence.

    The odds of a confidence p are p / (1 - p). Their factors come from validation images.

    Attributes:
        min_pupil_radius: In pixels. A smaller radius cannot be measured to 10%.
        glare_odds_factor: Scales the odds of a pupil that was refitted under glare, as such a
            pupil is nearly always correct.
        min_center_depth: A limbus is half occluded if its center lies less far inside the visible
            iris, in semi-minor axes.
        occluded_odds_factor: Scales the odds of a half-occluded limbus, which is seldom correct.
        min_arc_fraction: The visible fraction of the limbus that a refit to its arcs needs.
        arc_tolerance: The limbus is visible where the edges of the disc's and the limbus's maps are
            about this close, in radii.
        max_outside_frame: If a larger fraction of a rejected outline is outside the frame, the
            rejection reason names the frame.
        max_outside_box: Otherwise, if a larger fraction is outside the iris's box, the rejection
            reason names the lids.
    """

    min_pupil_radius: float = 2.0
    glare_odds_factor: float = 5
    min_center_depth: float = 0.3
    occluded_odds_factor: float = 0.1
    min_arc_fraction: float = 0.2
    arc_tolerance: float = 0.03
    max_outside_frame: float = 0.3
    max_outside_box: float = 0.4


THRESHOLDS = EllipseThresholds()
_FAINT_EDGE = "its edge is too faint, blurred or covered"
# The convex hull of a larger mask is taken from a subsample of about this side, in pixels.
_HULL_RESOLUTION = 512


def estimate_ellipses(
    outputs: dict[str, np.ndarray], window: np.ndarray, iris: Iris, threshold: float
) -> tuple[Estimate, Estimate]:
    """Measure the pupil and the limbus of `iris`.

    Args:
        outputs: One detection's "maps", "ellipses" and "confidences"; see docs/onnx.md.
        window: The area that they cover: x0, y0, x1, y1 in frame pixels.
        iris: The detection's mask and frame.
        threshold: The lowest confidence at which an ellipse is reported.

    Returns:
        The estimates of the pupil and of the limbus.
    """
    pupil, limbus = (_convert_ellipse(values, window) for values in outputs["ellipses"].tolist())
    pupil_confidence, limbus_confidence = outputs["confidences"].tolist()
    limbus_confidence = penalize_occluded_limbus(limbus, limbus_confidence, iris)
    if limbus_confidence < threshold:
        limbus_estimate = Estimate(limbus, limbus_confidence, _explain_rejection(limbus, iris))
    else:
        shape_prior = pupil if pupil_confidence >= threshold else limbus
        limbus = refit_limbus_to_arcs(limbus, shape_prior, outputs["maps"], window)
        limbus_estimate = Estimate(limbus, limbus_confidence)
    pupil_estimate = _estimate_pupil(
        pupil, pupil_confidence, limbus_estimate.measured or pupil, iris, threshold
    )
    if pupil_estimate.measured and limbus_estimate.measured:
        if limbus.contains(pupil_estimate.measured):
            return pupil_estimate, limbus_estimate
        # The ellipses contradict each other, so the less probable one is rejected.
        if (pupil_estimate.confidence or 0) < limbus_confidence:
            pupil_estimate = replace(pupil_estimate, rejection_reason="it would cross the limbus")
        else:
            limbus_estimate = replace(limbus_estimate, rejection_reason="it would cross the pupil")
    return pupil_estimate, limbus_estimate


def _convert_ellipse(values: list[float], window: np.ndarray) -> Ellipse:
    """Convert a center and a shape matrix, in fractions of `window`, to frame pixels."""
    x, y, xx, xy, yy = values
    x0, y0, x1, y1 = window.tolist()
    width, height = x1 - x0, y1 - y0
    center = x0 + x * width - 0.5, y0 + y * height - 0.5
    return Ellipse.from_shape_matrix(*center, xx * width**2, xy * width * height, yy * height**2)


def _estimate_pupil(
    pupil: Ellipse, confidence: float, shape_prior: Ellipse, iris: Iris, threshold: float
) -> Estimate:
    if pupil.radius < THRESHOLDS.min_pupil_radius:
        reason = "none shows, or it is too small to measure"
        return Estimate(pupil, confidence, reason, is_visible=False)
    # The confidence that a refit would give decides whether one is worth trying.
    refitted_confidence = boost_refitted_pupil(confidence)
    if refitted_confidence >= threshold:
        refitted = refit_pupil_under_glare(pupil, shape_prior, iris.grey)
        if refitted is None:
            return Estimate(pupil, confidence, "glare hides too much of its edge")
        if refitted is not pupil:
            return Estimate(refitted, refitted_confidence)
    if confidence >= threshold:
        return Estimate(pupil, confidence)
    reason = _explain_rejection(pupil, iris)
    return Estimate(pupil, confidence, reason, is_visible=reason != _FAINT_EDGE)


def boost_refitted_pupil(confidence: float) -> float:
    """Return the confidence of a pupil after it has been refitted under glare."""
    return _scale_odds(confidence, THRESHOLDS.glare_odds_factor)


def penalize_occluded_limbus(limbus: Ellipse, confidence: float, iris: Iris) -> float:
    """Return `confidence`, lowered if a lid or the frame covers `limbus` nearly to its center."""
    step = max(max(iris.patch.shape) // _HULL_RESOLUTION, 1)
    mask = iris.patch[::step, ::step]
    if not mask.any():
        mask, step = iris.patch, 1
    center = (limbus.center[0] - iris.extent[0]) / step, (limbus.center[1] - iris.extent[1]) / step
    depth = step * cv2.pointPolygonTest(find_hull_vertices(mask), center, True)
    if depth < THRESHOLDS.min_center_depth * max(limbus.axes[1], 1):
        return _scale_odds(confidence, THRESHOLDS.occluded_odds_factor)
    return confidence


def refit_limbus_to_arcs(
    limbus: Ellipse, shape_prior: Ellipse, maps: np.ndarray, window: np.ndarray
) -> Ellipse:
    """Refit `limbus` with most weight on its visible arcs.

    The predicted limbus map is too small where a lid occludes it. `maps` are 3 x h x w logits over
    `window`. Where the arcs leave the ellipse's proportions undetermined, they follow those of
    `shape_prior`.
    """
    disc_edge, limbus_edge = trace_map_edges(limbus, maps[::2], window, 32)
    squared_gaps = np.square(disc_edge - limbus_edge).sum(axis=1)
    visibility = np.exp(-squared_gaps / (THRESHOLDS.arc_tolerance * limbus.radius) ** 2)
    if visibility.mean() < THRESHOLDS.min_arc_fraction:
        return limbus
    return refit_ellipse(limbus, limbus_edge, np.maximum(visibility, 0.03), shape_prior, 0.15)


def _scale_odds(probability: float, odds_factor: float) -> float:
    return odds_factor * probability / (odds_factor * probability + 1 - probability)


def _explain_rejection(ellipse: Ellipse, iris: Iris) -> str:
    outline = ellipse.sample_outline(16)
    is_outside_frame = ((outline < 0) | (outline >= iris.grey.shape[::-1])).any(axis=1)
    if is_outside_frame.mean() > THRESHOLDS.max_outside_frame:
        return "the frame cuts off too much of it"
    is_outside_box = ((outline < iris.box[:2]) | (outline >= iris.box[2:])).any(axis=1)
    if is_outside_box.mean() > THRESHOLDS.max_outside_box:
        return "the lids hide too much of it"
    return _FAINT_EDGE
