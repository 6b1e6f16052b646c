from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Ellipse, Segmenter
from irisrcnn.inference.decoding import decode_outputs
from irisrcnn.models.info import MASK_INTERFACES, MASK_OUTPUTS, SHAPE_OUTPUTS, ModelInfo
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import compute_f1

Y, X = np.mgrid[:64, :64]
RADIUS = np.hypot(X - 31.5, Y - 31.5)
RING = (RADIUS > 10) & (RADIUS < 26)
SINGLE = ModelInfo("compact", MASK_INTERFACES["compact"], (160, 128), 1280, 0.5, 0.5)
AMODAL = replace(SINGLE, interface=replace(SINGLE.interface, outputs=MASK_OUTPUTS + SHAPE_OUTPUTS))


def decode_mask(mask):
    outputs = [np.float32([[0, 0, 1, 1]]), np.float32([0.9]), np.float32([8 * mask - 4])]
    (iris,) = decode_outputs(outputs, SINGLE, np.zeros((64, 64), np.uint8), (0, 0, 64, 64))
    return iris.mask


def decode_shapes(pupil, limbus, confidences, view=(0, 0, 64, 64)):
    """Circles are (x, y, radius) in fractions of a window that covers `view`."""
    ellipses = [[x, y, radius**2, 0, radius**2] for x, y, radius in (pupil, limbus)]
    maps = [26 - RADIUS, 10 - RADIUS, 26 - RADIUS]
    outputs = [[0, 0, 1, 1], 0.9, 8 * RING - 4, maps, ellipses, confidences]
    arrays = [np.float32([output]) for output in outputs]
    (iris,) = decode_outputs(arrays, AMODAL, np.zeros((300, 400), np.uint8), view)
    return iris


def test_specks_and_pinholes_are_removed():
    flawed = RING.copy()
    flawed[1:4, 1:4], flawed[12:15, 30:33] = True, False
    assert np.array_equal(decode_mask(flawed), RING)


def test_a_ragged_pupil_becomes_an_ellipse_of_its_area():
    hole = 10 + 4 * np.cos(5 * np.arctan2(Y - 31.5, X - 31.5)) > RADIUS
    decoded_hole = ~decode_mask((RADIUS < 26) & ~hole) & (RADIUS < 20)
    assert (
        compute_f1(decoded_hole, np.sqrt(hole.sum() / np.pi) > RADIUS)
        > 96
        > 88
        > compute_f1(decoded_hole, hole)
    )


@given(st.integers(0, 200), st.integers(0, 100), st.integers(40, 200), st.integers(40, 200))
def test_ellipses_and_outlines_land_in_the_frames_pixels(left, top, width, height):
    view = (left, top, left + width, top + height)
    iris = decode_shapes((0.5, 0.5, 10 / 64), (0.5, 0.5, 26 / 64), (0.9, 0.8), view)
    center = left + (width - 1) / 2, top + (height - 1) / 2
    expected = Ellipse.from_axes(*center, width * 26 / 64, height * 26 / 64, 0)
    assert expected.compute_normalized_radius(*iris.limbus.sample_outline(16).T) == pytest.approx(
        1, abs=1e-3
    )
    assert expected.compute_normalized_radius(*iris.shapes.sample_outlines()[1].T) == pytest.approx(
        1, abs=0.01
    )
    assert iris.box_center == pytest.approx(center, abs=0.6) and iris.why_missing == ""
    assert (iris.pupil_confidence, iris.limbus_confidence) == pytest.approx((0.9, 0.8))


@pytest.mark.parametrize(
    ("pupil", "confidences", "missing", "reason"),
    [
        ((0.5, 0.5, 0.15), (0.3, 0.9), "pupil", "faint"),
        ((0.5, 0.5, 0.15), (0.9, 0.3), "limbus", "faint"),
        ((0.5, 0.5, 0.001), (0.9, 0.9), "pupil", "none shows"),
        ((0.5, 0.0, 0.15), (0.3, 0.9), "pupil", "frame"),
        ((0.8, 0.5, 0.15), (0.8, 0.9), "pupil", "cross"),
        ((0.8, 0.5, 0.15), (0.9, 0.8), "limbus", "cross"),
    ],
)
def test_a_rejected_ellipse_is_none_and_says_why(pupil, confidences, missing, reason):
    iris = decode_shapes(pupil, (0.5, 0.5, 0.4), confidences)
    assert [name for name in ("pupil", "limbus") if getattr(iris, name) is None] == [missing]
    assert iris.why_missing.startswith(f"no {missing}") and reason in iris.why_missing
    assert iris.pupil_estimate.is_visible == (missing == "limbus" or reason in ("frame", "cross"))


def test_the_fcn_gives_one_iris_for_an_open_eye_and_none_for_a_closed_one():
    fcn = Segmenter("fcn", threads=1)
    for seed in (1, 3, 5, 7, 9):
        eye = render_eye(seed)
        result = fcn.segment(eye.image)
        assert len(result.irises) == 1 and compute_f1(result.mask, eye.mask) > 75
        assert not fcn.segment(render_eye(seed, closed=True).image).irises
    fcn.network.info.score_threshold = 0
    assert fcn.segment(render_eye(3, closed=True).image).mask.any()
