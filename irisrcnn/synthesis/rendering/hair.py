"""The lashes and the brow of `render_varied_eye`."""

import cv2
import numpy as np

from irisrcnn.synthesis.noise import log_uniform
from irisrcnn.synthesis.rendering.anatomy import Anatomy
from irisrcnn.synthesis.rendering.canvas import Canvas, blend


def add_hair(
    rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy, pixels: np.ndarray, mascara: bool
) -> np.ndarray:
    """Draw lashes and a brow over C x H x W `pixels`."""
    opacity = rng.uniform(0.85, 1) if mascara else rng.uniform(0.35, 0.95)
    width = rng.uniform(0.015, 0.032) if mascara else rng.uniform(0.008, 0.022)
    upper, lower = _draw_lashes(rng, canvas, anatomy, mascara)
    # A rasterized line is at least half a pixel wide, so thinner hair gets a lower opacity.
    fine = opacity * min(1, 0.35 + canvas.scale * width)
    alpha = canvas.rasterize_curves(
        (_draw_brow(rng, canvas, anatomy), rng.uniform(0.25, 0.85), 0),
        (lower, fine * rng.uniform(0.5, 1), 0.6 * width),
        (upper, 0.7 * fine, 0.4 * width),
        (upper[:, :4], fine, width),
    )
    if rng.random() < 0.5:
        # Lashes lie in front of the focal plane, so they can be defocused.
        alpha = cv2.GaussianBlur(alpha, (0, 0), 0.3 + canvas.scale * rng.uniform(0, 0.025))
    is_pale = not mascara and rng.random() < 0.15
    intensity = rng.uniform(0.6, 1.3) if is_pale else rng.uniform(0.03, 0.22)
    return blend(pixels, intensity * float(pixels.mean()), alpha)


def _draw_lashes(
    rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy, mascara: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the upper and the lower lashes, each as N x 6 x 2 points in eye coordinates."""
    lids = anatomy.lids
    length = rng.uniform(0.7, 1.6) if mascara else log_uniform(rng, 0.35, 1.4)
    openness = lids.aperture / lids.rest
    # Whether the upper lashes point down, over the eye opening.
    hangs = rng.random() < (0.85 if anatomy.closed else 0.45 if openness < 0.6 else 0.16)
    hangs &= anatomy.closed or not anatomy.from_below
    count = int(log_uniform(rng, 40, 260))
    if hangs and not anatomy.closed:
        # Fewer and shorter lashes keep the iris visible.
        count, length = min(count, int(25 + 70 * openness)), min(length, 0.8)
    relative_x = rng.uniform(-0.97, 0.85, count) * lids.side
    x = relative_x * lids.half_width
    lift = rng.uniform(0.08, 0.25) if anatomy.from_below and not anatomy.closed else 0.03
    y = lids.compute_upper(x) - lift * lids.compute_arch(x) - rng.uniform(0, 0.08, count)
    extent = length * (1 - 0.35 * relative_x * lids.side) * (0.6 + 0.4 * lids.compute_arch(x))
    dx = (rng.uniform(0.4, 1) * relative_x + rng.normal(0, 0.25)) * extent
    dy = extent * (rng.uniform(0.5, 1) if hangs else -rng.uniform(0.45, 1.1))
    upper = canvas.draw_strands(rng, x, y, dx, dy)
    progress = np.linspace(0, 1, upper.shape[1])
    upper[..., 0] += rng.normal(0, rng.uniform(0.03, 0.2) * length, (count, 1)) * np.square(
        progress
    )
    if not hangs and not anatomy.from_below:
        # Seen from the front, a lash dips before it curls up.
        upper[..., 1] += rng.uniform(0, 0.22) * length * np.sin(np.pi * progress**0.8)
    if mascara or rng.random() < 0.3:
        clumps = np.rint(x / rng.uniform(0.18, 0.4))
        _, first, clump = np.unique(clumps, return_index=True, return_inverse=True)
        upper += (upper[first[clump]] - upper) * (rng.uniform(0.4, 0.95) * progress[:, None])
    x = rng.uniform(-0.95, 0.7, int(rng.integers(5, 50))) * lids.side * lids.half_width
    y = (
        lids.compute_lower(x)
        + rng.uniform(0.1, 0.25) * lids.compute_arch(x)
        + rng.uniform(0, 0.06, len(x))
    )
    return upper, canvas.draw_strands(rng, x, y, 0.13 * x * length, rng.uniform(0.2, 0.55) * length)


def _draw_brow(rng: np.random.Generator, canvas: Canvas, anatomy: Anatomy) -> np.ndarray:
    lids, count = anatomy.lids, int(rng.integers(200, 700))
    x = rng.uniform(-3.4, 2.6, count)
    spread = log_uniform(rng, 0.12, 0.35) * (1 + 0.15 * x) * rng.standard_normal(count)
    y = lids.sag - lids.rest - rng.uniform(1.2, 2.6) + 0.08 * np.square(x + 0.4) + spread
    return canvas.draw_strands(rng, x * lids.side, y, -0.5 * lids.side, -0.12 - 0.06 * x)[
        :, [0, 2, 5]
    ]
