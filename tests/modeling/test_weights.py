import importlib
import pickle
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from torchvision.models import resnet50

from irisrcnn import IrisError
from irisrcnn.modeling.checkpoints import create_model, restore_model
from irisrcnn.modeling.config import load_config
from irisrcnn.modeling.detr import convert_to_resnet101
from irisrcnn.modeling.weights import load_initial_weights
from tests.configs import small_config
from tests.helpers import compute_f1

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))


def load_model_from(path, cfg):
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = str(path), "cpu"
    model = create_model(cfg)
    load_initial_weights(model, cfg)
    return model


def test_zoo_checkpoint_loads_fully_but_for_classes_and_unused_anchors(tmp_path):
    zoo_config = model_zoo.get_config("COCO-InstanceSegmentation/mask_rcnn_R_101_FPN_3x.yaml")
    zoo_config.MODEL.DEVICE = "cpu"
    zoo = {name: value.uniform_() for name, value in build_model(zoo_config).state_dict().items()}
    content = {"model": {name: value.numpy() for name, value in zoo.items()}, "__author__": "zoo"}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps(content, protocol=4))
    cfg = load_config()
    assert cfg.MODEL.WEIGHTS.endswith(
        model_zoo.get_checkpoint_url("COCO-InstanceSegmentation/mask_rcnn_R_101_FPN_3x.yaml").split(
            "detectron2/"
        )[1]
    )

    loaded = load_model_from(tmp_path / "zoo.pkl", cfg).state_dict()

    assert loaded.keys() == zoo.keys()
    differing = {name.rsplit(".", 2)[1] for name in zoo if not torch.equal(zoo[name], loaded[name])}
    assert differing == {
        "cls_score",
        "bbox_pred",
        "predictor",
        "objectness_logits",
        "anchor_deltas",
    }
    for name, square in (("objectness_logits", slice(1, 2)), ("anchor_deltas", slice(4, 8))):
        for part in ("weight", "bias"):
            key = f"proposal_generator.rpn_head.{name}.{part}"
            assert torch.equal(loaded[key], zoo[key][square])


def make_caffe2_blobs(resnet, norm_names):
    """Random weights of `resnet` under the names of the zoo's MSRA files."""
    blobs = {"conv1_b": np.zeros(8, "f"), "fc1000_w": np.ones((9, 9), "f"), "fc1000_b": np.ones(9)}
    branches = {"shortcut": "1", "conv1": "2a", "conv2": "2b", "conv3": "2c"}
    for name, tensor in resnet.state_dict().items():
        array = torch.rand_like(tensor).numpy()
        layer, suffix = re.fullmatch(r"(.*(?:conv\d|shortcut))\.(.*)", name).groups()
        if layer == "stem.conv1":
            prefix = "conv1" if suffix == "weight" else "res_conv1"
        else:
            stage, block, convolution = layer.split(".")
            prefix = f"{stage}_{block}_branch{branches[convolution]}"
        if suffix == "weight":
            blobs[f"{prefix}_w"] = array
        elif suffix.removeprefix("norm.") in norm_names:
            blobs[f"{prefix}_bn_{norm_names[suffix.removeprefix('norm.')]}"] = array
    return blobs


@pytest.mark.parametrize(
    "norm_names",
    [
        {"weight": "s", "bias": "b"},
        {"weight": "gamma", "bias": "beta"} | {n: n for n in ("running_mean", "running_var")},
    ],
    ids=["folded statistics", "separate statistics"],
)
def test_caffe2_backbone_loads_as_detectron2_loads_it(tmp_path, norm_names):
    cfg, path = small_config("paper", "none", tmp_path), tmp_path / "R-50.pkl"
    expected = create_model(cfg)
    blobs = make_caffe2_blobs(expected.backbone.bottom_up, norm_names)
    path.write_bytes(pickle.dumps(blobs, protocol=2))
    DetectionCheckpointer(expected).load(str(path))
    loaded = load_model_from(path, cfg)
    torch.testing.assert_close(
        loaded.backbone.bottom_up.state_dict(), expected.backbone.bottom_up.state_dict()
    )

    cfg.MODEL.RESNETS.DEPTH = 101
    with pytest.raises(IrisError, match=r"res4\.6\.conv1\.weight is missing"):
        load_model_from(path, cfg)
    cfg.INPUT.FORMAT = "RGB"
    with pytest.raises(IrisError, match=r"INPUT\.FORMAT BGR"):
        load_model_from(path, cfg)


