import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from irisrcnn import IrisError
from irisrcnn.data.coco import build_annotation
from irisrcnn.labelling.segmentations import MaskPatch, decode_segmentation, merge_patches
from irisrcnn.synthesis.rendering import render_eye


def decode_mask(segmentation, size):
    return merge_patches([decode_segmentation(segmentation, size, "")], (0, 0, *size))


def build_square(x, y, side):
    return [x, y, x + side, y, x + side, y + side, x, y + side]


@given(arrays(bool, (5, 7)), st.integers(1, 40))
def test_rle_equals_that_of_pycocotools_and_decodes_to_the_mask(cells, scale):
    mask = cells.repeat(scale, 0).repeat(scale, 1)
    rle = build_annotation(mask)["segmentation"]
    assert rle["counts"] == coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    assert np.array_equal(decode_mask(rle, mask.shape[::-1]), mask)


@given(arrays(bool, (3, 4)), st.integers(-5, 8), st.integers(-4, 6))
def test_a_patch_is_clipped_to_the_frame(pixels, x, y):
    padded = np.zeros((25, 27), bool)
    padded[10 + y : 13 + y, 10 + x : 14 + x] = pixels
    assert np.array_equal(
        merge_patches([MaskPatch(x, y, pixels)], (0, 0, 7, 5)), padded[10:15, 10:17]
    )


@pytest.mark.parametrize(
    ("polygons", "area"),
    [
        ([build_square(10, 10, 20), build_square(15, 15, 10)], 300),
        ([build_square(15, 15, 10), build_square(10, 10, 20)], 300),
        ([build_square(10, 10, 20), build_square(15, 8, 10)], 320),
        ([build_square(10, 10, 20), build_square(15, 15, 10), build_square(18, 18, 2)], 304),
        ([build_square(0, 0, 20), build_square(18, 0, 10)], 480),
        ([build_square(10, 10, 20)] * 2, 400),
        ([[1, 1, 9, 9], build_square(10, 10, 20)], 400),
    ],
)
def test_a_polygon_inside_another_is_its_hole(polygons, area):
    assert decode_segmentation(polygons, (40, 30), "").area == area


@given(st.integers(0, 99), st.sampled_from([cv2.CHAIN_APPROX_SIMPLE, cv2.CHAIN_APPROX_NONE]))
@example(12, cv2.CHAIN_APPROX_SIMPLE)  # has a component of one pixel
@example(27, cv2.CHAIN_APPROX_NONE)  # has a component that is one pixel wide
def test_outlines_traced_from_a_mask_give_that_mask(seed, method):
    mask = render_eye(seed, (128, 96)).mask
    outlines = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, method)[0]
    polygons = [outline.ravel().tolist() for outline in outlines]
    assert np.array_equal(decode_mask(polygons, (128, 96)), mask)


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ({"size": [30, 40], "counts": [5, 5]}, "add up"),
        ({"size": [30, 40], "counts": [1300, -100]}, "add up"),
        ({"size": [30, 40], "counts": "55"}, "add up"),
        ({"size": [30, 40], "counts": "é"}, "not COCO's RLE"),
        ({"size": [40, 30], "counts": [1200]}, "size mismatch"),
        ({"size": [30, 40]}, "counts"),
        ([[0, 0, 9, 0, np.nan, 9]], "not a number"),
        ([[0, 0, 9, 0, 1e8, 9]], "far outside"),
        ([[0, 0, 9, 0, 9]], "x, y"),
        ([[0, 0, 9, 9]], "three vertices"),
        ([[0.1, 0.1, 0.9, 0.1, 0.5, 0.9]], "in pixels"),
        ([[0, 0, 40, 30] * 1000], "hundreds of times"),
        ([], "not boxes"),
    ],
)
def test_malformed_segmentations_name_their_fault(segmentation, cause):
    with pytest.raises(IrisError, match=f"eye.png.*{cause}"):
        decode_segmentation(segmentation, (40, 30), "eye.png")
