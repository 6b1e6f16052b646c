"""An encoder's input: the iris in polar coordinates, with perspective and illumination removed."""

from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.resampling import resize_image
from irisrcnn.encoding.artifacts import (
    BLACK_OFFSET,
    ArtifactLevels,
    describe_severe_artifact,
    measure_artifacts,
)
from irisrcnn.encoding.perspective import build_frontal_grid
from irisrcnn.encoding.rubber_sheet import RubberSheet, sample_rubber_sheet

# (rings, angles) of a texture.
SHAPE = (32, 256)
# A larger iris has more than a pixel between two samples, so it is blurred against aliasing.
_MAX_UNBLURRED_DIAMETER = 260
# (angles, rings) over which contrast is normalized.
_CONTRAST_WINDOW = (33, 9)
# Keeps the noise of a flat region from being amplified to the contrast of texture.
_CONTRAST_FLOOR = 0.01
# The only `quality_issue` that does not follow from the artifact levels.
UNCERTAIN_OUTLINE = "an uncertain outline of the pupil or the limbus"


@dataclass(frozen=True)
class QualityThresholds:
    """Minimum quality for an iris to be encoded. `artifacts.py` handles milder defects.

    Detail is the median second difference of log intensity along the rings. It is fine at a lag of
    3 columns and coarse at 9.

    Attributes:
        min_diameter: The longer side of the iris's box, in pixels.
        min_visible_fraction: The valid fraction of the normalized iris.
        min_bit_count: Valid bits of the code.
        min_detail: Fine detail.
        min_sharpness: Fine detail divided by coarse detail.
        min_detail_levels: Fine detail in grey levels.
        min_noisy_detail: Fine detail, where the pupil has more texture than the iris.
        min_outline_confidence: Applies to the pupil and the limbus. Below it the iris is encoded,
            but a comparison that fails is inconclusive.
    """

    min_diameter: int = 60
    min_visible_fraction: float = 0.2
    min_bit_count: int = 400
    min_detail: float = 0.012
    min_sharpness: float = 0.26
    min_detail_levels: float = 0.5
    min_noisy_detail: float = 0.035
    min_outline_confidence: float = 0.2


THRESHOLDS = QualityThresholds()


@dataclass(frozen=True, eq=False)
class IrisImage:
    """The pixels and the geometry of one segmented iris.

    Attributes:
        grey: The frame, uint8 H x W.
        valid_patch: Bool: the iris without lids, lashes and reflections, cropped to its box.
        corner: The (x, y) of the top-left pixel of `valid_patch` in the frame.
        outlines: N x 2 points (x, y) of the pupil and of the limbus, or None.
        outline_confidence: The probability that the less certain outline is correct.
        why_missing: Why `outlines` is None.
    """

    grey: np.ndarray
    valid_patch: np.ndarray
    corner: tuple[int, int]
    outlines: tuple[np.ndarray, np.ndarray] | None
    outline_confidence: float = 1
    why_missing: str = ""


@dataclass(frozen=True, eq=False)
class NormalizedIris:
    """An iris that is ready for an encoder.

    Attributes:
        texture: float32 2 x rings x angles: local contrast (0 where invalid), and validity.
        artifact_levels: The indicators of texture that is not the iris's own.
        quality_issue: Why a comparison may fail for the same eye; empty for a good image.
    """

    texture: np.ndarray
    artifact_levels: ArtifactLevels
    quality_issue: str


