"""The five augmentations of Varkarakis et al., for grey or colour uint8 images of any size.

They are contrast, motion blur, shadow, warp and tilt. Equation numbers refer to that paper.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from irisrcnn.synthesis.scene import Scene

# The (width, height) of the paper's images, in pixels.
PAPER_SIZE = (160, 120)
_LEVELS = np.linspace(0, 1, 256)


def apply_contrast(
    image: np.ndarray, mask: np.ndarray, outside_shift: float, inside_shift: float
) -> np.ndarray:
    """Equations 1 and 2: one intensity curve outside the iris and a darker one inside.

    `mask` is the bool H x W iris. The shifts offset the tanh curves along intensities in 0..1.
    """
    result = cv2.LUT(image, _compute_intensity_curve(-0.5 + outside_shift))
    inside = cv2.LUT(image, _compute_intensity_curve(-0.45 - inside_shift))
    return cv2.copyTo(inside, mask.view(np.uint8), result)


def motion_blur(image: np.ndarray, length: float, direction: float) -> np.ndarray:
    """Average along a line at the angle `direction` in radians.

    `length` is in pixels at PAPER_SIZE, and scales with the square root of the image's area.
    """
    length *= np.sqrt(image.shape[0] * image.shape[1] / (PAPER_SIZE[0] * PAPER_SIZE[1]))
    half = max(length - 1, 0) / 2
    offsets = np.arange(-np.ceil(half), np.ceil(half) + 1, dtype=np.float32)
    x, y = offsets[None, :], offsets[:, None]
    cos, sin = np.cos(direction), np.sin(direction)
    beyond_ends = np.maximum(np.abs(x * cos + y * sin) - half, 0)
    kernel = np.maximum(1 - np.hypot(beyond_ends, y * cos - x * sin), 0)
    return cv2.filter2D(image, -1, kernel / kernel.sum(), borderType=cv2.BORDER_REPLICATE)


def apply_shadow(image: np.ndarray, sign: int, shift: float, lift: float) -> np.ndarray:
    """Equation 3: darken the columns towards one side.

    `sign` is 1 to darken the left side and -1 for the right. `shift` moves the transition, as a
    fraction of the width. `lift` is added to the gain, which otherwise spans 0..1.
    """
    x = np.linspace(0, 1, image.shape[1])
    gain = (_normalize_range(np.tanh(2 * sign * (x - 0.5 + shift))) + lift).astype(np.float32)
    return cv2.convertScaleAbs(image * (gain[:, None] if image.ndim == 3 else gain))


def warp_sources(size: int, strength: float, mirrored: bool) -> np.ndarray:
    """Equations 4-9 inverted: the source position of each of `size` output pixels.

    The spacing of source pixels runs linearly from `strength` to its inverse, so their running sum
    is a quadratic in the source position, and this is its root.
    """
    targets = np.linspace(0, 1, size)
    slope, total = 1 / strength - strength, (strength + 1 / strength) / 2
    root = np.sqrt(np.maximum(strength**2 + 2 * slope * total * targets, 0))
    source = 2 * total * targets / (strength + root)
    return ((1 - source[::-1] if mirrored else source) * (size - 1)).astype(np.float32)


def apply_warp(scene: Scene, strengths: Sequence[float], mirrored: Sequence[bool]) -> Scene:
    """Stretch one side of `scene` and compress the opposite side, along both axes.

    `strengths` and `mirrored` are the arguments of `warp_sources`, as (columns, rows).
    """
    sources = [warp_sources(*axis) for axis in zip(scene.size, strengths, mirrored, strict=True)]

    def map_points(points: np.ndarray) -> np.ndarray:
        return np.column_stack([*map(_map_positions, points.T, sources)])

    x, y = np.meshgrid(*sources)
    return scene.remap(x, y, map_points)


def _map_positions(positions: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Map source `positions` to output positions, and extrapolate linearly beyond the frame."""
    if len(sources) < 2:
        return positions
    before, after = np.minimum(positions - sources[0], 0), np.maximum(positions - sources[-1], 0)
    beyond = before / (sources[1] - sources[0]) + after / (sources[-1] - sources[-2])
    return np.interp(positions, sources, np.arange(len(sources))) + beyond


def apply_tilt(scene: Scene, top_left: Sequence[float], top_right: Sequence[float]) -> Scene:
    """Apply the homography that moves the top corners and keeps the bottom corners fixed.

    `top_left` and `top_right` are their new (x, y), as fractions of the image's width and height.
    """
    width, height = scene.size
    extent = (max(width - 1, 1), max(height - 1, 1))
    homography = cv2.getPerspectiveTransform(
        (np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * extent).astype(np.float32),
        (np.array([top_left, top_right, (1, 1), (0, 1)]) * extent).astype(np.float32),
    )

    def warp_layer(layer: np.ndarray) -> np.ndarray:
        return cv2.warpPerspective(layer, homography, scene.size, flags=cv2.INTER_NEAREST)

    image = _fill_voids(warp_layer(scene.image), warp_layer(np.ones((height, width), np.uint8)))
    return scene.apply_transform(
        warp_layer, lambda xy: cv2.perspectiveTransform(xy[None], homography)[0], image
    )


def _fill_voids(image: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Fill the pixels where `covered` is 0, which have no source pixel after the tilt.

    They get the mean of the row-wise and column-wise edge extensions, and only they are smoothed.
    """
    height, width = covered.shape
    rows, columns = np.arange(height), np.arange(width)
    first, last = covered.argmax(axis=1), width - 1 - covered[:, ::-1].argmax(axis=1)
    by_column = np.repeat(image[covered.argmax(axis=0), columns][None], height, axis=0)
    on_left = np.expand_dims(columns < first[:, None], tuple(range(2, image.ndim)))
    by_row = np.where(on_left, image[rows, first][:, None], image[rows, last][:, None])
    above_all = covered[rows, first] == 0
    by_row[above_all] = by_column[above_all]
    filled = cv2.copyTo(image, covered, cv2.addWeighted(by_row, 0.5, by_column, 0.5, 0))
    return cv2.copyTo(image, covered, cv2.GaussianBlur(filled, (3, 3), 2))


def _compute_intensity_curve(offset: float) -> np.ndarray:
    return np.rint(255 * _normalize_range(np.tanh(3 * (_LEVELS + offset)))).astype(np.uint8)


def _normalize_range(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / max(np.ptp(values), 1e-12)
