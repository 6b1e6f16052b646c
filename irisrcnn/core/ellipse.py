import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np


@dataclass(frozen=True)
class Ellipse:
    """An ellipse in image coordinates: x runs right, y down, and pixel centers are integers.

    Attributes:
        center: (x, y) in pixels.
        axes: (semi-major, semi-minor) in pixels.
        angle: The direction of the major axis in degrees from x towards y, in [0, 180).
    """

    center: tuple[float, float]
    axes: tuple[float, float]
    angle: float

    @classmethod
    def from_axes(cls, x: float, y: float, axis_a: float, axis_b: float, angle: float) -> "Ellipse":
        """Build an ellipse from its center (x, y) and two semi-axes in pixels, in either order.

        `angle` is the direction of `axis_a` in degrees.
        """
        if axis_a < axis_b:
            axis_a, axis_b, angle = axis_b, axis_a, angle + 90
        return cls((float(x), float(y)), (float(axis_a), float(axis_b)), float(angle % 180))

    @classmethod
    def from_shape_matrix(cls, x: float, y: float, xx: float, xy: float, yy: float) -> "Ellipse":
        """Build an ellipse from its center (x, y) and the matrix [[xx, xy], [xy, yy]].

        The eigenvalues of that matrix are the squared semi-axes.
        """
        mean, difference = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
        major = math.sqrt(max(mean + difference, 1e-12))
        minor = math.sqrt(max(mean - difference, 1e-12))
        return cls.from_axes(x, y, major, minor, math.degrees(math.atan2(2 * xy, xx - yy)) / 2)

    @classmethod
    def from_outline(cls, points: np.ndarray) -> "Ellipse":
        """Return the ellipse with the centroid, area and aspect ratio of a polygon, N x 2."""
        return cls._from_moments(cv2.moments(points.astype(np.float32)), points.mean(axis=0))

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> "Ellipse":
        """Return the ellipse with the centroid, area and aspect ratio of a non-empty bool mask."""
        moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        return cls._from_moments(moments, centroid)

    @classmethod
    def _from_moments(cls, moments: dict[str, float], fallback_center: np.ndarray) -> "Ellipse":
        """Build an ellipse from the result of `cv2.moments`.

        A shape without area or width becomes a point at `fallback_center`.
        """
        area, xx, xy, yy = (moments[name] for name in ("m00", "mu20", "mu11", "mu02"))
        if area <= 0 or xx * yy <= xy * xy:
            return cls.from_shape_matrix(fallback_center[0], fallback_center[1], 0, 0, 0)
        scale = area / math.pi / math.sqrt(xx * yy - xy * xy)
        x, y = moments["m10"] / area, moments["m01"] / area
        return cls.from_shape_matrix(x, y, scale * xx, scale * xy, scale * yy)

    @property
    def radius(self) -> float:
        """The radius of the circle of equal area."""
        return math.sqrt(self.axes[0] * self.axes[1])

    def compute_normalized_radius(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each point's distance from the center, scaled to be 1 on the outline."""
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        dx, dy = x - self.center[0], y - self.center[1]
        return np.hypot((dx * cos + dy * sin) / self.axes[0], (dy * cos - dx * sin) / self.axes[1])

    def contains(self, inner: "Ellipse") -> bool:
        """Whether the ellipse `inner` lies inside this one, with a margin of 1% of the radius."""
        if math.dist(self.center, inner.center) + inner.axes[0] < 0.99 * self.axes[1]:
            return True
        return bool(self.compute_normalized_radius(*inner.sample_outline(64).T).max() < 0.99)

    def sample_outline(self, count: int) -> np.ndarray:
        """Return `count` x 2 outline points at equal polar angles, from the x axis towards y."""
        rays = _get_unit_rays(count)
        return self.center + rays / self.compute_normalized_radius(*(self.center + rays).T)[:, None]


@lru_cache(maxsize=16)
def _get_unit_rays(count: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)
