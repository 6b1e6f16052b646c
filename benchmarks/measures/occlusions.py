"""Alterations of a real eye that rotate it, or hide part or all of its pupil.

The drawing shares no code with the training augmentation, so that a model cannot pass by learning
one way to draw. Each alteration takes an `Eye` and a random generator, and returns a new `Eye`.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.core.regions import compute_padded_box
from irisrcnn.evaluation import robustness
from irisrcnn.evaluation.boundaries import fit_equal_area_circle


@dataclass
class Eye:
    """A grey close-up with its ground truth. All arrays are H x W.

    Attributes:
        name: The source image's name.
        image: uint8 intensities.
        iris: Boolean mask of the visible iris, before any alteration was drawn over it.
        pupil: Boolean mask of the amodal pupil; empty if no part of the pupil is visible.
        limbus: The ellipse fitted to `iris`, or None if the label does not determine it.
        lesion: Boolean mask of a drawn region that a predicted iris mask must exclude.
    """

    name: str
    image: np.ndarray
    iris: np.ndarray
    pupil: np.ndarray
    limbus: Ellipse | None
    lesion: np.ndarray | None = None

    @property
    def diameter(self) -> int:
        """The longer side of the iris mask's bounding box, in pixels."""
        x0, y0, x1, y1 = compute_padded_box(self.iris, 0)
        return max(x1 - x0, y1 - y0)

    def blend(self, alpha: np.ndarray, intensity: np.ndarray | float, sigma: float) -> "Eye":
        """Blend `intensity` in by `alpha` (0..255), blurred by `sigma` iris diameters."""
        weight = cv2.GaussianBlur(alpha, (0, 0), sigma * self.diameter) / np.float32(255)
        image = self.image + weight * (np.float32(intensity) - self.image)
        return replace(self, image=np.rint(image).clip(0, 255).astype(np.uint8))

    def remove_pupil_label(self) -> "Eye":
        """Mark the pupil as invisible."""
        return replace(self, pupil=np.zeros_like(self.pupil))

    def get_median_intensity(self, mask: np.ndarray) -> float:
        """Return the median of `image` inside the boolean `mask`."""
        return float(np.median(self.image[mask]))


def warp_off_axis(eye: Eye, rng: np.random.Generator) -> Eye:
    """Apply the off-axis warp of training.

    The limbus is warped with the image, because a fit to the warped label is less accurate. It
    becomes None if the original frame cut it.
    """

    def warp_mask(mask: np.ndarray) -> np.ndarray:
        return robustness.warp_off_axis(eye.image, mask_to_uint8(mask), deepcopy(rng))[1] > 127

    pupil, limbus = warp_mask(eye.pupil), None
    if eye.limbus:
        disc = eye.limbus.compute_normalized_radius(*np.indices(eye.iris.shape)[::-1]) < 1
        if disc.sum() > 0.97 * np.pi * eye.limbus.radius**2:
            limbus = fit_equal_area_circle(warp_mask(disc))
    image, iris = robustness.warp_off_axis(eye.image, mask_to_uint8(eye.iris), rng)
    return Eye(eye.name, image, iris > 127, pupil, limbus)


