import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn.core.regions import compute_padded_box, crop_irises, split_irises


@given(st.integers(0, 10**6), st.floats(0, 3))
def test_irises_partition_any_mask_and_have_tight_boxes(seed, threshold):
    noise = np.random.default_rng(seed).normal(size=(9, 12))
    mask = cv2.resize(noise, (120, 90), interpolation=cv2.INTER_CUBIC) > threshold
    iris_masks = split_irises(mask)
    assert np.array_equal(sum(iris_masks, np.zeros(mask.shape, int)), mask)
    boxes = [box for box, _ in crop_irises(mask)]
    assert boxes == [compute_padded_box(iris_mask, 0) for iris_mask in iris_masks]
