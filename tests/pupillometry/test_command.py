import errno
import json
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from irisrcnn import Iris, pupil_trace
from irisrcnn.pupillometry import saving
from irisrcnn.pupillometry.results import PupilTrace
from irisrcnn.pupillometry.trace import TraceRecorder
from irisrcnn.synthesis.clips import Clip
from tests.helpers import load_image, read_directory, read_rows, run_cli, save_image, write_video

CLIP = Clip(2, rate=25, seconds=0.96, flashes=(), blinks=(0.32,), pose={"gaze": (0, 0)})
HEADER = "frame,time,eye,state,x,y,diameter_px,diameter_mm,confidence,openness,clean_mm,"
HEADER += "minor_px,angle,limbus_x,limbus_y,limbus_px,aperture_mm"


@pytest.fixture(scope="module")
def images():
    return [frame.image for frame in CLIP.frames()]


@pytest.fixture(scope="module")
def video(tmp_path_factory, images):
    return write_video(tmp_path_factory.mktemp("clip") / "a $b$.mp4", images)


@pytest.fixture
def fast_plots(monkeypatch):
    """Skip drawing, which takes longer than everything else."""
    figure = SimpleNamespace(savefig=lambda path: path.write_bytes(b"plot"))
    monkeypatch.setattr(PupilTrace, "plot", lambda trace: figure)


def run_pupillometry(*arguments, ok=True):
    return run_cli("pupillometry", *arguments, "--workers=1", ok=ok).output


def read_timing(path):
    summary = json.loads(path.read_text())
    return summary["time_source"], summary["eyes"][0]["blinks_per_minute"]


def list_stems(directory):
    return sorted(path.name.removesuffix(".pupil.csv") for path in directory.glob("*.pupil.csv"))


def test_a_video_gives_tables_a_plot_and_a_summary(tmp_path, video):
    output = run_cli("pupillometry", video, "-o", tmp_path).output
    assert "1 blink " in output and "median limbus taken as 11.7 mm" in output
    rows = read_rows(tmp_path / "a $b$.pupil.csv")
    assert ",".join(rows[0]) == HEADER and len(rows) == 24
    assert (rows[10]["time"], rows[10]["state"], rows[10]["diameter_mm"]) == ("0.4", "shut", "")
    assert float(rows[10]["clean_mm"]) == pytest.approx(5.5, abs=0.5)
    (blink,) = read_rows(tmp_path / "a $b$.blinks.csv")
    assert list(blink) == ["eye", "first_frame", "last_frame", "start", "duration"]
    plot = load_image(tmp_path / "a $b$.pupil.png").astype(int)
    assert (plot[..., 0] - plot[..., 2] > 40).mean() > 0.05  # the blink, in orange
    summary = json.loads((tmp_path / "a $b$.pupil.json").read_text())
    assert summary["complete"] and summary["eyes"][0]["blinks_per_minute"] == pytest.approx(62.5)


def test_a_stack_and_a_16_bit_directory_give_one_trace(tmp_path, images, fast_plots):
    first, *others = map(Image.fromarray, images)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    for number, image in enumerate(images):
        save_image(tmp_path / f"take.1/{number}.png", image.astype(np.uint16) * 257)
    out = tmp_path / "take.1"
    for _ in range(2):  # the second time, with a plot among the frames
        assert run_pupillometry(tmp_path / "stack.tif", out, "-o", out).count("give --fps") == 2
    assert read_rows(out / "stack.pupil.csv") == read_rows(out / "take.1.pupil.csv")
    assert read_timing(out / "take.1.pupil.json") == ("assumed", None)
    assert "give --fps" not in run_pupillometry(out, "-o", out, "--fps=50", "--mm-per-px=0.1")
    assert read_timing(out / "take.1.pupil.json") == (
        "50 frames a second, as given",
        pytest.approx(125),
    )
    row = read_rows(out / "take.1.pupil.csv")[1]
    assert row["time"] == "0.02"
    assert float(row["diameter_mm"]) == pytest.approx(0.1 * float(row["diameter_px"]), abs=2e-3)


