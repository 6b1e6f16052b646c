"""Indicators of image artifacts on an iris, and the penalty that they put on a match.

An indicator is a scalar image statistic, and its value is called a level. The codes of different
eyes agree when both images have the same stripes, text, reflection or printed contact lens.
An artifact in one image alone cannot cause that, so a pair is penalized by the lower of its two
levels of each indicator. The penalty is gradual: a strong match survives a weak indication.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse

# Added to grey levels before a logarithm, which would otherwise amplify the noise of black.
BLACK_OFFSET = 8
# The iris is measured in a crop in which the limbus is a centered circle of this radius. The crop
# is a square, with an extension on the left and right for the sclera. All sizes are in pixels.
_SQUARE_SIZE, _LIMBUS_RADIUS, _EXTENSION = 96, 46, 16
_CROP_SIZE = (_SQUARE_SIZE + 2 * _EXTENSION, _SQUARE_SIZE)
_CROP_CENTER = (np.array(_CROP_SIZE) - 1) / 2
_SQUARE = np.s_[:, _EXTENSION:-_EXTENSION]
# Four regions of the crop: two to the left of the limbus and two to its right.
_SCLERA_PATCHES = np.s_[26:48, :13], np.s_[48:70, :13], np.s_[26:48, -13:], np.s_[48:70, -13:]
# The maximum ratio of sclera contrast to iris contrast. An overlaid pattern is no stronger on the
# sclera than on the iris, so a higher ratio is attributed to lashes and ignored.
_MAX_SCLERA_RATIO = 1.25
_OFFSETS = np.indices((_SQUARE_SIZE, _SQUARE_SIZE)) - _CROP_CENTER[1]
_IS_OUTER = np.hypot(*_OFFSETS) > 0.7 * _LIMBUS_RADIUS
# The minimum number of pixels in a region from which a statistic is computed.
_MIN_PIXEL_COUNT = 50
# An image whose own penalty for one indicator is higher may fail to match its own eye.
_SEVERE_PENALTY = 10


class ArtifactLevels(NamedTuple):
    """The indicators of one image. Each rises with its artifact, and is NaN if it is not known.

    Galleries store them in this order.

    Attributes:
        pupil_texture: High-pass amplitude in the pupil, which has no texture of its own, divided by
            that of the iris.
        sclera_texture: The same for the smoothest patch of sclera, in log intensity, minus
            `pupil_texture`. A pattern of shadows does not show in a black pupil.
        stripe_energy: The fraction of the iris's spectrum on its strongest line through the origin.
        parallel_edges: The coherence of the gradient directions modulo 180 degrees, 0 to 1.
        perpendicular_edges: The same modulo 90 degrees.
        edge_contrast: The 90th percentile of the log-intensity gradient in the outer iris, where
            natural texture is smooth.
        edge_sparsity: That percentile divided by the 30th.
        faintness: The reciprocal of the iris's fine detail in grey levels.
    """

    pupil_texture: float = np.nan
    sclera_texture: float = np.nan
    stripe_energy: float = np.nan
    parallel_edges: float = np.nan
    perpendicular_edges: float = np.nan
    edge_contrast: float = np.nan
    edge_sparsity: float = np.nan
    faintness: float = np.nan


@dataclass(frozen=True)
class Penalty:
    """A penalty of `slope` for each unit by which an indicator exceeds `onset`."""

    onset: float
    slope: float
    description: str


# In the order of ArtifactLevels. Fitted to the IITD and mrgaze datasets and to rendered eyes,
# with the artifacts of evaluation/recognition_artifacts.py; benchmarks/recognition.py checks them
# on other instances.
PENALTIES = (
    Penalty(0.45, 22, "noise, a reflection or an overlay that also covers the pupil"),
    Penalty(0.28, 13, "a shadow or an overlay that also covers the sclera"),
    Penalty(0.052, 220, "stripes or flicker"),
    Penalty(0.146, 40, "parallel edges, as of stripes or a reflection"),
    Penalty(0.1, 40, "straight edges, as of text or a reflection"),
    Penalty(0.055, 52, "a high-contrast pattern, as of a printed lens or text"),
    Penalty(3.5, 1.1, "sharp edges, as of text or a reflection"),
    Penalty(0.45, 200, "too little light or contrast"),
    # The last indicator belongs to a pair: see comparison.compute_inner_disagreement.
    Penalty(0.25, 4, "a pattern on the outer iris alone, as of a printed lens"),
)
_ONSETS, _SLOPES = np.array([(penalty.onset, penalty.slope) for penalty in PENALTIES]).T


def compute_penalties(indicators: np.ndarray) -> np.ndarray:
    """Return a penalty >= 0 for each of `indicators`, shape (..., len(PENALTIES)). NaN gives 0."""
    return _SLOPES * np.fmax(indicators - _ONSETS, 0)


def describe_severe_artifact(levels: ArtifactLevels) -> str:
    """Describe the artifact that may keep an image from matching its own eye, or return ""."""
    penalties = compute_penalties(np.array([*levels, 0]))
    return PENALTIES[penalties.argmax()].description if penalties.max() > _SEVERE_PENALTY else ""


def measure_artifacts(
    grey: np.ndarray,
    valid_patch: np.ndarray,
    corner: tuple[int, int],
    outlines: tuple[np.ndarray, np.ndarray],
    detail_levels: float,
) -> ArtifactLevels:
    """Measure the indicators of one iris. Mirroring or rotating the image does not change them.

    Args:
        grey, valid_patch, corner, outlines: As in `normalization.IrisImage`.
        detail_levels: The iris's fine detail in grey levels, above 0.
    """
    wide_crop, *masks = _crop_iris(grey, valid_patch, corner, outlines)
    crop, iris_mask, pupil_mask = (np.ascontiguousarray(x[_SQUARE]) for x in (wide_crop, *masks))
    log_intensity = cv2.log(crop + BLACK_OFFSET)
    dx, dy = cv2.Scharr(log_intensity, -1, 1, 0), cv2.Scharr(log_intensity, -1, 0, 1)
    # The Scharr kernel has a gain of 32.
    gradients = (dx + 1j * dy)[iris_mask] / 32
    magnitudes = np.abs(gradients) + 1e-8
    # Squaring a unit complex number doubles its angle, so opposite gradients become equal.
    doubled_directions = np.square(gradients / magnitudes)
    weights = np.minimum(magnitudes, _select_quantile(magnitudes, 0.95)) ** 2
    outer_magnitudes = magnitudes[_IS_OUTER[iris_mask]]
    if len(outer_magnitudes) < _MIN_PIXEL_COUNT:
        outer_magnitudes = magnitudes
    edge_contrast = _select_quantile(outer_magnitudes, 0.9)
    contrast = (log_intensity - _blur_inside(log_intensity, iris_mask, 2.5)) * iris_mask
    iris_contrast = _select_quantile(np.abs(contrast[iris_mask]), 0.5) + 1e-5
    pupil_texture = _measure_pupil_texture(crop, iris_mask, pupil_mask)
    sclera_texture = _measure_sclera_contrast(wide_crop) / iris_contrast
    if sclera_texture > _MAX_SCLERA_RATIO:
        sclera_texture = 0
    return ArtifactLevels(
        pupil_texture=pupil_texture,
        sclera_texture=sclera_texture - float(np.nan_to_num(pupil_texture)),
        stripe_energy=_measure_stripe_energy(contrast, iris_mask),
        parallel_edges=float(abs(np.average(doubled_directions, weights=weights))),
        perpendicular_edges=float(abs(np.average(doubled_directions**2, weights=weights))),
        edge_contrast=edge_contrast,
        edge_sparsity=edge_contrast / (_select_quantile(outer_magnitudes, 0.3) + 3e-4),
        faintness=1 / detail_levels,
    )


def _crop_iris(
    grey: np.ndarray,
    valid_patch: np.ndarray,
    corner: tuple[int, int],
    outlines: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the float32 crop, and bool masks of the interiors of its iris and its pupil."""
    limbus = Ellipse.from_outline(outlines[1])
    rotation = cv2.getRotationMatrix2D((0, 0), -limbus.angle, 1)[:, :2]
    linear = rotation @ np.diag(limbus.axes) @ rotation.T / _LIMBUS_RADIUS
    offset = limbus.center - linear @ _CROP_CENTER

    def warp_layer(layer: np.ndarray, origin: tuple[int, int], interpolation: int) -> np.ndarray:
        transform = np.column_stack([linear, offset - origin])
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(layer, transform, _CROP_SIZE, flags=flags)

    # Only the iris and a margin are blurred, because the frame may be very large.
    margin = round(0.6 * limbus.axes[0]) + 2
    left, top = max(corner[0] - margin, 0), max(corner[1] - margin, 0)
    right, bottom = np.add(corner, valid_patch.shape[::-1]) + margin
    region = grey[top:bottom, left:right].astype(np.float32)
    blurred = cv2.GaussianBlur(region, (0, 0), 0.45 * limbus.radius / _LIMBUS_RADIUS)
    crop = warp_layer(blurred, (left, top), cv2.INTER_LINEAR)

    iris = warp_layer(valid_patch.view(np.uint8), corner, cv2.INTER_NEAREST)
    masks = _erode_mask(iris, 2), iris > 0, np.ones(iris.shape, bool)
    iris_mask = next(mask for mask in masks if mask[_SQUARE].sum() >= 2 * _MIN_PIXEL_COUNT)
    pupil_outline = np.linalg.solve(linear, (outlines[0] - offset).T).T
    pupil = cv2.fillPoly(np.zeros_like(iris), [np.rint(pupil_outline).astype(np.int32)], 1)
    return crop, iris_mask, _erode_mask(pupil, 3)


