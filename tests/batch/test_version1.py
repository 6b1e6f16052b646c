"""Release 0.1.0's output directories carry on.

The zip holds rendered eyes, and what that release made of them in four runs with --coco: of in/;
of a.png and clip.mp4 with --overlay; of fixed.png after its mask was corrected, which failed; and
of more/, whose c.bmp took the mask of c.png. It has been moved since.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.batch.helpers import read_coco_masks, read_results, read_statuses, shift_mask
from tests.helpers import load_image, read_rows, run_cli, save_image


@pytest.fixture(autouse=True)
def unpack_fixture(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("written_by_0.1.0.zip"), tmp_path)
    (tmp_path / "in/broken.png").unlink()


def test_results_are_recomputed_and_corrections_kept(tmp_path, out):
    corrected = shift_mask(out / "masks/left/b.png")
    before = read_results(out)
    done = run_cli("segment", tmp_path / "in", tmp_path / "more", "-o", out)
    assert "6 segmented" in done.output and done.stderr == ""
    after = read_results(out)
    assert before.keys() <= after.keys()
    for name in map(Path, ("masks/left/b.png", "masks/fixed.png")):
        assert after[name] == before[name]
    rows = [row for row in read_rows(out / "irises.csv") if row["input"] != "broken.png"]
    assert {row["status"] for row in rows} == {"ok"}
    masks = {row["input"]: row["mask"] for row in rows}
    assert (masks["c.bmp"], masks["c.png"]) == ("masks/c.png", "masks/c.png.png")
    assert {r["input"] for r in rows if r["model"] == "corrected"} == {"fixed.png", "left/b.png"}
    assert len(read_coco_masks(out)) == 8 and any(
        np.array_equal(corrected, m) for m in read_coco_masks(out)
    )
    assert "6 reused" in run_cli("segment", tmp_path / "in", tmp_path / "more", "-o", out).output


def test_results_of_other_inputs_are_kept_as_stale(tmp_path, out):
    before, rows = read_results(out), read_rows(out / "irises.csv")
    run_cli(
        "segment",
        save_image(tmp_path / "new.png", load_image(tmp_path / "in/a.png")[:, 1:]),
        "-o",
        out,
    )
    changed = {str(name) for name, _ in before.items() - read_results(out).items()}
    assert changed <= {"irises.csv", "coco.json"}
    now = {(row["input"], row["frame"]): row for row in read_rows(out / "irises.csv")}
    for row in (row for row in rows if row["status"] == "ok"):
        stale = {"status": "stale", "message": "segmented by irisrcnn 0.1.0; segment it again"}
        assert (row | stale).items() <= now[row["input"], row["frame"]].items()


def test_edited_tables_are_kept(tmp_path, out):
    table, coco = out / "irises.csv", out / "coco.json"
    table.write_bytes(b"".join(table.read_bytes().splitlines(keepends=True)[:-1]))
    document = json.loads(coco.read_text())
    coco.write_text(json.dumps(document | {"annotations": document["annotations"][1:]}) + "\n")
    edited = table.read_bytes(), coco.read_bytes()
    run_cli("segment", tmp_path / "in", "-o", out)
    assert (table.read_bytes(), coco.read_bytes()) == edited
    assert ("a.png", "ok") in read_statuses(out, "irises.new.csv") and (
        out / "coco.new.json"
    ).exists()
