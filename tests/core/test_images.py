import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from irisrcnn import IrisError
from irisrcnn.core.image_files import get_image_suffixes
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.media import detect_media_kind
from irisrcnn.core.resampling import paste_logits, resize_image
from tests.helpers import compute_f1, load_image, run_cli, save_image

get_image_suffixes()  # loads the plugins that write HEIC and AVIF
SAVE_OPTIONS = {"tif": {}, "png": {}, "heic": {"quality": 95}, "avif": {"quality": 95}}


def save_with_orientation(path, pixels, orientation, **options):
    rotation_count = {3: 2, 6: 1, 8: 3}[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    return save_image(path, np.rot90(pixels, rotation_count).copy(), exif=exif.tobytes(), **options)


def test_any_ordinary_file_gives_the_clean_mask(tmp_path, segmenter, colour_eye):
    rgb, directory = colour_eye.image, tmp_path / "in"
    pil_image, grey = Image.fromarray(rgb), cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    for name in ("a.BMP", "b.tiff", "c.webp", "d.v1.2 copy.JPG", "深い/глаз é.png"):
        save_image(directory / name, rgb, **({"quality": 95} if name[0] in "cd" else {}))
    save_image(directory / "grey.pgm", grey)
    for mode, suffix in (("P", "png"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "jpg")):
        converted = pil_image.quantize() if mode == "P" else pil_image.convert(mode)
        converted.save(directory / f"{mode}.{suffix}", quality=95)
    pil_image.convert("CMYK").save(directory / "print.tif")
    for bits in (10, 12, 16):
        for suffix in ("png", "tiff", "pgm"):
            cv2.imwrite(
                directory / f"{bits}{suffix}.{suffix}", grey.astype(np.uint16) << (bits - 8)
            )
        for suffix in ("png", "tiff"):
            deep = rgb[..., ::-1].astype(np.uint16) << (bits - 8)
            cv2.imwrite(directory / f"{bits}rgb{suffix}.{suffix}", deep)
    for orientation in (3, 6, 8):
        for suffix in ("jpg", "png", "webp"):
            save_with_orientation(
                directory / f"exif{orientation}{suffix}.{suffix}", rgb, orientation, quality=95
            )
    count = sum(path.is_file() for path in directory.rglob("*"))
    for stray in ("notes.txt", "Thumbs.db", "._a.png", ".DS_Store"):
        (directory / stray).write_text("not an image")

    run_cli("segment", directory, "-o", tmp_path / "out", "--workers=1")

    masks, clean = list((tmp_path / "out/masks").rglob("*.png")), segmenter.segment(rgb).mask
    assert len(masks) == count and clean.any()
    assert {
        mask.name: score for mask in masks if (score := compute_f1(load_image(mask), clean)) < 99
    } == {}
    assert (tmp_path / "out/masks/d.v1.2 copy.png").exists()


@pytest.mark.parametrize(
    "convert",
    [
        lambda grey: grey / 255,
        lambda grey: grey.astype(np.float32),
        lambda grey: grey[..., None],
        lambda grey: grey.astype(np.int64),
        lambda grey: grey.astype(">u2") * 257,
        np.asfortranarray,
        Image.fromarray,
    ],
)
def test_arrays_of_any_type_give_the_same_pixels(eye, convert):
    assert np.array_equal(read_image(convert(eye.image)), eye.image)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (np.zeros((3, 50, 60), np.uint8), "shape"),
        (np.zeros((0, 5), np.uint8), "empty"),
        (np.full((9, 9), np.nan), "scale them"),
        (np.full((9, 9), -1.0), "scale them"),
        (np.linspace(-1, 1, 900).reshape(30, 30), "scale them"),
        (np.full((9, 9), 10**6), "scale them"),
        (np.zeros((9, 9), bool), "bool"),
        ("missing.png", "missing.png"),
        (None, "NoneType"),
        (b"", "image data: not a readable image"),
        (io.StringIO("text"), "mode 'rb'"),
    ],
)
def test_bad_input_is_refused_with_the_reason(source, reason):
    with pytest.raises(IrisError, match=reason):
        read_image(source)


