"""The contract that all three models keep, from training to `segment`."""

import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog, build_detection_test_loader
from detectron2.engine import DefaultPredictor
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.utils.visualizer import Visualizer
from torchvision.ops import roi_align

from irisrcnn import IrisError, Segmenter
from irisrcnn.inference.search import find_irises
from irisrcnn.modeling import add_iris_config, export
from irisrcnn.modeling.checkpoints import create_model, restore_model
from irisrcnn.modeling.compact.layers import crop_windows
from irisrcnn.modeling.config import load_config
from irisrcnn.training.registration import register_role
from tests.configs import FILES, overrides
from tests.helpers import compute_f1, load_image, read_rows, run_cli

LEARNING = {
    "paper": {
        "SOLVER.MAX_ITER": 250,
        "SOLVER.STAGES": ("all",),
        "SOLVER.OPTIMIZER": "Adam",
        "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
        "SOLVER.BASE_LR": 0.003,
        "MODEL.RESNETS.NORM": "BN",
        "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [48], [64]],
    },
    "compact": {
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.25,
        "SOLVER.MAX_ITER": 130,
        "SOLVER.IMS_PER_BATCH": 4,
        "SOLVER.BASE_LR": 0.004,
    },
    "fcn": {"SOLVER.MAX_ITER": 250, "INPUT.OFF_AXIS.RECIPE": "none"},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, eyes):
    runs = {}

    def train(kind):
        if kind not in runs:
            runs[kind] = tmp_path_factory.mktemp(kind)
            settings = overrides(kind, eyes, runs[kind], LEARNING[kind])
            run_cli("train", "--config-file", FILES[kind], *settings)
        return runs[kind]

    return train


@pytest.mark.parametrize("kind", FILES)
def test_model_learns_exports_evaluates_and_segments(kind, trained, eyes, tmp_path):
    directory = trained(kind)
    assert list(directory.glob("events.out.tfevents.*"))
    # A copy under another name: its people are recognised by their images.
    copy = shutil.copytree(eyes, tmp_path / "renamed")
    run_cli("evaluate", copy, "--model", directory, "-o", tmp_path)
    groups = json.loads((tmp_path / "metrics.json").read_text())["groups"]
    assert {name: group["people"] for name, group in groups.items()} == {
        "unseen": 2,
        "validated": 2,
        "trained": 6,
    }
    # Marking every pixel would score about 14.
    assert groups["unseen"]["metrics"]["f1"]["mean"] > 60

    run_cli("train", "--config-file", directory / "config.yaml", "--eval-only")
    (in_torch,) = directory.glob("evaluation/*/metrics.json")
    expected = pytest.approx(groups["unseen"]["metrics"]["f1"], abs=0.1)
    assert json.loads(in_torch.read_text())["groups"]["unseen"]["metrics"]["f1"] == expected

    run_cli("export", directory, "-o", tmp_path / "m.onnx")
    image, network = (
        load_image(eyes / "images/0_0.png"),
        export.TorchNetwork(*restore_model(directory)),
    )
    for frame in (image, np.hstack([image, image]), np.zeros((70, 33), np.uint8)):
        result = Segmenter(tmp_path / "m.onnx").segment(frame)
        assert result.mask.shape == frame.shape and result.mask.dtype == bool
        assert compute_f1(result.mask, find_irises(network, frame).mask) > 99.5
        scores = [iris.score for iris in result.irises]
        assert scores == sorted(scores, reverse=True)
    run_cli("segment", eyes / "images/0_0.png", "-o", tmp_path / "out", "--model", directory)
    assert read_rows(tmp_path / "out/irises.csv")[0]["status"] == "ok"


