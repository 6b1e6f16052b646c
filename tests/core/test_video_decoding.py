from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irisrcnn import IrisError
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.media import detect_media_kind
from irisrcnn.core.resampling import resize_image
from irisrcnn.core.video import read_frames
from irisrcnn.core.video_times import normalize_timestamps
from tests.helpers import write_video

CODECS = {
    "a.mp4": "libx264",
    "a.mkv": "libx264",
    "a.avi": "libx264",
    "b.avi": "mpeg4",
    "a.MTS": "libx264",
    "a.ts": "mpeg2video",
    "a.mpg": "mpeg2video",
    "a.vob": "mpeg2video",
    "a.wmv": "wmv2",
    "a.flv": "flv",
    "a.mjpeg": "mjpeg",
    "a.h264": "libx264",
}


def encode_video(
    path, frames, codec="libx264", prepare=lambda stream: None, pix_fmt=None, muxer=None
):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", muxer, container_options=options) as container:
        reordered = {"bf": "2"} if codec in ("libx264", "mpeg4", "mpeg2video") else {}
        stream = container.add_stream(codec, 30, reordered)
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = pix_fmt or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
        context.qmax = {"libx264": 20, "libvpx": 63}.get(codec, 3)
        prepare(stream)
        for frame in frames:
            layout = pix_fmt or ("gray" if frame.ndim == 2 else "rgb24")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), layout)))
        container.mux(stream.encode())
    return path


def measure_difference(frame, expected):
    return np.abs(to_grey(frame.image) - expected.astype(int)).mean()


@pytest.fixture(scope="module")
def frames(eye):
    return [
        np.roll(resize_image(eye.image, (160, 120)), 5 * number, axis=1) for number in range(24)
    ]


@pytest.fixture(scope="module")
def clips(tmp_path_factory, frames):
    directory = tmp_path_factory.mktemp("clips")
    return {name: encode_video(directory / name, frames, codec) for name, codec in CODECS.items()}


@pytest.mark.parametrize("name", CODECS)
def test_every_frame_comes_in_order_and_on_time(tmp_path, clips, frames, name):
    (path := tmp_path / "no extension").write_bytes(clips[name].read_bytes())
    read, rate = list(read_frames(path)), 25 if name == "a.mjpeg" else 30
    assert detect_media_kind(path) == "sequence"
    assert [frame.time for frame in read] == pytest.approx(np.arange(24) / rate, abs=1e-3)
    assert max(map(measure_difference, read, frames)) < 5


@pytest.mark.parametrize("name", [name for name in CODECS if name != "a.h264"])
def test_a_cut_video_never_ends_early_without_an_error(tmp_path, clips, name):
    content, path = clips[name].read_bytes(), tmp_path / name
    for fraction in (0.3, 0.5, 0.7, 0.9, 0.97, 0.99):
        path.write_bytes(content[: int(fraction * len(content)) | 1])
        try:
            assert len(list(read_frames(path))) == 24, fraction
        except IrisError as error:
            assert "truncated" in str(error) or "unreadable" in str(error)


