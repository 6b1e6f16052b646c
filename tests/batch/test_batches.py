import errno
import json
import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from irisrcnn import Iris, Segmentation, Segmenter
from irisrcnn.core.video import Frame
from irisrcnn.data.datasets import load_dataset
from irisrcnn.eye.table import COLUMNS
from irisrcnn.models.info import ModelInfo
from irisrcnn.synthesis.rendering import render_eye
from tests.batch.helpers import read_results, run_in_child
from tests.helpers import (
    load_image,
    read_directory,
    read_rows,
    run_cli,
    save_image,
    start_cli,
    wait_until,
)


def test_outputs_have_the_documented_names(tmp_path, out, eye, segmenter):
    save_image(tmp_path / "in/left/open.jpg", eye.image)
    save_image(tmp_path / "in/=1+1.png", render_eye(5, closed=True).image)
    run_cli("segment", tmp_path / "in", "-o", out, "--overlay", "--normalize", "--coco")

    closed_row, open_row = read_rows(out / "irises.csv")
    assert (closed_row["input"], closed_row["status"], closed_row["score"]) == (
        "'=1+1.png",
        "no_iris",
        "",
    )
    assert (open_row["status"], open_row["mask"]) == ("ok", "masks/left/open.png")
    assert float(open_row["pupil_x"]) == pytest.approx(eye.pupil.center[0], abs=1)
    expected = segmenter.segment(tmp_path / "in/left/open.jpg").mask
    assert np.array_equal(load_image(out / "masks/left/open.png"), expected * np.uint8(255))
    assert not load_image(out / "masks/=1+1.png").any()
    assert load_image(out / "overlays/left/open.png").shape == (240, 320, 3)
    assert load_image(out / "normalized/left/open.0.valid.png").shape == (64, 512)
    assert np.array_equal(load_dataset(out / "coco.json").samples[1].read_mask(), expected)


def test_the_docs_name_every_column():
    text = (Path(__file__).parents[2] / "docs/segmenting.md").read_text("utf-8")
    assert [column for column in COLUMNS if f"`{column}`" not in text] == []


def test_inputs_with_conflicting_stems_get_distinct_outputs(tmp_path, out, eye):
    for name in ("x/a.png", "x/a.jpg", "x/a.png.bmp", "x/same.png", "y/same.png"):
        save_image(tmp_path / name, eye.image)
    run_cli("segment", tmp_path / "x", tmp_path / "y", tmp_path / "x/a.png", "-o", out)
    names = {"a.png.png", "a.jpg.png", "a.png.bmp.png", "x/same.png", "y/same.png"}
    assert set(map(str, read_directory(out / "masks"))) == names


