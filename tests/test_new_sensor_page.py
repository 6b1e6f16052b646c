import json
import re
import shlex
from pathlib import Path

import pytest

from tests.helpers import run_cli

PAGE = Path(__file__).parents[1] / "docs/new-sensor.md"
STEPS = ["render", "render", "draft", "retune", "evaluate"]


@pytest.mark.torch
def test_the_commands_run_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    commands = [shlex.split(line) for block in blocks for line in block.strip().splitlines()]
    assert [command[1] for command in commands] == STEPS
    for program, *arguments in commands:
        assert program == "irisrcnn"
        run_cli(*arguments)

    assert len(list(Path("draft/images").glob("*.png"))) == 20
    results = json.loads(Path("report/results.json").read_bytes())
    assert all(difference["interval"] for difference in results["differences"])
    assert len(results["cells"]) == 2 and results["differences"]
    for name in ("tables.md", "tables.tex", "report.html"):
        assert "my.onnx" in Path("report", name).read_text("utf-8")