def _measure_pupil_texture(crop: np.ndarray, iris: np.ndarray, pupil: np.ndarray) -> float:
    """Return `ArtifactLevels.pupil_texture`, excluding glints. `iris` and `pupil` are masks."""
    if pupil.any():
        median = _select_quantile(crop[pupil], 0.5)
        glints = crop > median + 0.6 * (255 - median)
        pupil = pupil & (cv2.dilate(glints.view(np.uint8), np.ones((7, 7), np.uint8)) == 0)
    if pupil.sum() <= 20:
        return np.nan
    pupil_amplitude, iris_amplitude = (
        _select_quantile(np.abs(crop - _blur_inside(crop, mask, 2.5))[mask], 0.5)
        for mask in (pupil, iris)
    )
    return pupil_amplitude / (iris_amplitude + 1e-3)


def _measure_sclera_contrast(wide_crop: np.ndarray) -> float:
    """Return the lowest median high-pass amplitude of the sclera patches, in log intensity."""
    amplitudes = []
    for region in _SCLERA_PATCHES:
        # The crop is 0 outside the frame.
        patch, in_frame = cv2.log(wide_crop[region] + BLACK_OFFSET), wide_crop[region] > 0
        in_frame = cv2.erode(in_frame.view(np.uint8), None) > 0
        if in_frame.sum() >= _MIN_PIXEL_COUNT:
            contrast = patch - _blur_inside(patch, in_frame, 2.5)
            amplitudes.append(_select_quantile(np.abs(contrast[in_frame]), 0.5))
    return min(amplitudes, default=np.nan)


def _measure_stripe_energy(contrast: np.ndarray, iris: np.ndarray) -> float:
    contrast = contrast / np.sqrt(_blur_inside(contrast * contrast, iris, 5) + 1e-6)
    spectrum = np.fft.fftshift(np.fft.fft2(contrast.clip(-3, 3)))
    power = np.square(np.abs(spectrum), dtype=np.float32)
    half = _SQUARE_SIZE // 2
    flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    rays = cv2.warpPolar(power, (half, 360), (half, half), half, flags)
    # A line through the origin is two opposite rays of equal power.
    return float(2 * rays.sum(axis=1).max() / (power.sum() + 1e-6))


def _blur_inside(layer: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian blur of `layer` over the pixels of `mask` (normalized convolution)."""
    weights = mask.astype(np.float32)
    weighted_sum = cv2.GaussianBlur(layer * weights, (0, 0), sigma)
    return weighted_sum / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-4)


def _erode_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
    return cv2.erode(mask, disc, borderValue=0) > 0


def _select_quantile(values: np.ndarray, fraction: float) -> float:
    index = int(fraction * (len(values) - 1))
    return float(np.partition(values, index)[index])
