"""Runs and model files that releases 0.1.0 (f9072dd) and 0.2.0 (efb6fce) wrote.

Each release trained the small models of its tests/configs.py for three steps on a dataset named
"eyes". The weights repeat seven values, and the learning rate and gradient limit are 0, so the
archive compresses well. KIND_features.npy is that release's backbone output for `IMAGE`.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor

from irisrcnn import IrisError, Segmenter
from irisrcnn.modeling.checkpoints import create_model, restore_model
from irisrcnn.modeling.config import load_config
from irisrcnn.modeling.weights import load_initial_weights
from irisrcnn.models import find_model
from irisrcnn.training.model_files import extract_checkpoint
from tests.configs import small_config
from tests.helpers import run_cli

IMAGE = (torch.arange(32 * 32) % 251).float().view(1, 1, 32, 32)
RELEASES = ("0.1.0", "0.2.0")


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    directory = tmp_path_factory.mktemp("releases")
    with tarfile.open(Path(__file__).with_name("released_runs.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


def assert_same_features(model, release_directory):
    with torch.no_grad():
        if model.kind == "compact":
            features = model.eval().backbone(IMAGE)
        else:
            features = model.eval().backbone(IMAGE.repeat(1, 3, 1, 1))["p3"]
    expected = np.load(release_directory / f"{model.kind}_features.npy")
    np.testing.assert_allclose(features, expected, atol=1e-3 * expected.std())


@pytest.mark.parametrize("kind", ["compact", "paper"])
@pytest.mark.parametrize("release", RELEASES)
def test_checkpoint_computes_the_same_features(releases, release, kind):
    run = releases / release / kind
    assert_same_features(restore_model(run)[0], run.parent)
    cfg = load_config(run / "config.yaml", {"MODEL.WEIGHTS": run / "best.pth"})
    assert_same_features(DefaultPredictor(cfg).model, run.parent)


def test_retuned_model_gives_its_embedded_checkpoint(releases, tmp_path):
    checkpoint = extract_checkpoint(str(releases / "0.2.0/retuned.onnx"), tmp_path)
    assert_same_features(restore_model(checkpoint)[0], releases / "0.2.0")


def test_version_1_model_file_gives_a_mask_only(releases, eye):
    for model in (releases / "0.1.0/compact", find_model("fcn")):
        segmenter = Segmenter(model, threads=1)
        segmenter.network.info.score_threshold = 0
        segmenter.network.info.mask_threshold = 0.01
        result = segmenter.segment(eye.image)
        assert segmenter.network.info.trained_on.images
        assert result.irises and all(iris.pupil_confidence is None for iris in result.irises)
        with pytest.raises(IrisError, match="mask"):
            _ = result.labels


def test_version_1_weights_initialize_a_model_with_ellipses(releases, tmp_path):
    cfg = small_config("compact", "none", tmp_path, {"MODEL.WEIGHTS": releases / "0.1.0/compact"})
    model = create_model(cfg)
    info = load_initial_weights(model, cfg)
    assert cfg.MODEL.COMPACT.WHOLE_SHAPES and len(info.trained_on.images) == 3
    assert_same_features(model, releases / "0.1.0")


@pytest.mark.parametrize("release", RELEASES)
def test_run_resumes_and_exports(releases, eyes, tmp_path, monkeypatch, release):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(eyes, "eyes")
    run = shutil.copytree(releases / release / "compact", tmp_path / "run")
    (run / "model.onnx").unlink()
    command = ("train", "--config-file", run / "config.yaml", "--resume", "SOLVER.MAX_ITER", 4)
    output = run_cli(*command, "OUTPUT_DIR", run).output
    assert "resuming at step 3" in output and (run / "model.onnx").is_file()
    assert ("no effect: INPUT.MIN_SIZE_TRAIN" in output) == (release == "0.1.0")
    assert json.loads((run / "validation.json").read_text())[-1]["step"] == 4
