import io
import struct
import subprocess
import sys
import zipfile

import av
import cv2
import numpy as np
import pytest
from PIL import EpsImagePlugin, Image

from irisrcnn import IrisError
from irisrcnn.core.image_files import get_image_suffixes
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.media import detect_media_kind, get_media_kind_by_suffix
from irisrcnn.core.video import read_frames
from tests.core.test_video_decoding import encode_video
from tests.helpers import save_image, write_video

get_image_suffixes()  # loads the plugins that write HEIC and AVIF


def save_stack(path, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, **options)
    return path


def encode_image(pixels, form="JPEG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, form, **options)
    return buffer.getvalue()


def is_similar(read, expected):
    return np.abs(to_grey(read) - expected.astype(int)).mean() < 3


@pytest.fixture
def frames(eye):
    return [np.roll(eye.image[::4, ::4], 9 * number, axis=1) for number in range(4)]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp", "avif", "mjpeg"])
def test_a_stack_or_animation_is_a_sequence(tmp_path, segmenter, frames, suffix):
    path, times = tmp_path / f"eye.{suffix}", [0, 0.04, 0.08, 0.12]
    if suffix == "mjpeg":
        path.write_bytes(b"".join(encode_image(frame, quality=95) + b"\0\0" for frame in frames))
    elif suffix == "tif":
        save_stack(path, frames)
    else:
        save_stack(path, frames, duration=[10, 50, 20, 20], quality=95)
        times = [0, 0.01, 0.06, 0.08]
    read = list(read_frames(path))
    assert detect_media_kind(path) == "sequence"
    assert [frame.time for frame in read] == pytest.approx(times)
    assert all(
        is_similar(frame.image, expected) for frame, expected in zip(read, frames, strict=True)
    )
    with pytest.raises(IrisError, match="several frames"):
        segmenter.segment(path)


@pytest.mark.parametrize("form", ["MPO", "HEIF", "TIFF", "marked", "portrait", "motion"])
def test_a_photos_extra_pictures_make_no_sequence(tmp_path, frames, form):
    path, photo = tmp_path / "photo", frames[0]
    if form == "portrait":
        path.write_bytes(encode_image(photo, quality=95, xmp=b"<x/>") + encode_image(frames[1]))
    elif form == "motion":
        clip = write_video(tmp_path / "clip.mp4", frames).read_bytes()
        path.write_bytes(encode_image(photo, quality=95) + encode_image(photo[::4, ::4]) + clip)
    elif form == "marked":
        thumbnail, main_page = Image.fromarray(photo[:50, :70]), Image.fromarray(photo)
        main_page.encoderinfo = {"tiffinfo": {254: 0}}
        thumbnail.save(path, "TIFF", tiffinfo={254: 1}, append_images=[main_page])
    elif form == "TIFF":
        save_stack(path, [photo, photo[::2, ::2]], format=form)
    else:
        save_stack(path, frames[:2], format=form, quality=95)
    assert detect_media_kind(path) == "image" and is_similar(read_image(path), photo)


def test_a_raw_photos_thumbnail_is_not_taken_for_it(tmp_path, frames):
    path = save_image(tmp_path / "photo.dng", frames[0], format="TIFF", tiffinfo={254: 1})
    assert detect_media_kind(path) is None
    with pytest.raises(IrisError, match="thumbnail"):
        read_image(path)


@pytest.mark.parametrize(
    "text", ["ImageJ=1.54f\nimages=9000\n", '{"shape": [9, 240, 320], "truncated": true}']
)
def test_a_stack_that_lists_one_page_is_refused(tmp_path, frames, text):
    with pytest.raises(IrisError, match="first page of this stack"):
        read_image(save_image(tmp_path / "a.tif", frames[0], description=text))


def test_deep_channels_in_planes_are_refused(tmp_path, frames):
    deep = np.dstack([frames[0].astype(np.uint16) << 8] * 3)
    content = cv2.imencode(".tif", deep, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
    mixed, planar = (struct.pack("<HHIH", 284, 3, 1, layout) for layout in (1, 2))
    (path := tmp_path / "a.tif").write_bytes(content.replace(mixed, planar))
    with pytest.raises(IrisError, match="one after another"):
        read_image(path)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_deep_stack_has_one_scale(tmp_path, frames, channels):
    levels = [frames[0] // 20, frames[1], frames[2] // 5, frames[3]]
    deep = [np.dstack([frame.astype(np.uint16) << 4] * channels) for frame in levels]
    deep[3][5, 5] = 65535
    cv2.imwritemulti(tmp_path / "stack.tif", deep)
    read = zip(read_frames(tmp_path / "stack.tif"), levels, strict=True)
    assert all(is_similar(frame.image, expected) for frame, expected in read)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_cut_stack_is_never_read_as_a_shorter_one(tmp_path, frames, compression):
    small = [frame[:6, :8] for frame in frames[:3]]
    content = save_stack(tmp_path / "stack.tif", small, compression=compression).read_bytes()
    for length in range(0, len(content), 3):
        (path := tmp_path / "cut.tif").write_bytes(content[:length])
        try:
            read = [frame.image for frame in read_frames(path)]
        except IrisError:
            with pytest.raises(IrisError):
                read_image(path)
        else:
            assert np.array_equal(read, small), length


def test_other_files_are_neither_images_nor_videos(tmp_path, frames):
    texts = {"a.txt": "notes\n", "b.csv": "BMI,age\n", "c.csv": "P1,P2\n", "d.nfo": "\x1b[0m x\n"}
    for name, line in (texts | {"e.svg": "<svg></svg>", "f.ts": "let x\n", "g": ""}).items():
        (tmp_path / name).write_text(line * 500)
    np.save(tmp_path / "h.npy", frames)
    np.random.default_rng(0).integers(0, 256, 4000, np.uint8).tofile(tmp_path / "i.bin")
    save_stack(tmp_path / "j.pdf", frames)
    with zipfile.ZipFile(tmp_path / "k.zip", "w") as archive:
        archive.writestr("clip.h264", encode_video(tmp_path / "clip.h264", frames).read_bytes())
    (tmp_path / "clip.h264").unlink()
    with av.open(tmp_path / "l.m4a", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        container.mux([*stream.encode(sound), *stream.encode()])
    kinds = {
        path.name: detect_media_kind(path) or get_media_kind_by_suffix(path)
        for path in tmp_path.iterdir()
    }
    assert set(kinds.values()) == {None}, kinds


@pytest.mark.parametrize(("name", "kind"), [("a.HEIC", "image"), ("a.MTS", "sequence")])
def test_a_broken_file_is_known_by_its_name(tmp_path, name, kind):
    (tmp_path / name).write_bytes(bytes(100))
    assert (detect_media_kind(tmp_path / name), get_media_kind_by_suffix(tmp_path / name)) == (
        None,
        kind,
    )


def test_postscript_is_not_run(tmp_path, monkeypatch, frames):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("ran Ghostscript"))
    path = save_image(tmp_path / "eye.png", frames[0], format="EPS")
    assert detect_media_kind(path) is None
    with pytest.raises(IrisError, match="not a readable image"):
        read_image(path)


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat", "%d.png"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}/real.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, frames, name, text):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "real.mp4", frames)
    save_image(tmp_path / "1.png", frames[0])
    (tmp_path / name).write_text(text.format(tmp_path))
    assert detect_media_kind(tmp_path / name) is None
    with pytest.raises(IrisError, match="unreadable"):
        next(read_frames(tmp_path / name))


def test_ordinary_images_load_neither_ffmpeg_nor_plugins(tmp_path, frames):
    paths = [save_image(tmp_path / name, frames[0]) for name in ("a.png", "a.jpg", "a.bmp")]
    code = (
        "import pathlib, sys; from irisrcnn.core import images, media\n"
        "for path in map(pathlib.Path, sys.argv[1:]):\n"
        "    media.detect_media_kind(path), images.read_image(path)\n"
        "print({'av', 'pillow_heif'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, *paths]).strip() == b"set()"
