"""Normal variations of a grey scene with one labelled iris: its pupil's size, shape and intensity,
its contrast, and its lids. A function returns the scene unchanged if the label lacks what it needs.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import compute_padded_box
from irisrcnn.synthesis.iris_region import IrisRegion
from irisrcnn.synthesis.noise import log_uniform, smooth_noise
from irisrcnn.synthesis.scene import Scene, remap_layer

# From the direction of a ray in radians to the factor on the pupil's radius along it.
RadialScale = Callable[[np.ndarray], np.ndarray | float]


def resize_pupil(scene: Scene, rng: np.random.Generator) -> Scene:
    """Dilate or constrict the pupil, and stretch the iris around it.

    A pinpoint pupil has 0.07 to 0.18 of the limbus radius, and a radius of at least 2 pixels.
    """
    factor = log_uniform(rng, 0.4, 2)
    label = scene.annotation.irises[0]
    if label.pupil is not None and rng.random() < 0.25:
        pinpoint_radius = max(rng.uniform(0.07, 0.18) * IrisRegion(scene).limbus.radius, 2)
        factor = min(pinpoint_radius / Ellipse.from_outline(label.pupil).radius, 1)
    return _scale_pupil(scene, lambda angles: factor)


def distort_pupil(scene: Scene, rng: np.random.Generator) -> Scene:
    """Make the pupil oval or irregular, by scaling its radius with three random harmonics."""
    amplitudes, phases = rng.normal(0, (0.1, 0.1, 0.04)), rng.uniform(0, 2 * np.pi, 3)

    def compute_scale(angles: np.ndarray) -> np.ndarray:
        harmonics = np.cos(angles[..., None] * (1, 2, 3) + phases)
        return np.exp(harmonics @ amplitudes)

    return _scale_pupil(scene, compute_scale)


def hide_pupil(scene: Scene, rng: np.random.Generator) -> Scene:
    """Make the pupil invisible, and label the whole disc as iris.

    Either the disc gets one uniform intensity, or the pupil is filled with the iris's intensity.
    """
    intensities = IrisRegion(scene).measure_intensities()
    if intensities is None:
        return scene
    is_flat = rng.random() < 0.6
    if not is_flat and rng.random() < 0.5:
        scene = _scale_pupil(scene, lambda angles: 0.1)
    region = IrisRegion(scene)
    if is_flat:
        intensity = rng.uniform(min(intensities), max(intensities))
        alpha = cv2.dilate(region.disc, None) if region.diameter > 60 else region.disc
    else:
        intensity = intensities[1]
        alpha = cv2.dilate(region.pupil, None, iterations=4) * region.disc
    mottle = max(rng.uniform(-0.02, 0.06), 0) * smooth_noise(rng, alpha.shape, rng.integers(8, 60))
    image = region.blend_pixels(intensity * (1 + mottle), alpha, rng.uniform(0.4, 1.4)).image
    label = replace(region.label, visible=region.label.disc, pupil=None, is_pupil_visible=False)
    return Scene(image, replace(scene.annotation, irises=(label,)))


def relight_pupil(scene: Scene, rng: np.random.Generator) -> Scene:
    """Brighten the pupil: to a lower contrast, or above the iris as a retinal reflection does."""
    region = IrisRegion(scene)
    intensities = region.measure_intensities()
    if intensities is None or intensities[1] - intensities[0] < 25:
        return scene
    factor = rng.uniform(0.3, 0.75) if rng.random() < 0.6 else rng.uniform(1.3, 2.5)
    offset = factor * (intensities[1] - intensities[0])
    return region.blend_pixels(region.pixels + offset, region.pupil, min(region.diameter / 80, 1))


def reduce_pupil_contrast(scene: Scene, rng: np.random.Generator) -> Scene:
    """Move the iris's intensity toward the pupil's, as melanin does in visible light."""
    region = IrisRegion(scene)
    intensities = region.measure_intensities()
    if intensities is None or intensities[1] - intensities[0] < 18:
        return scene
    pupil_intensity, contrast = intensities[0], intensities[1] - intensities[0]
    gain = log_uniform(rng, 8, 0.7 * contrast) / contrast
    darker = (
        pupil_intensity
        + gain * (region.pixels - pupil_intensity)
        + rng.uniform(0, 0.25) * intensities[1]
    )
    return region.blend_pixels(darker, region.disc, rng.uniform(0.008, 0.025) * region.diameter)


def darken_iris(scene: Scene, rng: np.random.Generator) -> Scene:
    """Scale the intensities of the iris and the pupil down."""
    region = IrisRegion(scene)
    darker = region.pixels * rng.uniform(0.25, 0.7)
    return region.blend_pixels(darker, region.disc, 0.015 * region.diameter)


def flatten_iris(scene: Scene, rng: np.random.Generator) -> Scene:
    """Remove the iris's texture, and keep the pupil."""
    region = IrisRegion(scene)
    intensities = region.measure_intensities()
    if intensities is None or abs(intensities[1] - intensities[0]) < 15:
        return scene
    return region.blend_pixels(intensities[1], region.iris, rng.uniform(0, 0.01) * region.diameter)


