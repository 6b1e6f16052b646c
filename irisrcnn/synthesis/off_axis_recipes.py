"""The parameter ranges and combinations of Varkarakis et al. (their Figure 19 and Table 1)."""

from dataclasses import dataclass, field

import numpy as np

from irisrcnn.synthesis import off_axis_effects
from irisrcnn.synthesis.scene import Scene

# The subset names. An off-axis copy is warped or tilted, or both. An unconstrained copy has lower
# image quality: changed contrast, motion blur and possibly a shadow.
ORIGINAL, OFF_AXIS, UNCONSTRAINED = "original", "off-axis", "unconstrained"
BOTH = "off-axis-unconstrained"

# For each recipe, the subset of each copy that is generated from one original.
RECIPES = {
    "infrared": (ORIGINAL, OFF_AXIS, OFF_AXIS, UNCONSTRAINED, BOTH, BOTH),
    "visible": (ORIGINAL, OFF_AXIS, OFF_AXIS),
}


@dataclass
class Augmented:
    """An augmented `scene`, and the names of the `operations` that produced it."""

    scene: Scene
    operations: list[str] = field(default_factory=list)


def augment_scene(
    scene: Scene, subset: str, rng: np.random.Generator, contrast: bool = True
) -> Augmented:
    """Generate one random copy of `scene` for `subset`.

    With `contrast` False, the contrast step is skipped, and all other random values stay the same.
    """
    copy = Augmented(scene)
    if subset in (OFF_AXIS, BOTH):
        _apply_off_axis(copy, rng)
    if subset in (UNCONSTRAINED, BOTH):
        _apply_degradation(copy, rng, contrast)
    return copy


def draw_tilt(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample the arguments `top_left` and `top_right` of `off_axis_effects.apply_tilt`."""
    if rng.random() < 0.5:
        return rng.uniform(0.15, 0.45, 2), rng.uniform((0.9, 0), (1, 0.1))
    return rng.uniform(0, 0.1, 2), rng.uniform((0.55, 0.15), (1, 0.45))


def _apply_off_axis(copy: Augmented, rng: np.random.Generator) -> None:
    warped = rng.random() < 0.5
    if warped:
        strengths, mirrored = rng.uniform(2, 17, 2).tolist(), (rng.random(2) < 0.5).tolist()
        copy.scene = off_axis_effects.apply_warp(copy.scene, strengths, mirrored)
        copy.operations.append("warp")
    if not warped or rng.random() < 0.5:
        left, right = draw_tilt(rng)
        copy.scene = off_axis_effects.apply_tilt(copy.scene, list(left), list(right))
        copy.operations.append("tilt")


def _apply_degradation(copy: Augmented, rng: np.random.Generator, contrast: bool) -> None:
    image, shifts = copy.scene.image, (rng.uniform(-0.2, 0.3), rng.uniform(0, 0.2))
    if contrast:
        image = off_axis_effects.apply_contrast(image, copy.scene.annotation.mask, *shifts)
        copy.operations.append("contrast")
    image = off_axis_effects.motion_blur(image, rng.uniform(3, 7), rng.uniform(-np.pi, np.pi))
    copy.operations.append("blur")
    if rng.random() < 0.5:
        sign = 1 if rng.random() < 0.5 else -1
        image = off_axis_effects.apply_shadow(
            image, sign, rng.uniform(-0.3, 0.3), rng.uniform(0, 0.1)
        )
        copy.operations.append("shadow")
    copy.scene = copy.scene.with_image(image)
