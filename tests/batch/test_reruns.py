import json
import os
import shutil

import av
import numpy as np
import pytest

from irisrcnn.batch import processing
from irisrcnn.core.video import read_frames
from irisrcnn.data.datasets import load_dataset
from tests.batch.helpers import read_coco_masks, read_results, read_statuses, shift_mask
from tests.helpers import load_image, read_directory, read_rows, run_cli, save_image, write_video


def test_only_current_results_are_reused(tmp_path, out, eye):
    directory = tmp_path / "in"
    first, second = (
        save_image(directory / "a.bmp", eye.image),
        save_image(directory / "b.bmp", eye.image),
    )
    run_cli("segment", directory, "-o", out)
    assert "0 segmented, 2 reused" in run_cli("segment", directory, "-o", out).output

    times = first.stat()
    save_image(first, np.zeros_like(eye.image))
    os.utime(first, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "1 segmented, 1 reused" in run_cli("segment", directory, "-o", out).output
    assert not load_image(out / "masks/a.png").any()
    (out / "masks/b.png").unlink()
    assert "1 segmented, 1 reused" in run_cli("segment", directory, "-o", out).output
    assert "2 segmented" in run_cli("segment", directory, "-o", out, "--overlay").output

    overlay = (out / "overlays/b.png").read_bytes()
    assert "1 segmented" in run_cli("segment", second, "-o", out, "--model=fcn").output
    assert dict(read_statuses(out)) == {"b.bmp": "ok", "a.bmp": "stale"}
    assert (out / "overlays/b.png").read_bytes() != overlay


def test_results_outlast_an_input_that_breaks(tmp_path, out, eye):
    image = save_image(tmp_path / "a.png", eye.image)
    run_cli("segment", image, "-o", out)
    (row,), masks = read_rows(out / "irises.csv"), read_directory(out / "masks")
    image.write_text("broken now")
    run_cli("segment", image, "-o", out, ok=False)
    assert read_statuses(out) == [("a.png", "stale"), ("a.png", "error")]
    assert read_rows(out / "irises.csv")[0]["area"] == row["area"]
    assert read_directory(out / "masks") == masks
    save_image(image, eye.image)
    assert "1 reused" in run_cli("segment", image, "-o", out).output
    assert read_rows(out / "irises.csv") == [row]


def test_results_of_another_version_are_not_current(tmp_path, out, eye, monkeypatch):
    first, second = (save_image(tmp_path / name, eye.image) for name in ("a.png", "b.png"))
    run_cli("segment", first, second, "-o", out)
    for module in ("runner", "records"):
        monkeypatch.setattr(f"irisrcnn.batch.{module}.VERSION", "9.0.0")
    assert "1 segmented" in run_cli("segment", first, "-o", out).output
    assert read_statuses(out) == [("a.png", "ok"), ("b.png", "stale")]


@pytest.mark.parametrize(
    ("second", "name", "mask"),
    [("day2/001.png", "day2/001.png", "day2/001.png"), ("day1/001.bmp", "001.bmp", "001.bmp.png")],
)
def test_equally_named_inputs_of_different_runs_are_both_kept(
    tmp_path, out, eye, second, name, mask
):
    inputs = (
        save_image(tmp_path / "day1/001.png", eye.image),
        save_image(tmp_path / second, eye.image[:, 20:]),
    )
    for image in inputs * 2:
        run_cli("segment", image, "-o", out, "--coco")
    actual = [(row["input"], row["status"], row["mask"]) for row in read_rows(out / "irises.csv")]
    assert actual == [(name, "ok", f"masks/{mask}"), ("001.png", "ok", "masks/001.png")]
    widths = [load_image(out / mask).shape[1] for *_, mask in actual]
    assert widths == [mask.shape[1] for mask in read_coco_masks(out)] == [300, 320]


def test_a_directory_cannot_overwrite_the_frames_of_a_video(tmp_path, out, eye):
    run_cli("segment", write_video(tmp_path / "clip.mp4", [eye.image] * 2), "-o", out)
    before = read_directory(out / "masks")
    save_image(tmp_path / "in/clip/000001.png", eye.image[:, 20:])
    run_cli("segment", tmp_path / "in", "-o", out)
    assert before.items() < read_directory(out / "masks").items()


@pytest.mark.parametrize("given", ["drive", "drive/a.png"])
def test_an_unplugged_drive_loses_no_results(tmp_path, out, eye, given):
    save_image(tmp_path / "drive/a.png", eye.image)
    command = ("segment", tmp_path / given, "-o", out, "--coco", "--overlay")
    run_cli(*command)
    before, (row,) = read_results(out), read_rows(out / "irises.csv")
    (tmp_path / "drive").rename(tmp_path / "away")
    assert "No such file" in run_cli(*command, ok=False).stderr
    assert [name.name for name, _ in before.items() - read_results(out).items()] == ["irises.csv"]
    assert read_rows(out / "irises.csv")[0] == row
    (tmp_path / "away").rename(tmp_path / "drive")
    assert "1 reused" in run_cli(*command).output and read_results(out) == before


def test_a_removed_input_keeps_its_results_and_coco_loads(tmp_path, out, eye):
    gone = save_image(tmp_path / "in/a.png", eye.image)
    save_image(tmp_path / "in/b.png", eye.image[:, 20:])
    run_cli("segment", tmp_path / "in", "-o", out, "--coco")
    gone.unlink()
    assert "set_aside" in run_cli("segment", tmp_path / "in", "-o", out).stderr
    assert (
        read_statuses(out) == [("b.png", "ok"), ("a.png", "ok")] and len(read_coco_masks(out)) == 1
    )
    (aside,) = json.loads((out / "coco.json").read_text())["set_aside"]
    assert aside["annotations"][0]["area"] == np.count_nonzero(load_image(out / "masks/a.png"))


def test_later_options_only_add(tmp_path, out, eye):
    directory = save_image(tmp_path / "in/a.png", eye.image).parent
    write_video(directory / "clip.mp4", [eye.image] * 4)
    before = set()
    for option in ("--max-frames=3", "--overlay", "--coco", "--normalize", "--max-frames=2"):
        run_cli("segment", directory, "-o", out, option)
        assert before <= (before := set(read_results(out)))
    run_cli("segment", directory, "-o", out, "--max-frames=2", "--model=fcn", "--no-masks")
    run_cli("segment", directory, "-o", out, "--max-frames=1")
    run_cli("segment", directory, "-o", tmp_path / "once", "--overlay", "--coco", "--normalize")
    assert read_results(out) == read_results(tmp_path / "once")
    masks = [load_image(out / row["mask"]) > 0 for row in read_rows(out / "irises.csv")]
    assert len(masks) == 5 and np.array_equal(read_coco_masks(out), masks)


def test_a_shorter_video_replaces_the_longer_but_an_interrupted_one_does_not(
    tmp_path, out, eye, monkeypatch
):
    def read_until_interrupt(source, max_frames):
        yield from list(read_frames(source))[:4]
        raise KeyboardInterrupt

    command = ("segment", write_video(tmp_path / "clip.mp4", [eye.image] * 6), "-o", out)
    with monkeypatch.context() as patch:
        patch.setattr(processing, "read_frames", read_until_interrupt)
        run_cli(*command, "--workers=1", ok=False)
    assert [status for _, status in read_statuses(out)] == ["ok"] * 4 + ["error"]
    run_cli(*command)
    before = read_directory(out / "masks")
    with monkeypatch.context() as patch:
        patch.setattr(processing, "read_frames", read_until_interrupt)
        run_cli(*command, "--model=fcn", "--workers=1", ok=False)
    assert read_directory(out / "masks") == before and len(before) == len(read_statuses(out)) == 6
    write_video(tmp_path / "clip.mp4", [eye.image] * 2)
    run_cli(*command)
    assert len(read_directory(out / "masks")) == len(read_statuses(out)) == 2


def test_results_follow_renamed_inputs(tmp_path, out, eye):
    directory = tmp_path / "in"
    for name, crop in (("a", 0), ("b", 10), ("c", 20)):
        save_image(directory / f"{name}.png", eye.image[:, crop:])
    write_video(directory / "clip.mp4", [eye.image] * 2)
    run_cli("segment", directory, "-o", out, "--coco", "--overlay")
    corrected = shift_mask(out / "masks/a.png")
    for old, new in ("ax", "ba", "xb", "cd"):
        (directory / f"{old}.png").rename(directory / f"{new}.png")
    (directory / "clip.mp4").rename(directory / "film.mp4")
    assert "0 segmented" in run_cli("segment", directory, "-o", out).output
    names = ["a.png", "b.png", "d.png", "film.mp4"]
    assert read_statuses(out) == [(name, "ok") for name in (*names, "film.mp4")]
    assert sorted(map(str, read_directory(out / "overlays"))) == names
    assert sorted(path.name for path in out.glob("masks/*")) == [*names[:3], "film"]
    assert [load_image(out / "masks" / name).shape[1] for name in names[:3]] == [310, 320, 300]
    assert np.array_equal(read_coco_masks(out)[1], corrected)


def test_equal_bytes_elsewhere_are_no_rename(tmp_path, out, eye):
    first = save_image(tmp_path / "card/a.png", eye.image)
    os.utime(first, (1, 1))
    run_cli("segment", first, "-o", out)
    shutil.rmtree(first.parent)
    run_cli("segment", save_image(tmp_path / "other/b.png", eye.image), "-o", out)
    assert read_statuses(out) == [("b.png", "ok"), ("a.png", "ok")]


@pytest.mark.parametrize("variant", ["input", "output", "both", "copy"])
def test_moved_directories_are_recognised(tmp_path, eye, variant):
    old, new = tmp_path / "old", tmp_path / "far/new"
    save_image(old / "in/left/a.png", eye.image)
    run_cli("segment", old / "in", "-o", old / "out", "--coco")
    corrected = shift_mask(old / "out/masks/left/a.png")
    shutil.copytree(old, new, copy_function=shutil.copyfile)
    directory, out = (
        (old if variant == "output" else new) / "in",
        (old if variant == "input" else new) / "out",
    )
    if variant != "copy":
        for unused in {old / "in", old / "out", new / "in", new / "out"} - {directory, out}:
            shutil.rmtree(unused)
    assert "0 segmented" in run_cli("segment", directory, "-o", out).output
    assert read_statuses(out) == [("left/a.png", "ok")]
    assert np.array_equal(read_coco_masks(out), [corrected])


@pytest.mark.parametrize("damaged", ["*.jsonl", "inputs.json"])
@pytest.mark.parametrize("kept", [0, 0.9])
def test_a_damaged_record_is_only_done_again(tmp_path, out, eye, damaged, kept):
    image = save_image(tmp_path / "a.png", eye.image)
    run_cli("segment", image, "-o", out)
    before, (file,) = read_results(out), (out / ".irisrcnn").glob(damaged)
    os.truncate(file, int(kept * file.stat().st_size))
    run_cli("segment", image, "-o", out)
    assert read_results(out) == before


def test_a_record_cannot_name_files_outside_the_output_directory(tmp_path, out, eye):
    image = save_image(tmp_path / "a.png", eye.image)
    run_cli("segment", image, "-o", out, "--overlay")
    outside = shutil.copy(out / "overlays/a.png", tmp_path / "mine.png")
    (record,) = (out / ".irisrcnn").glob("*.jsonl")
    record.write_text(record.read_text().replace("overlays/*.png", "overlays/../../mine.png"))
    run_cli("segment", image, "-o", out, "--model=fcn", ok=False)
    assert outside.exists()


def test_results_of_overwritten_inputs_are_archived(tmp_path, out, eye):
    card = save_image(tmp_path / "card/001.png", eye.image)
    run_cli("segment", card.parent, "-o", out, "--overlay")
    files, (row,) = read_results(out), read_rows(out / "irises.csv")
    save_image(card, eye.image[:, ::-1])
    assert "old results are in" in run_cli("segment", card.parent, "-o", out).stderr
    assert read_statuses(out) == [("001.png", "ok")] and read_results(out) != files

    run_cli("segment", card.parent, "-o", out, "--model=fcn")
    (kept,) = (out / ".irisrcnn/replaced").iterdir()
    assert read_rows(kept / "irises.csv") == [row]
    assert read_directory(kept) == files


@pytest.mark.parametrize("directories", [("", "", ""), ("ann", "ann", "bob")])
def test_coco_subjects_are_the_input_directories(tmp_path, out, eye, directories):
    first, clip, last = (tmp_path / "in" / directory for directory in directories)
    save_image(first / "a.png", eye.image)
    write_video(clip / "b.mp4", [eye.image] * 2)
    save_image(last / "c.png", eye.image)
    run_cli("segment", tmp_path / "in", "-o", out, "--coco")
    samples = load_dataset(out / "coco.json").samples
    subjects = (
        ["ann", "ann", "ann", "bob"] if directories[0] else ["a.png", "b.png", "b.png", "c.png"]
    )
    assert [sample.subject for sample in samples] == subjects
    assert {sample.has_subject_id for sample in samples} == {bool(directories[0])}


def write_mjpeg_avi(path, image, frame_count, damaged_frame=None):
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", 25)
        stream.codec_context.height, stream.codec_context.width = image.shape
        stream.codec_context.pix_fmt = "yuvj420p"
        for number in range(frame_count):
            frame = av.VideoFrame.from_ndarray(np.roll(image, 3 * number, axis=1), "gray")
            (packet,) = stream.encode(frame)
            if number == damaged_frame:
                packet.update(bytes(packet.size))
            container.mux(packet)
    return path


def test_a_damaged_frame_is_reported_and_skipped(tmp_path, out, eye):
    clip = write_mjpeg_avi(tmp_path / "clip.avi", eye.image, 6, damaged_frame=2)
    for _ in range(2):
        result = run_cli("segment", clip, "-o", out, ok=False)
        assert "1 failed" in result.output and "damaged frame 2" in result.stderr
        *rows, error_row = read_rows(out / "irises.csv")
        assert [(row["frame"], row["status"]) for row in rows] == [(n, "ok") for n in "01345"]
        assert error_row["status"] == "error" and "damaged frame 2" in error_row["message"]

    # The two records now differ in their frames, and no mask may be mistaken for an edit.
    write_mjpeg_avi(clip, eye.image[::-1], 6, damaged_frame=4)
    assert "edited" not in run_cli("segment", clip, "-o", out, ok=False).stderr
    run_cli("segment", clip, "-o", tmp_path / "fresh", ok=False)
    assert read_results(out) == read_results(tmp_path / "fresh")