def normalize_iris(image: IrisImage) -> NormalizedIris | str:
    """Return the normalized iris of `image`, or the reason why it cannot give a code."""
    diameter = max(image.valid_patch.shape)
    if diameter < THRESHOLDS.min_diameter:
        return f"too small: {diameter} px across, and a code needs {THRESHOLDS.min_diameter}"
    if image.outlines is None:
        return image.why_missing
    polar = _sample_polar_image(image, image.outlines)
    visible, required = polar.valid.mean(), THRESHOLDS.min_visible_fraction
    if visible < required:
        return f"too covered: {int(100 * visible)}% is visible, and a code needs {required:.0%}"

    log_intensity = cv2.log(polar.image + np.float32(BLACK_OFFSET))
    detail = _measure_detail(log_intensity, polar.valid, lag=3)
    coarse_detail = _measure_detail(log_intensity, polar.valid, lag=9)
    if detail < max(THRESHOLDS.min_detail, THRESHOLDS.min_sharpness * coarse_detail):
        return "too blurred: its texture is not visible"
    detail_levels = detail * (float(polar.image[polar.valid].mean()) + BLACK_OFFSET)
    if detail_levels < THRESHOLDS.min_detail_levels:
        return "too dark or blurred: its texture is not visible"
    levels = measure_artifacts(
        image.grey, image.valid_patch, image.corner, image.outlines, detail_levels
    )
    if levels.pupil_texture > 1 and detail < THRESHOLDS.min_noisy_detail:
        return "too blurred: its texture is no stronger than the noise in its pupil"

    quality_issue = describe_severe_artifact(levels)
    if image.outline_confidence < THRESHOLDS.min_outline_confidence:
        quality_issue = UNCERTAIN_OUTLINE
    return NormalizedIris(_compute_texture(log_intensity, polar.valid), levels, quality_issue)


def _sample_polar_image(image: IrisImage, outlines: tuple[np.ndarray, np.ndarray]) -> RubberSheet:
    """Sample at twice `SHAPE`, and average down to it."""
    grey, (height, width) = image.grey, image.valid_patch.shape
    if max(height, width) > _MAX_UNBLURRED_DIAMETER:
        sigma = 0.6 * max(height, width) / _MAX_UNBLURRED_DIAMETER
        left, top = image.corner
        region = slice(top, top + height), slice(left, left + width)
        grey = grey.copy()
        grey[region] = cv2.GaussianBlur(grey[region], (0, 0), sigma)
    grid = build_frontal_grid(*outlines, (2 * SHAPE[0], 2 * SHAPE[1]))
    oversampled = sample_rubber_sheet(grey, image.valid_patch, image.corner, grid)
    intensity = resize_image(oversampled.image.astype(np.float32), SHAPE[::-1])
    coverage = resize_image(oversampled.valid.astype(np.float32), SHAPE[::-1])
    return RubberSheet(intensity, coverage > 0.9)


def _measure_detail(log_intensity: np.ndarray, valid: np.ndarray, lag: int) -> float:
    """Return the median absolute second difference at `lag` columns, on every second ring."""
    values, valid = log_intensity[::2], valid[::2]
    differences = 2 * values[:, lag:-lag] - values[:, 2 * lag :] - values[:, : -2 * lag]
    is_known = valid[:, lag:-lag] & valid[:, 2 * lag :] & valid[:, : -2 * lag]
    return float(np.median(np.abs(differences[is_known]))) if is_known.any() else 0


def _compute_texture(log_intensity: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return `NormalizedIris.texture`: local z-scores clipped to +-3, and the validity mask."""
    validity = valid.astype(np.float32)
    weight = _average_locally(validity) + 1e-3
    local_mean = _average_locally(log_intensity * validity) / weight
    contrast = (log_intensity - local_mean) * validity
    local_variance = np.abs(_average_locally(contrast * contrast)) / weight
    contrast /= np.sqrt(local_variance + _CONTRAST_FLOOR**2)
    return np.stack([contrast.clip(-3, 3), validity])


def _average_locally(layer: np.ndarray) -> np.ndarray:
    """Apply a box filter of `_CONTRAST_WINDOW` that wraps around in the angular direction."""
    margin = _CONTRAST_WINDOW[0] // 2
    wrapped = cv2.copyMakeBorder(layer, 0, 0, margin, margin, cv2.BORDER_WRAP)
    return cv2.blur(wrapped, _CONTRAST_WINDOW, borderType=cv2.BORDER_CONSTANT)[:, margin:-margin]
