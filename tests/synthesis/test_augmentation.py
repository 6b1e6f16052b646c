"""The references here follow the paper's equations, not the package's code."""

from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.splits import SplitRule
from irisrcnn.synthesis import off_axis_effects, off_axis_recipes
from irisrcnn.synthesis.scene import Scene
from tests.helpers import compute_f1, load_image, read_directory, read_rows, run_cli

TABLE_1 = {
    "contrast+blur": 8.5,
    "contrast+blur+shadow": 8.5,
    "warp": 8.5,
    "tilt": 16.5,
    "warp+tilt": 8.5,
    "warp+contrast+blur": 4,
    "tilt+contrast+blur": 8.5,
    "tilt+contrast+blur+shadow": 8.5,
    "warp+contrast+blur+shadow": 4,
    "warp+tilt+contrast+blur": 4,
    "warp+tilt+contrast+blur+shadow": 4,
    "": 16.5,
}


def stretch_columns_literally(image, strength, mirrored):
    size = image.shape[1]
    first, last = (1 / strength, strength) if mirrored else (strength, 1 / strength)
    spacing = [(last - first) / (size - 1) * t + first for t in range(size)]  # equations 5 and 6
    total, positions = 0, [1]
    for j in range(1, size):
        total += spacing[j]  # equation 7
        positions.append(round(total * 5))  # equation 8
    wide = np.zeros((image.shape[0], positions[-1] + 1))
    wide[:, positions] = image
    for j in range(size - 1):
        for i in range(positions[j] + 1, positions[j + 1]):  # equation 9
            near, far = 1 / (i - positions[j]), 1 / (positions[j + 1] - i)
            wide[:, i] = (image[:, j] * near + image[:, j + 1] * far) / (near + far)
    return cv2.resize(wide[:, 1:], image.shape[::-1], interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("strengths", [(2, 17), (9.3, 4.1), (17, 2)])
@pytest.mark.parametrize("mirrored", [(False, False), (True, False), (False, True), (True, True)])
def test_warp_matches_the_running_sum(eye, strengths, mirrored):
    image = cv2.GaussianBlur(cv2.resize(eye.image, (160, 120)), (0, 0), 1.5)
    expected = stretch_columns_literally(image.astype(float), strengths[0], mirrored[0])
    expected = stretch_columns_literally(expected.T, strengths[1], mirrored[1]).T
    warped = off_axis_effects.apply_warp(Scene.without_iris(image), strengths, mirrored).image
    assert np.abs(warped - expected).mean() < 1.5 < np.abs(image - expected).mean() / 4


@given(st.integers(0, 10**6))
def test_tilt_moves_the_top_corners_and_keeps_the_bottom(seed):
    (a, b), (c, d) = off_axis_recipes.draw_tilt(np.random.default_rng(seed))
    up_left = 0.15 <= min(a, b) <= max(a, b) <= 0.45 and c >= 0.9 and d <= 0.1
    up_right = max(a, b) <= 0.1 and c >= 0.55 and 0.15 <= d <= 0.45
    assert up_left or up_right
    flat = np.full((120, 160), 90, np.uint8)
    tilted = off_axis_effects.apply_tilt(Scene.from_mask(flat, flat > 0), (a, b), (c, d))
    corners = np.array([(a, b), (c, d), (1, 1), (0, 1)]) * (159, 119)
    inside = cv2.fillConvexPoly(np.zeros_like(flat), np.int32(16 * corners), 1, shift=4)
    assert compute_f1(tilted.annotation.mask, inside) > 98.5
    assert (tilted.image == 90).all()


def test_tilt_fills_voids_with_the_mean_of_both_extensions():
    image = np.full((120, 160), 200, np.uint8)
    image[:, :8] = 40
    image[:8] = 100
    tilted = off_axis_effects.apply_tilt(Scene.without_iris(image), (0.3, 0.3), (1, 0)).image
    assert tilted[22, 70] == 100
    assert tilted[80, 5] == 40
    assert tilted[3, 20] == pytest.approx((100 + 40) / 2, abs=1)


def test_contrast_follows_equations_1_and_2():
    levels = np.tile(np.arange(256, dtype=np.uint8), (2, 1))
    result = off_axis_effects.apply_contrast(
        levels, np.array([[False] * 256, [True] * 256]), 0.25, 0.1
    )
    for row, offset in enumerate((-0.5 + 0.25, -0.45 - 0.1)):
        curve = np.tanh(3 * (np.arange(256) / 255 + offset))
        assert np.abs(result[row] - 255 * (curve - curve[0]) / (curve[-1] - curve[0])).max() <= 0.5


def test_shadow_follows_equation_3_and_saturates():
    curve = np.tanh(-2 * (np.linspace(0, 1, 50) - 0.5 + 0.2))
    gain = (curve - curve.min()) / np.ptp(curve) + 0.08
    result = off_axis_effects.apply_shadow(np.full((3, 50, 3), 250, np.uint8), -1, 0.2, 0.08)
    assert np.abs(result[1, :, 2] - np.minimum(250 * gain, 255)).max() <= 0.51


@pytest.mark.parametrize("scale", [1, 3])
def test_motion_blur_has_its_length_and_scales_with_the_image(scale):
    point = np.zeros((120 * scale, 160 * scale), np.uint8)
    point[50, 50] = 255
    rows, columns = np.nonzero(off_axis_effects.motion_blur(point, 7, np.pi / 2))
    assert len(rows) == 7 * scale and set(columns) == {50}


def test_mix_has_the_fractions_of_table_1():
    rng, image = np.random.default_rng(0), np.zeros((6, 8), np.uint8)
    subsets = off_axis_recipes.RECIPES["infrared"] * 1500
    counts = Counter(
        "+".join(off_axis_recipes.augment_scene(Scene.without_iris(image), s, rng).operations)
        for s in subsets
    )
    assert {name: 100 * n / len(subsets) for name, n in counts.items()} == pytest.approx(
        TABLE_1, abs=0.9
    )


def test_set_is_the_same_bytes_with_any_workers_and_keeps_subjects_together(tmp_path, eyes):
    run_cli("augment", eyes, "-o", tmp_path / "a", "--workers=1", "--contact-sheet")
    run_cli("augment", eyes, "-o", tmp_path / "b", "--workers=3", "--contact-sheet")
    run_cli("augment", eyes, "-o", tmp_path / "c", "--seed=1")
    assert read_directory(tmp_path / "a") == read_directory(tmp_path / "b")
    assert read_rows(tmp_path / "a/pairs.csv") != read_rows(tmp_path / "c/pairs.csv")
    rows = read_rows(tmp_path / "a/pairs.csv")
    assert (
        list(rows[0]) == ["image", "mask", "subject", "subset", "operations"] and len(rows) == 180
    )
    assert np.array_equal(
        load_image(tmp_path / "a" / rows[0]["image"]), load_image(eyes / "images/0_0.png")
    )
    assert set(np.unique(load_image(tmp_path / "a" / rows[1]["mask"]))) == {0, 255}
    tested = [
        SplitRule().select_samples(load_dataset(set_), "test") for set_ in (eyes, tmp_path / "a")
    ]
    assert {s.subject for s in tested[0].samples} == {s.subject for s in tested[1].samples}


def test_options_and_refusal_to_overwrite(tmp_path, eyes):
    run_cli("augment", eyes, "-o", tmp_path / "a", "--recipe=visible", "--size=64x48")
    run_cli("augment", eyes, "-o", tmp_path / "b", "--no-contrast")
    assert len(read_rows(tmp_path / "a/pairs.csv")) == 90
    assert load_image(tmp_path / "a/images/0_0_1.png").shape == (48, 64)
    used = {
        step for row in read_rows(tmp_path / "b/pairs.csv") for step in row["operations"].split("+")
    }
    assert used == {"", "warp", "tilt", "blur", "shadow"}
    before = read_directory(eyes)
    run_cli("augment", eyes, "-o", eyes, ok=False)
    run_cli("augment", eyes, "-o", tmp_path / "a", ok=False)
    assert read_directory(eyes) == before


def test_resized_copies_are_recognised_as_their_originals(tmp_path, eyes):
    run_cli("augment", eyes, "-o", tmp_path, "--size=64x48")
    originals, copies = (
        {
            (sample.subject, sample.compute_fingerprint())
            for sample in load_dataset(directory).samples
        }
        for directory in (eyes, tmp_path)
    )
    assert copies == originals