@pytest.mark.parametrize("name", ["a.MTS", "a.ts"])
def test_joined_recordings_carry_on(tmp_path, clips, name):
    (tmp_path / name).write_bytes(clips[name].read_bytes() * 2)
    times = [frame.time for frame in read_frames(tmp_path / name)]
    assert times == pytest.approx(np.arange(48) / 30, abs=1e-3)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_recording_that_starts_between_key_frames(tmp_path, frames, codec):
    def key_frames(stream):
        stream.codec_context.gop_size = 12

    content = encode_video(tmp_path / "a.ts", frames * 2, codec, key_frames).read_bytes()
    (tmp_path / "a.ts").write_bytes(content[len(content) // 188 // 3 * 188 :])
    read = list(read_frames(tmp_path / "a.ts"))
    assert len(read) >= 12 and max(map(measure_difference, read[::-1], frames[::-1])) < 5


@given(st.lists(st.none() | st.floats(-100, 100), min_size=1), st.booleans())
def test_times_rise_from_zero_whatever_the_stamps(timestamps, reordered):
    timed_items = [(timestamp, number) for number, timestamp in enumerate(timestamps)]
    times, numbers = zip(*normalize_timestamps(timed_items, 0.04, reordered), strict=True)
    assert list(numbers) == list(range(len(timestamps)))
    assert times[0] == 0 and all(first < second for first, second in pairwise(times))


@given(st.lists(st.floats(0.001, 5), min_size=1), st.booleans())
def test_uneven_but_rising_times_are_kept(gaps, reordered):
    timestamps = np.cumsum(gaps)
    timed = normalize_timestamps(((timestamp, None) for timestamp in timestamps), 0.04, reordered)
    assert [time for time, _ in timed] == pytest.approx(timestamps - timestamps[0])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation_count", range(4))
def test_turned_mirrored_and_squeezed_video_is_read_as_displayed(
    tmp_path, frames, rotation_count, mirrored
):
    def describe(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90 * rotation_count, hflip=mirrored)

    stored = np.rot90(frames[0][:, ::-1] if mirrored else frames[0], -rotation_count)
    squeezed = resize_image(stored, (stored.shape[1] // 2, stored.shape[0]))
    read = list(read_frames(encode_video(tmp_path / "a.mp4", [squeezed] * 2, prepare=describe)))
    assert len(read) == 2 and max(measure_difference(frame, frames[0]) for frame in read) < 6


def test_deep_video_has_the_scale_of_its_stills_from_an_unlit_start(tmp_path, frames):
    deep = [frame.astype(np.uint16) << 2 for frame in frames]
    unlit = [deep[0] // 16] * 40
    deep[5][9, 9] = 65535
    path = encode_video(tmp_path / "a.mkv", unlit + deep, "ffv1", pix_fmt="gray16le")
    read = [frame.image for frame in read_frames(path)]
    assert np.array_equal(read[40:], list(map(read_image, deep))) and read[0].max() <= 16


@pytest.mark.parametrize("tagged", ["by us", "BT.601"])
def test_colours_survive(tmp_path, tagged):
    colour, path = np.full((48, 64, 3), (200, 40, 90), np.uint8), tmp_path / "a.mp4"
    if tagged == "by us":
        with av.open(write_video(path, [colour])) as container:
            frame = next(container.decode())
            assert (frame.colorspace, frame.color_range) == (1, 1)  # BT.709, limited
            assert abs(int(frame.to_ndarray()[0, 0]) - 83) <= 1  # its luma; BT.601's is 96
    else:
        encode_video(path, [colour])
    assert np.abs(next(read_frames(path)).image - colour.astype(int)).max() <= 4


def test_a_title_in_a_legacy_encoding(tmp_path, clips):
    content = clips["b.avi"].read_bytes()
    assert b"Lavf" in content
    (tmp_path / "a.avi").write_bytes(content.replace(b"Lavf", "Caf\xe9".encode("latin-1")))
    assert len(list(read_frames(tmp_path / "a.avi"))) == 24


@settings(max_examples=40)
@given(st.sampled_from(list(CODECS)), st.integers(0, 10**6))
def test_a_damaged_video_is_read_or_refused_by_name(tmp_path_factory, clips, name, seed):
    path, rng = tmp_path_factory.getbasetemp() / "damaged", np.random.default_rng(seed)
    content = np.fromfile(clips[name], np.uint8)
    content[rng.integers(0, 1000, 10)] = rng.integers(0, 256, 10)
    content[: rng.integers(1, 2 * len(content))].tofile(path)
    detect_media_kind(path)
    try:
        assert all(frame.image.dtype == np.uint8 for frame in read_frames(path))
    except IrisError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize(
    ("name", "sound", "options"),
    [
        ("a.mp4", "aac", {}),
        ("a.mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "aac", {}),
        ("a.mkv", "aac", {"live": "1"}),
        ("a.avi", "mp2", {}),
        ("a.MTS", "ac3", {}),
        ("a.mpg", "mp2", {}),
        ("a.wmv", "wmav2", {}),
    ],
)
def test_a_whole_video_with_longer_sound_is_no_error(tmp_path, frames, name, sound, options):
    with av.open(tmp_path / name, "w", container_options=options) as container:
        video = container.add_stream(CODECS[name], 30)
        audio = container.add_stream(sound, 48000, layout="mono")
        video.codec_context.height, video.codec_context.width = frames[0].shape
        audio.codec_context.bit_rate = 64000
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 72000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 48000, 0
        container.mux([*video.encode(), *audio.encode(silence), *audio.encode()])
    times = [frame.time for frame in read_frames(tmp_path / name)]
    assert np.diff(times)[1:] == pytest.approx([1 / 30] * 22, abs=1e-3)


@pytest.mark.parametrize(
    ("muxer", "codec"), [("mpjpeg", "mjpeg"), ("yuv4mpegpipe", "rawvideo"), ("ogg", "libvpx")]
)
def test_a_video_that_states_no_length_is_whole_unless_cut(tmp_path, frames, muxer, codec):
    path = encode_video(tmp_path / "stream", frames * 2, codec, muxer=muxer)
    assert len(list(read_frames(path))) == 48
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(IrisError, match="truncated"):
        list(read_frames(path))


def test_a_whole_wmv_at_an_unusual_rate_is_no_error(tmp_path, frames):
    def at_64_a_second(stream):
        stream.codec_context.framerate = 64
        stream.codec_context.time_base = Fraction(1, 64)

    assert (
        len(list(read_frames(encode_video(tmp_path / "a.wmv", frames, "wmv2", at_64_a_second))))
        == 24
    )
