"""Negative training examples: uint8 grey images without an iris."""

import cv2
import numpy as np

from irisrcnn.core.regions import Box
from irisrcnn.synthesis.noise import fractal_noise, log_uniform, smooth_noise
from irisrcnn.synthesis.scene import remap_layer


def crop_beside_irises(
    image: np.ndarray, irises: Box, rng: np.random.Generator
) -> np.ndarray | None:
    """Crop skin, brow, lashes or sclera from one side of the box `irises`.

    Returns:
        None if no side is at least 32 pixels wide and high.
    """
    x0, y0, x1, y1 = irises
    sides = [image[:y0], image[y1:], image[:, :x0], image[:, x1:]]
    large_sides = [side for side in sides if min(side.shape) >= 32]
    if not large_sides:
        return None
    areas = np.array([side.size for side in large_sides])
    side = large_sides[rng.choice(len(large_sides), p=areas / areas.sum())]
    height, width = (min(length, round(2 * min(side.shape))) for length in side.shape)
    top, left = rng.integers(side.shape[0] - height + 1), rng.integers(side.shape[1] - width + 1)
    return side[top : top + height, left : left + width]


def close_lids(image: np.ndarray, irises: Box, rng: np.random.Generator) -> np.ndarray | None:
    """Simulate a closed eye by warping the upper lid and its lashes down over the box `irises`.

    Returns:
        None if less than 12% of the image's height is above the box.
    """
    _, top, _, bottom = irises
    height, width = image.shape
    if top < 0.12 * height:
        return None
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    off_centre = (x - (irises[0] + irises[2]) / 2) / width
    seam = top + (bottom - top) * (rng.uniform(0.6, 1) - rng.uniform(0, 1.5) * off_centre**2)
    seam = seam.clip(top, height - 2)
    # `seam` is the y at which the lids meet. The smoothstep stretches the skin between brow and
    # lashes, so the brow keeps its position and the lashes their length.
    through = y / seam
    stretch = through**2 * (3 - 2 * through)
    lid = y - (seam - top + 1) * stretch
    cheek = np.minimum(bottom + (y - seam) * (height - bottom) / (height - seam), height - 1)
    if bottom >= height:
        cheek = np.maximum(top - 1 - (y - seam), 0)
    source = np.where(y < seam, lid.clip(0, top - 1), cheek).astype(np.float32)
    return remap_layer(image, x, source)


def draw_clutter(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Generate a substitute for a photograph: a constant, noise, blobs or overlapping shapes.

    `size` is (width, height) in pixels.
    """
    shape = size[::-1]
    kind = rng.random()
    if kind < 0.04:
        return np.full(shape, rng.choice([0, 255, rng.integers(256)]), np.uint8)
    if kind < 0.1:
        grain = smooth_noise(rng, shape, round(log_uniform(rng, 20, size[0])))
        return cv2.convertScaleAbs(grain, alpha=rng.uniform(3, 70), beta=rng.uniform(40, 200))
    clouds = fractal_noise(rng, shape, rng.uniform(0.3, 1))
    canvas = cv2.convertScaleAbs(clouds, alpha=rng.uniform(5, 40), beta=rng.uniform(40, 200))
    if kind < 0.18:
        return canvas
    if kind < 0.36:
        return _draw_pebbles(canvas, rng)
    radii = sorted(log_uniform(rng, 0.015, 0.4) for _ in range(round(log_uniform(rng, 1, 70))))
    for radius in reversed(radii):
        _draw_shape(canvas, radius * size[0], rng)
    return cv2.convertScaleAbs(canvas * (1 + rng.uniform(0, 0.25) * clouds[::-1]))


def add_dark_discs(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add dark ellipses with highlights: hard negatives like drops, berries, buttons and holes."""
    image, (height, width) = image.copy(), image.shape
    for _ in range(rng.choice([1, 1, 2, 4, 9])):
        center = rng.uniform(0.1, 0.9, 2) * (width, height)
        radius = width * log_uniform(rng, 0.015, 0.2)
        axes = [round(radius), round(radius * rng.uniform(0.7, 1))]
        alpha = np.zeros(image.shape, np.float32)
        cv2.ellipse(alpha, center.astype(int).tolist(), axes, rng.uniform(0, 180), 0, 360, 1, -1)
        disc = cv2.convertScaleAbs(image, alpha=rng.uniform(0, 0.5), beta=rng.uniform(0, 40))
        for _ in range(rng.integers(3)):
            highlight = (center + rng.normal(0, 0.35 * radius, 2)).astype(int).tolist()
            highlight_radius = max(round(radius * rng.uniform(0.05, 0.25)), 1)
            cv2.circle(disc, highlight, highlight_radius, rng.uniform(150, 255), -1, cv2.LINE_AA)
        alpha = cv2.blur(alpha, (1 + 2 * round(radius * rng.uniform(0.02, 0.1)),) * 2)
        image = cv2.blendLinear(disc, image, alpha, 1 - alpha)
    return image


def _draw_pebbles(canvas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add blobs or veins from thresholded noise, which resemble gravel, cells or foliage."""
    cells = log_uniform(rng, 3, 40)
    field = smooth_noise(rng, canvas.shape, round(cells), round(cells * log_uniform(rng, 0.6, 2)))
    field = np.abs(field) if rng.random() < 0.5 else field
    blobs = np.tanh((field - rng.uniform(0, 1.2)) * log_uniform(rng, 1, 8))
    return np.clip(canvas + rng.uniform(-100, 100) * blobs, 0, 255).astype(np.uint8)


def _draw_shape(canvas: np.ndarray, radius: float, rng: np.random.Generator) -> None:
    centre = rng.random(2) * canvas.shape[::-1]
    point, level, kind = centre.astype(int).tolist(), int(rng.integers(256)), rng.random()
    corners = (centre + rng.uniform(-radius, radius, (rng.integers(3, 6), 2))).astype(np.int32)
    if kind < 0.4:
        axes = [round(radius), round(radius * min(rng.uniform(0.3, 1.4), 1))]
        thickness = -1 if rng.random() < 0.75 else round(rng.uniform(1, 1 + radius / 2))
        angle = rng.uniform(0, 180)
        # Concentric ellipses are hard negatives, like cups, wheels, coins and collars.
        for _ in range(rng.choice([1, 1, 2, 3, 5])):
            cv2.ellipse(canvas, point, axes, angle, 0, 360, level, thickness, cv2.LINE_AA)
            shrink, level = rng.uniform(0.5, 0.95), int(rng.integers(256))
            axes = [round(axis * shrink) for axis in axes]
    elif kind < 0.6:
        cv2.fillPoly(canvas, [corners], level, cv2.LINE_AA)
    elif kind < 0.75:
        cv2.rectangle(canvas, point, corners[0].tolist(), level, -1)
    elif kind < 0.9:
        cv2.polylines(canvas, [corners], False, level, int(rng.integers(1, 6)), cv2.LINE_AA)
    else:
        text = "".join(rng.choice(list("0689OQoecaD@:-#"), 6))
        cv2.putText(
            canvas, text, point, int(rng.integers(5)), radius / 40, level, 1 + int(radius / 30)
        )
