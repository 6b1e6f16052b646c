"""Artifacts that the images of different eyes can share, drawn to measure false matches."""

from collections.abc import Sequence

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse

ARTIFACTS = ("defocus", "stripes", "text", "watermark", "flicker", "reflection", "lens", "shadow")
_WORDS = ("SAMPLE", "COPY", "LAB 0417", "DO NOT SHARE", "Preview", "2019-03-07", "draft")


def draw_artifact(
    kind: str,
    seed: int,
    image: np.ndarray,
    iris_mask: np.ndarray,
    limbus: Ellipse,
    photographs: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """Draw an artifact on a copy of an eye image. Sizes suit an image of about 320 x 240 px.

    Args:
        kind: One of `ARTIFACTS`.
        seed: Selects the pattern and its strength. Images with one seed share the artifact.
        image: H x W uint8.
        iris_mask: H x W bool, the visible iris. A printed lens covers its outer part.
        limbus: A lens and a reflection move with this ellipse; other artifacts stay in the frame.
        photographs: uint8 grey scenes to reflect. Without any, the scene is random blobs.

    Returns:
        H x W uint8.
    """
    rng = np.random.default_rng([seed, ARTIFACTS.index(kind)])
    pixels: np.ndarray = image.astype(np.float32)
    match kind:
        case "defocus":
            # Sensor noise differs between images, so the image seeds it.
            noise = np.random.default_rng(int(image.sum())).standard_normal(image.shape)
            pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(3, 10))
            pixels = pixels + rng.uniform(1, 6) * noise
        case "stripes":
            pixels = _draw_stripes(pixels, rng)
        case "text" | "watermark":
            opacity = _render_text(image.shape, kind == "text", rng) * rng.uniform(0.15, 0.8)
            pixels += opacity * (rng.choice((0, 255, 255)) - pixels)
        case "flicker":
            phase = np.arange(len(image))[:, None] / rng.uniform(10, 60) + rng.random()
            pixels = pixels * (1 + rng.uniform(0.03, 0.25) * np.sin(2 * np.pi * phase))
        case "reflection":
            scene = photographs[int(rng.integers(len(photographs)))] if photographs else None
            scene = 255 * (_draw_blobs(rng, 5) > 0) if scene is None else scene
            cornea = limbus.compute_normalized_radius(*np.indices(image.shape)[::-1]) < 1
            pixels += rng.uniform(0.15, 0.5) * cornea * _warp_to_limbus(scene, limbus, image.shape)
        case "shadow":
            pattern = cv2.resize(_draw_blobs(rng, rng.uniform(0.5, 3)), image.shape[::-1])
            pixels = pixels * (1 + rng.uniform(0.03, 0.2) * pattern)
        case "lens":
            pixels = _draw_lens(pixels, iris_mask, limbus, rng)
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def _draw_stripes(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    y, x = np.indices(pixels.shape)
    angle = rng.choice((0, np.pi / 2, rng.uniform(0, np.pi)))
    phase = (x * np.cos(angle) + y * np.sin(angle)) / rng.uniform(5, 24) + rng.random()
    wave = np.sin(2 * np.pi * phase)
    wave = np.sign(wave) if rng.random() < 0.3 else wave
    amplitude = rng.uniform(4, 30)
    is_additive = rng.random() < 0.6
    return pixels + amplitude * wave * (1 if is_additive else pixels / 128)


def _render_text(shape: tuple[int, ...], is_tiled: bool, rng: np.random.Generator) -> np.ndarray:
    """Return the coverage, 0 to 1, of rows of small text or of one line of large text."""
    height, width = shape
    canvas = np.zeros(shape, np.uint8)
    scale = rng.uniform(0.4, 0.9) if is_tiled else rng.uniform(1, 2.2)
    row_step = int(scale * rng.uniform(28, 60))
    rows = range(row_step, height, row_step) if is_tiled else [height * rng.uniform(0.4, 0.85)]
    for row in rows:
        text = " ".join(rng.choice(_WORDS, 12))
        origin = int(rng.uniform(-0.1, 0.1) * width), int(row)
        cv2.putText(canvas, text, origin, 0, scale, 255, round(2 * scale), cv2.LINE_AA)
    angle = rng.choice((0, 0, rng.uniform(-45, 45)))
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    return cv2.warpAffine(canvas, rotation, (width, height)) / np.float32(255)


def _draw_lens(
    pixels: np.ndarray, iris_mask: np.ndarray, limbus: Ellipse, rng: np.random.Generator
) -> np.ndarray:
    """Draw a cosmetic contact lens, whose pattern starts at 0.5 to 0.7 limbus radii."""
    pattern = _draw_blobs(rng, rng.uniform(1.2, 3.5)) > rng.uniform(-0.3, 0.6)
    radius = limbus.compute_normalized_radius(*np.indices(pixels.shape)[::-1])
    printed_area = iris_mask & (radius > rng.uniform(0.5, 0.7))
    opacity = rng.uniform(0.5, 1) * printed_area * _warp_to_limbus(pattern, limbus, pixels.shape)
    return pixels + opacity * (rng.choice((30, 50, 170)) - pixels)


def _draw_blobs(rng: np.random.Generator, sigma: float) -> np.ndarray:
    """Return 200 x 200 smooth noise with a standard deviation of 1."""
    blobs = cv2.GaussianBlur(rng.standard_normal((200, 200)), (0, 0), sigma)
    return blobs / blobs.std()


def _warp_to_limbus(pattern: np.ndarray, limbus: Ellipse, shape: tuple[int, ...]) -> np.ndarray:
    """Stretch `pattern` over the square around `limbus`, in a float32 image of `shape`."""
    side = round(2 * limbus.axes[0])
    resized = cv2.resize(pattern.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    translation = np.column_stack([np.eye(2), np.subtract(limbus.center, side / 2)])
    return cv2.warpAffine(resized, translation, shape[::-1], borderMode=cv2.BORDER_REFLECT)
