"""Scaling pixels of any bit depth to 8 bits."""

import cv2
import numpy as np

from irisrcnn.core.errors import IrisError

# The number of evenly spaced frames from which a sequence's white level is estimated. The first
# frame alone is not enough, as it may be dark.
SCALE_SAMPLES = 32
# Candidate white levels. Sensors store 10 or 12 bits in 16-bit pixels without declaring the depth.
_WHITE_LEVELS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# Hot and dead pixels, a bad column or a row of metadata stay below this fraction of an image.
_MAX_OUTLIER_FRACTION = 0.01


def estimate_white_level(pixels: np.ndarray) -> int:
    """Return the pixel value that stands for white: 1, or the maximum of 8 to 16 bits.

    It is the smallest such level that covers all pixels except isolated outliers.

    Raises:
        IrisError: The values fit none of these ranges.
    """
    if pixels.dtype == np.uint8:
        return 255
    values = pixels.astype(np.float32)
    max_outlier_count = _MAX_OUTLIER_FRACTION * values.size
    limits = {white: float(white) for white in _WHITE_LEVELS}
    if pixels.dtype.kind == "f":
        # Interpolation and flat-field correction overshoot the white level, so allow 10% more. Data
        # in 0..1 may reach 4, since no image in 0..255 has so low a maximum.
        limits = {1: 4.0} | {white: 1.1 * white for white in _WHITE_LEVELS}
    is_nonfinite = ~np.isfinite(values)
    values[is_nonfinite] = 0
    # The erosion removes defective pixels, but keeps a specular reflection of 3 x 3 pixels or more.
    peak = cv2.erode(values, np.ones((3, 3), np.uint8)).max()
    for white, limit in limits.items():
        if peak <= limit and np.count_nonzero(values > limit) <= max_outlier_count:
            # Subtracting a dark frame leaves noise just below 0. A range of -1..1 goes far lower.
            if np.count_nonzero(is_nonfinite | (values < -white / 10)) <= max_outlier_count:
                return white
            break
    raise IrisError(
        f"pixel values run from {pixels.min()} to {pixels.max()}; scale them to 0..1 or 0..255"
    )


def to_8_bit(pixels: np.ndarray, white: int | None = None) -> np.ndarray:
    """Scale `pixels` to uint8 so that `white` becomes 255. By default, `white` is estimated.

    The frames of a sequence must share one `white`.
    """
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    white = white or estimate_white_level(pixels)
    # fmax also turns NaN into 0.
    values = np.fmin(np.fmax(pixels.astype(np.float32), 0), white)
    return cv2.convertScaleAbs(values, alpha=255 / white)
