import json
import runpy

import pytest
from click.testing import CliRunner

from irisrcnn import IrisError
from tests.experiments.test_experiments import ROOT, get_small_settings, write_plan

TOOL = runpy.run_path(str(ROOT / "tools/rerun_cells.py"))


def make_results(*models, images=9):
    cells = [{"model": model, "scores": {"set": {"images": images}}} for model in models]
    pairs = [{"models": [a, b]} for a in models for b in models if a < b]
    return {"cells": cells, "costs": dict.fromkeys(models, "stored"), "differences": pairs}


def test_differences_between_stored_and_new_cells_are_dropped():
    merged = TOOL["merge_cells"](make_results(*"abcd"), make_results(*"bd"), list("abcd"))
    assert [cell["model"] for cell in merged["cells"]] == list("abcd")
    assert [pair["models"] for pair in merged["differences"]] == [["a", "c"], ["b", "d"]]
    assert list(merged["costs"]) == ["a", "c"]
    with pytest.raises(IrisError, match="test sets"):
        TOOL["merge_cells"](make_results(*"ab"), make_results("b", images=8), list("ab"))


def test_one_model_is_trained_and_later_timed(tmp_path, eyes):
    models = {name: {"config": "fcn"} for name in "ab"}
    fields = {
        "models": models,
        "settings": get_small_settings("fcn"),
        "train": [str(eyes)],
        "test": [str(eyes)],
    }
    plan, file = write_plan(tmp_path / "plan.yaml", **fields), tmp_path / "stored.json"
    stored = make_results(*"ab")
    stored["cells"][1] |= {"trained_on": str(eyes), "fold": 0, "folder": "gone"}
    stored["cells"][1]["scores"] = {str(eyes): {"images": 3}}
    file.write_text(json.dumps(stored))

    def rerun_tool(*options):
        arguments = map(str, (plan, "a", "-o", tmp_path, "--results", file, *options))
        result = CliRunner().invoke(TOOL["main"], list(arguments), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(file.read_text())

    trained = rerun_tool()
    assert trained["cells"][0]["steps"] == 3 and trained["cells"][1] == stored["cells"][1]
    assert (trained["costs"], trained["differences"]) == ({"b": "stored"}, [])
    timed = rerun_tool("--costs")
    assert timed["cells"] == trained["cells"] and list(timed["costs"]) == ["a", "b"]
    assert timed["costs"]["a"]["parameters"] == 74_593