def draw_glare(eye: Eye, rng: np.random.Generator) -> Eye:
    """Draw a saturated ellipse or rectangle, 1 to 1.8 pupil radii long, on the pupil's edge."""
    pupil, angle = fit_equal_area_circle(eye.pupil), rng.uniform(0, 2 * np.pi)
    distance = pupil.radius * rng.uniform(0.6, 1.1)
    center = pupil.center + distance * np.array([np.cos(angle), np.sin(angle)])
    length = pupil.radius * rng.uniform(1, 1.8)
    box = center.tolist(), (length, length * rng.uniform(0.6, 1)), rng.uniform(0, 180)
    alpha = np.zeros_like(eye.image)
    if rng.random() < 0.5:
        cv2.ellipse(alpha, box, 255, -1)
    else:
        cv2.fillConvexPoly(alpha, np.rint(cv2.boxPoints(box)).astype(np.int32), 255)
    with_halo = eye.blend(alpha // 3, 255, 0.03)
    return with_halo.blend(alpha, 255, 0.006)


def draw_lashes(eye: Eye, rng: np.random.Generator) -> Eye:
    """Draw tapering strands as dark as the pupil, from the upper lid to its center or beyond."""
    pupil, diameter = fit_equal_area_circle(eye.pupil), eye.diameter
    top = compute_padded_box(eye.iris)[1] - 0.05 * diameter
    slope = rng.uniform(-0.3, 0.3)
    fractions = np.linspace(0, 1, 12)
    alpha = np.zeros_like(eye.image)
    for offset in np.linspace(-0.45, 0.45, rng.integers(9, 15)):
        length = pupil.center[1] + pupil.radius * rng.uniform(-0.2, 1) - top
        curve = length * (slope + rng.normal(0, 0.15)) * (fractions**2 - 0.5)
        x = pupil.center[0] + diameter * (offset + rng.normal(0, 0.02)) + curve
        y = top + length * fractions
        half_width = diameter * rng.uniform(0.01, 0.02) * np.sqrt(1 - fractions)
        left, right = np.column_stack([x - half_width, y]), np.column_stack([x + half_width, y])
        polygon = np.rint(16 * np.vstack([left, right[::-1]])).astype(np.int32)
        cv2.fillPoly(alpha, [polygon], 255, cv2.LINE_AA, shift=4)
    return eye.blend(alpha, eye.get_median_intensity(eye.pupil), 0.005)


def inpaint_pupil(eye: Eye, rng: np.random.Generator) -> Eye:
    """Mirror the surrounding iris into the pupil. A flat disc would still look like a pupil."""
    distance = cv2.distanceTransform(mask_to_uint8(~eye.pupil), cv2.DIST_L2, 3) / eye.diameter
    ring, region = eye.iris & (distance > 0.04), distance < 0.04
    disc = fit_equal_area_circle(region)
    y, x = np.indices(region.shape)
    radius = np.maximum(disc.compute_normalized_radius(x, y), 1e-3)
    mirrored_radius = 1 + 0.6 * np.abs(1 - radius)
    offsets = (np.dstack([x, y]) - disc.center) * (mirrored_radius / radius)[..., None]
    texture = np.full_like(eye.image, eye.get_median_intensity(ring))
    # The opposite side of the iris fills in where a lid hides the near side.
    for sign in (-1, 1):
        source = (disc.center + sign * offsets).astype(np.float32)
        visible = cv2.remap(ring.view(np.uint8), source, None, cv2.INTER_NEAREST) > 0
        texture[visible] = cv2.remap(eye.image, source, None, cv2.INTER_NEAREST)[visible]
    return eye.blend(mask_to_uint8(region), texture, 0.01).remove_pupil_label()


def crop_out_pupil(eye: Eye, rng: np.random.Generator) -> Eye:
    """Keep only the part of the frame to the left or to the right of the pupil."""
    x0, _, x1, _ = compute_padded_box(eye.pupil, round(0.02 * eye.diameter))
    start, end = (0, x0) if rng.random() < 0.5 else (x1, None)
    limbus = eye.limbus
    if limbus:
        limbus = replace(limbus, center=(limbus.center[0] - start, limbus.center[1]))
    image, iris, pupil = (layer[:, start:end] for layer in (eye.image, eye.iris, eye.pupil))
    return Eye(eye.name, image, iris, pupil, limbus)


def lower_lid(eye: Eye, rng: np.random.Generator) -> Eye:
    """Move the upper lid with its real lashes below the pupil, and fill in skin above it."""
    x0, _, x1, pupil_bottom = compute_padded_box(eye.pupil, 0)
    y, x = np.indices(eye.image.shape, np.float32)
    margin = rng.uniform(0.04, 0.08) * eye.diameter - 0.2 * (x - (x0 + x1) / 2) ** 2 / eye.diameter
    height = np.asarray(pupil_bottom + margin - y)
    top = compute_padded_box(eye.iris, 0)[1]
    lid = cv2.remap(eye.image, x, top - height, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    skin = np.percentile(eye.image[~eye.iris], 60) + rng.normal(0, 2, lid.shape)
    skin_alpha = mask_to_uint8(height > max(top, 0.1 * eye.diameter))
    with_lid = eye.blend(mask_to_uint8(height > 0), lid, 0.008)
    return with_lid.blend(skin_alpha, skin, 0.03).remove_pupil_label()
