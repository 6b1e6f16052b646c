"""Selects the pixels of one label in a mask, also after compression, smoothing or upscaling.

A mask is called blended if lossy compression or interpolation has created values between its
labels. Ringing is the oscillation that these operations leave near edges.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import ImageColor

from irisrcnn.core.errors import IrisError

_OPTION = "--iris-value (DATASETS.IRIS_VALUE in a config)"
_BLENDED_MESSAGE = (
    "compression or smoothing has blended the mask's labels; export it as PNG, and resize it by "
    "nearest neighbour only"
)
# Erosion with this kernel removes edge artifacts that are less than 5 pixels wide.
_SOLID_KERNEL = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class MaskThresholds:
    """The limits that separate labels from compression artifacts.

    Attributes:
        max_stray_values: The mask is blended if more values than this fill no 3 x 3 pixel area.
        min_jpeg_intensity: A JPEG mask with a lower nonzero maximum is rejected, because the
            ringing is as strong as its labels.
        max_ringing: The ringing in flat areas of a blended mask, as a fraction of its maximum.
        min_channel_intensity: For a named colour, a channel above this intensity counts as 255.
        color_tolerance: The difference per channel up to which a pixel has a given colour.
        hue_tolerance: The same for channels that are scaled to a maximum of 1.
    """

    max_stray_values: int = 8
    min_jpeg_intensity: int = 32
    max_ringing: float = 0.1
    min_channel_intensity: int = 100
    color_tolerance: int = 8
    hue_tolerance: float = 0.25


_THRESHOLDS = MaskThresholds()


class AmbiguousLabelsError(IrisError):
    """The mask is readable, but only the user knows which label is the iris."""


def is_black(value: str) -> bool:
    """Whether the label `value` is the number 0 or the colour black."""
    return value.lower() in ("0", "black", "#000", "#000000")


@dataclass
class MaskPixels:
    """The decoded content of a mask file.

    Attributes:
        values: H x W numbers, or H x W x 3 colours.
        is_lossy: Whether the file's format has lossy compression.
    """

    values: np.ndarray
    is_lossy: bool = False

    def select_label(self, value: str) -> np.ndarray:
        """Return the bool H x W pixels of a number or colour, or for "" those that are not black.

        Raises:
            AmbiguousLabelsError: `value` is empty, and the mask is not white on black.
            IrisError: The labels cannot be recovered, or `value` does not suit the mask.
        """
        if not np.isfinite(self._max_value):
            raise IrisError("the mask holds NaN or infinity; save it as whole numbers")
        if self.is_lossy and 0 < self._max_value < _THRESHOLDS.min_jpeg_intensity:
            raise IrisError("JPEG has mixed up the mask's small label numbers; export it as PNG")
        if not value:
            return self._select_only_label()
        if value.isdecimal() and self.values.ndim == 3:
            raise IrisError("the mask is in colour; give --iris-value a colour, as 'green'")
        target = np.array([int(value)]) if value.isdecimal() else _parse_color(value)
        if self._is_blurred_binary:
            if not target.any():
                return ~self._foreground
            if (np.abs(target - self._foreground_color) <= self._max_value / 4).all():
                return self._foreground
        channels = np.atleast_3d(self.values)
        # A colour name stands for a hue, which tools draw at an intensity of 128 or 255.
        if value.isalpha() and set(target) == {0, 255}:
            threshold: float = _THRESHOLDS.min_channel_intensity
            if self._is_blended:
                threshold = self._max_value / 2
            return ((channels > threshold) == (target > 0)).all(axis=2)
        if self._is_blended:
            if not self._is_blurred_binary:
                raise IrisError(_BLENDED_MESSAGE)
            return np.zeros_like(self._foreground)
        if value.isdecimal():
            return self.values == int(value)
        differences = np.asarray(np.abs(channels - target).max(axis=2))
        return differences <= _THRESHOLDS.color_tolerance

    def _select_only_label(self) -> np.ndarray:
        labels = self._distinct_codes[self._distinct_codes != 0]
        if len(labels) <= 1:
            mask = self._intensities != 0
        elif self._is_blurred_binary:
            mask = self._foreground
        elif self._is_blended and self.values.ndim == 2:
            raise IrisError(_BLENDED_MESSAGE)
        else:
            names = [f"#{code:06x}" if self.values.ndim == 3 else str(code) for code in labels[:8]]
            raise AmbiguousLabelsError(
                f"the mask holds several labels ({', '.join(names)}); name the iris with {_OPTION}"
            )
        if _is_inverted(mask):
            raise AmbiguousLabelsError(
                f"the mask seems to be black on white; name the iris with {_OPTION}"
            )
        return mask

    @cached_property
    def _intensities(self) -> np.ndarray:
        """H x W: the largest channel of each pixel."""
        values = self.values
        return values if values.ndim == 2 else np.maximum.reduce(list(np.moveaxis(values, 2, 0)))

    @cached_property
    def _max_value(self) -> float:
        return float(self.values.max())

    @cached_property
    def _label_intensity(self) -> float:
        """The most frequent high intensity. Blended edges undershoot or overshoot it."""
        high = self._intensities[self._intensities > self._max_value / 2]
        intensities, counts = np.unique(high, return_counts=True)
        return float(intensities[counts.argmax()])

    @cached_property
    def _foreground(self) -> np.ndarray:
        return self._intensities > self._label_intensity / 2

    @cached_property
    def _foreground_color(self) -> np.ndarray:
        colors = np.atleast_3d(self.values)[self._intensities == self._label_intensity]
        return np.median(colors, axis=0)

    @cached_property
    def _codes(self) -> np.ndarray:
        """H x W: one number per pixel."""
        if self.values.ndim == 2:
            return self.values
        red, green, blue = np.moveaxis(self.values, 2, 0).astype(np.int32)
        return red << 16 | green << 8 | blue

    @cached_property
    def _distinct_codes(self) -> np.ndarray:
        # Sorting only the first pixel of each run is far faster than np.unique.
        codes = self._codes.ravel()
        return np.union1d(codes[:1], codes[1:][codes[1:] != codes[:-1]])

    @cached_property
    def _is_blended(self) -> bool:
        """Whether compression or interpolation has created values between the labels."""
        if self.is_lossy or len(self._distinct_codes) <= _THRESHOLDS.max_stray_values:
            return self.is_lossy
        codes = self._codes.astype(np.float32)
        solid_codes = np.unique(codes[cv2.dilate(codes, None) == cv2.erode(codes, None)])
        return len(self._distinct_codes) - len(solid_codes) > _THRESHOLDS.max_stray_values

    @cached_property
    def _is_blurred_binary(self) -> bool:
        """Whether the mask is black and one label, with other values only along the edges."""
        is_antialiased = len(self._distinct_codes) > 3 and self._max_value == 255
        if self._max_value <= 0 or not (self._is_blended or is_antialiased):
            return False
        if self._has_several_hues():
            return False
        ringing = _THRESHOLDS.max_ringing * self._max_value
        # In a mask that is not blended, low values are class numbers.
        margin = ringing if self._is_blended else 0
        is_not_label = np.abs(self._intensities - self._label_intensity) > margin
        intermediate = _erode_to_solid((self._intensities > margin) & is_not_label)
        if not intermediate.any():
            return True
        # A wide region of intermediate values is an upscaled edge, which has a gradient, or a third
        # label, which is flat. It counts as an edge if under 10% of it is flat.
        smoothed = cv2.blur(self._intensities.astype(np.float32), (3, 3))
        is_flat = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, _SOLID_KERNEL) < ringing
        return bool(is_flat[intermediate].mean() < 0.1)

    def _has_several_hues(self) -> bool:
        if self.values.ndim == 2:
            return False
        foreground = self._foreground
        hues = self.values[foreground] / self._intensities[foreground][:, None]
        differences = np.abs(hues - self._foreground_color / self._label_intensity)
        has_other_hue = np.zeros_like(foreground)
        has_other_hue[foreground] = (differences > _THRESHOLDS.hue_tolerance).any(axis=1)
        if self._is_blended:  # Blending shifts the hue along edges.
            has_other_hue = _erode_to_solid(has_other_hue)
        return bool(has_other_hue.any())


def _is_inverted(mask: np.ndarray) -> bool:
    """Whether the bool `mask` seems to mark the background instead of the iris.

    It must cover over half of the frame. It must also fill the frame, or surround unset pixels,
    possibly inside a black margin.
    """
    if mask.mean() <= 0.5:
        return False
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    cropped = mask[y : y + height, x : x + width]
    corners = cropped[[0, 0, -1, -1], [0, -1, 0, -1]]
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    surrounds = corners.all() or border.mean() > 0.75
    return bool(surrounds and (mask.all() or not cropped.all()))


def _erode_to_solid(mask: np.ndarray) -> np.ndarray:
    return cv2.erode(mask.astype(np.uint8), _SOLID_KERNEL, borderValue=0) > 0


def _parse_color(value: str) -> np.ndarray:
    try:
        # Labelling tools mean (0, 255, 0) by green, which CSS calls lime.
        return np.array(ImageColor.getrgb("lime" if value.lower() == "green" else value)[:3])
    except ValueError:
        raise IrisError(f"iris value '{value}' is neither a number nor a colour") from None
