"""Medical conditions, drawn on a grey scene with one labelled iris.

A function returns the scene unchanged if the label lacks what it needs.
"""

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.synthesis.iris_region import IrisRegion
from irisrcnn.synthesis.noise import log_uniform, ramp, smooth_noise
from irisrcnn.synthesis.scene import Scene


def add_arcus(scene: Scene, rng: np.random.Generator) -> Scene:
    """Add a corneal arcus: a pale ring, or part of one, inside the limbus. It is labelled iris."""
    region = IrisRegion(scene)
    if region.label.limbus is None:
        return scene
    radii = region.limbus.compute_normalized_radius(region.x, region.y)
    outer = rng.uniform(0.92, 0.99)
    inner = outer - rng.uniform(0.05, 0.22)
    alpha = ramp(radii - inner, rng.uniform(0.02, 0.14)) * ramp(
        outer - radii, rng.uniform(0.02, 0.06)
    )
    if rng.random() < 0.4:
        alpha = alpha * (0.75 + 0.35 * smooth_noise(rng, alpha.shape, 2)).clip(0, 1)
    sclera_intensity = np.percentile(scene.image[::4, ::4], rng.uniform(70, 97))
    alpha = alpha * region.iris * rng.uniform(0.25, 0.9)
    return region.blend_pixels(float(sclera_intensity) * rng.uniform(0.9, 1.15), alpha, 0.5)


def add_cataract(scene: Scene, rng: np.random.Generator) -> Scene:
    """Brighten the pupil with a mottled opacity, which may be brighter than the iris."""
    region = IrisRegion(scene)
    intensities = region.measure_intensities()
    if intensities is None or region.diameter < 40:
        return scene
    intensity = min(max(intensities[1], 40) * log_uniform(rng, 0.6, 1.9), 235)
    mottle = smooth_noise(rng, region.pixels.shape, round(log_uniform(rng, 4, 30)))
    milky = intensity * (1 + rng.uniform(0, 0.12) * mottle)
    alpha = region.pupil * rng.uniform(0.7, 1.2)
    if rng.random() < 0.4:
        # The pupil's edge casts a thin shadow on the lens.
        alpha = cv2.erode(alpha, None, iterations=int(rng.integers(1, 2 + region.diameter // 70)))
    sigma = rng.uniform(0.003, 0.012) * region.diameter
    return region.blend_pixels(np.maximum(milky, region.pixels), alpha.clip(0, 1), sigma)


def add_coloboma(scene: Scene, rng: np.random.Generator) -> Scene:
    """Add a gap in the iris from the pupil toward the limbus, and remove it from the label."""
    region = IrisRegion(scene)
    intensities = region.measure_intensities()
    if intensities is None or region.label.pupil is None or region.diameter < 40:
        return scene
    pupil = Ellipse.from_outline(region.label.pupil)
    radial, lateral = _rotate_coordinates(region, pupil.center, rng.normal(np.pi / 2, 0.7))
    radial = radial / (region.limbus.radius * rng.uniform(0.85, 1.3))
    half_width = pupil.radius * rng.uniform(0.3, 0.8) * (1 + rng.uniform(-0.7, 0.5) * radial)
    half_width = half_width * np.sqrt((1 - radial**6).clip(0))
    alpha = ramp(half_width - np.abs(lateral), 1) * (radial > 0) * (radial < 1) * region.iris
    darkened = region.blend_pixels(intensities[0], np.maximum(alpha, _find_rim(region, alpha)), 0.8)
    return region.remove_from_label(darkened, alpha)


def add_pterygium(scene: Scene, rng: np.random.Generator) -> Scene:
    """Add a wedge of conjunctiva over one side of the iris, and remove it from the label."""
    region = IrisRegion(scene)
    if region.label.limbus is None or region.diameter < 40:
        return scene
    angle = rng.choice([0, np.pi]) + rng.normal(0, 0.2)
    radial, lateral = _rotate_coordinates(region, region.limbus.center, angle)
    radius = region.limbus.radius
    from_tip = (radial / radius - rng.uniform(0.3, 0.75)).clip(0)
    half_width = radius * rng.uniform(0.4, 0.9) * from_tip ** rng.uniform(0.5, 1)
    wedge = ramp(half_width - np.abs(lateral), rng.uniform(0.02, 0.1) * radius) * (from_tip > 0)
    sclera = region.pixels[(wedge > 0.5) & (region.disc == 0)]
    if not sclera.size or np.percentile(sclera, 70) < 1.15 * region.pixels[region.iris > 0].mean():
        return scene
    streaks = smooth_noise(rng, wedge.shape, int(rng.integers(15, 70)), 4)
    tissue = float(np.percentile(sclera, 70)) * (1 + rng.uniform(0.01, 0.08) * streaks)
    fade = ramp(1.15 - radial / radius, 0.12)
    covered = region.blend_pixels(tissue, wedge * fade * rng.uniform(0.75, 1), 0.5)
    return region.remove_from_label(covered, wedge)


def _rotate_coordinates(
    region: IrisRegion, origin: tuple[float, float], angle: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance from `origin` along `angle` in radians, and perpendicular to it."""
    dx, dy = region.x - origin[0], region.y - origin[1]
    return dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)


def _find_rim(region: IrisRegion, gap: np.ndarray) -> np.ndarray:
    """The pupil's pixels next to `gap`, whose blurred edge would otherwise show as a seam."""
    return cv2.dilate(gap.astype(np.float32), None, iterations=3) * (region.pupil > 0)
