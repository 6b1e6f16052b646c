import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Ellipse, Iris
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.evaluation.boundaries import (
    compute_ellipse_errors,
    fit_equal_area_circle,
    is_within_tolerance,
    render_occluded_eyes,
)
from irisrcnn.evaluation.robustness import warp_off_axis

Y, X = np.mgrid[:240, :320]


def make_iris(mask, grey=None):
    return Iris.from_mask(
        1, 0, 0, mask, np.full(mask.shape, 90, np.uint8) if grey is None else grey
    )


def make_ring(pupil, limbus):
    return (limbus.compute_normalized_radius(X, Y) < 1) & (
        pupil.compute_normalized_radius(X, Y) > 1
    )


def assert_close(actual, expected, pixels):
    assert (
        np.abs(expected.compute_normalized_radius(*actual.sample_outline(32).T) - 1).max()
        * expected.radius
        < pixels
    )


@given(
    st.floats(0.6, 1),
    st.floats(0, 180),
    st.floats(0.2, 0.55),
    st.floats(0.45, 1),
    st.floats(0.6, 1),
)
def test_ellipses_follow_the_boundaries_and_not_the_lids(aspect_ratio, angle, ratio, upper, lower):
    limbus = Ellipse.from_axes(160.3, 120.6, 80, 80 * aspect_ratio, angle)
    pupil = Ellipse.from_axes(162, 119, 80 * ratio, 80 * ratio * aspect_ratio, angle)
    arch = limbus.radius * (1 - ((X - 160) / 190) ** 2)
    iris = make_iris(make_ring(pupil, limbus) & (120 - upper * arch < Y) & (120 + lower * arch > Y))
    assert_close(iris.pupil, pupil, 1)
    assert_close(iris.limbus, limbus, 2.5)


def make_ovoid(radius, bend, rotation):
    """A disc under strong perspective, compressed in the direction `rotation`."""
    dx = (X - 160) * np.cos(rotation) + (Y - 120) * np.sin(rotation)
    dy = (Y - 120) * np.cos(rotation) - (X - 160) * np.sin(rotation)
    return np.hypot(np.expm1(dx * bend / 70) * 70 / bend, dy) < radius


@given(st.floats(0.5, 0.7), st.floats(0, 2 * np.pi), st.floats(25, 40))
def test_an_ovoid_eye_gives_the_centroid_and_area_of_each_outline(bend, rotation, radius):
    pupil, disc = make_ovoid(radius, bend, rotation), make_ovoid(70, bend, rotation)
    iris = make_iris(disc & ~pupil)
    assert is_within_tolerance(iris.pupil, fit_equal_area_circle(pupil), 0.5, 0.02)
    assert is_within_tolerance(iris.limbus, fit_equal_area_circle(disc), 7, 0.05)


def test_nine_in_ten_off_axis_eyes_get_a_right_pupil_and_a_limbus():
    pupil, limbus = Ellipse((160, 120), (35, 35), 0), Ellipse((160, 120), (90, 90), 0)
    layers = (
        make_ring(pupil, limbus) & (Y > 50 + ((X - 160) / 20) ** 2),
        pupil.compute_normalized_radius(X, Y) < 1,
    )
    correct_count = 0
    for seed in range(40):
        mask, hole = (
            warp_off_axis(levels, levels, np.random.default_rng(seed))[1] > 127
            for levels in map(mask_to_uint8, layers)
        )
        iris = make_iris(mask)
        correct_count += bool(
            iris.limbus
            and iris.pupil
            and is_within_tolerance(iris.pupil, fit_equal_area_circle(hole), 1, 0.03)
        )
    assert correct_count >= 36


def test_a_glint_that_dents_the_pupil_does_not_move_it():
    pupil, limbus = Ellipse((160, 120), (30, 30), 0), Ellipse((160, 120), (80, 80), 0)
    glint = np.hypot(X - 182, Y - 120) < 13
    assert_close(make_iris(make_ring(pupil, limbus) | glint).pupil, pupil, 1)


