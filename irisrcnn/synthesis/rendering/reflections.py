"""The corneal reflections of `render_varied_eye`: windows and glints."""

import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.synthesis.noise import log_uniform, ramp, smooth_noise
from irisrcnn.synthesis.rendering.anatomy import Anatomy
from irisrcnn.synthesis.rendering.canvas import Canvas


def render_window_reflection(
    rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy
) -> np.ndarray:
    """The additive C x H x W reflection of a window or a screen, distorted by the cornea."""
    x, y = (anatomy.iris + rng.uniform((-0.55, -0.6), (0.55, 0.3))).tolist()
    dx = canvas.x - x + rng.normal(0, 0.2) * (canvas.y - y)
    dy = canvas.y - y - rng.uniform(0, 0.6) * np.square(dx)
    inside = np.minimum(rng.uniform(0.1, 0.45) - abs(dx), rng.uniform(0.07, 0.28) - abs(dy))
    if rng.random() < 0.4:
        inside = np.minimum(inside, abs(dx) - 0.02)
    pane = ramp(inside, canvas.edge + rng.uniform(0, 0.1))
    pane *= 1 + 0.2 * smooth_noise(rng, canvas.shape, 10)
    return canvas.select_colour((0.9, 1, 1.1), 1) * log_uniform(rng, 0.06, 0.65) * pane


def add_glints(
    rng: np.random.Generator, canvas: Canvas, pixels: np.ndarray, pupil: Ellipse, limbus: Ellipse
) -> np.ndarray:
    """Add up to eight highlights, scattered or in a ring, to C x H x W `pixels`."""
    count = int(rng.choice(9, p=[0.13, 0.33, 0.23, 0.07, 0.08, 0.03, 0.05, 0.02, 0.06]))
    radius = log_uniform(rng, 0.025, 0.14 if count < 3 else 0.06) * canvas.scale
    radius = min(radius, 0.4 * pupil.radius)
    spots = limbus.center + rng.normal(0, rng.uniform(0.25, 0.7), (count, 2)) * canvas.scale
    if count > 3 and rng.random() < 0.65:
        extent = rng.uniform(0.25, 1.05) * canvas.scale
        ring = Ellipse(tuple((spots[0] + limbus.center) / 2), (extent, 0.85 * extent), 0)
        spots = ring.sample_outline(count)
    for x, y in spots.tolist():
        size, stretch = radius * rng.uniform(0.7, 1.2) + 0.2, log_uniform(rng, 0.65, 1.3)
        squared = np.square((canvas.columns[:1] - x) * (stretch / size))
        squared = squared + np.square((canvas.rows[:, :1] - y) / size)
        pixels += rng.uniform(0.8, 1.8) / (1 + squared * squared)
    return np.minimum(pixels, 1.3)
