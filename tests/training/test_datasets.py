"""Which images a name in DATASETS stands for."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances

from irisrcnn import IrisError
from irisrcnn.data.coco import build_document, build_records
from irisrcnn.data.datasets import load_dataset
from irisrcnn.training.catalog import load_registered_dataset
from irisrcnn.training.registration import load_role
from irisrcnn.training.trainer import Trainer
from tests.configs import overrides, small_config
from tests.helpers import read_rows, run_cli, write_eyes


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return write_eyes(tmp_path_factory.mktemp("other"), 4, 1, size=(96, 96))


@pytest.fixture
def name():
    yield "mine"
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.pop("mine", None)


@pytest.fixture(scope="module")
def fcn(tmp_path_factory, eyes):
    directory = tmp_path_factory.mktemp("fcn")
    output = run_cli("train", "--config-file=fcn", *overrides("fcn", eyes, directory)).output
    assert "training on cpu, in float32" in output
    return directory


def evaluate_run(directory, *words, ok=True):
    shutil.rmtree(directory / "evaluation", ignore_errors=True)
    result = run_cli(
        "train", "--config-file", directory / "config.yaml", "--eval-only", *words, ok=ok
    )
    return read_rows(next(directory.glob("evaluation/*/per_image.csv"))) if ok else result.output


def test_a_set_for_testing_alone_is_not_split(fcn, other):
    assert len(evaluate_run(fcn, "DATASETS.TEST", other)) == 4
    assert len(evaluate_run(fcn, "DATASETS.TEST", f"{other}:test")) == 1


def test_training_subjects_are_never_tested(fcn, eyes, tmp_path):
    held_out = {row["image"] for row in evaluate_run(fcn)}
    assert len(held_out) == 6
    for spelling in (f"{eyes}/", shutil.copytree(eyes, tmp_path / "copy")):
        assert {row["image"] for row in evaluate_run(fcn, "DATASETS.TEST", spelling)} == held_out
    assert "DATASETS.TEST" in evaluate_run(fcn, "DATASETS.TRAIN", f"{eyes}:all", ok=False)


def test_eval_only_takes_thresholds_and_refuses_what_it_would_ignore(fcn):
    everything = ("MODEL.MASK_THRESHOLD", 1e-6, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0)
    assert all(float(row["recall"]) == 100 for row in evaluate_run(fcn, *everything))
    assert all(float(row["recall"]) < 100 for row in evaluate_run(fcn))
    assert "SOLVER.BASE_LR has no effect" in evaluate_run(fcn, "SOLVER.BASE_LR", 1, ok=False)


def test_the_manuals_python_runs_as_printed(fcn, eyes, name, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
    training, predicting = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(fcn, "output/mine")
    shutil.copy(eyes / "images/0_0.png", "eye.png")
    exec(predicting, variables := {})
    assert variables["instances"].image_size == (96, 128) and Path("drawn.png").is_file()
    assert Path("output/coco/coco_instances_results.json").is_file()

    shutil.copytree(eyes, "eyes")
    Path("eyes.json").write_text(
        json.dumps(build_document(build_records(load_dataset(eyes).samples), eyes))
    )
    monkeypatch.setattr(Trainer, "train", lambda trainer: variables.update(info=trainer.info))
    monkeypatch.setattr("irisrcnn.modeling.weights._fetch_timm_weights", lambda model, cfg: {})
    exec(training, {})
    assert len(variables["info"].trained_on.images) == 27


def test_a_registered_coco_file_keeps_its_masks_and_subjects(tmp_path, eyes, other, name):
    samples = load_dataset(eyes).samples
    (tmp_path / "coco.json").write_text(json.dumps(build_document(build_records(samples), eyes)))
    register_coco_instances(name, {}, tmp_path / "coco.json", eyes)
    for expected, loaded in zip(samples, load_registered_dataset(name).samples, strict=True):
        assert (expected.image.name, expected.subject_key) == (loaded.name, loaded.subject_key)
        assert np.array_equal(expected.read_mask(), loaded.read_mask())

    def count_images(settings):
        cfg = small_config("fcn", name, tmp_path / "run", settings)
        info, (test,) = Trainer(cfg).info, load_role(cfg, "test").values()
        return len(info.trained_on.images), len(info.validated_on.images), len(test.samples)

    assert count_images({"DATASETS.TEST": other}) == (24, 6, 4)
    assert count_images({"DATASETS.TEST": name}) == (18, 6, 6)
    assert len(DatasetCatalog.get(name)) == 30


def test_records_may_hold_arrays_and_other_classes(eyes, name):
    square = {"category_id": 1, "segmentation": [np.array([10, 10, 30, 10, 30, 30, 10, 30.0])]}
    lid = {"category_id": 0, "segmentation": np.ones((96, 128), bool)}
    records = [{"file_name": eyes / "images/0_0.png", "annotations": [lid, square]}]
    DatasetCatalog.register(name, lambda: records)
    MetadataCatalog.get(name).thing_classes = ["lid", "iris"]
    assert load_registered_dataset(name).samples[0].read_mask().sum() == 400
    del square["segmentation"]
    with pytest.raises(IrisError, match=r"mine.*segmentation"):
        load_registered_dataset(name)
