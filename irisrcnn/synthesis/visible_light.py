"""Simulated effects of visible light and consumer cameras on a grey scene."""

from collections.abc import Callable

import cv2
import numpy as np

from irisrcnn.core.resampling import resize_image
from irisrcnn.synthesis.camera import compress_jpeg
from irisrcnn.synthesis.iris_region import IrisRegion
from irisrcnn.synthesis.noise import log_uniform, ramp
from irisrcnn.synthesis.scene import Scene

# From (width, height) and a generator to a grey photograph of that size.
PhotoSource = Callable[[tuple[int, int], np.random.Generator], np.ndarray]
# The side of a reflection's image in pixels, before it is resized to an iris.
_REFLECTION_SIDE = 64


def add_corneal_reflection(
    scene: Scene, draw_photo: PhotoSource, rng: np.random.Generator
) -> Scene:
    """Add the same reflection, of a photograph or of studio lights, to every iris's cornea."""
    if rng.random() < 0.55:
        reflection = draw_photo((_REFLECTION_SIDE,) * 2, rng) * np.float32(1 / 255)
        reflection **= rng.uniform(1, 6)
        reflection *= log_uniform(rng, 10, 170) / max(reflection.max(), 0.05)
        if rng.random() < 0.3:
            _draw_silhouette(reflection, rng)
    else:
        reflection = _draw_studio_lights(rng)
    extent = rng.uniform(0.55, 1.2)
    for index in range(len(scene.annotation.irises)):
        region = IrisRegion(scene, index)
        size = region.pixels.shape[1], region.pixels.shape[0]
        radii = region.limbus.compute_normalized_radius(region.x, region.y)
        alpha = region.disc * ramp(extent - radii, 0.25)
        scene = region.blend_pixels(region.pixels + resize_image(reflection, size), alpha, 0.5)
    return scene


def simulate_webcam(scene: Scene, rng: np.random.Generator) -> Scene:
    """Resample to an iris of 14 to 60 px, and add a webcam's noise, sharpening and compression."""
    scale = rng.uniform(0.3, 0.7)
    if scene.annotation.irises:
        scale = min(log_uniform(rng, 14, 60) / IrisRegion(scene).diameter, 1)
    width, height = (max(round(side * scale), 8) for side in scene.size)
    small = resize_image(scene.image, (width, height)).astype(np.float32)
    small = cv2.GaussianBlur(small, (0, 0), rng.uniform(0.3, 0.9))
    noise_sigma = log_uniform(rng, 0.005, 0.06) * float(small.std())
    small += noise_sigma * rng.standard_normal(small.shape, np.float32)
    small += rng.uniform(0, 1.5) * (small - cv2.GaussianBlur(small, (0, 0), rng.uniform(0.8, 2)))
    compressed = compress_jpeg(small.clip(0, 255).astype(np.uint8), int(rng.integers(55, 98)))
    return scene.with_image(resize_image(compressed, scene.size))


def add_photo_texture(scene: Scene, draw_photo: PhotoSource, rng: np.random.Generator) -> Scene:
    """Modulate a rendered scene by a photograph's fine detail, which the renderer lacks."""
    photo = draw_photo(scene.size, rng).astype(np.float32)
    detail = photo - cv2.blur(photo, (int(rng.integers(5, 40)),) * 2)
    gain = 1 + rng.uniform(0.01, 0.08) * (detail / (detail.std() + 4)).clip(-3, 3)
    return scene.with_image(cv2.multiply(scene.image, gain, dtype=cv2.CV_8U))


def _draw_silhouette(reflection: np.ndarray, rng: np.random.Generator) -> None:
    """Draw the dark silhouette of a photographer or a phone into `reflection`, in place.

    It is a hard negative for the pupil.
    """
    center = rng.normal(_REFLECTION_SIDE / 2, 5, 2).astype(int).tolist()
    reflection += rng.uniform(5, 30)
    cv2.ellipse(
        reflection, center, rng.integers(4, 14, 2).tolist(), rng.normal(0, 20), 0, 360, 0, -1
    )


def _draw_studio_lights(rng: np.random.Generator) -> np.ndarray:
    lights = np.zeros((_REFLECTION_SIDE,) * 2, np.float32)
    for _ in range(rng.integers(1, 4)):
        center, size = rng.normal((32, 29), 6).tolist(), rng.uniform(2.5, 12, 2).tolist()
        corners = cv2.boxPoints((center, size, float(rng.normal(0, 15))))
        cv2.fillConvexPoly(lights, corners.astype(np.int32), float(rng.uniform(0.3, 1)))
    lights = cv2.GaussianBlur(lights, (0, 0), rng.uniform(0.5, 2))
    halo = rng.uniform(0, 0.6) * cv2.GaussianBlur(lights, (0, 0), 4)
    return rng.uniform(60, 300) * (lights + halo)
