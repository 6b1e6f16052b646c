"""The files are parsed and used as OSIRIS's and USIT's sources do it."""

import cv2
import numpy as np
import pytest

from irisrcnn.batch.outputs import ENCODERS
from irisrcnn.eye.results import Iris, Segmentation
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import compute_f1, load_image, read_directory, read_rows, run_cli, save_image

POSE = {
    "radius": 0.22,
    "center": (0.5, 0.5),
    "upper_lid": 0.95,
    "lower_lid": 1,
    "pupil_ratio": 0.35,
}


def test_osiris_gets_integer_points_at_increasing_counterclockwise_angles(tmp_path, segmenter):
    eye = render_eye(200, gaze=(-8, 0), roll=0, **POSE)
    out = tmp_path / "out"
    save_image(tmp_path / "in/eye.png", eye.image)
    save_image(tmp_path / "in/blank.png", np.zeros_like(eye.image))
    command = "segment", tmp_path / "in", "-o", out, "--export", "osiris", "--export", "usit"
    run_cli(*command)
    assert sorted(map(str, read_directory(out / "osiris"))) == ["eye_mask.bmp", "eye_para.txt"]
    assert len(read_directory(out / "usit")) == 4 and "2 reused" in run_cli(*command).stdout
    pupil_count, limbus_count, *words = (out / "osiris/eye_para.txt").read_text().split()
    points = np.array([(int(x), int(y), float(a)) for x, y, a in np.reshape(words, (-1, 3))])
    assert len(points) == int(pupil_count) + int(limbus_count)
    iris = segmenter.segment(eye.image).irises[0]
    for ellipse, part in zip(
        (iris.pupil, iris.limbus), np.split(points, [int(pupil_count)]), strict=True
    ):
        x, y, angles = part.T
        assert angles[0] == 0 and (np.diff(angles) > 0).all() and angles[-1] < 2 * np.pi
        rays = x - ellipse.center[0] - 1j * (y - ellipse.center[1])
        assert np.abs(np.angle(rays / np.exp(1j * angles))).max() < 0.05
        assert ellipse.compute_normalized_radius(x, y) == pytest.approx(1, abs=0.1)
    mask = load_image(out / "osiris/eye_mask.bmp")
    assert set(np.unique(mask)) == {0, 255} and compute_f1(mask, eye.mask) > 90
    assert float(read_rows(out / "irises.csv")[1]["concentricity"]) > 80


def fit_parabola_in_float32(points):
    """Solve the normal equations by an explicit float32 inverse, which is USIT's method."""
    x, y = points.astype(np.float32).T
    design = np.column_stack([np.ones_like(x), x, x * x])
    _, inverse = cv2.invert(cv2.gemm(design.T.copy(), design, 1, None, 0))
    projection = cv2.gemm(inverse, design.T.copy(), 1, None, 0)
    return np.polynomial.Polynomial(cv2.gemm(projection, y[:, None].copy(), 1, None, 0)[:, 0])


@pytest.mark.parametrize("lids", [(0.5, 0.6), (0.7, 1.3), (1.3, 1.3)])
@pytest.mark.parametrize(
    ("frame_size", "corner"),
    [((320, 240), (0, 0)), ((1920, 1080), (1590, 800)), ((3840, 2160), (3500, 1900))],
)
def test_usit_reconstructs_the_mask_anywhere_in_the_frame(lids, frame_size, corner):
    eye = render_eye(
        200, gaze=(-8, 0), roll=0, **POSE | {"upper_lid": lids[0], "lower_lid": lids[1]}
    )
    grey = np.zeros(frame_size[::-1], np.uint8)
    iris = Iris.from_mask(1, *corner, eye.mask, grey)
    inner, outer, upper, lower = (
        np.loadtxt(text.decode().splitlines(), int, delimiter=" ")
        for _, text in ENCODERS["usit"](Segmentation(grey, [iris]))
    )
    assert iris.pupil.compute_normalized_radius(*inner.T) == pytest.approx(1, abs=0.05)
    assert iris.limbus.compute_normalized_radius(*outer.T) == pytest.approx(1, abs=0.05)
    y, x = np.indices(eye.mask.shape) + np.reshape(corner[::-1], (2, 1, 1))
    mask = iris.limbus.compute_normalized_radius(x, y) < 1
    mask &= iris.pupil.compute_normalized_radius(x, y) > 1
    mask &= (fit_parabola_in_float32(upper)(x) < y) & (y < fit_parabola_in_float32(lower)(x))
    assert compute_f1(mask, eye.mask) > 97