def test_frames_missing_from_a_directory_leave_a_gap_in_its_times(tmp_path, images, fast_plots):
    for number in (1, 2, 3, 9):
        save_image(tmp_path / f"take/cam2_f{number}.png", images[0])

    def trace_times(*options):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        run_pupillometry(tmp_path / "take", "-o", tmp_path / "out", *options)
        return [float(row["time"]) for row in read_rows(tmp_path / "out/take.pupil.csv")]

    assert trace_times("--fps=10") == [0, 0.1, 0.2, 0.8]
    for seconds in (np.arange(9) / 20, np.array([0, 1, 2, 8]) / 20):
        np.save(tmp_path / "times.npy", seconds)
        assert trace_times("--timestamps", tmp_path / "times.npy") == [0, 0.05, 0.1, 0.4]


def test_two_series_in_one_directory_are_not_joined(tmp_path, images, fast_plots):
    for name in ("left_1", "left_2", "right_1", "right_2"):
        save_image(tmp_path / f"take/{name}.png", images[0])
    assert "not numbered in one series" in run_pupillometry(
        tmp_path / "take", "-o", tmp_path, ok=False
    )


def test_times_come_from_a_side_file_of_the_right_length(tmp_path, video, fast_plots):
    np.save(times := tmp_path / "eye0_timestamps.npy", 8000.25 + np.arange(24) / 50)
    run_pupillometry(video, "-o", tmp_path, "--timestamps", times)
    assert read_rows(tmp_path / "a $b$.pupil.csv")[1]["time"] == "8000.27"
    assert 8000.4 < float(read_rows(tmp_path / "a $b$.blinks.csv")[0]["start"]) < 8000.46
    np.save(times, np.arange(26) / 50)
    before = read_directory(tmp_path)
    assert "26 times" in run_pupillometry(video, "-o", tmp_path, "--timestamps", times, ok=False)
    assert read_directory(tmp_path) == before


def test_no_run_replaces_what_is_not_its_own(tmp_path, video, fast_plots):
    def assert_files_kept(*arguments):
        before = {path: path.read_bytes() for path in out.glob("v*")}
        assert "so it stays" in run_pupillometry(*arguments, "-o", out)
        assert before == {path: path.read_bytes() for path in before}

    out, source = tmp_path / "out", shutil.copy(video, tmp_path / "v.mp4")
    for _ in range(2):
        run_pupillometry(source, "-o", out, "--max-frames=4")
    assert list_stems(out) == ["v"]
    assert_files_kept(source, "--max-frames=2")
    assert_files_kept(shutil.copy(video, tmp_path / "v.mov"), "--max-frames=4")
    for stem in ("v", "v~2"):
        with (out / f"{stem}.blinks.csv").open("a") as file:
            file.write("0,1,2,0.04,0.08\n")
    assert_files_kept(source, "--max-frames=4")
    source.write_bytes(source.read_bytes())  # a new recording under the old name
    (out / "v~5.pupil.png").write_text("the user's")
    assert_files_kept(source, "--max-frames=4")
    assert list_stems(out) == ["v", "v~2", "v~3", "v~4", "v~6"]


def test_ctrl_c_keeps_what_is_done_and_the_next_run_finishes(
    tmp_path, video, fast_plots, monkeypatch
):
    add = TraceRecorder.add

    def add_and_interrupt(recorder, result):
        add(recorder, result)
        if result.frame == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TraceRecorder, "add", add_and_interrupt)
        assert "cut short" in run_pupillometry(video, "-o", tmp_path, ok=False)
    assert len(read_rows(tmp_path / "a $b$.pupil.csv")) == 6
    run_pupillometry(video, "-o", tmp_path)
    assert len(read_rows(tmp_path / "a $b$.pupil.csv")) == 24


def test_ctrl_c_while_saving_loses_nothing(tmp_path, video, fast_plots, monkeypatch):
    write = saving.write_table

    def interrupt_and_write(*arguments):
        signal.raise_signal(signal.SIGINT)
        write(*arguments)

    monkeypatch.setattr(saving, "write_table", interrupt_and_write)
    assert "Aborted" in run_pupillometry(video, "-o", tmp_path, "--max-frames=3", ok=False)
    assert len(read_rows(tmp_path / "a $b$.pupil.csv")) == 3


