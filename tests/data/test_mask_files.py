import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from irisrcnn import IrisError
from irisrcnn.core.regions import compute_padded_box, split_irises
from irisrcnn.data.mask_files import read_mask
from irisrcnn.synthesis.rendering import render_eye
from tests.core.test_images import save_with_orientation
from tests.helpers import compute_f1, save_image


def create_classes(mask):
    labels = np.where(mask, 2, 0).astype(np.uint8)
    labels[:20], labels[-20:] = 1, 3
    return labels


PALETTE = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)


@pytest.mark.parametrize(
    ("encode", "value"),
    [
        (lambda mask: mask.astype(np.uint8), ""),
        (lambda mask: mask, ""),
        (lambda mask: mask.astype(np.uint16) * 65535, ""),
        (lambda mask: PALETTE[mask * 1], ""),
        (lambda mask: np.dstack([0 * mask] * 3 + [255 * mask]).astype(np.uint8), ""),
        (create_classes, "2"),
        (lambda mask: np.dstack([create_classes(mask)] * 3), "2"),
        (lambda mask: PALETTE[create_classes(mask)], "green"),
        (lambda mask: PALETTE[create_classes(mask)] // 2 + 1, "green"),
        (lambda mask: PALETTE[create_classes(mask)], "#00FF00"),
    ],
)
def test_every_coding_gives_the_same_mask(tmp_path, eye, encode, value):
    assert np.array_equal(
        read_mask(save_image(tmp_path / "m.png", encode(eye.mask)), value), eye.mask
    )


@pytest.mark.parametrize("value", ["2", "green"])
def test_palette_masks_answer_to_index_and_colour(tmp_path, eye, value):
    image = Image.fromarray(create_classes(eye.mask)).convert("P")
    image.putpalette(PALETTE.tobytes())
    image.save(tmp_path / "m.png")
    assert np.array_equal(read_mask(tmp_path / "m.png", value), eye.mask)


def test_jpeg_ringing_is_not_a_label(tmp_path, eye):
    assert (
        compute_f1(read_mask(save_image(tmp_path / "m.jpg", eye.mask, quality=70)), eye.mask) > 99.9
    )


@pytest.mark.parametrize(
    "encode",
    [
        create_classes,
        lambda m: create_classes(m) * 85,
        lambda m: ~m,
        lambda m: np.where(create_classes(m) == 3, 255, create_classes(m)).astype(np.uint8),
        lambda m: PALETTE[create_classes(m)],
    ],
)
def test_several_labels_ask_for_the_iris(tmp_path, eye, encode):
    with pytest.raises(IrisError, match="--iris-value"):
        read_mask(save_image(tmp_path / "m.png", encode(eye.mask)))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
@pytest.mark.parametrize("rotation_count", [0, 1])
def test_mask_follows_the_images_exif_rotation(tmp_path, eye, suffix, rotation_count):
    image = save_with_orientation(tmp_path / f"i.{suffix}", eye.image, 6)
    mask = save_image(tmp_path / "m.png", np.rot90(eye.mask, rotation_count).copy())
    assert np.array_equal(read_mask(mask, image=image), eye.mask)


def test_box_is_padded_by_two_and_clipped():
    mask = np.zeros((20, 30), bool)
    mask[1:5, 10:29] = True
    assert compute_padded_box(mask) == (8, 0, 30, 7)


@given(st.integers(15, 40), st.floats(0.2, 0.95), st.sampled_from([0, 30, 90]))
def test_an_iris_cut_in_two_is_one_iris(pupil, opening, angle):
    y, x = np.mgrid[-80:80, -80:80]
    distance = y * np.cos(np.radians(angle)) + x * np.sin(np.radians(angle))
    mask = (np.hypot(x, y) < 65) & (np.hypot(x, y) > pupil) & (abs(distance) < opening * pupil)
    assert len(split_irises(mask)) == 1


@given(st.integers(0, 50), st.floats(0.15, 1.1))
def test_two_eyes_are_two_irises_and_lose_no_pixel(seed, lid):
    masks = [render_eye(seed + n, (96, 72), upper_lid=lid, radius=0.22).mask for n in (0, 1)]
    joined = np.hstack(masks)
    irises = split_irises(joined)
    assert len(irises) == 2 and np.array_equal(np.sum(irises, axis=0), joined)


def test_specks_join_the_nearest_iris(eye):
    mask = eye.mask.copy()
    mask[2, 2] = True
    assert cv2.connectedComponents(mask.view(np.uint8))[0] > 2
    (iris,) = split_irises(mask)
    assert np.array_equal(iris, mask)
