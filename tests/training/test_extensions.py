"""A user's own backbone, head and config keys, as docs/extending.md adds them."""

import contextlib
import json
import re
import shlex
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from detectron2.modeling import BACKBONE_REGISTRY, ROI_MASK_HEAD_REGISTRY

from irisrcnn import IrisError
from irisrcnn.cli import main
from irisrcnn.modeling import extensions, import_extension, load_config
from irisrcnn.modeling.checkpoints import create_model, read_run_checkpoint, restore_model
from irisrcnn.modeling.weights import load_initial_weights
from irisrcnn.training import retune
from irisrcnn.training.preflight import check_model
from irisrcnn.training.weight_interpolation import RenderedEyes
from tests.helpers import read_rows, run_cli

PAGE = Path(__file__).parents[2] / "docs/extending.md"
IMPORTS = ("--import", "tiny.py", "--import", "dilated_head.py")


def unload_extensions():
    for name in ("tiny", "dilated_head"):
        sys.modules.pop(name, None)
    extensions._extensions.clear()
    BACKBONE_REGISTRY._obj_map.pop("build_tiny_fpn", None)
    ROI_MASK_HEAD_REGISTRY._obj_map.pop("DilatedMaskHead", None)


@pytest.fixture(scope="module")
def page_directory(tmp_path_factory):
    """The working directory after running each block of the page, every one in a fresh state."""
    directory, search_path = tmp_path_factory.mktemp("extending"), sys.path.copy()
    blocks = re.findall(r"```(\w+)\n(.*?) *```", PAGE.read_text("utf-8"), re.DOTALL)
    with contextlib.chdir(directory):
        for language, indented in blocks:
            text = textwrap.dedent(indented)
            if language == "sh":
                for line in text.splitlines():
                    run_cli(*shlex.split(line)[1:])
                    unload_extensions()
            elif text.startswith("# "):
                Path(text.split()[1]).write_text(text)
            else:
                exec(text, {})
    yield directory
    sys.path[:] = search_path


@pytest.fixture(autouse=True)
def _isolate(page_directory, monkeypatch):
    monkeypatch.chdir(page_directory)
    unload_extensions()
    yield
    unload_extensions()


def test_backbone_learns_and_new_head_keeps_the_trunk():
    assert json.loads(Path("output/tiny/validation.json").read_text())[-1]["f1"] > 50
    assert any(row["status"] == "ok" for row in read_rows(Path("masks/irises.csv")))
    first, second = (read_run_checkpoint(f"output/{n}")[0]["model"] for n in ("tiny", "dilated"))
    trunk = [name for name in first if name.startswith("backbone.bottom_up.")]
    assert first[trunk[0]].shape[0] == 24
    assert all(first[name].equal(second[name]) for name in trunk)
    assert "roi_heads.mask_head.network.0.weight" in second.keys() - first.keys()


@pytest.mark.parametrize(
    "command",
    [
        "train --config-file output/tiny/config.yaml --eval-only",
        "train --config-file output/tiny/config.yaml --resume",
        "export output/tiny -o exported.onnx",
        "experiment heads.yaml --dry-run",
    ],
    ids=lambda command: command.split()[-1],
)
def test_command_needs_the_import_and_names_the_option(command):
    assert "with --import" in run_cli(*command.split(), ok=False).output
    run_cli(*command.split(), *IMPORTS)


def test_retune_needs_the_import(monkeypatch):
    monkeypatch.setattr(retune, "_RENDERED_EYE_COUNT", 2)
    monkeypatch.setattr(RenderedEyes.__init__, "__defaults__", (range(2),))
    command = ("retune", "eyes", "--model=output/dilated", "-o", "retuned.onnx", "--steps=1")
    assert "with --import" in run_cli(*command, ok=False).output
    # The exit status depends on whether one step happens to help.
    result = CliRunner().invoke(main, [*command, *IMPORTS], catch_exceptions=False)
    assert "this sensor: F1 before" in result.stdout


