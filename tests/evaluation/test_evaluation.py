import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from irisrcnn.evaluation.metrics import compute_pixel_metrics
from tests.helpers import load_image, read_rows, run_cli, save_image


def read_groups(directory):
    return json.loads((directory / "metrics.json").read_text())["groups"]


def test_metrics_of_a_worked_example():
    predicted, ground_truth = np.zeros((2, 100), bool)
    predicted[:40], ground_truth[10:60] = True, True
    expected = {"precision": 75, "recall": 60, "specificity": 80, "npv": 200 / 3, "accuracy": 70}
    expected |= {"f1": 200 / 3, "iou": 50, "e1": 30, "e2": 30}
    assert compute_pixel_metrics(predicted, ground_truth) == pytest.approx(expected)
    assert compute_pixel_metrics(ground_truth, predicted)["e2"] == pytest.approx(
        50 * (20 / 60 + 10 / 40)
    )


@given(arrays(bool, (4, 4)), arrays(bool, (4, 4)))
def test_metric_invariants(a, b):
    forward, backward = compute_pixel_metrics(a, b), compute_pixel_metrics(b, a)
    assert forward["f1"] == backward["f1"] >= forward["iou"]
    assert forward["precision"] == backward["recall"]
    assert (forward["f1"] == 100) == np.array_equal(a, b)


def test_missing_and_wrongly_sized_predictions_count_as_empty(tmp_path, eyes):
    predictions = shutil.copytree(eyes / "masks", tmp_path / "predictions")
    run_cli("evaluate", eyes, "--predictions", predictions, "-o", tmp_path / "all")
    perfect = read_groups(tmp_path / "all")["all"]
    assert perfect["metrics"]["f1"] == {"mean": 100, "variance": 0, "std": 0}
    assert perfect["box_ap"] == perfect["mask_ap"] == pytest.approx(100)

    (predictions / "0_0.png").unlink()
    (predictions / "0_1.png").write_text("broken")
    save_image(predictions / "0_2.png", load_image(eyes / "masks/0_2.png")[::2].copy())
    run_cli("evaluate", eyes, "--predictions", predictions, "-o", tmp_path / "some")
    summary = read_groups(tmp_path / "some")["all"]
    assert (summary["images"], summary["failed"]) == (30, 3)
    assert summary["metrics"]["f1"] == pytest.approx({"mean": 90, "variance": 900, "std": 30})
    assert 85 < summary["mask_ap"] < 92
    assert sum(bool(row["error"]) for row in read_rows(tmp_path / "some/per_image.csv")) == 3


def test_a_model_scores_the_same_as_its_saved_masks_and_keeps_broken_images(tmp_path, eyes):
    copy = shutil.copytree(eyes, tmp_path / "set")
    (copy / "images/3_0.png").write_text("broken")
    run_cli("evaluate", copy, "-o", tmp_path / "direct")
    run_cli("segment", copy / "images", "-o", tmp_path / "out", ok=False)
    run_cli("evaluate", copy, "--predictions", tmp_path / "out", "-o", tmp_path / "saved")
    direct, saved = (
        read_groups(tmp_path / "direct")["unseen"],
        read_groups(tmp_path / "saved")["all"],
    )
    assert direct["metrics"] == saved["metrics"]
    assert (direct["images"], direct["failed"]) == (30, 1)
    assert 85 < direct["metrics"]["f1"]["mean"] < 100 * 29 / 30


def test_iitd_subjects_of_the_bundled_model_are_reported_separately(tmp_path, monkeypatch, eye):
    for subject in ("001", "008", "029"):
        save_image(tmp_path / f"iitd/{subject}/01_L.bmp", eye.image)
        save_image(tmp_path / f"iitd/masks/OperatorA_{subject}-A_01.tiff", eye.mask)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    run_cli("augment", "iitd", "-o", tmp_path / "augmented", "--size=160x120")
    for dataset in ("iitd", tmp_path / "augmented"):
        run_cli("evaluate", dataset, "-o", tmp_path / "out")
        subject_groups = {
            (row["subject"], row["group"]) for row in read_rows(tmp_path / "out/per_image.csv")
        }
        assert subject_groups == {("001", "trained"), ("008", "unseen"), ("029", "validated")}


def test_one_prediction_is_never_paired_with_two_images(tmp_path, eye):
    for subject in "ab":
        save_image(tmp_path / f"set/images/{subject}/01.png", eye.image)
        save_image(tmp_path / f"set/masks/{subject}/01.png", eye.mask)
    save_image(tmp_path / "flat/01.png", eye.mask)
    result = run_cli("evaluate", tmp_path / "set", "--predictions", tmp_path / "flat", ok=False)
    assert "fits both" in result.output