@pytest.mark.parametrize("side", [9000, 60000])
def test_huge_image_is_refused_from_its_header(tmp_path, side):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG")
    png = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (tmp_path / "x.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    with pytest.raises(IrisError, match="64 megapixels"):
        read_image(tmp_path / "x.png")


@given(st.integers(1, 700), st.integers(1, 700), st.integers(0, 255))
def test_resize_keeps_a_flat_image_flat(width, height, level):
    resized = resize_image(np.full((97, 131), level, np.uint8), (width, height))
    assert resized.shape == (height, width) and (resized == level).all()


def test_resize_averages_fine_detail_away():
    noise = np.random.default_rng(0).integers(0, 256, (960, 1280), np.uint8)
    assert resize_image(noise, (160, 120)).std() < 12


@given(st.floats(-0.2, 0.3), st.floats(0.7, 1.2), st.integers(40, 2000))
def test_paste_puts_an_edge_where_the_logits_say(left, right, width):
    centers = left + (np.arange(28) + 0.5) / 28 * (right - left)
    logits = np.tile(0.5 - centers, (28, 1)).astype(np.float32)
    (x0, _, _, _), pasted = paste_logits(logits, np.array([left, 0, right, 1]), (10, width))
    assert abs(x0 + (pasted[5] > 0).sum() - width / 2) <= 0.5 + width / 1000


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    st.sampled_from(["PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000", "AVIF"]),
    st.integers(0, 10**6),
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, colour_eye, file_format, seed):
    path, rng = tmp_path_factory.getbasetemp() / "damaged", np.random.default_rng(seed)
    content = np.fromfile(
        save_image(path, colour_eye.image[:40, :40], format=file_format), np.uint8
    )
    content[rng.integers(0, 150, 3)] = rng.integers(0, 256, 3)
    content[: rng.integers(1, 2 * len(content))].tofile(path)
    detect_media_kind(path)
    try:
        assert read_image(path).dtype == np.uint8
    except IrisError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize("suffix", ["heic", "avif", "jp2", "gif", "jfif", "mpo"])
def test_phone_and_lab_formats_are_read_whatever_their_name(tmp_path, eye, suffix):
    options = {} if suffix == "jp2" else {"quality": 95}
    path = save_image(tmp_path / f"eye.{suffix}", eye.image, **options).rename(tmp_path / "eye.dat")
    assert f".{suffix}" in get_image_suffixes() and detect_media_kind(path) == "image"
    assert np.abs(np.atleast_3d(read_image(path)) - eye.image[..., None].astype(int)).mean() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["tif", "png", "heic", "avif"])
def test_every_orientation_is_undone_once(tmp_path, eye, suffix, orientation):
    upright, exif = eye.image[::4, ::4], Image.Exif()
    rotation_count = {1: 0, 2: 0, 3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}[orientation]
    stored = np.rot90(upright[:, ::-1] if orientation in (2, 4, 5, 7) else upright, rotation_count)
    exif[0x0112] = orientation
    path = save_image(
        tmp_path / f"eye.{suffix}", stored.copy(), exif=exif.tobytes(), **SAVE_OPTIONS[suffix]
    )
    with Image.open(path) as opened:
        for source in (path, opened):
            assert np.abs(to_grey(read_image(source)) - upright.astype(int)).mean() < 2
        assert opened.filename == str(path)


@given(st.sampled_from([8, 10, 12, 14]), st.integers(0, 10**6))
def test_stray_pixels_do_not_set_the_scale(eye, bits, seed):
    rng, clean = np.random.default_rng(seed), eye.image.astype(np.uint16) << (bits - 8)
    stray = rng.random(clean.shape) < 0.001
    stray[:, rng.integers(clean.shape[1])] = True
    read = read_image(np.where(stray, np.uint16(65535), clean))
    assert np.array_equal(read[~stray], read_image(clean)[~stray]) and (read[stray] == 255).all()
    assert np.abs(read_image(clean) - eye.image.astype(int)).max() <= 1


