"""What a rerun makes of files that the user has changed."""

import csv
import json
import shutil

import numpy as np
import pytest

from irisrcnn import Iris
from irisrcnn.batch.processing import assign_ids
from irisrcnn.core.video import read_frames
from tests.batch.helpers import read_coco_masks, read_statuses, shift_mask
from tests.helpers import load_image, read_directory, read_rows, run_cli, save_image, write_video


@pytest.fixture
def image(tmp_path, out, eye):
    """An input with results in `out`."""
    path = save_image(tmp_path / "in/a.png", eye.image)
    run_cli("segment", path, "-o", out, "--coco", "--overlay", "--normalize")
    return path


def test_a_corrected_mask_overrides_every_model(tmp_path, out, eye, image):
    overlay = (out / "overlays/a.png").read_bytes()
    expected = np.roll(eye.mask, 9, axis=1)
    file = save_image(out / "masks/a.png", expected).read_bytes()
    other = save_image(tmp_path / "b.png", eye.image[:, 20:])
    assert "1 corrected" in run_cli("segment", other, "-o", out).output
    for arguments in ([image], [image, "--model=fcn"], [other]):
        run_cli("segment", *arguments, "-o", out)
        (row,) = (row for row in read_rows(out / "irises.csv") if row["input"] == "a.png")
        assert (row["status"], row["model"], row["mask"]) == ("ok", "corrected", "masks/a.png")
        assert int(row["area"]) == expected.sum()
        assert float(row["pupil_x"]) == pytest.approx(eye.pupil.center[0] + 9, abs=1)
        assert np.array_equal(read_coco_masks(out), [expected])
        assert (out / "masks/a.png").read_bytes() == file
    assert (out / "overlays/a.png").read_bytes() != overlay


def test_a_mask_from_another_run_is_a_correction_too(tmp_path, out, image):
    run_cli("segment", image, "-o", tmp_path / "fcn", "--model=fcn")
    shutil.copy(tmp_path / "fcn/masks/a.png", out / "masks")
    assert "1 corrected" in run_cli("segment", image, "-o", out).output
    assert read_directory(out / "masks") == read_directory(tmp_path / "fcn/masks")


def test_an_erased_mask_means_no_iris_and_a_deleted_one_is_redone(out, image):
    before = read_directory(out / "masks")
    save_image(out / "masks/a.png", np.zeros((240, 320), bool))
    run_cli("segment", image, "-o", out)
    assert read_statuses(out) == [("a.png", "no_iris")] and not read_coco_masks(out)[0].any()
    (out / "masks/a.png").unlink()
    run_cli("segment", image, "-o", out)
    assert read_statuses(out) == [("a.png", "ok")] and read_directory(out / "masks") == before


@pytest.mark.parametrize("options", [[], ["--model=fcn"]])
def test_an_unusable_correction_is_named_and_kept(out, eye, image, options):
    file = save_image(out / "masks/a.png", eye.mask[::2, ::2]).read_bytes()
    for _ in range(2):
        assert "160x120" in run_cli("segment", image, "-o", out, *options, ok=False).stderr
        assert {status for _, status in read_statuses(out)} == {"error"}
    assert (out / "masks/a.png").read_bytes() == file
    save_image(out / "masks/a.png", eye.mask)
    run_cli("segment", image, "-o", out, *options)
    assert np.array_equal(read_coco_masks(out), [eye.mask])


def test_a_correction_stays_with_the_content_it_was_made_for(out, eye, image):
    corrected = shift_mask(out / "masks/a.png")
    save_image(image, eye.image[::-1])
    for _ in range(2):
        run_cli("segment", image, "-o", out, "--coco")
        new, old = read_rows(out / "irises.csv")
        assert (new["status"], new["mask"]) == ("ok", "masks/a~2.png")
        assert (old["status"], old["mask"]) == ("stale", "masks/a.png")
        assert np.array_equal(read_coco_masks(out), [load_image(out / new["mask"]) > 0])
    save_image(image, eye.image)
    run_cli("segment", image, "-o", out)
    assert np.array_equal(read_coco_masks(out), [corrected])