def test_a_slit_along_a_lowered_lid_is_no_pupil():
    slit, limbus = Ellipse((160, 137), (30, 11), 0), Ellipse((160, 120), (80, 80), 0)
    iris = make_iris(make_ring(slit, limbus) & (Y > 123))
    assert iris.pupil is None
    assert iris.limbus is None or is_within_tolerance(iris.limbus, limbus, 4, 0.05)


def test_an_iris_cut_by_the_frame_keeps_its_ellipses():
    pupil, limbus = Ellipse((15, 120), (30, 30), 0), Ellipse((15, 120), (80, 80), 0)
    iris = make_iris(make_ring(pupil, limbus))
    assert_close(iris.pupil, pupil, 1)
    assert_close(iris.limbus, limbus, 1.5)


def test_what_cannot_be_determined_is_none():
    limbus = Ellipse((160, 120), (80, 80), 0)
    disc = make_iris(limbus.compute_normalized_radius(X, Y) < 1)
    assert disc.pupil is disc.pupil_ratio is disc.usable_area is disc.normalize() is None
    assert_close(disc.limbus, limbus, 0.5)
    sliver = make_iris((limbus.compute_normalized_radius(X, Y) < 1) & (Y > 185))
    assert sliver.pupil is sliver.limbus is None


@given(st.integers(0, 10**6), st.integers(2, 40))
def test_on_any_blob_a_pupil_lies_inside_its_limbus(seed, cells):
    noise = np.random.default_rng(seed).normal(size=(cells, cells))
    smooth_noise = cv2.resize(noise, (320, 240), interpolation=cv2.INTER_CUBIC)
    radius = np.hypot(X - 160, Y - 120) + 12 * smooth_noise
    mask = (radius < 80) & (radius > seed % 70)
    mask[120, 100] = True
    iris = make_iris(mask)
    assert (
        not (iris.pupil and iris.limbus)
        or iris.limbus.compute_normalized_radius(*iris.pupil.sample_outline(90).T).max() < 1
    )


def test_limbus_is_within_two_percent_under_thirty_percent_lid_cover(segmenter):
    errors = [
        np.divide(
            compute_ellipse_errors(segmenter.segment(eye.image), "limbus", eye.limbus),
            eye.limbus.radius,
        )
        for eye in render_occluded_eyes(range(9), 0.3)
    ]
    assert np.median(errors, axis=0).max() < 0.02


def test_normalization_unwraps_the_iris_and_masks_lids_and_reflections():
    pupil, limbus = Ellipse((160, 120), (30, 30), 0), Ellipse((160, 120), (90, 90), 0)
    grey = np.hypot(X - 160, Y - 120).astype(np.uint8)
    cv2.circle(grey, (160, 180), 5, 255, -1)
    iris = make_iris(make_ring(pupil, limbus) & (Y > 60), grey)
    normalized_iris = iris.normalize()
    assert normalized_iris.image.shape == normalized_iris.valid.shape == (64, 512)
    assert normalized_iris.image[:, 0] == pytest.approx(np.linspace(30, 90, 64), abs=1.5)
    bottom_column, top_column = 128, 384
    assert normalized_iris.valid[32, 0] and normalized_iris.valid[10, top_column]
    assert (
        not normalized_iris.valid[32, bottom_column] and not normalized_iris.valid[50, top_column]
    )
    assert iris.pupil_ratio == pytest.approx(1 / 3, abs=0.01)
    assert iris.usable_area == pytest.approx(0.87, abs=0.015)


def test_blur_lowers_sharpness(eye):
    sharp, blurred = eye.image, cv2.GaussianBlur(eye.image, (0, 0), 2)
    assert make_iris(eye.mask, sharp).sharpness > 2 * make_iris(eye.mask, blurred).sharpness
