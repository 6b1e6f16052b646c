"""The output directories of release 0.2.0 remain usable.

The zip holds two rendered eyes, and that release's results from two runs with --coco. coco.json was
edited between the runs, so the second one wrote coco.new.json.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.batch.helpers import read_statuses
from tests.helpers import run_cli


@pytest.mark.parametrize("table", ["irises.csv", "irises.new.csv"])
def test_only_unedited_tables_are_replaced(tmp_path, out, table):
    shutil.unpack_archive(Path(__file__).with_name("written_by_0.2.0.zip"), tmp_path)
    edited_paths = [out / "coco.json"]
    if table != "irises.csv":
        edited_paths.append(out / "irises.csv")
        edited_paths[-1].write_text(edited_paths[-1].read_text().replace("a.png", "mine.png"))
    edited_contents = [path.read_bytes() for path in edited_paths]
    shutil.copy(tmp_path / "in/a.png", tmp_path / "in/c.png")

    run_cli("segment", tmp_path / "in", "-o", out, "--coco")

    assert [path.read_bytes() for path in edited_paths] == edited_contents
    assert [name for name, _ in read_statuses(out, table)] == ["a.png", "b.png", "c.png"]
    assert len(json.loads((out / "coco.new.json").read_text())["images"]) == 3
    tables = {path.name for path in out.glob("[!.]*.*")}
    assert tables == {"irises.csv", table, "coco.json", "coco.new.json"}