def test_spawned_processes_import_the_module():
    overrides = ("SOLVER.MAX_ITER", 2, "TEST.MAX_VAL_IMAGES", 2, "OUTPUT_DIR", "output/ddp")
    run_cli("train", "--import=tiny", "--config-file=tiny.yaml", "--num-gpus=2", *overrides)
    assert Path("output/ddp/model.onnx").is_file()


def test_checkpoint_keeps_its_keys_after_a_plain_import():
    __import__("tiny")
    assert restore_model("output/tiny")[0].backbone.bottom_up.width == 24


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"SOLVER.STAGES": ["heads", "res4+"]}, "SOLVER.STAGES"),
        ({"MODEL.BACKBONE.FREEZE_AT": 2}, "FREEZE_AT is 2"),
        ({"MODEL.RPN.IN_FEATURES": ["p5", "p6"]}, "p5"),
        ({"MODEL.ROI_BOX_HEAD.NAME": "Typo"}, "MODEL.ROI_BOX_HEAD.NAME is Typo"),
        ({"MODEL.WEIGHTS": "output/dilated"}, "MODEL.REINITIALIZE"),
        ({"MODEL.WEIGHTS": "output/tiny", "MODEL.REINITIALIZE": "roi_heads.mask"}, "mask_head"),
        ({"MODEL.REINITIALIZE": "roi_heads"}, "no effect while MODEL.WEIGHTS"),
    ],
)
def test_invalid_model_is_refused_before_training(tmp_path, settings, cause):
    plan = {"models": {"m": {"config": "tiny.yaml", "settings": settings}}}
    (tmp_path / "plan.yaml").write_text(json.dumps(plan | {"train": ["eyes"], "test": ["eyes"]}))
    arguments = ("experiment", tmp_path / "plan.yaml", *IMPORTS, "-o", tmp_path / "output")
    assert cause in run_cli(*arguments, "--dry-run", ok=False).stdout
    assert cause in run_cli(*arguments, ok=False).output
    assert not (tmp_path / "output").exists()


def test_backbone_without_fpn_runs_and_shape_mismatch_is_refused(monkeypatch):
    tiny = import_extension("tiny.py")
    monkeypatch.setitem(BACKBONE_REGISTRY._obj_map, "plain", lambda cfg, shape: tiny.Tiny(16))
    levels = {"MODEL.RPN.IN_FEATURES": ["s3", "s4"], "MODEL.ROI_HEADS.IN_FEATURES": ["s3"]}
    cfg = load_config("tiny.yaml", levels | {"MODEL.BACKBONE.NAME": "plain"})
    check_model(cfg)
    assert create_model(cfg).frozen_modules == {"heads": ["backbone"], "all": []}
    shapes = tiny.Tiny(8).output_shape()
    monkeypatch.setattr(tiny.Tiny, "output_shape", lambda self: shapes)
    with pytest.raises(IrisError, match="fails on a test image"):
        check_model(cfg)


def test_trunk_state_dict_initializes_the_backbone(tmp_path):
    trunk = import_extension("tiny.py").Tiny(24).state_dict()
    torch.save(trunk, tmp_path / "trunk.pth")
    cfg = load_config("tiny.yaml", {"MODEL.WEIGHTS": tmp_path / "trunk.pth"})
    model = create_model(cfg)
    load_initial_weights(model, cfg)
    torch.testing.assert_close(model.backbone.bottom_up.state_dict(), trunk)


def test_edited_component_changes_only_the_cells_that_use_it():
    def list_cells():
        return run_cli("experiment", "heads.yaml", *IMPORTS, "--dry-run").stdout.splitlines()

    stock, dilated = list_cells()
    with Path("dilated_head.py").open("a") as file:
        file.write("EDITED = True\n")
    assert list_cells()[0] == stock and list_cells()[1] != dilated


@pytest.mark.parametrize(
    ("source", "cause"),
    [("missing.py", "no such file"), ("missing", "No module named"), ("json.py", "rename")],
)
def test_bad_import_is_refused(source, cause):
    Path("json.py").touch()
    try:
        assert cause in run_cli("export", "output/tiny", "--import", source, ok=False).output
    finally:
        Path("json.py").unlink()
