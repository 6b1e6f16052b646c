"""The eyeball of `render_varied_eye`: sclera, iris, pupil and reflections."""

import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.synthesis.noise import gaussian, log_uniform, ramp, smooth_noise
from irisrcnn.synthesis.rendering.anatomy import Anatomy, LidFields
from irisrcnn.synthesis.rendering.canvas import Canvas, blend
from irisrcnn.synthesis.rendering.palette import Palette
from irisrcnn.synthesis.rendering.reflections import add_glints, render_window_reflection

_TEXTURE_SHAPE = (48, 360)


def render_eyeball(
    rng: np.random.Generator,
    canvas: Canvas,
    anatomy: Anatomy,
    palette: Palette,
    pupil: Ellipse,
    limbus: Ellipse,
) -> np.ndarray:
    """The C x H x W pixels of the sclera, iris, pupil and reflections, without the lids."""
    fields = LidFields(canvas, anatomy.lids)
    limbus_level = limbus.compute_normalized_radius(canvas.columns, canvas.rows)
    from_pupil = (pupil.compute_normalized_radius(canvas.columns, canvas.rows) - 1) * (
        pupil.radius / limbus.radius
    )
    shade, outward = canvas.wrap_polar_texture(
        _draw_iris_texture(rng, palette.texture), pupil, np.maximum(from_pupil, 0), limbus_level
    )
    iris = palette.iris
    if canvas.colour and palette.is_pupil_visible and rng.random() < 0.5:
        amber = canvas.select_colour((1.1, 0.8, 0.5), 1) * float(iris.mean())
        iris = blend(iris, amber, gaussian(outward, rng.uniform(0.2, 0.5)))
    ring = palette.ring * gaussian(np.maximum(0.96 - limbus_level, 0), rng.uniform(0.06, 0.25))
    fade = canvas.edge + log_uniform(rng, 0.05, 0.24 if palette.ring else 0.38)
    sclera = _render_sclera(rng, canvas, anatomy, palette, limbus_level)
    pixels = blend(sclera, iris * (shade * (1 - ring)), _smooth_step(1 - limbus_level, fade))
    # The same illumination field scales the iris and the sclera, so it adds no edge at the limbus.
    unevenness = rng.uniform(0.02, 0.12) if palette.is_pupil_visible else 0.03
    pixels *= np.exp(unevenness * smooth_noise(rng, canvas.shape, 2, 3))
    if palette.is_pupil_visible:
        softness = min(log_uniform(rng, 0.008, 0.11), 0.5 * pupil.radius / limbus.radius)
        pixels = blend(pixels, palette.pupil, _smooth_step(-from_pupil, canvas.edge + softness))
    lid_shadow = rng.uniform(0, 0.25 if anatomy.from_below else 0.6)
    pixels *= 1 - lid_shadow * gaussian(fields.above, rng.uniform(0.12, 0.55))
    pixels *= 1 - rng.uniform(0, 0.3) * gaussian(fields.inside, rng.uniform(0.04, 0.14))
    if rng.random() < (0.6 if canvas.colour or not palette.is_pupil_visible else 0.1):
        pixels += render_window_reflection(rng, canvas, anatomy) * ramp(0.95 - limbus_level, 0.1)
    return add_glints(rng, canvas, pixels, pupil, limbus)


def _smooth_step(values: np.ndarray, width: float) -> np.ndarray:
    """A tanh version of `ramp`, whose slope discontinuities would be visible as edges."""
    return 0.5 + 0.5 * np.tanh(values * (2.4 / width))


def _draw_iris_texture(rng: np.random.Generator, strength: float) -> np.ndarray:
    """Sample a polar texture of gains around 1, from the pupil (first row) to the limbus."""
    depth = np.linspace(0, 1, _TEXTURE_SHAPE[0], dtype=np.float32)[:, None]
    line = (1, _TEXTURE_SHAPE[1])
    collarette = depth - rng.uniform(0.2, 0.5) - 0.04 * smooth_noise(rng, line, 0, 30)
    crypts = ramp(smooth_noise(rng, _TEXTURE_SHAPE, 6, int(rng.integers(25, 70))) - 1.2, 0.6)
    furrows = sum(gaussian(depth - rng.uniform(0.62, 0.9), 0.02) for _ in range(3))
    pattern = (
        rng.uniform(0.04, 0.15) * smooth_noise(rng, _TEXTURE_SHAPE, 3, int(rng.integers(70, 180)))
        + rng.uniform(0.03, 0.09) * smooth_noise(rng, _TEXTURE_SHAPE, 12, 70)
        + 0.04 * smooth_noise(rng, _TEXTURE_SHAPE, 3, 10)
        - rng.uniform(0, 0.4) * crypts * gaussian(collarette - 0.1, 0.28)
        + rng.uniform(-0.2, 0.3) * gaussian(collarette, rng.uniform(0.04, 0.12))
        - rng.uniform(0, 0.22) * furrows * ramp(smooth_noise(rng, line, 0, 9), 1)
    )
    inner_zone = rng.uniform(-0.3, 0.3) * ramp(-collarette, rng.uniform(0.05, 0.4))
    texture = 1 + strength * pattern * ramp(0.95 - depth, 0.4) + min(2 * strength, 1) * inner_zone
    return np.maximum(texture, 0.4).astype(np.float32)


def _render_sclera(
    rng: np.random.Generator,
    canvas: Canvas,
    anatomy: Anatomy,
    palette: Palette,
    limbus_level: np.ndarray,
) -> np.ndarray:
    lids = anatomy.lids
    relative_x = canvas.x / lids.half_width
    shading = 1 - rng.uniform(0.1, 0.6) * np.minimum(abs(relative_x), 1) ** rng.uniform(1.4, 2.5)
    if rng.random() < 0.55:
        # Limit the shadow's strength, so that a dark iris stays distinguishable from the sclera.
        intensity_ratio = float(palette.iris.mean() / palette.sclera.mean())
        depth = rng.uniform(0.15, 0.5 if intensity_ratio > 0.66 else 0.35)
        shaded_side = (canvas.x - float(anatomy.iris[0])) * (1 if rng.random() < 0.5 else -1)
        shading *= 1 - depth * _smooth_step(
            shaded_side - rng.uniform(0, 1.3), rng.uniform(0.8, 2.5)
        )
    if rng.random() < 0.07:
        contact_lens = limbus_level - rng.uniform(1.12, 1.25)
        shading *= 1 - rng.uniform(0.05, 0.2) * gaussian(contact_lens, canvas.edge)
    cells = [max(2, int(side / canvas.scale * 2.5)) for side in canvas.shape]
    mottle = smooth_noise(rng, canvas.shape, 2 * cells[0], cells[1])
    veins = gaussian(mottle, 0.1) * ramp(limbus_level - 1.6, 1.2) * log_uniform(rng, 0.05, 0.6)
    caruncle = ramp(lids.side * relative_x - rng.uniform(0.76, 0.92), rng.uniform(0.03, 0.12))
    flesh = palette.sclera * canvas.select_colour((0.85, 0.48, 0.48), rng.uniform(0.65, 1.15))
    alpha = np.maximum(veins, caruncle * ramp(limbus_level - 1.15, 0.2))
    return blend(palette.sclera, flesh, alpha) * (
        shading * (1 + mottle * (0.015 + 0.07 * caruncle))
    )
