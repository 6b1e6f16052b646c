"""Drawing results on their image."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from irisrcnn.eye.results import Iris

_MASK_COLORS = ((0, 220, 130), (60, 160, 255))
_PUPIL_COLOR, _LIMBUS_COLOR = (255, 70, 70), (255, 215, 0)


def draw_iris(canvas: np.ndarray, iris: "Iris") -> None:
    """Blend the mask of `iris` into the RGB frame `canvas` in place, and draw its ellipses."""
    pixels = canvas[iris.region]
    mask_color = np.array(_MASK_COLORS[iris.id % len(_MASK_COLORS)])
    blend_matrix = np.column_stack([0.65 * np.eye(3), 0.35 * mask_color])
    np.copyto(pixels, cv2.transform(pixels, blend_matrix), where=iris.patch[..., None])
    thickness = max(1, round(max(iris.patch.shape) / 200))
    for ellipse, color in ((iris.pupil, _PUPIL_COLOR), (iris.limbus, _LIMBUS_COLOR)):
        if ellipse is not None:
            # Fixed-point coordinates with 4 fractional bits (shift=4), for subpixel drawing.
            points = np.rint(16 * ellipse.sample_outline(120)).astype(np.int32)
            cv2.polylines(canvas, [points], True, color, thickness, cv2.LINE_AA, shift=4)
