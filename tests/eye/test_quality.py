from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Ellipse, Iris
from irisrcnn.encoding.perspective import build_frontal_grid
from irisrcnn.eye.iso_quality import Quality

Y, X = np.indices((240, 320))


def draw_iris(pupil=None, limbus=None):
    """A pupil of grey 20 in an iris of 100, on 200."""
    limbus = limbus or Ellipse((160, 120), (80, 80), 0)
    pupil = pupil or Ellipse(limbus.center, (30, 30), 0)
    in_pupil, in_limbus = (
        pupil.compute_normalized_radius(X, Y) < 1,
        limbus.compute_normalized_radius(X, Y) < 1,
    )
    grey = np.select([in_pupil, in_limbus], [20, 100], 200).astype(np.uint8)
    return Iris.from_mask(1.0, 0, 0, in_limbus & ~in_pupil, grey)


def test_measures_are_those_worked_out_by_hand():
    fractions = np.array([30**2, 80**2 - 30**2, 320 * 240 / np.pi - 80**2]) * np.pi / (320 * 240)
    entropy = -fractions @ np.log2(fractions)
    expected = Quality(100 * 100 / 260, 100 * 2 / 2.75, 100, entropy, 100, 100)
    assert vars(draw_iris().quality) == pytest.approx(vars(expected), abs=0.1)
    assert draw_iris(Ellipse((168, 120), (30, 30), 0)).quality.concentricity == pytest.approx(
        90, abs=0.3
    )
    assert draw_iris(Ellipse((160, 120), (33, 27), 0)).quality.pupil_circularity == pytest.approx(
        75, abs=2
    )
    for center in ((104, 120), (215, 120), (160, 88), (160, 151)):
        assert draw_iris(limbus=Ellipse(center, (80, 80), 0)).quality.margin == pytest.approx(
            50, abs=1
        )


def test_lids_are_not_taken_for_sclera_and_unknown_is_none():
    iris = draw_iris()
    open_part = abs(Y - 120) < 50
    lidded = Iris.from_mask(1.0, 0, 0, iris.mask & open_part, np.where(open_part, iris.grey, 130))
    assert lidded.quality.iris_sclera_contrast == iris.quality.iris_sclera_contrast
    slit = Iris.from_mask(1.0, 20, 20, np.ones((30, 200), bool), iris.grey).quality
    assert slit == Quality(grey_scale_use=iris.quality.grey_scale_use)


def test_normalization_masks_a_lash_and_keeps_a_crypt():
    grey = draw_iris().grey
    cv2.line(grey, (160, 20), (160, 85), 30, 2)
    cv2.circle(grey, (160, 175), 3, 30, -1)
    valid = replace(draw_iris(), grey=grey).normalize().valid
    assert not valid[16:, 384].any() and valid[4:-4, 128].all() and valid[4:-4].mean() > 0.97


@given(*[st.floats(-1, 1)] * 5)
def test_the_grid_undoes_a_homography_up_to_a_rotation(a, b, c, d, e):
    view = np.array([[90 + 30 * a, 25 * b, 160], [25 * c, 70, 120], [0.25 * d, 0.25 * e, 1]])

    def transform_points(points, matrix):
        return cv2.perspectiveTransform(points.reshape(-1, 1, 2).astype(float), matrix)[:, 0]

    circle = Ellipse((0, 0), (1, 1), 0).sample_outline(128)
    grid = build_frontal_grid(
        transform_points(0.4 * circle, view), transform_points(circle, view), (6, 32)
    )
    frontal = (transform_points(grid, np.linalg.inv(view)) @ (1, 1j)).reshape(6, 32)
    rings = np.linspace(0.45, 0.95, 6)[:, None] * np.exp(2j * np.pi * np.arange(32) / 32)
    rotation = np.mean(frontal / rings)
    assert np.abs(frontal - rings * rotation / abs(rotation)).max() < 0.04
