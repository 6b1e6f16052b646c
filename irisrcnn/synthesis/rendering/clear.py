"""Rendering a clearly visible eye in a given pose, for tests, samples and illustrations."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.synthesis.noise import fractal_noise, gaussian, log_uniform, ramp, smooth_noise
from irisrcnn.synthesis.rendering.canvas import Canvas, RenderedEye, blend, quantize_image
from irisrcnn.synthesis.rendering.skin import draw_skin_colour

_IRIS_COLOURS = ((0.36, 0.2, 0.09), (0.15, 0.09, 0.06), (0.33, 0.45, 0.56), (0.4, 0.42, 0.23))
# Half the distance between the eye's corners, in iris radii.
_HALF_WIDTH = 2.35


@dataclass(frozen=True)
class Pose:
    """The parameters of `render_eye` that may differ between images of one subject.

    Attributes:
        center: The eye's (x, y), as fractions of the frame's width and height.
        radius: The iris radius, as a fraction of the frame's width.
        gaze: The horizontal and vertical gaze angles, in degrees.
        roll: The rotation in the image plane, in degrees.
        pupil_ratio: The pupil's radius divided by the iris's.
        upper_lid, lower_lid: The lids' distances from `center`, in iris radii.
        led_ring: Whether the glints are a ring of eight LEDs in the pupil.
        closed: Whether the lids are closed.
    """

    center: tuple[float, float]
    radius: float
    gaze: tuple[float, float]
    roll: float
    pupil_ratio: float
    upper_lid: float
    lower_lid: float
    led_ring: bool
    closed: bool = False


def render_eye(
    seed: int, size: tuple[int, int] = (320, 240), colour: bool = False, **pose: Any
) -> RenderedEye:
    """Render a colour or near-infrared eye of `size`, (width, height) in pixels.

    The keywords `pose` set fields of `Pose`. `seed` determines the other fields and the eye's
    appearance, so one seed with several poses simulates one subject.
    """
    rng = np.random.default_rng(seed)
    return _EyeRenderer(rng, size, colour, replace(_draw_pose(rng), **pose)).render_eye()


def _draw_pose(rng: np.random.Generator) -> Pose:
    return Pose(
        center=(rng.uniform(0.42, 0.58), rng.uniform(0.48, 0.62)),
        radius=rng.uniform(0.13, 0.23),
        gaze=(rng.uniform(-26, 26), rng.uniform(-12, 10)),
        roll=rng.uniform(-10, 10),
        pupil_ratio=rng.uniform(0.22, 0.55),
        upper_lid=rng.uniform(0.55, 1.1),
        lower_lid=rng.uniform(0.7, 1.05),
        led_ring=rng.random() < 0.2,
    )


class _EyeRenderer(Canvas):
    def __init__(self, rng: np.random.Generator, size: tuple[int, int], colour: bool, pose: Pose):
        super().__init__(size, colour, pose.center, pose.radius, pose.roll)
        self.rng, self.pose = rng, pose
        self.side = 1 if rng.random() < 0.5 else -1

    def render_eye(self) -> RenderedEye:
        upper, lower = self._compute_lids(self.x)
        past_corners = np.maximum(abs(self.x) - _HALF_WIDTH, 0)
        inside_lids = np.minimum(self.y - upper, lower - self.y) - past_corners
        pupil, limbus = self._draw_ellipses()
        limbus_level = limbus.compute_normalized_radius(self.columns, self.rows)
        pupil_level = pupil.compute_normalized_radius(self.columns, self.rows)

        eyeball = self._render_sclera()
        limbus_width = self.edge + self.rng.uniform(0.02, 0.11)
        iris = self._render_iris(pupil, limbus_level, pupil_level)
        eyeball = blend(eyeball, iris, ramp(1 - limbus_level, limbus_width))
        pupil_cover = ramp((1 - pupil_level) * self.pose.pupil_ratio, self.edge + 0.01)
        eyeball = blend(eyeball, self.rng.uniform(0.01, 0.05), pupil_cover)
        eyeball *= 1 - self.rng.uniform(0.25, 0.6) * gaussian(self.y - upper, 0.3)
        eyeball = blend(eyeball, 1.05, self._render_glints(pupil))

        opening = ramp(inside_lids - self.edge * self.pose.closed, self.edge)
        image = blend(self._render_skin(upper, lower, inside_lids), eyeball, opening)
        image = blend(image, self.rng.uniform(0.02, 0.12), self._render_hair())
        is_open = inside_lids > 0
        mask = (limbus_level < 1) & (pupil_level > 1) & is_open
        return RenderedEye(
            quantize_image(image, self.rng, grain=True), mask, pupil, limbus, is_open
        )

    def _compute_arch(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(1 - np.square(x / _HALF_WIDTH), 0)

    def _compute_lids(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        relative_x, arch = self.side * x / _HALF_WIDTH, self._compute_arch(x)
        corners = 0.12 * relative_x + 0.1 * np.square(relative_x)
        lower = corners + self.pose.lower_lid * arch * (1 - 0.2 * relative_x)
        if self.pose.closed:
            lower = 0.6 * lower
            return lower, lower
        return corners - self.pose.upper_lid * arch**0.9 * (1 + 0.15 * relative_x), lower

    def _draw_ellipses(self) -> tuple[Ellipse, Ellipse]:
        rotation = np.sin(np.radians(self.pose.gaze))
        offset = self.rng.uniform(-0.04, 0.04, 2)
        # The iris is 1.7 iris radii in front of the eyeball's center of rotation.
        pupil = self.project_circle(1.7 * rotation + offset, self.pose.pupil_ratio, rotation)
        return pupil, self.project_circle(1.7 * rotation, 1, rotation)

    def _render_sclera(self) -> np.ndarray:
        shading = 1 - 0.06 * (np.square(self.x) + np.square(self.y)).clip(0, 8)
        white = self.select_colour((0.93, 0.9, 0.88), self.rng.uniform(0.65, 0.92)) * shading
        veins = gaussian(smooth_noise(self.rng, self.shape, 14, 7), 0.05) * ramp(
            abs(self.x) - 1.6, 1.4
        )
        flesh = self.select_colour((0.75, 0.4, 0.38), 0.58)
        return blend(white, flesh, np.maximum(0.3 * veins, ramp(self.side * self.x - 1.98, 0.2)))

    def _render_iris(
        self, pupil: Ellipse, limbus_level: np.ndarray, pupil_level: np.ndarray
    ) -> np.ndarray:
        rng, polar = self.rng, (48, 360)
        depth = np.linspace(0, 1, polar[0], dtype=np.float32)[:, None]
        collarette = depth - 0.35 - 0.05 * smooth_noise(rng, polar, 1, 24)
        pattern = (
            0.13 * smooth_noise(rng, polar, 3, 150)
            + 0.08 * smooth_noise(rng, polar, 9, 60)
            - 0.3 * ramp(smooth_noise(rng, polar, 5, 40) - 1.3, 0.6) * gaussian(depth - 0.5, 0.3)
            + 0.25 * gaussian(collarette, 0.09)
        )
        texture = (
            1 + rng.uniform(0.3, 1.2) * pattern - rng.uniform(0.1, 0.5) * gaussian(1 - depth, 0.2)
        )
        from_pupil = np.maximum(pupil_level - 1, 0) * self.pose.pupil_ratio
        shade, outward = self.wrap_polar_texture(texture, pupil, from_pupil, limbus_level)
        tint = self.select_colour(_IRIS_COLOURS[rng.integers(4)], rng.uniform(0.2, 0.52))
        inner_tint = self.select_colour((0.34, 0.22, 0.1), float(tint[0, 0, 0]))
        return blend(tint, inner_tint, 0.6 * gaussian(outward, 0.3)) * shade

    def _render_glints(self, pupil: Ellipse) -> np.ndarray:
        scattered = self.rng.uniform(-0.45, 0.45, (2, 2))[: self.rng.integers(1, 3)]
        radius = self.rng.uniform(0.04, 0.09)
        if self.pose.led_ring:
            ring = Ellipse((0, 0), (1, 1), 0).sample_outline(8)
            scattered, radius = 0.55 * self.pose.pupil_ratio * ring, 0.1 * self.pose.pupil_ratio
        spots = [
            np.hypot(self.columns - x, self.rows - y) / self.scale
            for x, y in (scattered * self.scale + pupil.center).tolist()
        ]
        return ramp(radius - np.min(spots, axis=0), self.edge + 0.03)

    def _render_skin(
        self, upper: np.ndarray, lower: np.ndarray, inside_lids: np.ndarray
    ) -> np.ndarray:
        rng, arch = self.rng, self._compute_arch(0.87 * self.x)
        visible = draw_skin_colour(rng)
        crease = self.y + (self.pose.upper_lid + rng.uniform(0.35, 0.7)) * arch**0.8 - 0.05
        shading = (
            1
            + 0.035 * fractal_noise(rng, self.shape, 0.75)
            + rng.uniform(-0.04, 0.04) * self.x.clip(-4, 4)
            - rng.uniform(0.1, 0.35) * gaussian(crease, 0.05) * arch
            - rng.uniform(0.1, 0.25) * gaussian(crease + 0.1, 0.4) * arch
            - 0.1 * gaussian(self.y - lower - 0.55 * arch, 0.16) * arch
            - 0.2 * gaussian(np.hypot(self.x - self.side * 2.4, self.y + 0.2), 0.9)
            + 0.12 * gaussian(self.y - lower - 0.07, 0.06) * arch
        )
        skin = self.select_colour(visible, rng.uniform(0.55, 0.85)) * shading
        between_corners = ramp(_HALF_WIDTH - abs(self.x), 0.15)
        rim = 0.5 * gaussian(inside_lids, 0.05) * between_corners
        skin = blend(skin, skin * self.select_colour((0.8, 0.55, 0.55), 0.65), rim)
        lash_line = gaussian(self.y - upper + 0.05, 0.06) * between_corners
        return blend(skin, 0.06, rng.uniform(0.45, 0.9) * lash_line)

    def _render_hair(self) -> np.ndarray:
        rng = self.rng
        length = rng.uniform(0.25, 0.7)
        x = rng.uniform(-2.25, 2.0, 150) * self.side
        upper, lower = self._compute_lids(x)
        curl = 0.9 if self.pose.closed else rng.uniform(-1, -0.2)
        above = self.draw_strands(rng, x, upper - 0.03, 0.3 * x * length, curl * length)
        below = self.draw_strands(rng, x[:45], lower[:45] + 0.12, 0.08 * x[:45], 0.45 * length)
        lashes = np.concatenate([above, below])
        x = rng.normal(0, 1.5, 900).clip(-3.4, 3)
        spread = log_uniform(rng, 0.12, 0.35) * (1 + 0.15 * x) * rng.standard_normal(900)
        brow_line = -rng.uniform(2.3, 3.2) + 0.08 * np.square(x + 0.4) + spread
        brow = self.draw_strands(rng, x * self.side, brow_line, -0.45 * self.side, -0.15)
        brow_opacity, lash_opacity = rng.integers(90, 240) / 255, rng.integers(150, 250) / 255
        sets = (brow, brow_opacity, 1 / 80), (lashes, lash_opacity, 1 / 80)
        return self.rasterize_curves(*sets, smooth=True)
