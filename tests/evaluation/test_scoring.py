import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from irisrcnn.core.regions import find_pupil_hole
from irisrcnn.core.version import VERSION
from irisrcnn.data.catalog import LabelValues
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.evaluation import scoring
from irisrcnn.evaluation.report import report_model
from irisrcnn.models.info import Provenance
from tests.helpers import read_rows, run_cli, save_image


def test_a_label_that_covers_its_pupil_is_scored_on_its_outline(tmp_path, eye):
    disc = eye.mask | find_pupil_hole(eye.mask)
    cases = {"covered": (disc, eye.mask), "holed": (eye.mask, disc)}
    cases["shifted"] = disc, np.roll(eye.mask, 9, axis=1)
    for name, (ground_truth, predicted) in cases.items():
        save_image(tmp_path / f"images/{name}.png", eye.image)
        save_image(tmp_path / f"masks/{name}.png", ground_truth)
        save_image(tmp_path / f"predictions/{name}.png", predicted)
    output = run_cli(
        "evaluate", tmp_path, "--predictions", tmp_path / "predictions", "-o", tmp_path
    ).stdout
    covered, holed, shifted = read_rows(tmp_path / "per_image.csv")
    assert float(covered["f1"]) == 100 and max(float(holed["f1"]), float(shifted["f1"])) < 96
    assert [row["outline_only"] for row in (covered, holed)] == ["1", "0"]
    summary = json.loads((tmp_path / "metrics.json").read_text())
    assert summary["groups"]["all"]["outline_only"] == 2 and "outline alone: 2" in output
    assert summary["package_version"] == VERSION


@pytest.mark.parametrize("gives_labels", [True, False])
def test_each_labelled_layer_is_scored(tmp_path, monkeypatch, gives_labels):
    y, x = np.mgrid[-40:40, -40:40]
    labels = np.select([np.hypot(x, y) < r for r in (8, 20, 35)], [3, 2, 1]).astype(np.uint8)
    image = save_image(tmp_path / "image.png", labels)
    layered = Sample("a", image, image, "1", "2", layers=LabelValues("2", "3", "1"))
    covered = save_image(tmp_path / "covered.png", labels.clip(max=2))
    samples = (
        layered,
        replace(layered, name="b", mask=covered),
        replace(layered, layers=LabelValues()),
    )
    predicted = np.where((labels == 1) & (x < 0), 0, labels)
    result = SimpleNamespace(irises=[], mask=predicted == 2, labels=predicted)
    monkeypatch.setattr(
        scoring, "segment_images", lambda _, images, on_error: [result] * len(images)
    )
    info = SimpleNamespace(
        gives_labels=gives_labels, trained_on=Provenance(), validated_on=Provenance()
    )

    report_model(scoring.score_model(SimpleNamespace(info=info), Dataset("set", samples)), tmp_path)

    layers = json.loads((tmp_path / "metrics.json").read_text())["groups"]["unseen"]["layers"]
    recalls = {k: (v["images"], round(v["metrics"]["recall"]["mean"])) for k, v in layers.items()}
    expected = {"sclera": (2, 51), "iris": (2, 100), "pupil": (1, 100), "opening": (2, 67)}
    assert recalls == (expected if gives_labels else {})


def test_eye_opening_includes_the_hole_of_an_invisible_pupil():
    radius = np.hypot(*np.mgrid[-40:40, -40:40])
    labels = np.select([radius < 8, radius < 20, radius < 35], [0, 2, 1]).astype(np.uint8)
    assert np.array_equal(scoring.compute_opening_mask(labels), radius < 35)
