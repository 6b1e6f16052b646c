"""The augmentations that edit one iris, and the labels that they leave."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irisrcnn.synthesis import camera, eye_conditions, eye_variations, visible_light
from irisrcnn.synthesis.composer import create_rendered_scene
from irisrcnn.synthesis.rendering import render_eye

SCENE = create_rendered_scene(render_eye(11))
LABELS = SCENE.annotation.labels
IRIS, PUPIL = LABELS == 2, LABELS == 3


def add_reflection(scene, rng):
    def draw_photo(size, rng):
        return rng.integers(256, size=size[::-1], dtype=np.uint8)

    return visible_light.add_corneal_reflection(scene, draw_photo, rng)


@pytest.mark.parametrize(
    "augment",
    [
        eye_conditions.add_arcus,
        eye_conditions.add_cataract,
        eye_variations.reduce_pupil_contrast,
        eye_variations.flatten_iris,
        add_reflection,
    ],
)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_an_edit_of_the_iris_keeps_the_label_and_the_skin(augment, seed):
    scene = augment(SCENE, np.random.default_rng(seed))
    changed = scene.image != SCENE.image
    assert changed[IRIS | PUPIL].any() and changed[LABELS == 0].mean() < 0.1
    assert np.array_equal(scene.annotation.labels, LABELS)


@pytest.mark.parametrize("augment", [eye_conditions.add_coloboma, eye_conditions.add_pterygium])
def test_missing_or_covered_iris_leaves_the_mask(augment):
    for seed in range(4):
        scene = augment(SCENE, np.random.default_rng(seed))
        removed = IRIS & ~scene.annotation.mask
        assert 0.01 < removed.sum() / IRIS.sum() < 0.3
        assert np.abs(scene.image[removed].mean() - SCENE.image[removed].mean()) > 15


def test_interlacing_shifts_the_fields_apart_and_keeps_their_mean_position():
    image = np.zeros((40, 60), np.uint8)
    image[:, 28:32] = 200
    result = camera.interlace_fields(image, 12, np.random.default_rng(0)).astype(float)
    even, odd = (np.average(range(60), weights=result[row::2].sum(axis=0)) for row in (0, 1))
    assert abs(even - odd) > 2 and (even + odd) / 2 == pytest.approx(29.5, abs=0.1)
