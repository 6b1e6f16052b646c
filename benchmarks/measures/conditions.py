"""Eye conditions and video artefacts, drawn on real eyes whose limbus is known.

As in occlusions.py, no code is shared with training. The drawings imitate the appearance of each
condition; they are not clinical images.
"""

from dataclasses import replace

import cv2
import numpy as np

from benchmarks.measures.occlusions import Eye
from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import mask_to_uint8


def draw_arcus(eye: Eye, rng: np.random.Generator) -> Eye:
    """Draw a bright band, 12 to 20% of the radius wide, separated from the limbus by a thin gap."""
    radius = _compute_limbus_radius(eye)
    outer_radius = rng.uniform(0.92, 0.97)
    inner_radius = outer_radius - rng.uniform(0.12, 0.2)
    band = eye.iris & (radius > inner_radius) & (radius < outer_radius)
    alpha = np.uint8(255 * rng.uniform(0.55, 0.95)) * band
    return eye.blend(alpha, _estimate_sclera_intensity(eye), 0.008)


def draw_cataract(eye: Eye, rng: np.random.Generator) -> Eye:
    """Fill the pupil with a cloud about as bright as the iris. Glints and a dark rim remain."""
    depth = cv2.distanceTransform(mask_to_uint8(eye.pupil), cv2.DIST_L2, 3)
    lens = depth > max(1, 0.008 * eye.diameter)
    cloud = _generate_smooth_noise(eye, rng, cell_size=0.06)
    intensity = eye.get_median_intensity(eye.iris) * (rng.uniform(0.8, 1.3) + 0.08 * cloud)
    clouded = eye.blend(mask_to_uint8(lens), np.maximum(intensity, eye.image), 0.004)
    return replace(clouded, lesion=eye.pupil)


def draw_coloboma(eye: Eye, rng: np.random.Generator) -> Eye:
    """Extend the pupil downward into a keyhole that ends near the limbus."""
    along_axis, from_axis = _compute_axis_coordinates(eye, np.radians(rng.uniform(65, 115)))
    half_width = Ellipse.from_mask(eye.pupil).radius * rng.uniform(0.45, 0.7)
    taper = 1 - 0.6 * along_axis / eye.diameter
    notch = (along_axis > 0) & (from_axis < half_width * taper)
    notch &= (eye.iris | eye.pupil) & (_compute_limbus_radius(eye) < rng.uniform(0.85, 0.95))
    notched = eye.blend(mask_to_uint8(notch), eye.get_median_intensity(eye.pupil), 0.005)
    return replace(notched, lesion=notch & eye.iris)


def draw_pterygium(eye: Eye, rng: np.random.Generator) -> Eye:
    """Draw a wedge of sclera that grows from the left or right almost to the pupil."""
    angle = np.pi * rng.integers(2) + rng.uniform(-0.15, 0.15)
    along_axis, from_axis = _compute_axis_coordinates(eye, angle)
    apex = Ellipse.from_mask(eye.pupil).radius * rng.uniform(1.05, 1.25)
    wedge = from_axis**2 < 0.08 * eye.diameter * (along_axis - apex)
    wedge &= _compute_limbus_radius(eye) < 1.15
    intensity = _estimate_sclera_intensity(eye) + 5 * _generate_smooth_noise(eye, rng, 0.03)
    return replace(eye.blend(mask_to_uint8(wedge), intensity, 0.01), lesion=wedge & eye.iris)