def fade_limbus(scene: Scene, rng: np.random.Generator) -> Scene:
    """Lower the limbus contrast by darkening the iris's surroundings, on one side or on all."""
    region = IrisRegion(scene)
    near = cv2.stackBlur(region.disc, (2 * round(0.06 * region.diameter) + 1,) * 2)
    surroundings, iris = region.pixels[(near > 0.02) & (region.disc == 0)], region.iris > 0.5
    if not surroundings.size or not iris.any():
        return scene
    ratio = np.median(region.pixels[iris]) / max(np.percentile(surroundings, 75), 1)
    depth = min((1 - min(ratio, 1)) * rng.uniform(0.5, 1) + rng.uniform(0, 0.15), 0.6)
    weights = (rng.uniform(0.4, 1.2) + 0.5 * smooth_noise(rng, scene.image.shape, 1, 2)).clip(0, 1)
    shaded = cv2.multiply(scene.image, 1 - np.float32(depth) * weights, dtype=cv2.CV_8U)
    sigma = rng.uniform(0.015, 0.04) * region.diameter
    return IrisRegion(scene.with_image(shaded)).blend_pixels(region.pixels, region.disc, sigma)


def move_lid(scene: Scene, rng: np.random.Generator) -> Scene:
    """Warp the upper or the lower lid over more of the iris.

    The amodal outlines, which include the occluded parts of the pupil and limbus, are unchanged.
    """
    region = IrisRegion(scene)
    _, top, _, bottom = compute_padded_box(region.label.disc, 0)
    (center_x, center_y), radius = region.limbus.center, region.limbus.radius
    direction = 1 if rng.random() < 0.7 else -1
    lid_y = top if direction > 0 else bottom - 1
    # Only a lid that already touches the iris has a known position.
    touches_iris = direction * (center_y - lid_y) < region.limbus.axes[1]
    if region.label.limbus is None or not touches_iris or not 2 < lid_y < scene.size[1] - 3:
        return scene
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in scene.size))
    dx = (x[0] - center_x) / radius
    lid_curve = lid_y + direction * radius * rng.uniform(0.03, 0.15) * dx**2
    shift = rng.uniform(0.1, 0.5) * (bottom - top) * (1 - (dx / rng.uniform(2.2, 3.5)) ** 2).clip(0)
    # Positive under the moved lid. The skin stretches, so the shift fades with this distance.
    depth = (direction * (lid_curve - y) + shift).astype(np.float32)
    source_y = y - direction * shift * np.exp(-np.square(depth.clip(0) / (3 * radius)))
    source_y = source_y.astype(np.float32)
    alpha = (depth / np.float32(max(rng.uniform(0.02, 0.08) * radius, 1)) + 0.5).clip(0, 1)

    def cover_layer(layer: np.ndarray) -> np.ndarray:
        return cv2.blendLinear(remap_layer(layer, x, source_y), layer, alpha, 1 - alpha)

    # Remove the rows whose source lies outside the image.
    rows = np.flatnonzero((source_y.min(axis=1) >= 0) & (source_y.max(axis=1) <= y[-1, 0]))
    covered = scene.apply_transform(cover_layer, lambda points: points)
    return covered.crop((0, rows[0], scene.size[0], rows[-1] + 1)) if len(rows) > 16 else scene


def _scale_pupil(scene: Scene, compute_scale: RadialScale) -> Scene:
    """Scale the pupil radially by `compute_scale`, and remap the iris linearly up to the limbus."""
    (label,) = scene.annotation.irises
    if label.pupil is None or label.limbus is None:
        return scene
    pupil = Ellipse.from_outline(label.pupil)
    # The distance to the nearest limbus point. It is in pupil radii, so that a foreshortened pupil
    # keeps its shape.
    outer = float(pupil.compute_normalized_radius(*label.limbus.T).min())
    if outer < 1.25:
        return scene

    def move_points(x: np.ndarray, y: np.ndarray, inverse: bool) -> list[np.ndarray]:
        dx, dy = x - pupil.center[0], y - pupil.center[1]
        scale = np.minimum(compute_scale(np.arctan2(dy, dx)), 0.85 * outer)
        start, end = (scale, 1) if inverse else (1, scale)
        radii = pupil.compute_normalized_radius(x, y).clip(1e-4, outer)
        in_iris = end + (radii - start) * (outer - end) / (outer - start)
        growth = np.where(radii < start, end / start, in_iris / radii)
        return [pupil.center[0] + dx * growth, pupil.center[1] + dy * growth]

    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in scene.size))
    x0, y0, x1, y1 = compute_padded_box(label.disc, round(pupil.radius))
    near = np.s_[y0:y1, x0:x1]
    x[near], y[near] = move_points(x[near], y[near], inverse=True)
    return scene.remap(x, y, lambda xy: np.column_stack(move_points(xy[:, 0], xy[:, 1], False)))
