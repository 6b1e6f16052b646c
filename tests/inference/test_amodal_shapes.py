"""The bundled model's ellipses, labels and faces: correct, or else absent."""

import math

import cv2
import numpy as np
import pytest

from irisrcnn import Ellipse
from irisrcnn.synthesis import off_axis_effects
from irisrcnn.synthesis.composer import create_rendered_scene
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import compute_f1, load_image, make_portrait, read_rows, run_cli, save_image

Y, X = np.mgrid[:240, :320]
POSE = {
    "center": (0.5, 0.5),
    "radius": 0.17,
    "gaze": (0, 0),
    "pupil_ratio": 0.35,
    "led_ring": False,
}


def is_correct(actual, expected, limbus):
    is_centred = math.dist(actual.center, expected.center) < 0.1 * limbus.radius
    return is_centred and actual.radius == pytest.approx(expected.radius, rel=0.1)


def remove_pupil_contrast(eye):
    return np.where(create_rendered_scene(eye).annotation.labels >= 2, 25, eye.image).astype(
        np.uint8
    )


def crop_out_pupil(eye):
    return eye.image[:, : round(eye.pupil.center[0] - eye.pupil.radius) - 2]


@pytest.mark.parametrize("hide", [remove_pupil_contrast, crop_out_pupil])
def test_an_invisible_pupil_is_none_and_leaves_no_hole(segmenter, hide):
    result = segmenter.segment(hide(render_eye(21, **POSE)))
    (iris,) = result.irises
    assert iris.pupil is None and iris.why_missing.startswith("no pupil: ")
    assert np.count_nonzero(result.labels == 3) < 0.03 * np.count_nonzero(result.mask)


def test_a_pupil_under_the_lid_is_not_reported(segmenter):
    # The lid lies just below the pupil, and the lower third of the iris is visible.
    eye = render_eye(21, **POSE | {"pupil_ratio": 0.2}, upper_lid=-0.27, lower_lid=1.05)
    result = segmenter.segment(eye.image)
    (iris,) = result.irises
    assert iris.pupil is None and iris.why_missing.startswith("no pupil: ")
    assert np.count_nonzero(result.labels == 3) < 0.03 * np.count_nonzero(result.mask)


@pytest.mark.parametrize("seed", [21, 22, 23])
def test_glare_across_its_edge_does_not_move_the_pupil(segmenter, seed):
    eye = render_eye(seed, **POSE)
    center = np.add(eye.pupil.center, (eye.pupil.radius, 3)).astype(int).tolist()
    image = cv2.ellipse(eye.image.copy(), center, (13, 9), 30, 0, 360, 255, -1)
    assert is_correct(segmenter.segment(image).irises[0].pupil, eye.pupil, eye.limbus)


@pytest.mark.parametrize("order", [1, -1])
def test_a_red_pupil_of_the_iris_s_grey_is_measured(segmenter, order):
    eye = render_eye(24, colour=True, **POSE)
    image = eye.image.copy()
    shade = image[eye.mask].mean(axis=1, keepdims=True)
    image[eye.mask] = (shade / shade.mean() * (70, 100, 125)).clip(0, 255)
    image[(eye.pupil.compute_normalized_radius(X, Y) < 1) & (image.min(axis=2) < 200)] = (
        225,
        35,
        35,
    )
    image = cv2.GaussianBlur(image, (0, 0), 0.7)
    pupil = segmenter.segment(image[..., ::order]).irises[0].pupil
    assert is_correct(pupil, eye.pupil, eye.limbus)


def test_an_egg_gives_its_centroid_and_area(segmenter):
    eye = render_eye(25, **POSE | {"pupil_ratio": 0.55})
    scene = off_axis_effects.apply_warp(create_rendered_scene(eye), (12, 3), (False, True))
    expected, actual = (
        Ellipse.from_outline(scene.annotation.irises[0].pupil),
        segmenter.segment(scene.image),
    )
    assert math.dist(actual.irises[0].pupil.center, expected.center) < 1.5
    assert actual.irises[0].pupil.radius == pytest.approx(expected.radius, rel=0.05)


def test_through_a_blink_the_ellipses_keep_their_size_or_are_absent(segmenter):
    measured = 0
    for lid in np.linspace(1.1, -0.5, 9):
        eye = render_eye(26, **POSE, upper_lid=lid)
        for iris in segmenter.segment(eye.image).irises:
            assert iris.pupil is None or is_correct(iris.pupil, eye.pupil, eye.limbus)
            assert iris.limbus is None or iris.limbus.radius == pytest.approx(
                eye.limbus.radius, rel=0.07
            )
            measured += bool(iris.pupil and iris.limbus)
    assert measured >= 4


def test_labels_give_sclera_iris_and_pupil(segmenter, eye, colour_eye, tmp_path):
    for rendered in (eye, colour_eye):
        result, expected = (
            segmenter.segment(rendered.image),
            create_rendered_scene(rendered).annotation.labels,
        )
        assert np.array_equal(result.labels == 2, result.mask)
        assert (
            min(compute_f1(result.labels == value, expected == value) for value in (1, 2, 3)) > 85
        )
    run_cli(
        "segment",
        save_image(tmp_path / "a.png", colour_eye.image),
        "-o",
        tmp_path / "out",
        "--labels",
    )
    assert np.array_equal(load_image(tmp_path / "out/labels/a.png"), result.labels)
    (row,) = read_rows(tmp_path / "out/irises.csv")
    assert float(row["pupil_confidence"]) == pytest.approx(
        result.irises[0].pupil_confidence, abs=1e-3
    )


@pytest.mark.parametrize("roll", [0, 50, 90, 180, 290])
def test_a_face_any_way_up_gives_both_eyes_and_their_sides(segmenter, roll):
    image, centers = make_portrait(0.02)
    rotation = cv2.getRotationMatrix2D((640, 360), roll, 1)
    irises = segmenter.segment(cv2.warpAffine(image, rotation, (1280, 720))).irises
    assert len(irises) == 2
    for side, center in zip(
        ("right", "left"), cv2.transform(centers[None], rotation)[0], strict=True
    ):
        assert [iris.side for iris in irises if math.dist(iris.box_center, center) < 10] == [side]
