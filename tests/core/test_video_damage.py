"""Damaged frames inside a recording, and the order of frames in a directory."""

from io import BytesIO

import av
import numpy as np
import pytest

from irisrcnn.core.frame_directories import list_frame_files
from irisrcnn.core.video import DamagedFramesError, list_frame_numbers, read_frames
from tests.core.test_video_decoding import encode_video, measure_difference
from tests.helpers import read_rows, run_cli


@pytest.fixture(scope="module")
def images(eye):
    return [np.roll(eye.image[::2, ::2], number, axis=1) for number in range(20)]


def damage_packet(path, index, kept_fraction):
    """Zero the end of a packet in place."""
    with av.open(path) as container:
        packet = bytes(list(container.demux(video=0))[index])
    kept = packet[: int(kept_fraction * len(packet))]
    path.write_bytes(path.read_bytes().replace(packet, kept.ljust(len(packet), b"\0")))
    return path


def read_until_damage(path, **options):
    frames = []
    with pytest.raises(DamagedFramesError) as caught:
        frames.extend(read_frames(path, **options))
    return frames, caught.value.frame_numbers


@pytest.mark.parametrize("kept_fraction", [0, 0.25, 0.8])
def test_a_damaged_jpeg_is_skipped_and_reported(tmp_path, images, kept_fraction):
    path = damage_packet(encode_video(tmp_path / "a.avi", images, "mjpeg"), 3, kept_fraction)
    frames, damaged_numbers = read_until_damage(path)
    assert damaged_numbers == read_until_damage(path, max_frames=5)[1] == (3,)
    assert [frame.number for frame in frames] == [0, 1, 2, *range(4, 20)]
    assert all(frame.time == pytest.approx(frame.number / 30) for frame in frames)


def test_segment_continues_after_a_damaged_frame(tmp_path, images):
    path = damage_packet(encode_video(tmp_path / "a.avi", images[:6], "mjpeg"), 3, 0)
    assert "damaged frame 3" in run_cli("segment", path, "-o", tmp_path / "out", ok=False).output
    rows = read_rows(tmp_path / "out/irises.csv")
    assert [row["frame"] for row in rows if row["status"] == "ok"] == list("01245")


@pytest.mark.parametrize("index", [1, 2, 5])
def test_frames_predicted_from_a_damaged_one_are_skipped(tmp_path, images, index):
    def set_key_frames(stream):
        stream.codec_context.gop_size = 10

    path = encode_video(tmp_path / "a.mp4", images, prepare=set_key_frames)
    frames, damaged_numbers = read_until_damage(damage_packet(path, index, 0))
    assert sorted([frame.number for frame in frames] + list(damaged_numbers)) == list(range(20))
    assert max(damaged_numbers) < 10
    assert max(measure_difference(frame, images[frame.number]) for frame in frames) < 3


@pytest.mark.parametrize("color", [(128, 128, 128), (0, 135, 0), (0, 0, 0)])
def test_a_torn_frame_is_damaged_but_a_border_is_not(tmp_path, images, color):
    rgb = np.stack([images] * 3, axis=-1)
    rgb[5:8, 60:] = color
    assert read_until_damage(encode_video(tmp_path / "a.avi", rgb, "mjpeg"))[1] == (5, 6, 7)
    rgb[:, 60:] = color
    assert len(list(read_frames(encode_video(tmp_path / "b.avi", rgb, "mjpeg")))) == 20


def test_a_video_is_read_from_a_file_object(tmp_path, images):
    file = BytesIO(encode_video(tmp_path / "a.mkv", images).read_bytes())
    assert [frame.number for frame in read_frames(file)] == list_frame_numbers(file) == [*range(20)]


@pytest.mark.parametrize(
    "stems",
    [
        {0: "1000.0", 1: "1000.017", 2: "1000.033", 3: "1000.05", 6: "1000.1", 7: "1000.117"},
        {0: "f0000_0", 1: "f0001_17", 2: "f0002_33", 20: "f0020_333", 21: "f0021_350"},
        {0: "take1.8", 1: "take1.9", 2: "take1.10", 3: "take1.11"},
        {0: "9.9", 1: "9.95", 2: "10", 3: "10.05"},
        {0: "img.9", 1: "IMG.10", 3: "img.12"},
        {0: "5", 1: "40", 2: "300"},
    ],
)
def test_file_names_give_the_order_and_the_gaps(tmp_path, stems):
    for stem in stems.values():
        (tmp_path / f"{stem}.png").touch()
    assert {number: path.stem for number, path in list_frame_files(tmp_path).items()} == stems
