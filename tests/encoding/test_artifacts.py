from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irisrcnn import Iris
from irisrcnn.evaluation.recognition_artifacts import ARTIFACTS, draw_artifact
from tests.recognition.helpers import build_ground_truth_iris, render_capture


@cache
def render_iris(subject, index=0):
    return build_ground_truth_iris(render_capture(subject, index, radius=0.3))


def encode_with_artifact(segmenter, subject, kind, seed):
    iris = render_iris(subject)
    image = draw_artifact(kind, seed, iris.grey, iris.mask, iris.limbus)
    irises = segmenter.segment(image).irises
    return irises[0].encode() if irises else None


@pytest.mark.parametrize("kind", ARTIFACTS)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), subjects=st.sets(st.integers(0, 5), min_size=2, max_size=2))
def test_two_eyes_under_one_artifact_never_match(segmenter, kind, seed, subjects):
    first, second = (encode_with_artifact(segmenter, subject, kind, seed) for subject in subjects)
    assert first is None or second is None or not first.matches(second)


@pytest.mark.parametrize("kind", ["stripes", "text", "flicker", "reflection", "lens", "shadow"])
def test_the_penalty_is_what_prevents_those_matches(segmenter, kind):
    for seed in range(8):
        first, second = (encode_with_artifact(segmenter, subject, kind, seed) for subject in (0, 1))
        if first and second and "agreement may be due to" in first.compare(second).reason:
            return
    pytest.fail(f"no {kind} made two eyes agree, so the property test above checks nothing")


def test_an_artifact_in_one_image_does_not_prevent_a_match(segmenter):
    clean = render_iris(0, 1).encode()
    assert all(encode_with_artifact(segmenter, 0, "watermark", n).matches(clean) for n in range(3))


def test_artifact_levels_do_not_depend_on_the_orientation():
    eye = render_capture(0, radius=0.3)
    flipped = Iris.from_mask(1, 0, 0, eye.mask[::-1].copy(), eye.image[::-1].copy())
    expected = render_iris(0).encode().artifact_levels
    np.testing.assert_allclose(flipped.encode().artifact_levels, expected, rtol=0.1, atol=0.01)