def test_reinitialized_module_keeps_its_random_weights():
    cfg = load_config("compact", {"MODEL.WEIGHTS": "compact", "MODEL.REINITIALIZE": "roi_heads"})
    model = create_model(cfg)
    initial = model.roi_heads.fine.weight.clone()
    load_initial_weights(model, cfg)
    assert model.roi_heads.fine.weight.equal(initial)
    bundled = restore_model("compact", cfg.MODEL.DEVICE)[0]
    torch.testing.assert_close(model.backbone.state_dict(), bundled.backbone.state_dict())


def test_default_predictor_takes_the_bundled_weights_by_name(eye, segmenter):
    predictor = DefaultPredictor(load_config("compact", ["MODEL.WEIGHTS", "compact"]))
    (mask,) = predictor(np.dstack([eye.image] * 3))["instances"].pred_masks.cpu().numpy()
    assert compute_f1(mask, segmenter.segment(eye.image).mask) > 99.5


@pytest.mark.parametrize("fault", ["missing", "shape", "unknown"])
def test_weights_that_do_not_fit_are_an_error(tmp_path, fault):
    cfg, key = small_config("paper", "none", tmp_path), "backbone.fpn_output3.weight"
    weights = create_model(cfg).state_dict()
    if fault == "missing":
        del weights[key]
    else:
        weights[key if fault == "shape" else f"{key}2"] = torch.zeros(1)
    torch.save({"model": weights}, tmp_path / "w.pth")
    with pytest.raises(IrisError, match=key):
        load_model_from(tmp_path / "w.pth", cfg)


def test_unreachable_zoo_names_the_alternatives(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/zoo/model.pkl"
        with pytest.raises(IrisError, match=r"cannot download.*paper_r101_detr.*compact"):
            load_model_from(url, small_config("paper", "none", tmp_path))


def test_loading_runs_no_code(tmp_path):
    proof = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return Path.touch, (proof,)

    (tmp_path / "w.pkl").write_bytes(pickle.dumps({"model": Payload()}))
    torch.save({"model": Payload()}, tmp_path / "w.pth")
    for name in ("w.pkl", "w.pth"):
        with pytest.raises(IrisError, match="run"):
            load_model_from(tmp_path / name, small_config("fcn", "none", tmp_path))
    (tmp_path / "base.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{proof}']")
    (tmp_path / "c.yaml").write_text("_BASE_: base.yaml")
    with pytest.raises(IrisError, match="bad config"):
        load_config(tmp_path / "c.yaml")
    assert not proof.exists()


def test_converted_resnet101_computes_the_resnet50s_features(tmp_path):
    torch.manual_seed(0)
    source = resnet50().eval()
    source.avgpool = source.fc = torch.nn.Identity()
    for name, value in source.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            value.normal_(0, 0.1)
    detr = {f"model.backbone.conv_encoder.model.{k}": v for k, v in source.state_dict().items()}
    torch.save({"model": convert_to_resnet101(detr)}, tmp_path / "w.pth")
    resnet = load_model_from(tmp_path / "w.pth", load_config("paper_r101_detr")).backbone.bottom_up
    image = torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(
            resnet(image)["res5"].flatten(1), source(image), atol=1e-2, rtol=1e-3
        )


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_configs_load_by_path_and_by_name(path):
    if "teacher" in path.name:
        importlib.import_module("tools.distillation.teacher")
    assert load_config(path) == load_config(path.stem)


@pytest.mark.parametrize("words", [["SOLVER.NOPE", "1"], ["SEED"], ["SOLVER.MAX_ITER", "many"]])
def test_bad_overrides_name_the_key(words):
    with pytest.raises(IrisError, match=words[0]):
        load_config("fcn", words)
