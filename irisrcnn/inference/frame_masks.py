"""Splitting a semantic mask of the whole frame, as the FCN gives it, into irises."""

from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.regions import fill_convex_hull, find_pupil_hole
from irisrcnn.core.resampling import paste_logits
from irisrcnn.eye.results import Iris


@dataclass(frozen=True)
class ComponentThresholds:
    """The limits for accepting a connected component as an iris.

    A ring is a component that surrounds a pupil, and a blob is one that does not.

    Attributes:
        min_pupil_fraction: The smallest pupil, as a fraction of the frame's area.
        min_ring_fraction: The smallest ring, as a fraction of the frame's area.
        min_blob_fraction: The smallest blob, as a fraction of the frame's area.
        min_blob_probability: The lowest mean probability of a blob.
        min_relative_area: A further iris needs this fraction of the largest one's area.
    """

    min_pupil_fraction: float = 0.002
    min_ring_fraction: float = 0.01
    min_blob_fraction: float = 0.02
    min_blob_probability: float = 0.88
    min_relative_area: float = 0.4


THRESHOLDS = ComponentThresholds()
_FRAME_WINDOW = np.array([0.0, 0, 1, 1])


def split_frame_mask(
    logits: np.ndarray, logit_threshold: float, min_score: float, grey: np.ndarray
) -> list[Iris]:
    """Find the irises in h x w `logits` that cover the H x W frame `grey`.

    An iris's score is its mean probability. With `min_score` 0, all pixels above `logit_threshold`
    form one iris, which is how Varkarakis et al. score their network.

    Returns:
        The irises in frame pixels, highest score first.
    """
    margins = logits - logit_threshold
    foreground = margins > 0
    probabilities = 1 / (1 + np.exp(-logits.clip(-30, 30)))
    components = select_components(foreground, probabilities) if min_score > 0 else [foreground]
    irises = []
    for component in components:
        component_logits = np.where(component, margins, -np.abs(margins))
        mask = paste_logits(component_logits, _FRAME_WINDOW, grey.shape)[1] > 0
        if not mask.any():
            continue
        score = float(probabilities[component].mean())
        if score >= min_score:
            irises.append(Iris.from_mask(score, 0, 0, mask, grey))
    return sorted(irises, key=lambda iris: -iris.score)


def select_components(foreground: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
    """Select the rings of the bool mask `foreground` or, without any, its largest solid blob.

    Each returned mask includes the fragments inside the component's convex hull.
    """
    _, labels, stats, _ = cv2.connectedComponentsWithStats(foreground.view(np.uint8))
    fractions = stats[:, cv2.CC_STAT_AREA] / foreground.size
    components = [
        labels == label
        for label in np.argsort(-fractions)
        if label and fractions[label] > THRESHOLDS.min_ring_fraction
    ]
    selected = [component for component in components if _surrounds_pupil(component)]
    if not selected:
        blobs = [component for component in components if _is_solid_blob(component, probabilities)]
        selected = blobs[:1]
    masks, unassigned = [], foreground.copy()
    for component in selected:
        is_large = component.sum() > THRESHOLDS.min_relative_area * selected[0].sum()
        if is_large and unassigned[component].all():
            masks.append(unassigned & fill_convex_hull(component))
            unassigned &= ~masks[-1]
    return masks


def _surrounds_pupil(component: np.ndarray) -> bool:
    """Whether `component` has a large, nearly convex hole, and borders over 55% of its rim.

    The arc of a closed lid also has a concavity, but borders only half of its rim.
    """
    hole = find_pupil_hole(component)
    if hole.sum() < max(0.02 * component.sum(), THRESHOLDS.min_pupil_fraction * component.size):
        return False
    rim = (cv2.dilate(hole.view(np.uint8), None) > 0) & ~hole
    is_convex = hole.sum() > 0.85 * fill_convex_hull(hole).sum()
    return bool(is_convex and component[rim].mean() > 0.55)


def _is_solid_blob(component: np.ndarray, probabilities: np.ndarray) -> bool:
    """Whether `component` is thick, nearly convex, confident, and clear of the frame's edge."""
    area = np.count_nonzero(component)
    # Brows and shadows lie at the frame's edge.
    touches_edge = area > np.count_nonzero(component[1:-1, 1:-1])
    if touches_edge or area <= THRESHOLDS.min_blob_fraction * component.size:
        return False
    if probabilities[component].mean() <= THRESHOLDS.min_blob_probability:
        return False
    depth = cv2.distanceTransform(component.view(np.uint8), cv2.DIST_L2, 3).max()
    return bool(depth > 0.2 * np.sqrt(area) and area > 0.7 * fill_convex_hull(component).sum())