@pytest.mark.parametrize("options", [[], ["--overlay"]])
def test_one_corrected_frame_changes_only_itself(tmp_path, out, eye, options):
    clip = write_video(tmp_path / "clip.mp4", [np.hstack([eye.image] * 2)] * 6)
    command = ("segment", clip, "-o", out, "--coco", *options)
    run_cli(*command)
    rows, path = read_rows(out / "irises.csv"), out / "masks/clip/000003.png"
    overlays = read_directory(out / "overlays")
    right_eye = np.hstack([np.zeros_like(eye.mask), eye.mask])
    save_image(path, right_eye)
    masks = read_directory(out / "masks")
    for _ in range(2):
        run_cli(*command)
        now = read_rows(out / "irises.csv")
        assert [r for r in now if r["frame"] != "3"] == [r for r in rows if r["frame"] != "3"]
        (row,) = (row for row in now if row["frame"] == "3")
        assert (row["iris"], row["time"], int(row["area"])) == ("1", "0.12", eye.mask.sum())
        assert read_directory(out / "masks") == masks and np.array_equal(
            read_coco_masks(out)[3], right_eye
        )
    if options:
        assert read_directory(out / "overlays") != overlays
        assert len(list(read_frames(out / "overlays/clip.mp4"))) == 6


def test_an_edited_overlay_stays(out, image):
    file = save_image(out / "overlays/a.png", load_image(out / "overlays/a.png")[::-1]).read_bytes()
    assert "1 reused" in run_cli("segment", image, "-o", out).output
    assert "was edited" in run_cli("segment", image, "-o", out, "--model=fcn").stderr
    assert (out / "overlays/a.png").read_bytes() == file


def test_edited_tables_stay_and_the_current_ones_go_beside_them(out, eye, image):
    table, coco = out / "irises.csv", out / "coco.json"
    table.write_bytes(table.read_bytes().replace(b",ok,", b",blurred,"))
    coco.write_text(json.dumps(json.loads(coco.read_text()) | {"annotations": []}))
    edited = table.read_bytes(), coco.read_bytes()
    save_image(image.with_name("b.png"), eye.image[:, 20:])
    command = ("segment", image.parent, "-o", out, "--coco")
    for _ in range(2):
        stderr = run_cli(*command).stderr
        assert "irises.new.csv" in stderr and "coco.new.json" in stderr
        assert (table.read_bytes(), coco.read_bytes()) == edited
        assert read_statuses(out, "irises.new.csv") == [("a.png", "ok"), ("b.png", "ok")]
        assert len(json.loads((out / "coco.new.json").read_text())["images"]) == 2

    (out / "irises.new.csv").write_text("my notes")
    assert "irises.new2.csv" in run_cli(*command).stderr
    table.unlink()
    (out / "coco.new.json").replace(coco)
    assert run_cli(*command).stderr == ""
    names = sorted(path.name for path in out.glob("[!.]*.*"))
    assert names == ["coco.json", "irises.csv", "irises.new.csv"]


@pytest.mark.parametrize(("delimiter", "point"), [(",", "."), (";", ",")])
def test_a_table_that_was_only_saved_again_is_not_an_edit(out, eye, image, delimiter, point):
    def format_like_spreadsheet(cell):
        is_number = cell.replace(".", "").isdecimal()
        return f"{float(cell):.15g}".replace(".", point) if is_number else cell

    rows = read_rows(out / "irises.csv")
    with (out / "irises.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerows(
            [rows[0], *(map(format_like_spreadsheet, row.values()) for row in rows), []]
        )
    assert (
        run_cli("segment", save_image(image.with_name("b.png"), eye.image), "-o", out).stderr == ""
    )
    assert read_statuses(out) == [("b.png", "ok"), ("a.png", "ok")]


def test_corrected_irises_take_the_ids_of_least_total_distance():
    grey, patch = np.zeros((1, 300), np.uint8), np.ones((1, 1), bool)
    irises = [Iris.from_mask(1, x, 0, patch, grey) for x in (60, 150, 290)]
    # The nearest pair is the first iris and id 1, which would send the second iris to id 0.
    assign_ids(irises, {0: (0, 0), 1: (100, 0)})
    assert [iris.id for iris in irises] == [0, 1, 2]
