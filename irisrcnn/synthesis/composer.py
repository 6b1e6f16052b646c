"""Composing augmented training frames, so that a model generalizes across cameras.

The frames vary the size, rotation and number of the eyes, and add glare and glasses. A negative is
a frame without an iris.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.core.regions import compute_padded_box
from irisrcnn.core.resampling import limit_size, resize_image
from irisrcnn.data.annotations import OUTLINE_POINTS, Annotation, IrisLabel
from irisrcnn.synthesis import (
    camera,
    eye_conditions,
    eye_variations,
    negatives,
    occluders,
    off_axis_recipes,
    visible_light,
)
from irisrcnn.synthesis.framing import Size, crop_one_eye, frame_scene, is_face
from irisrcnn.synthesis.iris_region import IrisRegion, get_limbus
from irisrcnn.synthesis.rendering import RenderedEye, render_varied_eye
from irisrcnn.synthesis.scene import Scene

# Rendering an eye costs as much as training on it, so frames draw from a pool of rendered eyes,
# in which one is replaced every _FRAMES_PER_NEW_EYE frames.
_POOL_SIZE, _FRAMES_PER_NEW_EYE = 400, 30
# The first seed of the pool. Tests and benchmarks use small seeds, so their eyes are not in it.
_FIRST_SEED = 10**6
# (augmentation, probability per eye). _VARIATIONS apply only to real eyes, because the renderer
# varies those properties itself.
_VARIATIONS = (
    (eye_variations.resize_pupil, 0.24),
    (eye_variations.distort_pupil, 0.04),
    (eye_variations.relight_pupil, 0.05),
    (eye_variations.fade_limbus, 0.14),
    (eye_variations.reduce_pupil_contrast, 0.15),
    (eye_variations.darken_iris, 0.02),
    (eye_variations.flatten_iris, 0.02),
    (eye_variations.hide_pupil, 0.06),
    (eye_variations.move_lid, 0.16),
)
_CONDITIONS = (
    (eye_conditions.add_arcus, 0.06),
    (eye_conditions.add_cataract, 0.05),
    (eye_conditions.add_coloboma, 0.012),
    (eye_conditions.add_pterygium, 0.015),
)
_OCCLUDERS = (
    (occluders.add_lashes, 0.15),
    (occluders.add_reflections, 0.15),
    (occluders.add_glare, 0.17),
)
_REFLECTION_PROBABILITY, _WEBCAM_PROBABILITY, _INTERLACE_PROBABILITY = 0.2, 0.13, 0.04
_Augmentation = Callable[[Scene, np.random.Generator], Scene]


@dataclass(frozen=True)
class SceneComposer:
    """Composes grey frames with their labels.

    Attributes:
        size: A frame's (width, height).
        draw_real_scene: Returns a random labelled image.
        rendered_probability: The probability that an eye is rendered, not real.
        negative_probability: The probability that a frame is composed to have no iris.
        off_axis_probability: The probability that a real eye gets the off-axis distortion.
    """

    size: Size
    draw_real_scene: Callable[[np.random.Generator], Scene]
    rendered_probability: float
    negative_probability: float
    off_axis_probability: float

    def compose_plain_frame(self, rng: np.random.Generator) -> Scene:
        """A real image without photometric augmentation, or its off-axis copy.

        Intensity curves improve robustness, but they shift the apparent edge of a blurred limbus.
        """
        scene = _convert_to_grey(self._crop_close_up(self.draw_real_scene(rng), rng), rng)
        return frame_scene(self._distort_off_axis(scene, rng), self.size, None, rng)

    def compose_frame(self, index: int, rng: np.random.Generator) -> Scene:
        """A fully augmented frame. `index` is its position in the run, and selects the pool."""
        width, height = self.size
        if rng.random() < self.negative_probability:
            scene = self._frame_scene(self._draw_negative(index, rng), self.size, rng)
        elif rng.random() < 0.06:
            sizes = (width // 2, height), (width - width // 2, height)
            left, right = (
                self._frame_scene(self._draw_eye(index, rng), size, rng) for size in sizes
            )
            scene = left.append_scene(right)
        else:
            scene = self._frame_scene(self._draw_eye(index, rng), self.size, rng)
        if rng.random() < _INTERLACE_PROBABILITY / 2:
            scene = _interlace_scene(scene, rng)
        scene = scene.with_image(camera.simulate_exposure(scene.image, rng))
        if rng.random() < _WEBCAM_PROBABILITY:
            scene = visible_light.simulate_webcam(scene, rng)
        return scene

    def _frame_scene(self, scene: Scene, size: Size, rng: np.random.Generator) -> Scene:
        return frame_scene(scene, size, self._draw_photo, rng)

    def _draw_eye(self, index: int, rng: np.random.Generator) -> Scene:
        if rng.random() < self.rendered_probability:
            scene = self._draw_rendered_eye(index, rng)
            scene = self._add_reflection(_augment_iris(scene, _CONDITIONS, rng), rng)
            return self._distort_off_axis(_add_occluders(scene, rng), rng, 0.4)
        scene = self.draw_real_scene(rng)
        if is_face(scene) and rng.random() < 0.55:
            return _augment_face(self._add_reflection(_convert_to_grey(scene, rng), rng), rng)
        scene = _convert_to_grey(self._crop_close_up(scene, rng), rng)
        scene = _augment_iris(scene, (*_VARIATIONS, *_CONDITIONS), rng)
        scene = _add_occluders(self._add_reflection(scene, rng), rng)
        if rng.random() < _INTERLACE_PROBABILITY:
            return _interlace_scene(scene, rng)
        return self._distort_off_axis(scene, rng)

    def _draw_rendered_eye(
        self, index: int, rng: np.random.Generator, closed: bool = False
    ) -> Scene:
        pool_size = _POOL_SIZE // 3 if closed else _POOL_SIZE
        seed = _FIRST_SEED + index // _FRAMES_PER_NEW_EYE + int(rng.integers(pool_size))
        scene = _convert_to_grey(_render_scene(seed, closed), rng)
        if rng.random() < 0.5:
            return visible_light.add_photo_texture(scene, self._draw_photo, rng)
        return scene

    def _add_reflection(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if scene.annotation.irises and rng.random() < _REFLECTION_PROBABILITY:
            return visible_light.add_corneal_reflection(scene, self._draw_photo, rng)
        return scene

    def _crop_close_up(self, scene: Scene, rng: np.random.Generator) -> Scene:
        scene = crop_one_eye(scene, rng) if is_face(scene) else scene
        scene = scene.resize(limit_size(scene.size, 2 * max(self.size)))
        return Scene(scene.image, scene.annotation.drop_small_irises(1))

    def _distort_off_axis(self, scene: Scene, rng: np.random.Generator, weight: float = 1) -> Scene:
        """Apply a random off-axis subset, with probability `weight * off_axis_probability`."""
        if not scene.annotation.irises or rng.random() >= weight * self.off_axis_probability:
            return scene
        # The warp can squeeze an iris that is small, or near the edge, into a line.
        is_large = scene.annotation.mask.mean() > 0.05
        if not is_large and rng.random() < 0.6:
            return scene
        subsets = off_axis_recipes.RECIPES["infrared"][1:]
        subset = subsets[rng.integers(len(subsets))]
        # `apply_contrast` uses different curves inside and outside the mask, which would leak the
        # label's outline into the image.
        copy = off_axis_recipes.augment_scene(scene, subset, rng, contrast=False).scene
        return Scene(copy.image, copy.annotation.drop_small_irises(1))

    def _draw_negative(self, index: int, rng: np.random.Generator) -> Scene:
        """Sample a scene without an iris.

        `kind` selects, in ascending order: a rendered closed eye, a real eye warped to be closed, a
        crop beside real irises, synthetic clutter, or dark discs on a photograph. Clutter is also
        the fallback if four real images in a row are unsuitable.
        """
        kind = rng.random()
        if kind < 0.35:
            return _add_occluders(self._draw_rendered_eye(index // 3, rng, closed=True), rng)
        if kind > 0.85:
            return Scene.without_iris(
                negatives.add_dark_discs(self._draw_photo((320, 256), rng), rng)
            )
        for _ in range(4 if kind < 0.7 else 0):
            source, closes_lids = self.draw_real_scene(rng), kind < 0.5
            source = _convert_to_grey(
                self._crop_close_up(source, rng) if closes_lids else source, rng
            )
            if source.annotation.irises:
                remove_irises = (
                    negatives.close_lids if closes_lids else negatives.crop_beside_irises
                )
                image = remove_irises(source.image, compute_padded_box(source.annotation.mask), rng)
                if image is not None:
                    return Scene.without_iris(image, closes_lids)
        return Scene.without_iris(negatives.draw_clutter((320, 256), rng))

    def _draw_photo(self, size: Size, rng: np.random.Generator) -> np.ndarray:
        """A grey crop of a training image without an eye or, failing that, synthetic clutter."""
        for _ in range(24):
            scene = self.draw_real_scene(rng)
            if not scene.annotation.irises and scene.annotation.opening is None:
                sides = np.ceil(np.multiply(scene.size, rng.uniform(0.35, 1))).astype(int)
                x, y = rng.integers(scene.size - sides + 1)
                part = scene.image[y : y + sides[1], x : x + sides[0]]
                return camera.mix_channels(resize_image(part, size), rng).copy()
        return resize_image(negatives.draw_clutter((240, 192), rng), size)


def create_rendered_scene(eye: RenderedEye) -> Scene:
    """A rendered eye with its exact labels."""
    rows, columns = np.ogrid[: eye.mask.shape[0], : eye.mask.shape[1]]
    iris = IrisLabel(
        mask_to_uint8(eye.mask),
        mask_to_uint8(eye.opening & (eye.limbus.compute_normalized_radius(columns, rows) < 1)),
        eye.pupil.sample_outline(OUTLINE_POINTS) if eye.is_pupil_visible else None,
        eye.limbus.sample_outline(OUTLINE_POINTS),
        is_pupil_visible=eye.is_pupil_visible,
    )
    return Scene(
        eye.image,
        Annotation(eye.mask.shape, (iris,), mask_to_uint8(eye.opening)).drop_small_irises(1),
    )


@lru_cache(maxsize=2 * _POOL_SIZE)
def _render_scene(seed: int, closed: bool) -> Scene:
    return create_rendered_scene(render_varied_eye(seed, closed=closed))


def _convert_to_grey(scene: Scene, rng: np.random.Generator) -> Scene:
    return scene.with_image(camera.mix_channels(scene.image, rng))


def _augment_iris(
    scene: Scene, augmentations: Sequence[tuple[_Augmentation, float]], rng: np.random.Generator
) -> Scene:
    for augment, probability in augmentations:
        if len(scene.annotation.irises) == 1 and rng.random() < probability:
            scene = augment(scene, rng)
            scene = Scene(scene.image, scene.annotation.drop_small_irises(1))
    return scene


def _interlace_scene(scene: Scene, rng: np.random.Generator) -> Scene:
    diameter = IrisRegion(scene).diameter if scene.annotation.irises else scene.size[0] / 3
    return scene.with_image(camera.interlace_fields(scene.image, 0.12 * diameter, rng))


def _add_occluders(scene: Scene, rng: np.random.Generator) -> Scene:
    """Add lashes, reflections, glare and glasses at random.

    Closed eyes get them too. Otherwise the model could learn that an occluder implies an iris.
    """
    image, irises = scene.image, scene.annotation.irises
    width, height = scene.size
    iris = (
        get_limbus(irises[0]) if irises else Ellipse((width / 2, height / 2), (width / 9,) * 2, 0)
    )
    outline = irises[0].pupil if irises else None
    guess = Ellipse(iris.center, (0.4 * iris.radius,) * 2, 0)
    pupil = guess if outline is None else Ellipse.from_outline(outline)
    for add, probability in _OCCLUDERS:
        if rng.random() < (probability if irises else probability / 3):
            image = add(image, pupil, rng)
    if iris.radius < 0.2 * width and rng.random() < 0.2:
        image = occluders.add_glasses(image, [iris], rng)
    return scene.with_image(image)


def _augment_face(face: Scene, rng: np.random.Generator) -> Scene:
    """Randomly darken an upright `face`, and add a face mask and glasses.

    If it has two irises, each gets its `IrisLabel.face` points.
    """
    image, irises = face.image, [get_limbus(iris) for iris in face.annotation.irises]
    if rng.random() < 0.35:
        # Simulates darker skin or a face in shadow: the gamma darkens midtones more than a bright
        # background.
        curve = 255 * rng.uniform(0.4, 1) * np.linspace(0, 1, 256) ** rng.uniform(1, 2.2)
        image = cv2.LUT(image, curve.astype(np.uint8))
    if len(irises) == 2 and rng.random() < 0.2:
        image = occluders.add_face_mask(image, irises, rng)
    if rng.random() < 0.2:
        image = occluders.add_glasses(image, irises, rng)
    if len(irises) != 2:
        return face.with_image(image)
    centres = np.array([iris.center for iris in irises])
    eye_offset = np.subtract(*sorted(centres.tolist(), reverse=True))
    labels = tuple(
        replace(
            label, face=np.array([center, other, np.add(center, (-eye_offset[1], eye_offset[0]))])
        )
        for label, center, other in zip(face.annotation.irises, centres, centres[::-1], strict=True)
    )
    return Scene(image, replace(face.annotation, irises=labels))
