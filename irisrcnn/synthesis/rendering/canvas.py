"""The pixel grid that an eye is rendered on, and the result of rendering.

Shapes are in eye coordinates: the origin is between the corners and the iris radius is 1.
Pixels are float32 from 0 to 1, channels first, with one channel in infrared.
"""

import math
from copy import copy
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse


@dataclass(frozen=True)
class RenderedEye:
    """A rendered uint8 `image` with its exact labels.

    `mask` is the visible iris, and `opening` everything between the lids; both are bool. The
    ellipses are amodal: they include the parts under the lids. Unless `is_pupil_visible`, the mask
    has no hole.
    """

    image: np.ndarray
    mask: np.ndarray
    pupil: Ellipse
    limbus: Ellipse
    opening: np.ndarray
    is_pupil_visible: bool = True


class Canvas:
    """A pixel grid and its mapping to eye coordinates.

    Args:
        size: (width, height) in pixels.
        colour: True for RGB, and False for one infrared channel.
        center: The (x, y) of the eye's origin, as fractions of `size`.
        radius: The iris radius, as a fraction of the width.
        roll: The eye's rotation in the image plane, in degrees.

    Attributes:
        scale: Pixels per iris radius.
        edge: The width of an anti-aliased edge (1.3 pixels), in iris radii.
        rows, columns: H x W pixel coordinates.
        x, y: H x W eye coordinates.
    """

    def __init__(
        self, size: tuple[int, int], colour: bool, center: Any, radius: float, roll: float
    ):
        self.colour, self.roll = colour, roll
        self.scale = radius * size[0]
        self.edge = 1.3 / self.scale
        self.origin = np.array(center) * size
        cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
        self.roll_matrix = np.array([[cos, -sin], [sin, cos]])
        self.rows, self.columns = np.indices(size[::-1], dtype=np.float32)
        dx, dy = self.columns - float(self.origin[0]), self.rows - float(self.origin[1])
        self.x, self.y = (dx * cos + dy * sin) / self.scale, (dy * cos - dx * sin) / self.scale

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width) in pixels."""
        return self.x.shape

    def crop_window(self, window: tuple[slice, slice]) -> "Canvas":
        """The canvas of the (rows, columns) slices `window`. Coordinates keep their values."""
        part = copy(self)
        part.rows, part.columns = self.rows[window], self.columns[window]
        part.x, part.y = self.x[window], self.y[window]
        return part

    def select_colour(self, visible: Any, infrared: float) -> np.ndarray:
        """The RGB colour `visible`, or the level `infrared`, as a C x 1 x 1 array."""
        return np.array(visible if self.colour else [infrared], np.float32)[:, None, None]

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Convert ... x 2 points from eye coordinates to pixels."""
        return points @ self.roll_matrix.T * self.scale + self.origin

    def project_circle(self, center: np.ndarray, radius: float, rotation: np.ndarray) -> Ellipse:
        """Project a tilted circle, given in eye coordinates, to an ellipse in pixels.

        `rotation` is the x and y components of the circle's unit normal.
        """
        squash = math.sqrt(1 - min(float(rotation @ rotation), 0.9))
        angle = math.degrees(math.atan2(rotation[1], rotation[0])) + self.roll
        (x, y), radius = self.to_pixels(center), self.scale * radius
        return Ellipse.from_axes(x, y, radius * squash, radius, angle)

    def wrap_polar_texture(
        self, texture: np.ndarray, pupil: Ellipse, from_pupil: np.ndarray, limbus_level: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Map a polar `texture` onto the iris.

        Args:
            texture: Its rows run from the pupil to the limbus, and its columns span 360 degrees.
            pupil: In pixels. Angles are measured around its center.
            from_pupil: Each pixel's distance outside the pupil, in iris radii.
            limbus_level: Each pixel's normalized radius, which is 1 on the limbus.

        Returns:
            Each pixel's texture value, and its radial position from 0 (pupil) to 1 (limbus).
        """
        outward = from_pupil / (from_pupil + np.maximum(1 - limbus_level, 1e-4))
        angle = np.arctan2(self.rows - pupil.center[1], self.columns - pupil.center[0])
        around = (angle / (2 * math.pi) + 0.5) * (texture.shape[1] - 1)
        shade = cv2.remap(texture, around, outward * (texture.shape[0] - 1.001), cv2.INTER_LINEAR)
        return shade, outward

    def draw_strands(
        self, rng: np.random.Generator, x: np.ndarray, y: np.ndarray, dx: Any, dy: Any
    ) -> np.ndarray:
        """Sample N curved hairs with roots (x, y) and tips at offsets of about (dx, dy).

        Returns:
            N x 6 x 2 points in eye coordinates, for `rasterize_curves`.
        """
        t = np.linspace(0, 1, 6)[:, None]
        extent = rng.uniform(0.4, 1.1, len(x))
        sway = dx + rng.normal(0, 0.09, len(x))
        points = np.stack([x + extent * sway * t**0.8, y + extent * dy * t**1.6], axis=2)
        return points.swapaxes(0, 1)

    def rasterize_curves(
        self, *sets: tuple[np.ndarray, float, float], smooth: bool = False
    ) -> np.ndarray:
        """Rasterize `sets` of (curves, opacity, width in iris radii) to an H x W alpha in 0..1.

        Later sets overwrite earlier ones. `smooth` enables anti-aliased lines.
        """
        # Drawn at twice the size, so that hairs can be finer than a pixel.
        layer = np.zeros((2 * self.shape[0], 2 * self.shape[1]), np.uint8)
        line = cv2.LINE_AA if smooth else cv2.LINE_8
        for curves, opacity, width in sets:
            # 16 is the supersampling factor 2 times the fixed-point scale 2**3.
            points = list(np.rint(16 * self.to_pixels(curves)).astype(np.int32))
            thickness = max(1, round(2 * self.scale * width))
            cv2.polylines(layer, points, False, round(255 * opacity), thickness, line, shift=3)
        return cv2.resize(layer, self.shape[::-1]).astype(np.float32) / 255


def blend(under: Any, over: Any, alpha: np.ndarray) -> np.ndarray:
    """Alpha blending of `over` onto `under`, in float32."""
    return (under + (over - under) * alpha).astype(np.float32, copy=False)


def quantize_image(pixels: np.ndarray, rng: np.random.Generator, grain: bool) -> np.ndarray:
    """Convert C x H x W pixels to a slightly blurred uint8 image, H x W or H x W x 3.

    `grain` adds Gaussian noise.
    """
    image = cv2.GaussianBlur(cv2.merge(list(pixels)), (0, 0), rng.uniform(0.4, 0.8))
    if grain:
        image += rng.uniform(0.003, 0.012) * rng.standard_normal(image.shape, np.float32)
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8)
