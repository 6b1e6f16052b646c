"""Resampling that training and inference share."""

import math

import cv2
import numpy as np

from irisrcnn.core.regions import Box

# warpAffine quantizes sample positions to 1/32 px, which causes steps at high magnification. Its
# output is therefore limited to this many pixels per side, and then resized.
_MAX_WARP_SIDE = 512


def resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an image to `size` (width, height).

    Repeated halving averages like INTER_AREA, at the speed of bilinear interpolation.
    """
    while image.shape[1::-1] != size:
        step = [
            max(target, (current + 1) // 2)
            for target, current in zip(size, image.shape[1::-1], strict=True)
        ]
        image = cv2.resize(image, step, interpolation=cv2.INTER_LINEAR)
    return image


def limit_size(size: tuple[int, int], max_side: int) -> tuple[int, int]:
    """Scale `size` (width, height) down in proportion until no side exceeds `max_side`."""
    scale = min(1.0, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def paste_logits(
    logits: np.ndarray, window: np.ndarray, shape: tuple[int, ...]
) -> tuple[Box, np.ndarray]:
    """Interpolate a low-resolution map onto the pixels of a frame.

    Args:
        logits: A float32 map, h x w.
        window: The area that the map covers: (x0, y0, x1, y1) as fractions of the frame.
        shape: The frame's (H, W).

    Returns:
        The box of the frame's pixels inside `window`, and the logits of those pixels.
    """
    height, width = shape[:2]
    left, top, right, bottom = (window * (width, height, width, height)).tolist()
    x0, y0 = max(math.ceil(left - 0.5), 0), max(math.ceil(top - 0.5), 0)
    x1, y1 = min(math.ceil(right - 0.5), width), min(math.ceil(bottom - 0.5), height)
    if x1 <= x0 or y1 <= y0:
        return (0, 0, 0, 0), np.zeros((0, 0), np.float32)
    columns, rows = min(x1 - x0, _MAX_WARP_SIDE), min(y1 - y0, _MAX_WARP_SIDE)
    cells_x, cells_y = logits.shape[1] / (right - left), logits.shape[0] / (bottom - top)
    step_x, step_y = (x1 - x0) / columns, (y1 - y0) / rows
    to_logits = np.array(
        [
            [step_x * cells_x, 0, (x0 + step_x / 2 - left) * cells_x - 0.5],
            [0, step_y * cells_y, (y0 + step_y / 2 - top) * cells_y - 0.5],
        ]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(
        logits, to_logits, (columns, rows), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return (x0, y0, x1, y1), resize_image(warped, (x1 - x0, y1 - y0))
