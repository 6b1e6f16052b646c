"""Simulated camera effects on uint8 H x W grey images."""

from functools import cache

import cv2
import numpy as np

from irisrcnn.core.resampling import resize_image
from irisrcnn.synthesis.noise import log_uniform, smooth_noise


def mix_channels(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Convert an RGB `image` to grey with random channel weights, or by the channel maximum.

    This simulates different spectral responses, and makes the model insensitive to RGB or BGR
    order.
    """
    if image.ndim == 2:
        return image
    if rng.random() < 0.2:
        red, green, blue = cv2.split(image)
        return cv2.max(red, cv2.max(green, blue))
    return cv2.transform(image, rng.dirichlet((1.2, 1.8, 0.8))[None])


def simulate_exposure(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random lighting, intensity curve, focus, sensor noise and compression."""
    if rng.random() < 0.3:
        light = np.exp(rng.uniform(0.1, 0.4) * smooth_noise(rng, (24, 32), int(rng.integers(1, 5))))
        image = cv2.multiply(image, cv2.resize(light, image.shape[::-1]), dtype=cv2.CV_8U)
    if rng.random() < 0.1:
        image = _simulate_overexposure(image, rng)
    elif rng.random() < 0.75:
        gain = log_uniform(rng, 0.15, 1) if rng.random() < 0.25 else rng.uniform(0.7, 1.3)
        curve = gain * np.linspace(0, 1, 256) ** log_uniform(rng, 0.55, 1.8)
        curve += rng.uniform(0, 0.25) * (rng.random() < 0.5)
        # Skip a curve that leaves at most 10 grey levels between the 5th and 95th percentiles, as
        # the labelled iris would no longer be visible.
        if np.ptp(curve[np.percentile(image[::8, ::8], (5, 95)).astype(int)]) > 10 / 255:
            image = cv2.LUT(image, np.rint(255 * curve.clip(0, 1)).astype(np.uint8))
    if rng.random() < 0.2:
        image = cv2.GaussianBlur(image, (0, 0), log_uniform(rng, 0.6, 3))
    contrast = max(float(image[::8, ::8].std()), 10)
    if rng.random() < 0.35:
        # In grey levels. The scale 1/32 and the offset -4 standardize noise of mean 128 and
        # standard deviation 32.
        strength = log_uniform(rng, 0.02, 0.2) * contrast
        image = cv2.addWeighted(
            image, 1, _sample_noise(image.shape, rng), strength / 32, -4 * strength
        )
    if rng.random() < 0.05:
        image = _add_stripes(image, log_uniform(rng, 0.03, 0.25) * contrast, rng)
    if rng.random() < 0.12:
        image = compress_jpeg(image, int(rng.integers(30, 90)))
    return image


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    """A grey image after JPEG compression at `quality`, 0..100."""
    encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)


def interlace_fields(image: np.ndarray, max_shift: float, rng: np.random.Generator) -> np.ndarray:
    """Shift the even and the odd rows in opposite directions, as motion in interlaced video does.

    The two fields are up to `max_shift` pixels apart horizontally. A label stays correct for the
    time midway between them.
    """
    shift = rng.uniform(0, max_shift / 2) * np.array([rng.choice([-1, 1]), rng.normal(0, 0.3)])
    result = image.copy()
    for first_row, sign in enumerate((1, -1)):
        matrix = np.column_stack([np.eye(2), sign * shift])
        field = cv2.warpAffine(image, matrix, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        result[first_row::2] = cv2.convertScaleAbs(field[first_row::2], alpha=rng.normal(1, 0.03))
    return result


def _simulate_overexposure(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Saturate bright areas, such as skin, along a tanh curve, and raise the black level."""
    white = max(np.percentile(image[::8, ::8], rng.uniform(50, 90)), 20)
    curve = np.tanh(rng.uniform(1.3, 2.2) * np.arange(256) / white)
    black = rng.uniform(0, 90)
    return cv2.LUT(image, np.rint(black + (262 - black) * curve).clip(0, 255).astype(np.uint8))


def _add_stripes(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Add row or column bands, which simulate read-out noise or a flickering lamp.

    `strength` is their standard deviation in grey levels.
    """
    bands = (round(log_uniform(rng, 8, 300)), 1)
    offsets = rng.normal(128, 32, bands if rng.random() < 0.7 else bands[::-1]).clip(0, 255)
    pattern = resize_image(offsets.astype(np.uint8), (image.shape[1], image.shape[0]))
    return cv2.addWeighted(image, 1, pattern, strength / 32, -4 * strength)


def _sample_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Crop an area of `shape` from the cached noise texture, at a random offset."""
    top, left = rng.integers(256, size=2)
    return _generate_noise_texture(shape[0] + 256, shape[1] + 256)[top:, left:][
        : shape[0], : shape[1]
    ]


@cache
def _generate_noise_texture(height: int, width: int) -> np.ndarray:
    """Generate uint8 Gaussian noise of mean 128 and standard deviation 32.

    It is cached, because new noise for each frame would take longer than all other effects.
    """
    return np.random.default_rng(0).normal(128.5, 32, (height, width)).clip(0, 255).astype(np.uint8)