def constrict_pupil(eye: Eye, rng: np.random.Generator) -> Eye:
    """Stretch the iris inward around a pinpoint pupil of 8 to 13% of the limbus radius."""
    pupil, limbus_radius = Ellipse.from_mask(eye.pupil), eye.diameter / 2
    new_radius = limbus_radius * rng.uniform(0.08, 0.13)
    y, x = np.mgrid[: eye.image.shape[0], : eye.image.shape[1]]
    offsets = np.dstack([x, y]) - pupil.center
    radius = np.maximum(np.linalg.norm(offsets, axis=2), 1e-3)
    # Sampling starts outside the labelled pupil, so that label errors leave no dark fringe.
    inner_radius = 1.1 * radius / np.maximum(pupil.compute_normalized_radius(x, y), 1e-3) + 1
    outer_radius = np.maximum(0.8 * limbus_radius, 1.25 * inner_radius)
    fraction = ((radius - new_radius) / (outer_radius - new_radius)).clip(0)
    source_radius = inner_radius + fraction * (outer_radius - inner_radius)
    source = (pupil.center + offsets * (source_radius / radius)[..., None]).astype(np.float32)
    stretched = cv2.remap(eye.image, source, None, cv2.INTER_LINEAR)
    is_from_iris = cv2.remap(eye.iris.view(np.uint8), source, None, cv2.INTER_NEAREST) > 0
    stretched[~is_from_iris] = eye.get_median_intensity(eye.iris)

    disc, new_pupil = eye.iris | eye.pupil, radius < new_radius
    constricted = eye.blend(mask_to_uint8(disc & (fraction < 1)), stretched, 0.003)
    constricted = constricted.blend(
        mask_to_uint8(new_pupil), eye.get_median_intensity(eye.pupil), 0.004
    )
    return replace(constricted, iris=disc & ~new_pupil, pupil=new_pupil)


def flatten_iris(eye: Eye, rng: np.random.Generator) -> Eye:
    """Replace the iris with one intensity, with 2 to 100% of its contrast to the pupil."""
    pupil_intensity = eye.get_median_intensity(eye.pupil)
    contrast = eye.get_median_intensity(eye.iris) - pupil_intensity
    contrast *= rng.uniform(0.15, 1) ** 2
    return eye.blend(mask_to_uint8(eye.iris), pupil_intensity + contrast, 0.003)


def darken_iris_to_pupil(eye: Eye, rng: np.random.Generator) -> Eye:
    """Fill iris and pupil with one dark intensity plus sensor noise, so no pupil is visible."""
    intensity = 0.4 * eye.get_median_intensity(eye.iris) + rng.normal(0, 2, eye.image.shape)
    return eye.blend(mask_to_uint8(eye.iris | eye.pupil), intensity, 0.005).remove_pupil_label()


def interlace_fields(eye: Eye, rng: np.random.Generator) -> Eye:
    """Shift even and odd rows apart by 3 to 9% of the iris diameter, as in a saccade.

    The ground truth is midway between the fields, so either field's pupil is within tolerance.
    """
    shift = rng.choice((-1, 1)) * eye.diameter * rng.uniform(0.03, 0.09)
    y, x = np.indices(eye.image.shape, np.float32)
    x += np.float32(shift) * (y % 2 - 0.5)
    image = cv2.remap(eye.image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return replace(eye, image=image)


def _compute_limbus_radius(eye: Eye) -> np.ndarray:
    """Return each pixel's distance from the limbus center, where the limbus is at 1."""
    assert eye.limbus is not None
    return eye.limbus.compute_normalized_radius(*np.indices(eye.image.shape)[::-1])


def _compute_axis_coordinates(eye: Eye, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's position along, and distance from, a ray from the pupil center."""
    center_x, center_y = Ellipse.from_mask(eye.pupil).center
    y, x = np.mgrid[: eye.image.shape[0], : eye.image.shape[1]]
    rotated = (x - center_x + 1j * (y - center_y)) * np.exp(-1j * angle)
    return rotated.real, np.abs(rotated.imag)


def _estimate_sclera_intensity(eye: Eye) -> float:
    radius = _compute_limbus_radius(eye)
    surroundings = eye.image[(radius > 1.05) & (radius < 1.25)]
    return max(float(np.percentile(surroundings, 70)), eye.get_median_intensity(eye.iris) + 40)


def _generate_smooth_noise(eye: Eye, rng: np.random.Generator, cell_size: float) -> np.ndarray:
    """Return H x W noise of unit variance that varies over `cell_size` iris diameters."""
    grid_shape = np.ceil(np.divide(eye.image.shape, cell_size * eye.diameter)).astype(int)
    grid = rng.normal(size=grid_shape)
    return cv2.resize(grid, eye.image.shape[::-1], interpolation=cv2.INTER_CUBIC)
