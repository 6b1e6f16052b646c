"""The colours of `render_varied_eye`, with enough contrast for a person to label the iris."""

from dataclasses import dataclass

import numpy as np

from irisrcnn.synthesis.noise import log_uniform
from irisrcnn.synthesis.rendering.canvas import Canvas

_BROWNS = ((0.36, 0.2, 0.09), (0.22, 0.12, 0.07), (0.13, 0.08, 0.06), (0.45, 0.31, 0.14))
_PALE_COLOURS = ((0.33, 0.45, 0.58), (0.4, 0.43, 0.25), (0.47, 0.5, 0.52), (0.48, 0.6, 0.7))


@dataclass(frozen=True)
class Palette:
    """The colours of one eyeball.

    Attributes:
        sclera, iris, pupil: C x 1 x 1 colours, as from `Canvas.select_colour`.
        ring: The fraction by which the limbal ring darkens the iris.
        texture: The amplitude of the iris texture; 0 for a uniform iris.
        is_pupil_visible: False if the pupil has the iris's colour.
    """

    sclera: np.ndarray
    iris: np.ndarray
    pupil: np.ndarray
    ring: float
    texture: float
    is_pupil_visible: bool


def draw_palette(
    rng: np.random.Generator, canvas: Canvas, skin: float, is_pupil_visible: bool
) -> Palette:
    """Sample a palette. `skin` is the lids' mean intensity, in infrared about the sclera's."""
    white = rng.uniform(0.5, 0.95)
    if not canvas.colour and rng.random() < 0.7:
        white = min(max(skin * rng.uniform(0.8, 1.25), 0.42), 1.05)
    sclera = canvas.select_colour(white * np.array([1, 0.96, 0.93]) + rng.normal(0, 0.02, 3), white)
    ring = rng.uniform(0.1, 0.5) if rng.random() < 0.55 else 0
    texture = log_uniform(rng, 0.15, 1.7)
    if not is_pupil_visible:
        level = white * log_uniform(rng, 0.06, 0.55)
        flat = canvas.select_colour(level * np.array([1.25, 0.9, 0.75]), level)
        return Palette(sclera, flat, flat, 0.4 * ring, 0, False)
    is_light = rng.random() < (0.4 if canvas.colour else 0.5)
    colours = _PALE_COLOURS if is_light else _BROWNS
    visible = np.array(colours[rng.integers(4)]) * rng.uniform(0.8, 1.2) * (white + 0.15)
    fraction = rng.uniform(0.6, 1) if is_light else rng.uniform(0.22, 0.6)
    iris = canvas.select_colour(visible, min(white * fraction, 0.85))
    intensity_ratio = float(iris.mean() / sclera.mean())
    if intensity_ratio > 0.7:
        # An iris as bright as its sclera is distinguishable only by its limbal ring and texture.
        ring = rng.uniform(0.1, 0.28) if intensity_ratio > 0.86 else ring * 0.5
        texture = min(max(texture, 0.2), 1)
    return Palette(sclera, iris, _draw_pupil_colour(rng, canvas, iris), ring, texture, True)


def _draw_pupil_colour(rng: np.random.Generator, canvas: Canvas, iris: np.ndarray) -> np.ndarray:
    kind, level = rng.random(), float(iris.mean())
    if kind < 0.1 and level < 0.6:
        # A red-eye pupil is brighter than the iris in every channel, so that it stays visible after
        # any conversion to grey.
        return iris + canvas.select_colour((1, 0.35, 0.3), 0.85) * rng.uniform(0.25, 0.65)
    fraction = rng.uniform(0.35, 0.68) if kind > 0.8 else log_uniform(rng, 0.04, 0.3)
    return np.full_like(iris, max(min(level * fraction, level - 0.07), 0.005))
