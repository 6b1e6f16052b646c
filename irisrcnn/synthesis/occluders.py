"""Occluders and reflections, drawn on a uint8 grey image.

The labels are unchanged: the iris is labelled as visible behind reflections and lashes.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.synthesis.noise import log_uniform

# The fractional bits of fixed-point coordinates: the `shift` of OpenCV's drawing functions.
_FRACTION_BITS = 4


def add_reflections(image: np.ndarray, pupil: Ellipse, rng: np.random.Generator) -> np.ndarray:
    """A ring of LEDs in the pupil, scattered glints, or a window mirrored in glasses."""
    layer, kind = np.zeros_like(image), rng.random()
    centre, blur = np.array(pupil.center), rng.uniform(0.5, 1.5)
    if kind < 0.35:
        radius = pupil.radius * rng.uniform(0.35, 1)
        ring = Ellipse(tuple(centre + rng.normal(0, 0.12 * radius, 2)), (radius, radius), 0)
        spots, spot_radius = (
            ring.sample_outline(int(rng.integers(4, 13))),
            radius * rng.uniform(0.1, 0.22),
        )
    else:
        spots = centre + rng.normal(0, 1.2 * pupil.radius, (rng.integers(1, 5), 2))
        spot_radius = pupil.radius * rng.uniform(0.06, 0.3)
    if kind < 0.7:
        for spot in spots.astype(int).tolist():
            cv2.circle(layer, spot, max(1, round(spot_radius)), 255, -1, cv2.LINE_AA)
    else:
        pane = spots[0] + rng.normal(0, pupil.radius * rng.uniform(0.6, 3), (5, 2))
        cv2.fillConvexPoly(layer, cv2.convexHull(pane.astype(np.int32)), int(rng.integers(25, 150)))
        blur *= 2
    return cv2.add(image, cv2.GaussianBlur(layer, (0, 0), blur))


def add_glare(image: np.ndarray, pupil: Ellipse, rng: np.random.Generator) -> np.ndarray:
    """Add opaque specular highlights, most of which overlap the pupil's edge."""
    layer = np.zeros_like(image)
    for _ in range(rng.choice([1, 1, 2, 3])):
        x, y = pupil.center + rng.normal(0, 0.7 * pupil.radius, 2)
        size = pupil.radius * log_uniform(rng, 0.25, 1.3)
        patch = Ellipse.from_axes(x, y, size, size * rng.uniform(0.3, 1), rng.uniform(0, 180))
        outline = patch.sample_outline(int(rng.choice([4, 5, 24, 24, 24])))
        cv2.fillPoly(layer, [_to_fixed_point(outline)], 255, cv2.LINE_AA, _FRACTION_BITS)
    intensity = 255 if rng.random() < 0.7 else rng.uniform(170, 255)
    return _blend_layer(
        image, layer, intensity, max(pupil.radius * log_uniform(rng, 0.02, 0.15), 0.5)
    )


def add_lashes(image: np.ndarray, pupil: Ellipse, rng: np.random.Generator) -> np.ndarray:
    """A fan of lashes that hangs over the pupil."""
    count, length = round(log_uniform(rng, 4, 40)), pupil.radius * log_uniform(rng, 1.5, 7)
    progress = np.linspace(0, 1, 6)[None, :, None]
    roots = rng.normal((0, -0.8), (0.45, 0.06), (count, 1, 2))
    lengths = rng.uniform(0.5, 1.5, (count, 1, 1))
    sway = rng.normal(rng.normal(0, 0.3), 0.2, (count, 1, 1)) + 0.3 * roots[..., :1]
    strands = roots + lengths * np.concatenate([sway * progress**2, progress + 0 * sway], axis=2)
    # The width decreases with `count`, so that the lashes do not merge into a solid area like a
    # lid.
    width = min(length * log_uniform(rng, 0.015, 0.09), 0.8 * length / count, 0.3 * pupil.radius)
    layer, thickness = np.zeros_like(image), max(1, round(width))
    lines = list(_to_fixed_point(pupil.center + length * strands))
    cv2.polylines(layer, lines, False, 255, thickness, cv2.LINE_AA, _FRACTION_BITS)
    intensity = max(image.min() + rng.normal(10, 15), 0)
    return _blend_layer(image, layer, intensity, rng.uniform(0.5, 1.2))


def add_glasses(
    image: np.ndarray, irises: Sequence[Ellipse], rng: np.random.Generator
) -> np.ndarray:
    """Rims of one style around each iris, with tinted lenses."""
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    lens = np.sign(circle) * np.abs(circle) ** rng.uniform(0.4, 1)
    lens = lens * rng.uniform((3.2, 2), (4.8, 3.6)) + rng.normal(0, (0.7, 0.6))
    lenses = [_to_fixed_point(iris.center + iris.radius * lens) for iris in irises]
    radius = irises[0].radius
    tinted = cv2.convertScaleAbs(image, alpha=rng.uniform(0.55, 1), beta=rng.uniform(0, 25))
    panes = cv2.fillPoly(np.zeros_like(image), lenses, 1, shift=_FRACTION_BITS)
    rims, thickness = np.zeros_like(image), max(1, round(radius * log_uniform(rng, 0.08, 0.7)))
    cv2.polylines(rims, lenses, True, 255, thickness, cv2.LINE_AA, _FRACTION_BITS)
    intensity = rng.uniform(0, 0.5 if rng.random() < 0.75 else 1.5) * image.mean()
    return _blend_layer(
        cv2.copyTo(tinted, panes, image.copy()), rims, intensity, min(0.06 * radius, 3) + 0.3
    )


def add_face_mask(
    image: np.ndarray, irises: Sequence[Ellipse], rng: np.random.Generator
) -> np.ndarray:
    """Cloth over the nose and mouth of an upright face."""
    left, right = sorted(np.array([iris.center for iris in irises]).tolist())
    top = rng.uniform(0.3, 0.5)
    corners = [(-1, top + 0.1), (0, top - 0.1), (1, top + 0.1), (0.8, 1.6), (0, 2), (-0.8, 1.6)]
    outline = np.add(left, right) / 2 + (right[0] - left[0]) * np.array(corners)
    return cv2.fillPoly(
        image.copy(), [_to_fixed_point(outline)], rng.uniform(0, 255), cv2.LINE_AA, _FRACTION_BITS
    )


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    return np.rint(points * 2**_FRACTION_BITS).astype(np.int32)


def _blend_layer(
    image: np.ndarray, layer: np.ndarray, intensity: float, softness: float
) -> np.ndarray:
    """Blend the grey level `intensity` into `image`, with the uint8 `layer` as alpha.

    `softness` is the sigma in pixels of a Gaussian blur of `layer`.
    """
    alpha = cv2.GaussianBlur(layer, (0, 0), softness)
    kept = cv2.multiply(image, ~alpha, scale=1 / 255)
    return cv2.addWeighted(kept, 1, alpha, float(intensity) / 255, 0)
