"""NIR-ISL's metrics of the inner (pupil) and outer (limbus) boundary, in percent.

NIR-ISL is a challenge on iris segmentation and localization in near-infrared images.
"""

from collections.abc import Sequence
from statistics import fmean, median

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.data.annotations import OUTLINE_POINTS, Annotation, IrisLabel
from irisrcnn.evaluation.metrics import Row, compute_pixel_metrics, summarize_metrics
from irisrcnn.eye.results import Iris

BOUNDARIES = {"inner": "pupil", "outer": "limbus"}
BOUNDARY_METRICS = ("dice_inner", "dice_outer", "hausdorff_inner", "hausdorff_outer")
# The (Dice index, Hausdorff distance) of a missed boundary. They are the worst values, so that
# omitting a prediction never improves a mean.
_MISSED = 0.0, 100.0
# The fractional bits of the fixed-point vertices that cv2.fillPoly takes.
_SUBPIXEL_BITS = 4


def compute_boundary_metrics(
    detections: Sequence[Iris], ground_truth: Annotation
) -> dict[str, float]:
    """Score one image's boundaries, as the mean over its labelled irises.

    Returns:
        `dice_SIDE`, `hausdorff_SIDE` and `missed_SIDE` (0 or 1) for each side, "inner" or "outer",
        whose outline `ground_truth` has.
    """
    matches = [_match_iris(label, detections) for label in ground_truth.irises]
    metrics: dict[str, float] = {}
    for side, boundary in BOUNDARIES.items():
        scores = []
        for label, iris in zip(ground_truth.irises, matches, strict=True):
            outline = getattr(label, boundary)
            if outline is not None:
                ellipse = getattr(iris, boundary) if iris else None
                scores.append(compare_outlines(ellipse, outline, ground_truth.shape))
        if scores:
            metrics[f"dice_{side}"] = fmean(dice for dice, _ in scores)
            metrics[f"hausdorff_{side}"] = fmean(distance for _, distance in scores)
            metrics[f"missed_{side}"] = int(_MISSED in scores)
    return metrics


def compare_outlines(
    predicted: Ellipse | None, ground_truth: np.ndarray, shape: tuple[int, int]
) -> tuple[float, float]:
    """Compare two outlines after rasterizing them, as the NIR-ISL challenge did.

    Args:
        predicted: None counts as a miss.
        ground_truth: OUTLINE_POINTS x 2 points (x, y) in pixels.
        shape: The image's height and width.

    Returns:
        The Dice index of the enclosed regions, and the Hausdorff distance between the outlines
        divided by the image width, both in percent.
    """
    if predicted is None:
        return _MISSED
    outlines = np.stack([predicted.sample_outline(OUTLINE_POINTS), ground_truth])
    start = np.floor(outlines.min(axis=(0, 1))).clip(0, np.subtract(shape[::-1], 1))
    end = (np.ceil(outlines.max(axis=(0, 1))) + 1).clip(start + 1, shape[::-1])
    size = (end - start).astype(int)
    first, second = (_fill_outline(outline - start, size) for outline in outlines)
    if not (first.any() and second.any()):
        return _MISSED
    edges = _extract_edge(first), _extract_edge(second)
    distance = max(_compute_directed_hausdorff(*edges), _compute_directed_hausdorff(*edges[::-1]))
    return compute_pixel_metrics(first, second)["f1"], min(100 * distance / shape[1], _MISSED[1])


def summarize_boundaries(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Return `summarize_metrics` of the boundary metrics, with `median`, `images` and `missed`.

    A few missed boundaries dominate the mean, but not the median.
    """
    summary = summarize_metrics(rows, BOUNDARY_METRICS)
    for metric, statistics in summary.items():
        side = metric.partition("_")[2]
        scored_rows = [row for row in rows if metric in row]
        statistics["median"] = median(row[metric] for row in scored_rows)
        statistics["images"] = len(scored_rows)
        statistics["missed"] = sum(row[f"missed_{side}"] for row in scored_rows)
    return summary


def _match_iris(label: IrisLabel, detections: Sequence[Iris]) -> Iris | None:
    overlaps = [np.count_nonzero(label.disc[iris.region][iris.patch]) for iris in detections]
    return detections[int(np.argmax(overlaps))] if any(overlaps) else None


def _fill_outline(outline: np.ndarray, size: np.ndarray) -> np.ndarray:
    points = np.rint(outline * 2**_SUBPIXEL_BITS).astype(np.int32)
    canvas = np.zeros(size[::-1], np.uint8)
    return cv2.fillPoly(canvas, [points], 1, shift=_SUBPIXEL_BITS).view(bool)


def _extract_edge(region: np.ndarray) -> np.ndarray:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return region & ~cv2.erode(region.view(np.uint8), cross, borderValue=0).view(bool)


def _compute_directed_hausdorff(source: np.ndarray, target: np.ndarray) -> float:
    distances = cv2.distanceTransform((~target).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return float(distances[source].max())