@pytest.mark.parametrize("kind", FILES)
def test_a_run_works_with_detectron2s_tools(kind, trained, eyes, tmp_path, capfd):
    directory, cfg = trained(kind), get_cfg()
    add_iris_config(cfg)
    cfg.merge_from_file(str(directory / "config.yaml"))
    cfg.MODEL.WEIGHTS = str(directory / "best.pth")
    predictor, (name,) = DefaultPredictor(cfg), register_role(cfg, "test")
    rgb = (load_image(eyes / "images/0_0.png")[..., None] * (1, 0.9, 0.7)).astype(np.uint8)
    instances, expected = predictor(rgb[..., ::-1])["instances"], Segmenter(directory).segment(rgb)
    assert len(instances) == len(expected.irises) > 0
    assert compute_f1(instances.pred_masks.any(dim=0).numpy(), expected.mask) > 99.5
    drawn = (
        Visualizer(rgb, MetadataCatalog.get(name)).draw_instance_predictions(instances).get_image()
    )
    assert (drawn != rgb).any(axis=2)[expected.mask].mean() > 0.9

    loader = build_detection_test_loader(cfg, name)
    scores = inference_on_dataset(predictor.model, loader, COCOEvaluator(name, output_dir=tmp_path))
    run_cli(
        "evaluate",
        eyes,
        "--model",
        directory,
        "--split=test",
        "--proportions=60-20-20",
        "-o",
        tmp_path,
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())["groups"]["unseen"]
    assert (
        scores["segm"]["AP"] == pytest.approx(metrics["mask_ap"], abs=1) and metrics["mask_ap"] > 0
    )
    assert scores["bbox"]["AP"] == pytest.approx(metrics["box_ap"], abs=1)
    assert "Traceback" not in capfd.readouterr().err


def test_traceable_inference_matches_detectron2s_own(trained, eyes):
    model, info = restore_model(trained("paper"))
    frame = np.hstack([load_image(eyes / f"images/{subject}_1.png") for subject in (0, 1)])
    image = torch.tensor(info.build_inputs(frame)["image"])
    with torch.no_grad():
        windows, scores, logits = model.infer(image)
        (stock,) = model.inference([{"image": image.permute(2, 0, 1)}], do_postprocess=False)
    order = scores.argsort(descending=True)
    assert len(stock) > 0
    torch.testing.assert_close(scores[order], stock.scores)
    torch.testing.assert_close(
        windows[order] * torch.tensor([256, 96] * 2), stock.pred_boxes.tensor
    )
    torch.testing.assert_close(logits[order].sigmoid(), stock.pred_masks[:, 0])


def test_fcn_has_the_papers_size_and_settings():
    cfg, tuning = load_config("fcn"), load_config("fcn_finetune")
    assert sum(parameter.numel() for parameter in create_model(cfg).parameters()) == 74_593
    assert (cfg.INPUT.SIZE, cfg.MODEL.FCN.LOSS, cfg.SOLVER.OPTIMIZER) == ((160, 120), "mse", "Adam")
    assert (cfg.SOLVER.BASE_LR, tuning.SOLVER.BASE_LR) == (1e-4, 5e-5)
    assert (cfg.MODEL.MASK_THRESHOLD, tuning.MODEL.MASK_THRESHOLD) == (0.55, 0.4)


def test_crop_is_roi_align():
    source = torch.rand(3, 40, 50, generator=torch.Generator().manual_seed(0))
    windows = torch.tensor([[0.1, 0.2, 0.8, 0.7], [0.0, 0.5, 0.3, 1.0]])
    boxes = [windows * torch.tensor([50, 40, 50, 40])]
    expected = roi_align(source[None], boxes, 16, sampling_ratio=1, aligned=True)
    torch.testing.assert_close(crop_windows(source, windows, 16), expected, atol=1e-4, rtol=0)


def test_bundled_checkpoint_is_the_bundled_model(tmp_path, eye, segmenter):
    run_cli("export", "compact", "-o", tmp_path / "m.onnx")
    again = Segmenter(tmp_path / "m.onnx")
    assert compute_f1(again.segment(eye.image).mask, segmenter.segment(eye.image).mask) > 99.98
    assert again.network.info == segmenter.network.info


def test_an_export_that_disagrees_with_torch_is_not_written(tmp_path, monkeypatch):
    original_run = export.OnnxNetwork.run

    def run_shifted(self, inputs):
        windows, *rest = original_run(self, inputs)
        return [windows + 0.05, *rest]

    monkeypatch.setattr(export.OnnxNetwork, "run", run_shifted)
    with pytest.raises(IrisError, match="disagree"):
        export.export_onnx(*restore_model("compact"), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