def test_recordings_of_one_name_can_be_told_apart(tmp_path, video, fast_plots):
    takes = [tmp_path / subject / "eye0.mp4" for subject in ("ann", "bob")]
    for take in takes:
        take.parent.mkdir()
        shutil.copy(video, take)
    output = run_pupillometry(*takes, "-o", tmp_path, "--max-frames=1")
    for take, stem in zip(takes, ("eye0", "eye0~2"), strict=True):
        assert json.loads((tmp_path / f"{stem}.pupil.json").read_text())["source"] == str(take)
        assert f"{take}: 1 frame in {tmp_path / stem}.pupil.csv" in output


def test_an_empty_trace_has_its_reason(tmp_path, images, fast_plots, monkeypatch):
    blank = save_image(tmp_path / "blank.png", np.zeros((48, 64), np.uint8))
    output = run_pupillometry(blank, "-o", tmp_path)
    assert "no eye was found" in output and "mm" not in output.replace(str(tmp_path), "")
    monkeypatch.setattr(Iris, "pupil", None)
    assert "too faint" in run_pupillometry(
        save_image(tmp_path / "eye.png", images[0]), "-o", tmp_path
    )


def test_frames_named_one_by_one_are_refused(tmp_path, images):
    frames = [save_image(tmp_path / f"{number}.png", images[number]) for number in range(2)]
    assert "name the directory" in run_pupillometry(*frames, "-o", tmp_path / "out", ok=False)
    assert not (tmp_path / "out").exists()


def test_ctrl_c_ends_a_cameras_recording(tmp_path, images, fast_plots, monkeypatch):
    pending_frames = [np.dstack([image] * 3) for image in images[:5]]

    def read_frame():
        if not pending_frames:
            raise KeyboardInterrupt
        return True, pending_frames.pop()

    camera = SimpleNamespace(isOpened=lambda: True, read=read_frame, release=lambda: None)
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: camera)
    run_pupillometry("camera:0", "-o", tmp_path)
    (table,) = tmp_path.glob("camera0-*.pupil.csv")
    assert [row["state"] for row in read_rows(table)] == ["open"] * 5


def test_bad_inputs_are_named_and_cost_no_good_frame(tmp_path, video, images, fast_plots):
    (tmp_path / "text.mp4").write_text("no video")
    (tmp_path / "empty").mkdir()
    for number in (0, 2):
        save_image(tmp_path / f"frames/{number}.png", images[0])
    (tmp_path / "frames/1.png").write_text("damaged")
    inputs = [tmp_path / name for name in ("missing.mp4", "text.mp4", "empty", "frames")]
    output = run_pupillometry(*inputs, video, "-o", tmp_path / "out", ok=False)
    assert output.count("Error") == 4 and all(str(path) in output for path in inputs)
    assert [row["frame"] for row in read_rows(tmp_path / "out/frames.pupil.csv")] == ["0", "2"]
    assert list_stems(tmp_path / "out") == ["a $b$", "frames"]


@pytest.mark.parametrize(
    "options",
    [
        ("--iris-mm=12", "--mm-per-px=1"),
        ("--iris-mm=nan",),
        ("--fps=0",),
        ("--lowpass-hz=-1",),
        ("--max-gap=nan",),
        ("--events=missing.tsv",),
    ],
)
def test_bad_options_write_nothing(tmp_path, video, options):
    run_pupillometry(video, "-o", tmp_path / "out", *options, ok=False)
    assert not (tmp_path / "out").exists()


def test_a_rerun_without_a_calibration_keeps_both_traces(tmp_path, video, fast_plots):
    np.save(tmp_path / "times.npy", np.arange(25) / 50)  # with one surplus timestamp
    for index, option in enumerate(["--iris-mm=12", f"--timestamps={tmp_path / 'times.npy'}"]):
        out = tmp_path / str(index)
        for options in ([option], [option], []):
            run_pupillometry(video, "-o", out, "--max-frames=2", *options)
        assert list_stems(out) == ["a $b$", "a $b$~2"]


