import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn.synthesis.rendering import render_eye


@given(st.integers(0, 10**6), st.booleans())
def test_eyes_are_seeded_and_their_masks_lie_between_their_ellipses(seed, colour):
    eye = render_eye(seed, (96, 72), colour)
    assert np.array_equal(eye.image, render_eye(seed, (96, 72), colour).image)
    y, x = np.nonzero(eye.mask)
    assert (
        eye.limbus.compute_normalized_radius(x, y).max() < 1.001
        and eye.pupil.compute_normalized_radius(x, y).min() > 0.999
    )
    assert not render_eye(seed, (96, 72), colour, closed=True).mask.any()


def test_the_image_agrees_with_the_mask():
    eye = render_eye(3, gaze=(0, 0), pupil_ratio=0.45, led_ring=False)
    y, x = np.indices(eye.mask.shape)
    pupil = np.median(eye.image[eye.pupil.compute_normalized_radius(x, y) < 1])
    sclera = np.median(
        eye.image[
            (abs(eye.limbus.compute_normalized_radius(x, y) - 1.2) < 0.1)
            & (abs(y - eye.limbus.center[1]) < 8)
        ]
    )
    assert pupil + 20 < np.median(eye.image[eye.mask]) < sclera - 20