def test_broken_files_are_reported_and_the_run_continues(tmp_path, out, eye):
    content = save_image(tmp_path / "in/good.jpg", eye.image).read_bytes()
    (tmp_path / "in/cut.jpg").write_bytes(content[: len(content) // 2])
    (tmp_path / "in/empty.png").touch()
    (tmp_path / "in/text.mp4").write_text("#EXTM3U")
    for _ in range(2):
        result = run_cli("segment", tmp_path / "in", tmp_path / "absent.png", "-o", out, ok=False)
        read_statuses = {row["input"]: row["status"] for row in read_rows(out / "irises.csv")}
        broken = ("cut.jpg", "empty.png", "text.mp4", "absent.png")
        assert read_statuses == {"good.jpg": "ok"} | dict.fromkeys(broken, "error")
        assert len(result.stderr.splitlines()) == 4 and all(
            name in result.stderr for name in broken
        )
    assert list(read_directory(out / "masks")) == [Path("good.png")]


def test_files_that_are_neither_images_nor_videos_are_counted(tmp_path, out, eye):
    save_image(tmp_path / "in/a.png", eye.image)
    save_image(tmp_path / "in/scan", eye.image, format="PNG")
    for name in ("a.txt", "notes.csv"):
        (tmp_path / "in" / name).write_text("left eye")
    output = run_cli("segment", tmp_path / "in", "-o", out).output
    assert "2 segmented, 0 reused, 0 failed, 2 skipped" in output
    assert set(map(str, read_directory(out / "masks"))) == {"a.png", "scan.png"}


@pytest.mark.parametrize("name", ["stack.tif", "moving.png"])
def test_a_stack_is_a_sequence_under_any_name(tmp_path, out, eye, name):
    pages = [Image.fromarray(np.roll(eye.image, step, axis=1)) for step in range(3)]
    pages[0].save(tmp_path / name, save_all=True, append_images=pages[1:])
    assert "1 segmented" in run_cli("segment", tmp_path / name, "-o", out).output
    assert [row["frame"] for row in read_rows(out / "irises.csv")] == ["0", "1", "2"]
    assert "1 reused" in run_cli("segment", tmp_path / name, "-o", out).output
    assert (
        len(read_directory(out / "masks" / Path(name).stem))
        == len(read_directory(out / "masks"))
        == 3
    )


def test_unreadable_or_unusual_paths_do_not_stop_the_run(tmp_path, out, eye, monkeypatch):
    directory, long = tmp_path / "in", "é" * 123
    for name in ("a.png", "locked/b.png", f"{long}.png", f"{long}1.png", "z.png"):
        save_image(directory / name, eye.image)
    save_image(directory / "line.png", np.zeros((1, 1_000_001), np.uint8))
    (directory / "dangling.png").symlink_to("nowhere")
    os.mkfifo(directory / "pipe.png")

    def scandir(path, real=os.scandir):
        # Permissions do not stop root.
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    for done in ("segmented", "reused"):
        output = run_cli("segment", directory, "-o", out, "--normalize", ok=False).output
        read_statuses = {row["input"]: row["status"] for row in read_rows(out / "irises.csv")}
        assert read_statuses.pop("line.png") == "error" and "line.png: a side of over" in output
        good = dict.fromkeys(["a.png", f"{long}.png", f"{long}1.png", "z.png"], "ok")
        assert read_statuses == good | dict.fromkeys(
            ["in/locked", "dangling.png", "pipe.png"], "error"
        )
        assert "locked: Permission denied" in output and f"0 {done}" not in output
    assert (out / f"masks/{long}.png").exists() and len(read_directory(out / "normalized")) == 8


@pytest.fixture
def with_labels(monkeypatch):
    """The model gives labels and confidences that are known."""
    labels = np.arange(240 * 320, dtype=np.uint8).reshape(240, 320) % 4
    monkeypatch.setattr(ModelInfo, "gives_labels", True)
    monkeypatch.setattr(Segmentation, "labels", labels)
    monkeypatch.setattr(Iris, "pupil_confidence", 0.25)
    monkeypatch.setattr(Iris, "limbus_confidence", 0.75)
    return labels


def test_labels_are_refused_up_front_for_a_model_without_them(tmp_path, out, eye):
    image = save_image(tmp_path / "a.png", eye.image)
    output = run_cli("segment", image, "-o", out, "--labels", "--model=fcn", ok=False).output
    assert "--labels" in output and not out.exists()


def test_labels_are_palette_images_that_outlast_their_model(
    tmp_path, out, eye, with_labels, monkeypatch
):
    command = ("segment", save_image(tmp_path / "a.png", eye.image), "-o", out)
    run_cli(*command, "--labels")
    (row,) = read_rows(out / "irises.csv")
    assert (row["pupil_confidence"], row["limbus_confidence"]) == ("0.25", "0.75")
    monkeypatch.undo()
    save_image(out / "masks/a.png", eye.mask)
    for options in ([], ["--model=fcn"]):
        run_cli(*command, *options)
        with Image.open(out / "labels/a.png") as image:
            assert image.mode == "P" and np.array_equal(image, with_labels)


def test_a_foreign_labels_directory_is_never_claimed(tmp_path, eye, with_labels):
    save_image(tmp_path / "labels/a.png", eye.image)
    for _ in range(2):
        run_cli("segment", tmp_path, "-o", tmp_path)
        assert [row["input"] for row in read_rows(tmp_path / "irises.csv")] == ["labels/a.png"]
    image = save_image(tmp_path / "a.png", eye.image)
    assert (
        "choose another" in run_cli("segment", image, "-o", tmp_path, "--labels", ok=False).output
    )


def test_a_missing_ellipse_has_its_reason(tmp_path, out, eye):
    image = save_image(tmp_path / "a.png", eye.image)
    run_cli("segment", image, "-o", out)
    save_image(out / "masks/a.png", np.pad(np.ones((3, 40), bool), ((100, 137), (100, 180))))
    run_cli("segment", image, "-o", out)
    (row,) = read_rows(out / "irises.csv")
    assert (row["status"], row["pupil_x"]) == ("ok", "") and "no pupil" in row["message"]


def test_no_masks_writes_only_the_table(tmp_path, out, eye):
    image = save_image(tmp_path / "a.png", eye.image)
    run_cli("segment", image, "-o", out, "--no-masks")
    (alone,) = read_rows(out / "irises.csv")
    assert list(read_results(out)) == [Path("irises.csv")]
    run_cli("segment", image, "-o", out)
    assert read_rows(out / "irises.csv") == [alone | {"mask": "masks/a.png"}] and not alone["mask"]
    assert "1 reused" in run_cli("segment", image, "-o", out, "--no-masks").output
    assert (out / "masks/a.png").exists()


def test_ground_truth_is_never_overwritten(tmp_path, eyes):
    copy = shutil.copytree(eyes, tmp_path / "set")
    assert "choose another" in run_cli("segment", copy / "images", "-o", copy, ok=False).output
    assert read_directory(copy) == read_directory(eyes)


def test_outputs_are_never_read_back(tmp_path, eye):
    save_image(tmp_path / "a.png", eye.image)
    for directory in (tmp_path / "first", tmp_path / "second", tmp_path, tmp_path):
        run_cli("segment", tmp_path, "-o", directory, "--overlay")
        assert [row["input"] for row in read_rows(directory / "irises.csv")] == ["a.png"]
    run_cli("segment", tmp_path / "masks/a.png", "-o", tmp_path, ok=False)


def test_shards_complete_one_output_directory(tmp_path, out, eyes):
    command = ("segment", eyes / "images", "--coco", "-o")
    shards = [start_cli(*command, out, f"--shard={index}/3") for index in range(3)]
    assert [shard.wait() for shard in shards] == [0, 0, 0]
    run_cli(*command, tmp_path / "whole")
    assert read_results(out) == read_results(tmp_path / "whole")
    assert len(json.loads((out / "coco.json").read_text())["images"]) == 30


@pytest.mark.parametrize("variant", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_finishes_an_interrupted_job(tmp_path, out, eyes, variant):
    for copy in range(4):
        shutil.copytree(eyes / "images", tmp_path / f"in/{copy}")
    process = start_cli(
        *("segment", tmp_path / "in", "-o", out),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_until(lambda: len(list(out.glob(".irisrcnn/*.jsonl"))) > 3)
    process.send_signal(variant)
    assert b"Traceback" not in process.communicate()[1] and process.returncode != 0
    assert " 0 reused" not in run_cli("segment", tmp_path / "in", "-o", out, "--workers=1").output
    run_cli("segment", tmp_path / "in", "-o", tmp_path / "whole", "--workers=1")
    assert read_results(out) == read_results(tmp_path / "whole")


def test_a_full_disk_is_one_line_and_loses_nothing(tmp_path, out, eyes):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    command = ("segment", *sorted((eyes / "images").iterdir())[:3], "--overlay", "-o")
    run_cli(*command[:-2], "-o", out)
    before = read_results(out)
    process = start_cli(*command, out, stderr=subprocess.PIPE, preexec_fn=limit_file_size)
    (line,) = process.communicate()[1].decode().splitlines()
    assert "overlays" in line and "same command" in line and process.returncode == 1
    assert read_results(out) == before
    run_cli(*command, out)
    run_cli(*command, tmp_path / "whole")
    assert read_results(out) == read_results(tmp_path / "whole")


def test_runs_at_the_same_time_keep_each_others_results(tmp_path, out, eyes):
    first = shutil.copytree(eyes / "images", tmp_path / "day1")
    for path in first.iterdir():
        save_image(tmp_path / "day2" / path.name, load_image(path)[:, 8:])
    commands = [("day1", "--coco"), ("day1", "--overlay"), ("day2", "--coco")]
    runs = [start_cli("segment", tmp_path / day, "-o", out, option) for day, option in commands]
    assert [process.wait() for process in runs] == [0, 0, 0]
    masks = {row["mask"] for row in read_rows(out / "irises.csv")}
    assert sorted(load_image(out / mask).shape[1] for mask in masks) == [120] * 30 + [128] * 30
    assert len(load_dataset(out / "coco.json").samples) == 60
    assert len(read_directory(out / "overlays")) == 30
    assert "30 reused" in run_cli("segment", first, "-o", out, "--overlay", "--coco").output


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_killed_cameras_frames_are_kept(tmp_path, out, eye, monkeypatch):
    def read_camera(source, max_frames):
        yield from (Frame(number, number / 30, eye.image) for number in range(9))
        os._exit(0)

    monkeypatch.setattr("irisrcnn.batch.processing.read_frames", read_camera)
    run_in_child(lambda: run_cli("segment", "camera:0", "-o", out, "--workers=1"))
    run_cli("segment", save_image(tmp_path / "a.png", eye.image), "-o", out)
    frames = [row for row in read_rows(out / "irises.csv") if row["frame"]]
    assert len(frames) > 5 and all(load_image(out / row["mask"]).any() for row in frames)


def test_forked_workers_start_from_a_single_thread(out, eyes, tmp_path):
    for copy in range(2):
        shutil.copytree(eyes / "images", tmp_path / f"in/{copy}")
    arguments = "segment", tmp_path / "in", "-o", out, "--workers=2"
    process = start_cli(*arguments, env={"PYTHONWARNINGS": "always"}, stderr=subprocess.PIPE)
    assert b"Warning" not in process.communicate()[1] and process.returncode == 0
    assert len(read_directory(out / "masks")) == 60


def test_an_accelerator_gets_only_the_pending_images_in_one_batched_call(
    tmp_path, out, eyes, monkeypatch
):
    directory = tmp_path / "in"
    directory.mkdir()
    paths = [shutil.copy(path, directory) for path in sorted((eyes / "images").iterdir())[:5]]
    (directory / "1_0_broken.png").write_text("not an image")
    run_cli("segment", directory, "-o", tmp_path / "cpu", ok=False)
    run_cli("segment", directory / Path(paths[1]).name, "-o", out)
    batches, single_calls = [], []
    segment, segment_many = Segmenter.segment, Segmenter.segment_many

    def record_batch(self, images, **options):
        batches.append(list(images))
        yield from list(segment_many(self, batches[-1], **options))

    def record_call(self, image):
        single_calls.append(Path(image).name)
        return segment(self, image)

    monkeypatch.setattr(Segmenter, "device", "cuda")
    monkeypatch.setattr(Segmenter, "segment_many", record_batch)
    monkeypatch.setattr(Segmenter, "segment", record_call)
    output = run_cli("segment", directory, "-o", out, ok=False).output
    assert "4 segmented, 1 reused, 1 failed on cuda" in output
    assert [len(batch) for batch in batches] == [5] and single_calls == ["1_0_broken.png"]
    assert read_results(out) == read_results(tmp_path / "cpu")


def test_the_iris_limit_is_reported_in_the_table_and_on_stderr(tmp_path, out, eye, monkeypatch):
    segment = Segmenter.segment
    monkeypatch.setattr(
        Segmenter, "segment", lambda *arguments: replace(segment(*arguments), is_truncated=True)
    )
    image = save_image(tmp_path / "a.png", eye.image)
    for _ in range(2):
        assert "in 1 image or frame, the limit" in run_cli("segment", image, "-o", out).stderr
        (row,) = read_rows(out / "irises.csv")
        assert row["status"] == "ok" and "limit of irises" in row["message"]
