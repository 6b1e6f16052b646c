import cv2
import numpy as np
import pytest

from irisrcnn import IrisError
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.data.mask_files import read_mask
from tests.data.test_mask_files import PALETTE, create_classes
from tests.helpers import compute_f1, save_image


def upscale_pixels(pixels, factor=4, interpolation=cv2.INTER_LINEAR):
    return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=interpolation)


def blur_pixels(pixels):
    return cv2.GaussianBlur(pixels, (0, 0), 1)


BLUR_CASES = {
    "jpeg 50": ("jpg", {"quality": 50}, lambda pixels: pixels),
    "jpeg 95": ("jpg", {"quality": 95}, lambda pixels: pixels),
    "webp": ("webp", {}, lambda pixels: pixels),
    "smoothed": ("png", {}, blur_pixels),
    "enlarged": ("png", {}, upscale_pixels),
    "enlarged, cubic": ("png", {}, lambda pixels: upscale_pixels(pixels, 6, cv2.INTER_CUBIC)),
    "enlarged jpeg": ("jpg", {}, upscale_pixels),
}


@pytest.fixture(params=BLUR_CASES)
def save_blurred(request, tmp_path):
    suffix, options, change = BLUR_CASES[request.param]
    return lambda pixels: save_image(tmp_path / f"m.{suffix}", change(pixels), **options)


def matches_mask(mask, expected):
    return (
        compute_f1(
            mask,
            upscale_pixels(mask_to_uint8(expected), len(mask) / len(expected), cv2.INTER_NEAREST),
        )
        > 98
    )


@pytest.mark.parametrize(
    ("color", "values"),
    [(255, ["", "white"]), (128, ["", "#808080"]), ((255, 0, 0), ["", "red", "#ff0000"])],
)
def test_blurred_masks_give_the_clean_one(save_blurred, eye, color, values):
    path = save_blurred(np.multiply.outer(eye.mask, color).astype(np.uint8))
    for value in values:
        assert matches_mask(read_mask(path, value), eye.mask), value


def test_a_number_selects_all_of_a_blurred_label_and_no_ringing(tmp_path, eye):
    path = save_image(tmp_path / "m.jpg", eye.mask)
    assert compute_f1(read_mask(path, "255"), eye.mask) > 99.9
    assert not read_mask(path, "2").any()


def test_blurred_black_on_white_needs_its_value(save_blurred, eye):
    path = save_blurred(mask_to_uint8(~eye.mask))
    with pytest.raises(IrisError, match="black on white"):
        read_mask(path)
    assert matches_mask(read_mask(path, "black"), eye.mask)


@pytest.mark.parametrize("margin", [1, ((30, 30), (0, 0))])
def test_black_on_white_within_a_black_margin(tmp_path, eye, margin):
    with pytest.raises(IrisError, match="black on white"):
        read_mask(save_image(tmp_path / "m.png", np.pad(~eye.mask, margin)))


def test_a_mask_erased_to_white_is_no_iris_that_fills_the_frame(tmp_path):
    path = save_image(tmp_path / "m.png", np.ones((40, 40), bool))
    with pytest.raises(IrisError, match="black on white"):
        read_mask(path)
    assert not read_mask(path, "black").any()


def test_black_on_white_with_the_iris_in_a_corner(tmp_path):
    y, x = np.mgrid[:100, :100]
    with pytest.raises(IrisError, match="black on white"):
        read_mask(save_image(tmp_path / "m.png", np.hypot(x, y) > 30))


@pytest.mark.parametrize("value", ["", "#aaaaaa"])
def test_blended_grey_labels_are_refused(save_blurred, eye, value):
    with pytest.raises(IrisError, match=r"blended|several labels"):
        read_mask(save_blurred(create_classes(eye.mask) * 85), value)


def test_blended_colours_are_reported_apart_by_name(save_blurred, eye):
    path = save_blurred(PALETTE[create_classes(eye.mask)])
    assert matches_mask(read_mask(path, "green"), eye.mask)
    with pytest.raises(IrisError, match="several labels"):
        read_mask(path)


def test_label_numbers_do_not_survive_jpeg(tmp_path, eye):
    with pytest.raises(IrisError, match="JPEG"):
        read_mask(save_image(tmp_path / "m.jpg", create_classes(eye.mask)), "2")


def test_many_sharp_labels_are_not_taken_for_blending(tmp_path, eye):
    labels = np.where(eye.mask, 2, 3 + np.arange(320) // 16).astype(np.uint8)
    labels[:9] = 255
    assert np.array_equal(read_mask(save_image(tmp_path / "m.png", labels), "2"), eye.mask)


@pytest.mark.parametrize("value", ["", "black", "0", "#000000"])
def test_black_label_on_a_transparent_layer(tmp_path, eye, value):
    layer = np.dstack([0 * eye.mask] * 3 + [255 * eye.mask]).astype(np.uint8)
    if value.startswith(("b", "#")):
        layer[:9] = 255, 0, 0, 255
    assert np.array_equal(read_mask(save_image(tmp_path / "m.png", layer), value), eye.mask)


@pytest.mark.parametrize("array", [np.full((4, 4), np.nan), np.full((4, 4), "a"), np.ones((0, 4))])
def test_arrays_that_are_no_masks(tmp_path, array):
    np.save(tmp_path / "m.npy", array)
    with pytest.raises(IrisError, match="numbers"):
        read_mask(tmp_path / "m.npy")
