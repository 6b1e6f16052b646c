import av
import cv2
import numpy as np
import pytest

from irisrcnn.core.video import read_frames
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import load_image, read_rows, run_cli, write_video

# Which of the (left, right) eyes are open in each frame.
OPEN = [(1, 1), (1, 1), (0, 1), (0, 0), (0, 1), (1, 1), (1, 0), (1, 1)]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    frames = [
        np.hstack([
            render_eye(seed, (200, 151), closed=not is_open, gaze=(4 * n - 14, 0)).image
            for seed, is_open in zip((11, 13), state, strict=True)
        ])
        for n, state in enumerate(OPEN)
    ]  # fmt: skip
    return write_video(tmp_path_factory.mktemp("video") / "two eyes.MP4", frames)


def test_eyes_keep_their_ids_through_winks_and_blinks(segmenter, clip):
    for result, state in zip(segmenter.segment_video(clip), OPEN, strict=True):
        sides = {iris.id: int(iris.box_center[0] > 200) for iris in result.irises}
        assert sides == {side: side for side in (0, 1) if state[side]}
        assert result.time == pytest.approx(result.frame / 25)


def test_video_gives_masks_rows_and_a_playable_overlay(tmp_path, clip):
    run_cli("segment", clip, "-o", tmp_path, "--overlay")
    rows = read_rows(tmp_path / "irises.csv")
    assert len(rows) == sum(max(sum(state), 1) for state in OPEN)
    (blink,) = (row for row in rows if row["status"] == "no_iris")
    assert (blink["frame"], blink["time"]) == ("3", "0.12")
    assert [row["iris"] for row in rows if row["frame"] == "2"] == ["1"]
    assert not load_image(tmp_path / "masks/two eyes/000003.png").any()
    with av.open(tmp_path / "overlays/two eyes.mp4") as overlay:
        codec = overlay.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert [frame.time for frame in overlay.decode()] == pytest.approx(np.arange(8) / 25)
    assert "1 reused" in run_cli("segment", clip, "-o", tmp_path, "--overlay").output
    run_cli("segment", clip, "-o", tmp_path / "short", "--max-frames=2")
    assert len(list((tmp_path / "short/masks/two eyes").iterdir())) == 2


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "MJPG"), ("mkv", "MJPG"), ("mp4", "mp4v")])
def test_a_truncated_video_is_an_error(tmp_path, colour_eye, suffix, codec):
    path = tmp_path / f"clip.{suffix}"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 30, (320, 240))
    for _ in range(12):
        writer.write(colour_eye.image)
    writer.release()
    assert len(list(read_frames(path))) == 12
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    run_cli("segment", path, "-o", tmp_path / "out", ok=False)
    statuses = [row["status"] for row in read_rows(tmp_path / "out/irises.csv")]
    assert statuses[-1] == "error" and (suffix == "mp4" or statuses[0] == "ok")


def test_ctrl_c_ends_a_cameras_recording_and_keeps_it(tmp_path, monkeypatch, colour_eye):
    class Camera:
        frames = 0
        isOpened = release = lambda self: True

        def read(self):
            self.frames += 1
            if self.frames > 9:
                raise KeyboardInterrupt
            return True, colour_eye.image[..., ::-1].copy()

    monkeypatch.setattr(cv2, "VideoCapture", lambda index: Camera())
    run_cli("segment", "camera:0", "-o", tmp_path, "--overlay", "--workers=1")
    rows = read_rows(tmp_path / "irises.csv")
    assert len(rows) > 5 and {row["status"] for row in rows} == {"ok"}
    (overlay,) = (tmp_path / "overlays").iterdir()
    assert len(list(read_frames(overlay))) == len(rows)
