"""Seeded noise and profile functions for rendered eyes and scenes."""

import cv2
import numpy as np


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], *cells: int) -> np.ndarray:
    """Float32 noise of `shape`, (height, width), with a standard deviation of about 1.

    It is a bicubically upsampled random grid. `cells` is the grid's number of cells as (rows,
    columns), or one number for both. More cells give finer noise.
    """
    grid = rng.standard_normal((cells[0] + 1, cells[-1] + 1), dtype=np.float32)
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def fractal_noise(rng: np.random.Generator, shape: tuple[int, ...], falloff: float) -> np.ndarray:
    """Sum five octaves of `smooth_noise`, each with `falloff` times the previous amplitude."""
    octaves = [falloff**n * smooth_noise(rng, shape, int(2 * 2.7**n)) for n in range(5)]
    return np.sum(octaves, axis=0)


def ramp(values: np.ndarray, width: float) -> np.ndarray:
    """A linear transition from 0 at `values` = -width / 2 to 1 at `values` = width / 2."""
    return np.clip(values / width + 0.5, 0, 1)


def gaussian(values: np.ndarray, width: float) -> np.ndarray:
    """exp(-(values / width) ** 2), which is 1 at zero."""
    return np.exp(-np.minimum(np.square(values / width), 30))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A random number from `low` to `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
