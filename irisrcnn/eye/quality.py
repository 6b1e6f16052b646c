"""Which pixels of an iris are usable for recognition, and how sharp they are.

Each function takes a uint8 `grey` patch and a bool mask of the same shape.
"""

import cv2
import numpy as np

from irisrcnn.core.regions import fill_convex_hull
from irisrcnn.core.resampling import limit_size, resize_image

_MAX_SHARPNESS_SIDE = 128


def remove_reflections(grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `mask` without the pixels that are far brighter than the iris, and their halo."""
    # The 0.16 quantile is one standard deviation below the median of a normal distribution.
    lower, median = _compute_quantiles(grey, mask, 0.16, 0.5)
    threshold = min(median + max(0.5 * (255 - median), 4 * (median - lower)), 245)
    halo_size = 2 * round(max(mask.shape) / 100) + 1
    kernel = np.ones((halo_size, halo_size), np.uint8)
    return mask & (cv2.dilate((grey > threshold).view(np.uint8), kernel) == 0)


def find_lashes(grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a bool mask of the thin dark regions that enter the iris `mask` from its outer edge.

    Crypts (pits in the iris tissue) are equally dark, but do not touch that edge.
    """
    kernel_size = 2 * round(max(mask.shape) / 40) + 3
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    background = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, kernel)
    (median,) = _compute_quantiles(grey, mask, 0.5)
    is_dark = mask & (grey < cv2.convertScaleAbs(np.minimum(background, median), alpha=0.7))
    component_count, components = cv2.connectedComponents(is_dark.view(np.uint8))
    interior = cv2.erode(fill_convex_hull(mask).view(np.uint8), None, iterations=3, borderValue=0)
    touches_edge = np.zeros(component_count, np.uint8)
    touches_edge[components[is_dark & (interior == 0)]] = 1
    return cv2.dilate(touches_edge.take(components), None) > 0


def measure_sharpness(grey: np.ndarray, mask: np.ndarray) -> float | None:
    """Return the Laplacian's standard deviation in percent of the mean intensity.

    The patch is first reduced to at most 128 px. The border of `mask` is excluded, because lashes
    would dominate. Returns None if nothing remains.
    """
    size = limit_size((grey.shape[1], grey.shape[0]), _MAX_SHARPNESS_SIDE)
    grey = resize_image(grey, size)
    interior = cv2.erode(resize_image(mask.view(np.uint8), size), None, iterations=3, borderValue=0)
    if not interior.any():
        return None
    deviation = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S), mask=interior)[1].item()
    return 100 * deviation / max(cv2.mean(grey, interior)[0], 1)


def _compute_quantiles(grey: np.ndarray, mask: np.ndarray, *fractions: float) -> list[int]:
    counts = cv2.calcHist([grey], [0], mask.view(np.uint8), [256], [0, 256]).cumsum()
    return np.searchsorted(counts, np.multiply(fractions, counts[-1])).tolist()
