"""Rendered eyes show that the parts fit together, and nothing about real irises."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Iris, IrisCode, IrisError
from irisrcnn.encoding.codes import DistanceScale
from irisrcnn.encoding.comparison import COLUMN_COUNT, compute_redundancy
from irisrcnn.encoding.encoders import load_encoder
from irisrcnn.encoding.sketches import compute_sketches, score_sketches
from irisrcnn.models import find_model
from irisrcnn.synthesis.off_axis_effects import apply_tilt
from irisrcnn.synthesis.scene import Scene
from tests.recognition.helpers import (
    build_ground_truth_iris,
    make_random_code,
    perturb_code,
    render_capture,
)

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("encoder", [None, "log-gabor"])
def test_an_eye_matches_itself_off_axis_and_no_other(segmenter, encoder):
    def encode_image(image):
        return segmenter.segment(image).irises[0].encode(encoder)

    tilted = apply_tilt(
        Scene.without_iris(render_capture(0, 1).image), (0.3, 0.3), (0.95, 0.05)
    ).image
    code = encode_image(render_capture(0).image)
    assert code.distance(code) == 0
    assert code.matches(encode_image(render_capture(0, 2).image)) and code.matches(
        encode_image(tilted)
    )
    for subject in (1, 2, 3):
        other = encode_image(render_capture(subject).image)
        assert not code.matches(other) and code.distance(other) == pytest.approx(0.5, abs=0.1)


def test_a_bare_mask_and_a_larger_image_give_the_same_iris(segmenter):
    iris = segmenter.segment(render_capture(1).image).irises[0]
    assert iris.why_no_code == ""
    assert iris.encode().matches(build_ground_truth_iris(render_capture(1, 1, (900, 675))).encode())


def test_too_little_iris_gives_no_code_and_the_reason():
    eye = render_capture(0)
    dazzled = eye.image.copy()
    stripes = np.indices(dazzled.shape).sum(axis=0) % 7 == 0
    dazzled[stripes] = 255
    cases = {
        "too small": build_ground_truth_iris(render_capture(0, size=(100, 75))),
        "too blurred": build_ground_truth_iris(eye, cv2.GaussianBlur(eye.image, (0, 0), 5)),
        "too dark": build_ground_truth_iris(eye, eye.image // 36),
        "too covered": build_ground_truth_iris(eye, dazzled),
        "no pupil": Iris.from_mask(1.0, 20, 20, np.ones((30, 200), bool), eye.image),
    }
    for reason, iris in cases.items():
        assert iris.encode() is None and iris.why_no_code.startswith(reason)


def test_encoders_are_never_mixed():
    iris = build_ground_truth_iris(render_capture(0))
    learned, classical = iris.encode(), iris.encode("log-gabor")
    with pytest.raises(IrisError, match=f"{learned.encoder} and log-gabor"):
        learned.distance(classical)
    with pytest.raises(IrisError, match="why_no_code"):
        learned.distance(None)
    for wrong, message in (
        ("nowhere.onnx", "no such encoder"),
        (find_model("fcn"), "not an encoder"),
    ):
        with pytest.raises(IrisError, match=message):
            iris.encode(wrong)


@given(seeds, seeds, st.integers(-20, 20))
def test_a_distance_is_the_same_both_ways(first, second, shift):
    code = make_random_code(first)
    for other in (make_random_code(second), perturb_code(code, shift, second)):
        assert 0 <= code.distance(other) == other.distance(code) < 1


@given(seeds, st.integers(-10, 10), st.integers(0, 3))
def test_rotation_and_smooth_distortion_cost_little(seed, shift, slide):
    code, columns = make_random_code(seed), np.arange(COLUMN_COUNT)
    moved = (
        columns + shift + np.rint(slide * np.sin(2 * np.pi * columns / COLUMN_COUNT)).astype(int)
    )
    assert code.distance(IrisCode(code.words[:, moved % COLUMN_COUNT], code.scale)) < 0.2


@given(seeds)
def test_invalid_bits_change_nothing(seed):
    code, other = make_random_code(seed), make_random_code(seed + 1)
    signs, valid = code.words
    flipped = IrisCode(np.stack([signs ^ ~valid, valid]), code.scale)
    assert flipped.distance(other) == code.distance(other) and flipped.distance(code) == 0


def test_a_few_equal_bits_are_inconclusive():
    code = make_random_code(0)
    sliver = code.words.copy()
    sliver[1, 4:] = 0
    assert code.compare(IrisCode(sliver, code.scale)).verdict == "inconclusive"


def test_slowly_changing_codes_are_trusted_less():
    words = make_random_code(0).words
    plain, slow = compute_redundancy(np.stack([words, words[:, ::4].repeat(4, axis=1)]))
    assert plain == pytest.approx(1, abs=0.01) and slow > 2.5


def test_the_threshold_is_one_in_a_million_over_four_orientations_and_tightens():
    scale = DistanceScale.from_impostors(
        "test", np.random.default_rng(0).exponential(0.02, 400_000)
    )
    assert np.exp(-scale.compute_min_evidence() / 0.02) == pytest.approx(1e-6 / 4, rel=0.4)
    assert 10**6 * np.exp(-scale.compute_min_evidence(10**6) / 0.02) < 2e-4
    assert (
        scale.compute_threshold(1) > scale.compute_threshold(2) > scale.compute_threshold(1000) > 0
    )


def test_the_bundled_encoder_records_its_training_subjects():
    info = load_encoder(None).info
    trained, validated = (
        set(provenance.people["iitd"]) for provenance in (info.trained_on, info.validated_on)
    )
    assert list(info.trained_on.people) == ["iitd"] and not trained & validated
    # Two test subjects, and the ids under which they are enrolled again.
    assert not {"008", "042", "074", "134"} & (trained | validated)


@pytest.mark.parametrize("encoder", [None, "log-gabor"])
def test_a_flipped_eye_matches_and_its_orientation_is_named(segmenter, encoder):
    code = segmenter.segment(render_capture(0).image).irises[0].encode(encoder)
    for orientation, axes in (
        ("upright", ()),
        ("upside down", (0, 1)),
        ("mirrored", 1),
        ("mirrored and upside down", 0),
    ):
        for subject, verdict in ((0, "match"), (1, "no match")):
            image = np.flip(render_capture(subject, 1).image, axes).copy()
            flipped = segmenter.segment(image).irises[0].encode(encoder)
            expected = verdict, orientation if subject == 0 else "upright"
            for comparison in (code.compare(flipped), flipped.compare(code)):
                assert (comparison.verdict, comparison.orientation) == expected


@given(seeds, st.integers(-14, 14), st.booleans())
def test_a_sketch_finds_a_rotated_code_in_its_orientation_only(seed, shift, is_upside_down):
    code = make_random_code(seed)
    rotated = perturb_code(code, shift + is_upside_down * COLUMN_COUNT // 2, seed)
    sketches = compute_sketches(np.stack([code.words, rotated.words]))
    scores = score_sketches(sketches[:1], sketches[1:])[:, 0]
    assert scores[int(is_upside_down)] > 15 and scores[1 - is_upside_down] < 8


def test_a_dim_eye_gets_a_code_and_is_never_declared_another_eye():
    def encode_capture(subject, index, divisor):
        eye = render_capture(subject, index)
        return build_ground_truth_iris(eye, eye.image // divisor).encode()

    dim = encode_capture(0, 1, 12)
    assert dim.matches(encode_capture(0, 0, 1))
    comparison = dim.compare(encode_capture(1, 0, 1))
    assert comparison.verdict == "inconclusive" and "too little light" in comparison.reason
