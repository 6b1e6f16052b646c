import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Ellipse
from irisrcnn.synthesis import eye_variations, framing, off_axis_recipes
from irisrcnn.synthesis.composer import SceneComposer, create_rendered_scene
from irisrcnn.synthesis.rendering import render_eye
from irisrcnn.synthesis.scene import Scene
from tests.helpers import compute_f1

TRANSFORMS = {
    "resized": lambda scene, rng: scene.resize(tuple(rng.integers(200, 500, 2).tolist())),
    "cropped": lambda scene, rng: scene.crop((*rng.integers(60, size=2), 280, 220)),
    "mirrored": lambda scene, rng: scene.mirror(),
    "beside": lambda scene, rng: Scene.without_iris(scene.image * 0, True).append_scene(scene),
    "off-axis": lambda scene, rng: off_axis_recipes.augment_scene(scene, "off-axis", rng).scene,
    "placed": lambda scene, rng: framing.frame_scene(scene, (400, 300), None, rng),
    "pupil": eye_variations.resize_pupil,
    "irregular pupil": eye_variations.distort_pupil,
    "lid": eye_variations.move_lid,
}


def render_label_image(seed):
    scene = create_rendered_scene(
        render_eye(seed, gaze=(seed % 20 - 10, 0), center=(0.5, 0.5), radius=0.2)
    )
    return scene.with_image(scene.annotation.labels * np.uint8(80))


def fill_outline(outline, shape):
    return cv2.fillPoly(np.zeros(shape, np.uint8), [np.int32(16 * outline)], 1, shift=4) > 0


@pytest.mark.parametrize("transform", TRANSFORMS)
@given(seed=st.integers(0, 10**6))
def test_all_layers_move_together(transform, seed):
    scene = TRANSFORMS[transform](render_label_image(seed), np.random.default_rng(seed))
    annotation, (iris,) = scene.annotation, scene.annotation.irises
    intensities, opening = np.rint(scene.image / 80), annotation.opening > 127
    assert annotation.shape == scene.image.shape
    assert np.mean(intensities[opening] == annotation.labels[opening]) > 0.95
    assert (
        compute_f1(fill_outline(iris.limbus, opening.shape) & opening, (intensities >= 2) & opening)
        > 96
    )
    assert compute_f1(fill_outline(iris.pupil, opening.shape) & opening, intensities == 3) > 80
    assert compute_f1(iris.disc > 127, intensities >= 2) > 96


def test_outlines_follow_an_eye_to_any_size_and_angle():
    def draw_black(size, rng):
        return np.zeros(size[::-1], np.uint8)

    scenes = [
        framing.frame_scene(
            render_label_image(seed), (480, 384), draw_black, np.random.default_rng(seed)
        )
        for seed in range(30)
    ]
    irises = [iris for scene in scenes for iris in scene.annotation.irises]
    assert len(irises) > 25
    for iris in irises:
        rows, columns = np.nonzero(iris.visible > 127)
        pupil, limbus = Ellipse.from_outline(iris.pupil), Ellipse.from_outline(iris.limbus)
        tolerance = 0.7 + 0.012 * limbus.radius
        assert (
            limbus.compute_normalized_radius(columns, rows).max() - 1
        ) * limbus.radius < tolerance
        assert (1 - pupil.compute_normalized_radius(columns, rows).min()) * pupil.radius < tolerance


def test_a_hidden_pupil_leaves_no_hole_and_no_outline(eye):
    for seed in range(6):
        before = create_rendered_scene(eye)
        scene = eye_variations.hide_pupil(before, np.random.default_rng(seed))
        (iris,), labels = scene.annotation.irises, before.annotation.labels
        assert iris.pupil is None and not iris.is_pupil_visible
        assert compute_f1(scene.annotation.mask, labels >= 2) > 95
        now, was = (
            np.median(image[labels == 2]) - np.median(image[labels == 3])
            for image in (scene.image, before.image)
        )
        assert abs(now) < 0.3 * was


def test_frames_have_zero_one_or_two_irises_where_the_image_has_them(eye):
    bright = Scene.from_mask(np.where(eye.mask, 230, 40).astype(np.uint8), eye.mask)
    composer = SceneComposer((120, 96), lambda rng: bright, 0, 0.1, 0)
    scenes = [composer.compose_frame(seed, np.random.default_rng(seed)) for seed in range(120)]
    assert {len(scene.annotation.irises) for scene in scenes} == {0, 1, 2}
    brighter = [
        np.median(scene.image[mask > 200]) > np.percentile(scene.image[mask == 0], 25)
        for scene in scenes
        for mask in (iris.visible for iris in scene.annotation.irises)
        if (mask > 200).sum() > 200
    ]
    assert np.mean(brighter) > 0.9
