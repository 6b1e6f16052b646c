import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn.synthesis.rendering import render_eye, render_varied_eye

SEEDS = st.integers(0, 10**9)
SIZE = (128, 96)


def levels(eye):
    y, x = np.indices(eye.mask.shape)
    return eye.pupil.compute_normalized_radius(x, y), eye.limbus.compute_normalized_radius(x, y)


@given(SEEDS, st.sampled_from([render_eye, render_varied_eye]))
def test_the_mask_is_the_opening_between_the_ellipses(seed, render):
    eye = render(seed, SIZE)
    pupil, limbus = levels(eye)
    expected = eye.opening & (limbus < 1) & ((pupil > 1) | (not eye.is_pupil_visible))
    on_an_outline = np.minimum(abs(pupil - 1), abs(limbus - 1)) < 1e-3
    assert eye.mask.any() and ((eye.mask == expected) | on_an_outline).all()
    assert eye.limbus.compute_normalized_radius(*eye.pupil.sample_outline(32).T).max() < 1


@given(SEEDS, st.sampled_from([render_eye, render_varied_eye]))
def test_a_closed_eye_has_empty_layers(seed, render):
    eye = render(seed, SIZE, closed=True)
    assert not eye.mask.any() and not eye.opening.any()


@given(SEEDS, st.booleans())
def test_varied_eyes_are_seeded(seed, closed):
    first, again, other = (render_varied_eye(n, SIZE, closed) for n in (seed, seed, seed + 1))
    assert first.image.dtype == np.uint8 and first.image.shape[:2] == SIZE[::-1]
    assert np.array_equal(first.image, again.image)
    assert not np.array_equal(first.image, other.image)


def test_a_pupil_stands_out_from_its_iris_only_where_it_is_said_to_show():
    contrasts = {True: [], False: []}
    for seed in range(200):
        eye = render_varied_eye(seed, SIZE)
        pupil, limbus = levels(eye)
        inner, outer = eye.opening & (pupil < 0.9), eye.mask & (pupil > 1.1) & (limbus < 0.9)
        if min(inner.sum(), outer.sum()) > 20:
            step = np.median(eye.image[inner], axis=0) - np.median(eye.image[outer], axis=0)
            contrasts[eye.is_pupil_visible].append(np.max(abs(step)))
    assert np.percentile(contrasts[True], 5) > 8 > np.median(contrasts[False])
