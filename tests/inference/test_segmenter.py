import json
import pickle

import cv2
import numpy as np
import onnxruntime
import pytest

from irisrcnn import IrisError, Segmenter
from irisrcnn.core.images import mask_to_uint8, to_grey
from irisrcnn.core.resampling import resize_image
from irisrcnn.evaluation import benchmark, robustness
from irisrcnn.eye import results
from irisrcnn.inference import search
from irisrcnn.models import find_model
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import compute_f1, make_portrait, run_cli, save_image


@pytest.mark.parametrize("case", [name for name in robustness.TRANSFORMS if "24 MP" not in name])
def test_bundled_model_is_robust(segmenter, eye, colour_eye, case):
    pairs = [(e.image, mask_to_uint8(e.mask)) for e in (eye, colour_eye)]
    assert robustness.score_transform(segmenter, pairs, robustness.TRANSFORMS[case]) > 92


@pytest.mark.parametrize(
    "image",
    [
        render_eye(5, closed=True).image,
        np.zeros((240, 320), np.uint8),
        np.zeros((1, 1), np.uint8),
        np.zeros((2, 3000, 3), np.uint8),
        np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8),
    ],
)
def test_no_iris_is_an_answer(segmenter, image):
    result = segmenter.segment(image)
    assert result.irises == [] and result.mask.shape == image.shape[:2] and not result.mask.any()


def test_two_eyes_give_two_irises_numbered_from_the_left(segmenter, eye):
    other = render_eye(13)
    result = segmenter.segment(np.hstack([eye.image, other.image]))
    assert result.irises[0].score >= result.irises[1].score
    left, right = sorted(result.irises, key=lambda iris: iris.id)
    assert (
        compute_f1(left.mask[:, :320], eye.mask) > 96
        and compute_f1(right.mask[:, 320:], other.mask) > 96
    )


def test_large_frames_get_smooth_outlines(segmenter, eye):
    (iris,) = segmenter.segment(resize_image(eye.image, (4000, 3000))).irises
    contours = cv2.findContours(iris.mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    assert len(contours) <= 2
    for contour in contours:
        straightened = cv2.approxPolyDP(contour, 6, True)
        assert cv2.arcLength(contour, True) < 1.08 * cv2.arcLength(straightened, True)


@pytest.mark.parametrize("fraction", [0.015, 0.025, 0.04, 0.06])
def test_both_irises_of_a_face_are_found(segmenter, fraction):
    image, centers = make_portrait(fraction)
    irises = sorted(segmenter.segment(image).irises, key=lambda iris: iris.id)
    assert len(irises) == 2
    assert np.abs([iris.box_center for iris in irises] - centers).max() < 0.3 * fraction * 1280


def test_a_face_with_covered_eyes_gives_none(segmenter):
    image, centers = make_portrait(0.025)
    lids = np.zeros(image.shape[:2], np.uint8)
    for center in centers.astype(int).tolist():
        cv2.ellipse(lids, center, (46, 24), 0, 0, 360, 255, -1)
    image = cv2.inpaint(image, lids, 5, cv2.INPAINT_TELEA)
    for center in centers.astype(int).tolist():
        cv2.ellipse(image, center, (34, 10), 0, 10, 170, (60, 40, 30), 5)
    assert segmenter.segment(image).irises == []


def test_a_close_ups_mask_pays_for_neither_faces_nor_fits_nor_the_sclera(
    segmenter, eye, monkeypatch
):
    monkeypatch.delattr(search.Search, "search_small_irises")
    monkeypatch.delattr(type(segmenter.network), "run_opening")
    monkeypatch.delattr(results, "fit_boundaries")
    assert compute_f1(segmenter.segment(eye.image).mask, eye.mask) > 96


def test_bytes_and_file_objects_give_the_result_of_their_path(segmenter, eye, tmp_path):
    path = save_image(tmp_path / "eye.png", eye.image)
    expected = segmenter.segment(path).mask
    with path.open("rb") as file:
        masks = [segmenter.segment(source).mask for source in (path.read_bytes(), file)]
    assert expected.any() and np.array_equal(masks, [expected] * 2)


def test_a_large_array_may_be_reused_after_a_threaded_call(colour_eye):
    image = resize_image(colour_eye.image, (2560, 1920))
    expected = image.copy()
    result = Segmenter(threads=2).segment(image)
    image[:] = 0
    assert np.array_equal(result.image, expected)
    assert np.array_equal(result.irises[0].grey, to_grey(expected))


def test_a_segmenter_and_its_results_can_be_pickled(segmenter, eye):
    result = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(segmenter)).segment(eye.image)))
    assert np.array_equal(result.mask, segmenter.segment(eye.image).mask)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="GPU")
def test_cuda_never_falls_back(tmp_path, eyes):
    output = run_cli("segment", eyes, "-o", tmp_path / "out", "--device=cuda", ok=False).output
    assert "onnxruntime-gpu" in output and not (tmp_path / "out").exists()


@pytest.mark.torch
def test_foreign_and_future_models_are_refused(tmp_path):
    import onnx

    (tmp_path / "text.onnx").write_text("no model")
    model = onnx.load(find_model("fcn"))
    (entry,) = model.metadata_props
    entry.value = json.dumps(json.loads(entry.value) | {"format_version": 99})
    onnx.save(model, tmp_path / "future.onnx")
    entry.key = "other"
    onnx.save(model, tmp_path / "foreign.onnx")
    reasons = {
        "text": "not a usable",
        "future": "upgrade",
        "foreign": "not an iris",
        "x": "no such",
    }
    for name, reason in reasons.items():
        with pytest.raises(IrisError, match=reason):
            Segmenter(tmp_path / f"{name}.onnx")


def test_bench_reports_every_figure():
    output = run_cli("bench", "--files=3", "--threads=1").output
    for words in ("p99", "cold start", "3 files", "of in-memory", "peak"):
        assert words in output


def test_bench_gives_each_speed_as_a_ratio_to_the_fcn(monkeypatch):
    def measure_latencies(functions, images):
        return {name: np.full(3, 12.0 if name == "fcn" else 3.0) for name in functions}

    monkeypatch.setattr(benchmark, "measure_latencies", measure_latencies)
    monkeypatch.setattr(
        benchmark, "measure_segment_command", lambda *_: benchmark.CommandCost(1, None)
    )
    lines = run_cli("bench", "--threads=1").output.splitlines()
    assert "4.00x" in next(line for line in lines if line.startswith("compact"))
