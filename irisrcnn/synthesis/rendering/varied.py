"""Rendering eyes with randomized anatomy, lighting and framing, for training."""

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.synthesis.noise import log_uniform, ramp
from irisrcnn.synthesis.rendering.anatomy import (
    Anatomy,
    LidFields,
    draw_anatomy,
    draw_canvas,
    draw_radius,
)
from irisrcnn.synthesis.rendering.canvas import Canvas, RenderedEye, blend, quantize_image
from irisrcnn.synthesis.rendering.eyeball import render_eyeball
from irisrcnn.synthesis.rendering.hair import add_hair
from irisrcnn.synthesis.rendering.palette import draw_palette
from irisrcnn.synthesis.rendering.skin import render_skin, render_tear_line

_ATTEMPTS = 20
_MIN_CONTRAST = 8  # grey levels


def render_varied_eye(
    seed: int, size: tuple[int, int] = (256, 192), closed: bool = False
) -> RenderedEye:
    """Render an eye of `size`, (width, height) in pixels.

    `seed` determines the pose, the appearance, and whether the image is colour or infrared. An open
    eye with too little contrast for a person to label is sampled again, up to _ATTEMPTS times. The
    image has no sensor noise: the caller adds that and the other camera effects.
    """
    rng = np.random.default_rng(seed)
    for _ in range(_ATTEMPTS):
        eye = _render_candidate(rng, size, closed)
        if closed or _can_be_labelled(eye):
            break
    return eye


def _can_be_labelled(eye: RenderedEye) -> bool:
    """Whether at least one side of the limbus, and any visible pupil, has enough contrast."""
    rows, columns = np.nonzero(eye.opening)
    levels = np.atleast_3d(eye.image)[rows, columns].mean(axis=1)
    pupil, limbus = (
        eye.pupil.compute_normalized_radius(columns, rows),
        eye.limbus.compute_normalized_radius(columns, rows),
    )
    iris, left = eye.mask[rows, columns], columns < eye.limbus.center[0]

    def stands_out(inner: np.ndarray, outer: np.ndarray, min_contrast: float) -> bool:
        if not (inner.any() and outer.any()):
            return False
        return bool(abs(np.median(levels[inner]) - np.median(levels[outer])) >= min_contrast)

    rim, sclera = iris & (limbus > 0.8), (limbus > 1.05) & (limbus < 1.3)
    # A dilated pupil needs more limbus contrast, or it resembles an iris without a pupil.
    min_contrast = _MIN_CONTRAST * (2.5 if eye.pupil.radius > 0.62 * eye.limbus.radius else 1)
    if not any(stands_out(rim & side, sclera & side, min_contrast) for side in (left, ~left)):
        return False
    core, collar = pupil < 0.9, iris & (pupil < 1.5)
    return not (eye.is_pupil_visible and core.any()) or stands_out(core, collar, _MIN_CONTRAST)


def _render_candidate(rng: np.random.Generator, size: tuple[int, int], closed: bool) -> RenderedEye:
    radius, is_pupil_visible = draw_radius(rng), bool(rng.random() > 0.07)
    colour = bool(rng.random() < (0.27 if is_pupil_visible else 0.7))
    anatomy = draw_anatomy(rng, closed, radius * size[0])
    canvas = draw_canvas(rng, size, anatomy, radius, colour)
    pupil, limbus = _draw_ellipses(rng, canvas, anatomy)
    fields, mascara = LidFields(canvas, anatomy.lids), rng.random() < 0.22
    pixels = render_skin(rng, canvas, anatomy, fields, mascara)
    opening = fields.inside > 0
    mask = np.zeros_like(opening)
    if opening.any():
        left, top, width, height = cv2.boundingRect(opening.view(np.uint8))
        pad = 2 + int(0.15 * canvas.scale)
        rows = slice(max(top - pad, 0), top + height + pad)
        window = rows, slice(max(left - pad, 0), left + width + pad)
        near = canvas.crop_window(window)
        palette = draw_palette(rng, near, float(pixels[:, *window].mean()), is_pupil_visible)
        eyeball = render_eyeball(rng, near, anatomy, palette, pupil, limbus)
        alpha = ramp(fields.inside[window], canvas.edge + log_uniform(rng, 0.015, 0.14))
        alpha *= ramp(fields.gap[window] - 0.08, 0.16)
        pixels[:, *window] = blend(pixels[:, *window], eyeball, alpha)
        if rng.random() < 0.5:
            pixels += render_tear_line(rng, canvas, fields)
        mask[window] = opening[window] & (
            limbus.compute_normalized_radius(near.columns, near.rows) < 1
        )
        if is_pupil_visible:
            mask[window] &= pupil.compute_normalized_radius(near.columns, near.rows) > 1
    pixels = add_hair(rng, canvas, anatomy, pixels, mascara)
    pixels *= _draw_lighting(rng, canvas)
    return RenderedEye(
        quantize_image(pixels, rng, grain=False), mask, pupil, limbus, opening, is_pupil_visible
    )


def _draw_ellipses(
    rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy
) -> tuple[Ellipse, Ellipse]:
    ratio = rng.uniform(0.1, 0.85) if rng.random() < 0.45 else rng.uniform(0.22, 0.58)
    ratio = min(max(ratio, 2.5 / canvas.scale), 0.85)
    # The pupil lies behind the limbus plane, so parallax offsets it as the eye rotates.
    offset = rng.normal(0, 0.045, 2).clip(-0.1, 0.1) - rng.uniform(-0.05, 0.15) * anatomy.rotation
    # The cornea's refraction makes the pupil look rounder than the limbus.
    rotation = anatomy.rotation * rng.uniform(0.88, 1) + rng.normal(0, 0.03, 2)
    pupil = canvas.project_circle(
        anatomy.iris + offset * (1 - ratio), ratio, anatomy.rotation if ratio > 0.7 else rotation
    )
    return pupil, canvas.project_circle(anatomy.iris, 1, anatomy.rotation)


def _draw_lighting(rng: np.random.Generator, canvas: Canvas) -> np.ndarray:
    """Sample the H x W gain of a nearby lamp: a Gaussian falloff around a random point."""
    height, width = canvas.shape
    x, y = rng.uniform(0.2, 0.8, 2).tolist()
    falloff = rng.uniform(0, 2.2) * rng.random()
    horizontal_gain = np.exp(-falloff * np.square(canvas.columns[:1] / width - x))
    vertical_gain = np.exp(-0.7 * falloff * np.square(canvas.rows[:, :1] / height - y))
    return (1 + 0.08 * falloff) * horizontal_gain * vertical_gain
