"""The lids and the surrounding skin of `render_varied_eye`."""

import cv2
import numpy as np

from irisrcnn.synthesis.noise import gaussian, log_uniform, ramp, smooth_noise
from irisrcnn.synthesis.rendering.anatomy import Anatomy, LidFields
from irisrcnn.synthesis.rendering.canvas import Canvas

_SKIN_COLOURS = ((0.9, 0.72, 0.62), (0.38, 0.24, 0.17))


def draw_skin_colour(rng: np.random.Generator) -> np.ndarray:
    """A random RGB skin colour in 0..1."""
    intensity = rng.random() ** 2
    return (1 - intensity) * np.array(_SKIN_COLOURS[0]) + intensity * np.array(_SKIN_COLOURS[1])


def render_skin(
    rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy, fields: LidFields, mascara: bool
) -> np.ndarray:
    """The C x H x W pixels of the skin, over the whole canvas."""
    tint = canvas.select_colour(draw_skin_colour(rng), rng.uniform(0.45, 0.9))
    if rng.random() < (0.28 if anatomy.closed else 0.18):
        tint *= (
            rng.uniform(1, 1.6 if anatomy.closed else 1.4)
            / float(tint.mean())
            * (0.8 if canvas.colour else 1)
        )
    shading = _render_relief(rng, canvas, anatomy) * _render_folds(rng, canvas, anatomy, fields)
    shading *= 1 + _render_pores(rng, canvas)
    return np.minimum(tint * shading, 1.1) * _render_margins(rng, canvas, anatomy, fields, mascara)