def test_a_full_disk_leaves_the_old_set_of_files(tmp_path, video, fast_plots, monkeypatch):
    def fail_to_write(path, content):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    run_pupillometry(video, "-o", tmp_path, "--max-frames=2")
    before = read_directory(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(saving, "write_json", fail_to_write)
        run_pupillometry(video, "-o", tmp_path, "--max-frames=3", ok=False)
    assert read_directory(tmp_path) == before
    run_pupillometry(video, "-o", tmp_path, "--max-frames=3")
    assert list_stems(tmp_path) == ["a $b$"]


def test_the_function_and_the_command_agree_on_a_damaged_directory(
    tmp_path, segmenter, images, fast_plots
):
    for number, image in enumerate(images):
        save_image(tmp_path / f"take/{number}.png", image)
    (tmp_path / "take/3.png").write_text("damaged")
    output = run_pupillometry(tmp_path / "take", "-o", tmp_path / "out", ok=False)
    summary = json.loads((tmp_path / "out/take.pupil.json").read_text())
    assert "damaged frame 3" in output and summary["complete"]
    trace = pupil_trace(segmenter.segment_video(tmp_path / "take"))
    assert summary["damaged_frames"] == list(trace.damaged_frames) == [3]
    for eye in (summary["eyes"][0], trace.eyes[0].summary):
        assert (eye["blinks"], eye["blinks_per_minute"]) == (1, None)
    (tmp_path / "events.csv").write_text("onset\n0.5\n")
    arguments = tmp_path / "take", "-o", tmp_path / "out", "--events", tmp_path / "events.csv"
    assert "give fps" in run_pupillometry(*arguments, ok=False)


def test_events_give_responses_and_their_plot(tmp_path):
    clip = Clip(2, seconds=1.8, flashes=(0.5,), blinks=(), pose={"gaze": (0, 0)})
    video = write_video(tmp_path / "v.mp4", [frame.image for frame in clip.frames()], rate=30)
    events = tmp_path / "events.tsv"
    events.write_text("onset\tduration\ttrial_type\n0.5\t0.1\t=$bright^$\n60\t0.1\tdim\n")
    output = run_pupillometry(video, "-o", tmp_path, "--events", events, "--side=left")
    assert "1 of 2 responses measured, 1 with a light reflex" in output
    assert "outside the recording" in output
    assert "eye 0 (left)" in output
    measured, empty = read_rows(tmp_path / "v.responses.csv")
    assert list(empty.values()) == ["1", "dim", "0", "", "", "", "", "", "0.0"]
    assert measured["trial_type"] == "'=$bright^$"
    assert float(measured["latency_ms"]) == pytest.approx(250, abs=1000 / 30)
    assert float(measured["amplitude_mm"]) == pytest.approx(2, rel=0.06)
    changes = [float(row["change_mm"] or 0) for row in read_rows(tmp_path / "v.epochs.csv")]
    assert min(changes) == pytest.approx(-float(measured["amplitude_mm"]), abs=0.05)
    plot = load_image(tmp_path / "v.responses.png").astype(int)
    assert (plot[..., 2] - plot[..., 0] > 100).sum() > 500  # the mean, in blue


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_trace_of_version_0_2_is_replaced_only_if_unedited(tmp_path, fast_plots, is_edited):
    out = shutil.copytree(Path(__file__).with_name("released-0.2.0"), tmp_path / "out")
    (record_path,) = (out / ".pupillometry").iterdir()
    provenance = {"source": json.loads(record_path.read_text())["source"], "frames": 2}
    if is_edited:
        (out / "clip.blinks.csv").write_text("edited")
    stem = saving.save_trace(out, "clip", provenance | {"settings": {}}, pupil_trace([]), {}, None)
    assert stem == ("clip~2" if is_edited else "clip")
    assert len(read_rows(out / "clip.pupil.csv")) == (2 if is_edited else 0)
