"""Image quality measures after ISO/IEC 29794-6. docs/recognition.md gives their formulas."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse

# The number of Fourier harmonics of the pupil's radius that reduce its circularity.
_HARMONIC_COUNT = 16
# A contrast is None if fewer rays than this cross visible iris.
_MIN_RAY_COUNT = 4
# Larger frames are subsampled to about this many pixels for `grey_scale_use`.
_MAX_ENTROPY_PIXELS = 2**17
# Each row (a, b) defines a ring on which intensities are sampled. At each angle, its radius is
# a * the pupil's radius + b * the limbus's radius. Rows 0-1 lie in the pupil, 2-3 in the inner
# iris, 4-5 in the outer iris and 6-7 in the sclera.
_RING_WEIGHTS = np.array(
    [(0.5, 0), (0.8, 0), (1.1, 0), (0.6, 0.4), (0.4, 0.6), (0, 0.9), (0, 1.1), (0, 1.2)]
)


@dataclass(frozen=True)
class Quality:
    """Measures from 0 to 100, except `grey_scale_use` in bits. None where one is not measurable."""

    iris_sclera_contrast: float | None = None
    iris_pupil_contrast: float | None = None
    pupil_circularity: float | None = None
    grey_scale_use: float | None = None
    concentricity: float | None = None
    margin: float | None = None


def measure_quality(
    grey: np.ndarray,
    patch: np.ndarray,
    corner: tuple[int, int],
    limbus: Ellipse | None,
    outlines: tuple[np.ndarray, np.ndarray] | None,
) -> Quality:
    """Measure the quality of one iris.

    Args:
        grey: The frame, uint8 H x W.
        patch: The iris's bool mask, cropped to its box.
        corner: The (x, y) of the top-left pixel of `patch` in the frame.
        limbus: None if it was not measured.
        outlines: N x 2 points of the pupil and of the limbus at equal angles, or None.
    """
    entropy = _measure_entropy(grey)
    margin = _measure_margin(limbus, grey.shape) if limbus else None
    if limbus is None or outlines is None:
        return Quality(grey_scale_use=entropy, margin=margin)
    pupil = Ellipse.from_outline(outlines[0])
    concentricity = 100 * max(0, 1 - math.dist(pupil.center, limbus.center) / limbus.radius)
    centers = np.array([pupil.center, limbus.center])
    rays = np.array(outlines) - centers[:, None]
    ring_centers = _RING_WEIGHTS @ centers / _RING_WEIGHTS.sum(axis=1, keepdims=True)
    ring_rays = (_RING_WEIGHTS @ rays.reshape(2, -1)).reshape(len(_RING_WEIGHTS), -1, 2)
    grid = (ring_rays + ring_centers[:, None]).astype(np.float32)
    contrasts = _measure_contrasts(grey, patch, corner, grid)
    return Quality(*contrasts, _measure_circularity(rays[0]), entropy, concentricity, margin)


def _measure_contrasts(
    grey: np.ndarray, patch: np.ndarray, corner: tuple[int, int], grid: np.ndarray
) -> tuple[float | None, float | None]:
    """Return the sclera and pupil contrasts, along rays with visible iris next to the boundary.

    `grid` is 8 x N x 2: the (x, y) in the frame of each ring of _RING_WEIGHTS on each of N rays.
    """
    intensities = cv2.remap(grey, grid, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    patch_grid = cv2.subtract(grid, (*corner, 0, 0))
    visible = cv2.remap(patch.view(np.uint8), patch_grid, None, cv2.INTER_NEAREST) > 0
    sclera_in_frame = ((grid[-1] >= 0) & (grid[-1] < grey.shape[::-1])).all(axis=1)
    inner_rays, outer_rays = visible[3], visible[5] & sclera_in_frame
    if np.count_nonzero(inner_rays) < _MIN_RAY_COUNT:
        return None, None
    pupil, inner_iris = _compute_region_medians(intensities[:4, inner_rays])
    weber_ratio = max(inner_iris - pupil, 0) / (20 + pupil)
    pupil_contrast = 100 * weber_ratio / (0.75 + weber_ratio)
    if np.count_nonzero(outer_rays) < _MIN_RAY_COUNT:
        return None, pupil_contrast
    iris, sclera = _compute_region_medians(intensities[4:, outer_rays])
    if not pupil < iris < sclera:
        return 0, pupil_contrast
    return 100 * (sclera - iris) / (sclera + iris - 2 * pupil), pupil_contrast


def _compute_region_medians(rings: np.ndarray) -> list[int]:
    """Return the median of the first two of four `rings`, and that of the last two."""
    regions = np.sort(rings.reshape(2, -1))
    return regions[:, regions.shape[1] // 2].tolist()


def _measure_circularity(rays: np.ndarray) -> float:
    harmonics = np.abs(np.fft.rfft(np.hypot(*rays.T))[: _HARMONIC_COUNT + 1])
    return max(0, 100 - float(np.square(100 * harmonics[1:] / harmonics[0]).sum()))


def _measure_entropy(grey: np.ndarray) -> float:
    step = math.ceil(math.sqrt(grey.size / _MAX_ENTROPY_PIXELS))
    counts = cv2.calcHist([grey[::step, ::step]], [0], None, [256], [0, 256])
    probabilities = counts[counts > 0] / counts.sum()
    return abs(float(probabilities @ np.log2(probabilities)))


def _measure_margin(limbus: Ellipse, shape: tuple[int, ...]) -> float:
    """100 means that the frame extends 0.6 radii to either side, and 0.2 above and below."""
    (x, y), radius = limbus.center, limbus.radius
    horizontal = min(x, shape[1] - 1 - x) / radius - 1
    vertical = min(y, shape[0] - 1 - y) / radius - 1
    return 100 * max(0.0, min(1.0, horizontal / 0.6, vertical / 0.2))
