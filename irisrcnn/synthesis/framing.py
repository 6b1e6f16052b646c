"""Warping a scene into a training frame, with a random scale, rotation and position."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from irisrcnn.core.regions import compute_padded_box, pad_box
from irisrcnn.synthesis.noise import log_uniform
from irisrcnn.synthesis.scene import Scene

Size = tuple[int, int]
Background = Callable[[Size, np.random.Generator], np.ndarray]
# An iris narrower than this fraction of its image is part of a face.
_MAX_FACE_IRIS_FRACTION = 0.07
# A label with a smaller area in pixels is dropped from the frame. A source iris of at most this
# width in pixels is enlarged less.
_MIN_IRIS_PIXELS, _LOW_RESOLUTION_WIDTH = 24, 48


def is_face(scene: Scene) -> bool:
    """Whether the first iris is so small that the scene shows a face, not an eye."""
    return (
        bool(scene.annotation.irises)
        and _locate_iris(scene)[1] < _MAX_FACE_IRIS_FRACTION * scene.size[0]
    )


def crop_one_eye(face: Scene, rng: np.random.Generator) -> Scene:
    """A crop of random size around a random iris of `face`."""
    center, width = _locate_iris(face, int(rng.integers(len(face.annotation.irises))))
    half_size = width * rng.uniform(1.4, 3.8) * np.array([1, 0.8])
    x0, y0, x1, y1 = np.rint([*center - half_size, *center + half_size]).astype(int).tolist()
    eye = face.crop(pad_box((x0, y0, x1, y1), face.image.shape, 0))
    return Scene(eye.image, eye.annotation.drop_small_irises(1))


def frame_scene(
    source: Scene, size: Size, background: Background | None, rng: np.random.Generator
) -> Scene:
    """Warp the grey `source` into a frame of `size`, (width, height) in pixels.

    Half of the frames keep nearly the original framing. The others, and all faces, get a random
    scale, rotation and position. `background` generates an image for the area outside `source`. If
    it is None, every scene but a face keeps nearly its original framing, without rotation.
    """
    source_size, frame = np.array(source.size), np.array(size)
    pivot, target = (source_size - 1) / 2, (frame - 1) / 2 + rng.normal(0, 0.04, 2) * frame
    scale = math.sqrt(np.prod(frame / source_size)) * log_uniform(rng, 0.85, 1.2)
    angle, stretch = (rng.normal(0, 7), log_uniform(rng, 0.9, 1.11)) if background else (0.0, 1.0)
    face = is_face(source)
    if face or (background and rng.random() < 0.5):
        angle = rng.uniform(-180, 180) if rng.random() < 0.55 else angle
        if source.annotation.irises:
            pivot, width = _locate_iris(source, int(rng.integers(len(source.annotation.irises))))
            span = log_uniform(rng, 0.022, 0.1) if face else _draw_span(width / source.size[0], rng)
            # Limit the upscaling of a low-resolution iris, or the model would learn to detect any
            # blurred blob as an iris.
            span = span if width > _LOW_RESOLUTION_WIDTH else min(span, rng.uniform(0.2, 0.45))
            scale = min(span * size[0] / width, 8)
            spread = 0.5 if rng.random() < 0.35 else max(0.5 - span / 2, 0.05)
            target = frame * rng.uniform(0.5 - spread, 0.5 + spread, 2)
        else:
            scale *= log_uniform(rng, 0.4, 3)
    mirror = 1 if rng.random() < 0.5 else -1
    linear = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2] * (mirror * stretch, 1 / stretch)
    if scale < 0.7:
        # warpAffine has no anti-aliasing, so downscale first.
        shrunk = np.maximum(np.rint(source_size * scale), 2).astype(int)
        source = source.resize((int(shrunk[0]), int(shrunk[1])))
        pivot, linear = (pivot + 0.5) * shrunk / source_size - 0.5, linear * source_size / shrunk
    surround = rng.random() if background else 0
    if background and surround > 0.7:
        canvas = background(size, rng)
    else:
        level = rng.choice([0, 0, rng.integers(256), int(source.image.mean())])
        canvas = np.full(size[::-1], level, np.uint8)
    matrix = np.column_stack([linear, target - linear @ pivot])
    placed = source.warp_affine(matrix, canvas, stretch_edge=surround < 0.35)
    return Scene(placed.image, placed.annotation.drop_small_irises(_MIN_IRIS_PIXELS))


def _draw_span(source_fraction: float, rng: np.random.Generator) -> float:
    """Sample the iris's width as a fraction of the frame's width.

    `source_fraction` is the same fraction in the source image.
    """
    # Small irises are sampled more often from wide views, as a downscaled close-up lacks the
    # surrounding face.
    is_small = rng.random() < (0.45 if source_fraction < 0.5 else 0.15)
    return log_uniform(rng, 0.045, 0.22) if is_small else rng.uniform(0.22, 1.05)


def _locate_iris(scene: Scene, index: int = 0) -> tuple[np.ndarray, int]:
    """The centre and the longer side of the visible iris, in pixels."""
    x0, y0, x1, y1 = compute_padded_box(scene.annotation.irises[index].visible, 0)
    return np.array([x0 + x1, y0 + y1]) / 2, max(x1 - x0, y1 - y0, 1)