def test_a_dark_subtracted_image_keeps_its_levels(tmp_path, eye):
    values, expected = eye.image.astype(np.float32) / 255, eye.image.copy()
    values[0, :5], expected[0, :5] = (-0.002, -3, np.nan, 1.6, 900), (0, 0, 0, 255, 255)
    values[20:60, :40], expected[20:60, :40] = -0.02, 0
    values[70:80, :10], expected[70:80, :10] = 1.6, 255
    assert np.array_equal(read_image(save_image(tmp_path / "eye.tif", values)), expected)


def test_a_glint_determines_the_scale_of_a_dim_image(eye):
    dim = eye.image // 5
    dim[100:103, 100:103] = 255
    assert np.abs(read_image(dim.astype(np.uint16) << 4) - dim.astype(int)).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_ten_bits_of_colour_in_sixteen(tmp_path, colour_eye, suffix):
    path = tmp_path / f"eye.{suffix}"
    cv2.imwrite(path, colour_eye.image[..., ::-1].astype(np.uint16) << 2)
    with Image.open(path) as opened:
        for source in (path, opened):
            assert np.abs(read_image(source) - colour_eye.image.astype(int)).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_a_truncated_pil_image_is_refused(tmp_path, eye, suffix):
    content = save_image(tmp_path / f"eye.{suffix}", eye.image).read_bytes()
    with pytest.raises(IrisError, match="damaged image"):
        read_image(Image.open(io.BytesIO(content[: len(content) // 2])))


def test_a_16_bit_tiff_whose_zero_is_white(tmp_path, eye):
    path = save_image(tmp_path / "eye.tif", ~(eye.image.astype(np.uint16) * 257), tiffinfo={262: 0})
    assert np.array_equal(read_image(path), eye.image)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "heic", "16.png", "16.tif"])
def test_bytes_and_file_objects_give_the_pixels_of_the_path(tmp_path, colour_eye, suffix):
    path = tmp_path / f"eye.{suffix}"
    if suffix.startswith("16"):
        cv2.imwrite(path, colour_eye.image.astype(np.uint16) << 2)
    else:
        save_with_orientation(
            path, colour_eye.image, 6, **SAVE_OPTIONS.get(suffix, {"quality": 95})
        )
    expected, content = read_image(path), path.read_bytes()
    buffer = io.BytesIO()
    buffer.write(content)
    with path.open("rb") as file:
        for source in (content, bytearray(content), memoryview(content), buffer, file, file):
            assert np.array_equal(read_image(source), expected)
        assert not file.closed and not buffer.closed


def test_an_unseekable_stream_is_read(tmp_path, eye):
    pixels = eye.image[:20, :20]
    read_end, write_end = os.pipe()
    with os.fdopen(write_end, "wb") as pipe:
        pipe.write(save_image(tmp_path / "a.png", pixels).read_bytes())
    with os.fdopen(read_end, "rb") as pipe:
        assert np.array_equal(read_image(pipe), pixels)


def test_the_error_of_a_file_object_has_its_name(tmp_path):
    (tmp_path / "a.png").write_text("not an image")
    with (tmp_path / "a.png").open("rb") as file, pytest.raises(IrisError, match=r"a\.png: not a"):
        read_image(file)


@pytest.mark.torch
def test_tensors_give_the_pixels_of_arrays(eye, colour_eye):
    import torch

    rgb = torch.from_numpy(colour_eye.image.copy())
    channels_first = rgb.permute(2, 0, 1)
    scaled = (channels_first / 255).requires_grad_()
    for tensor in (rgb, channels_first, scaled, channels_first.bfloat16()):
        assert np.array_equal(read_image(tensor), colour_eye.image)
    grey = torch.from_numpy(eye.image.copy())
    for tensor in (grey, grey[None]):
        assert np.array_equal(read_image(tensor), eye.image)
    with pytest.raises(IrisError, match=r"shape \(2, 3, 240, 320\)"):
        read_image(torch.stack([channels_first] * 2))