def _render_relief(rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy) -> np.ndarray:
    """The low-frequency shading of the eye socket, nose, cheek and lid, as an H x W gain."""
    coarse, lids = canvas.crop_window(np.s_[1::3, 1::3]), anatomy.lids
    x, y = coarse.x, coarse.y - (lids.sag - lids.rest / 2)

    def render_patch(at_x: float, at_y: float, width: float, height: float) -> np.ndarray:
        return gaussian(x - at_x, width) * gaussian(y - at_y, height)

    light = (
        rng.uniform(0.03, 0.13) * smooth_noise(rng, coarse.shape, 3)
        + rng.uniform(0.01, 0.04) * smooth_noise(rng, coarse.shape, 11)
        - rng.uniform(0, 0.4) * render_patch(0, -0.3, 3, 1.7)
        - rng.uniform(0, 0.55) * render_patch(lids.side * (lids.half_width + 0.2), -0.4, 0.9, 1.3)
        - rng.uniform(0, 0.35) * render_patch(-lids.side * lids.half_width, 0.2, 0.8, 0.7)
        + rng.uniform(0, 0.45) * render_patch(rng.normal(0, 0.7), rng.uniform(1.5, 2.8), 1.8, 0.8)
        + rng.uniform(-0.4, 0.25) * render_patch(0, -rng.uniform(1.8, 2.6), 3, 0.6)
        - rng.uniform(0, 0.9) * rng.random() * ramp(-lids.side * x - 4.5, 2)
    )
    if lids.aperture < 0.7 * lids.rest:
        width = rng.uniform(0.4, 1.5)
        bulge = render_patch(
            rng.normal(0, 0.4), rng.normal(-0.2, 0.25), width, rng.uniform(0.4, 0.9)
        )
        light += rng.uniform(-0.35, 0.6) * np.minimum(bulge * rng.uniform(1, 1.6), 1)
    return cv2.resize(np.exp(light), canvas.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _render_folds(
    rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy, fields: LidFields
) -> np.ndarray:
    """The H x W gain of the lid crease, the fold under the eye and wrinkles along the lids."""
    lids = anatomy.lids
    span = gaussian(np.square(canvas.x / lids.half_width), rng.uniform(0.8, 1.5))
    span *= 1 + 0.25 * smooth_noise(rng, canvas.shape, 4, 7)
    dome = 1 - np.square(canvas.x / (1.15 * lids.half_width))
    height = max(lids.rest - lids.sag, 0.5) + rng.uniform(0.2, 0.8) - 0.5 * anatomy.closed
    crease = canvas.y + height * dome * (1 + lids.skews[1] / lids.half_width * canvas.x.clip(-2, 2))
    bag = canvas.y - (lids.sag + rng.uniform(0.4, 1)) * dome
    dark = rng.uniform(0, 0.5) * gaussian(crease, canvas.edge + rng.uniform(0.03, 0.16))
    dark += rng.uniform(0, 0.3) * gaussian(crease + 0.1, rng.uniform(0.2, 0.5))
    dark += rng.uniform(0, 0.25) * gaussian(bag, rng.uniform(0.06, 0.3))
    squeezed = anatomy.closed and rng.random() < 0.3
    if squeezed or rng.random() < 0.6:
        # Wrinkles are the rows of a streak texture. `progress` is the row coordinate: it follows
        # the lower lid's curve near the opening, and the crease or the lower fold further out.
        over = ramp(-fields.below / lids.rest - 0.5, 1.5)
        under = ramp(fields.below - 0.6, 1.2)
        progress = fields.below + over * (crease - fields.below) + under * (bag - fields.below)
        if squeezed:
            progress = fields.below / (1 + 0.12 * np.square(canvas.x))
        texture = gaussian(smooth_noise(rng, (192, 64), int(rng.integers(16, 50)), 5), 0.4)
        lines = cv2.remap(
            texture,
            8 * canvas.x + 32,
            28 * progress + 96,
            cv2.INTER_LINEAR,
            None,
            cv2.BORDER_REFLECT,
        )
        strength = rng.uniform(0.15, 0.4) if squeezed else log_uniform(rng, 0.03, 0.2)
        dark += strength * lines * gaussian(fields.inside, 1.3)
    return np.maximum(1 - dark * span, 0.2)


def _render_pores(rng: np.random.Generator, canvas: Canvas) -> np.ndarray:
    cell = max(2.0, canvas.scale * rng.uniform(0.04, 0.1))
    grain = smooth_noise(rng, canvas.shape, *(int(side / cell) + 1 for side in canvas.shape))
    pores = log_uniform(rng, 0.005, 0.04) * grain
    if rng.random() < 0.3:
        shine = np.maximum(smooth_noise(rng, canvas.shape, 4) - 0.4, 0)
        shine *= gaussian(canvas.x, 2.5) * gaussian(canvas.y, 2.5)
        pores += rng.uniform(0.1, 0.35) * shine * np.maximum(grain - 0.5, 0)
    return pores


def _render_margins(
    rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy, fields: LidFields, mascara: bool
) -> np.ndarray:
    """The gain of the lid margins, their moist edge, and the line of lash roots or eyeliner."""
    taper = np.sqrt(fields.arch)
    between = gaussian(fields.past_corners, rng.uniform(0.1, 0.45))
    rim = rng.uniform(0.06, 0.2)
    upper_rim = rim * rng.uniform(0.7, 1.6) if anatomy.from_below and not anatomy.closed else 0
    width = rng.uniform(0.08, 0.26) if mascara else rng.uniform(0.04, 0.13)
    darkness = rng.uniform(0.7, 0.95) if mascara else rng.uniform(0.15, 0.8)
    if anatomy.closed:
        width, darkness = width * rng.uniform(0.8, 2), max(darkness, 0.35)
    roots = (fields.above - (upper_rim + 0.4 * width) * taper) / (0.35 + 0.65 * taper)
    shade = 1 - darkness * between * gaussian(roots, width + 0.5 * canvas.edge)
    lower_line = rng.uniform(0.2, 0.8) if mascara else rng.uniform(0, 0.2)
    shade *= 1 - lower_line * taper * gaussian(fields.below - 1.5 * rim * taper, 0.7 * width)
    shade *= 1 - rng.uniform(0.06, 0.35) * between * gaussian(
        fields.inside, 0.02 + 0.6 * canvas.edge
    )
    # The lower lid curves away from the light just below its margin.
    roll = gaussian(fields.below - rng.uniform(0.15, 0.4), rng.uniform(0.15, 0.3))
    shade *= 1 + rng.uniform(-0.25, 0.15) * fields.arch * roll
    if anatomy.closed:
        return shade * (1 - rng.uniform(0, 0.5) * taper * gaussian(fields.below - 0.15, 0.3))
    flush = canvas.select_colour((0.08, -0.05, -0.02), rng.uniform(-0.05, 0.25))
    return shade * (1 + flush * (between * gaussian(fields.inside + 0.6 * rim, 0.6 * rim)))


def render_tear_line(rng: np.random.Generator, canvas: Canvas, fields: LidFields) -> np.ndarray:
    """The additive H x W intermittent highlights of the tear meniscus on the lower lid."""
    patches = np.maximum(smooth_noise(rng, canvas.shape, 3, 18) - 0.3, 0) * fields.arch
    return rng.uniform(0.15, 0.7) * patches * gaussian(fields.below, 0.015 + 0.5 * canvas.edge)
