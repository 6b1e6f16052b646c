import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.data.annotations import Annotation, IrisLabel
from irisrcnn.evaluation.localization import compare_outlines, compute_boundary_metrics
from irisrcnn.eye.results import Iris
from tests.helpers import read_rows, run_cli, save_image

SHAPE = 300, 400
ELLIPSES = st.builds(
    Ellipse.from_axes, *[st.integers(0, 299)] * 2, *[st.integers(2, 200)] * 2, st.integers(0, 179)
)


def make_circle(x, radius):
    return Ellipse.from_axes(x, 150, radius, radius, 0)


def draw_ring(x, inner, outer):
    distance = make_circle(x, 1).compute_normalized_radius(*np.mgrid[: SHAPE[0], : SHAPE[1]][::-1])
    return (inner < distance) & (distance < outer)


def test_worked_examples():
    ground_truth = make_circle(200, 80).sample_outline(64)
    assert compare_outlines(make_circle(200, 40), ground_truth, SHAPE) == pytest.approx(
        (40, 10), abs=0.5
    )
    assert compare_outlines(make_circle(212, 80), ground_truth, SHAPE) == pytest.approx(
        (90.5, 3), abs=0.2
    )
    assert compare_outlines(None, ground_truth, SHAPE) == (0, 100)
    assert compare_outlines(make_circle(900, 9), ground_truth, SHAPE) == (0, 100)


@given(ELLIPSES, ELLIPSES)
def test_both_metrics_are_symmetric_and_best_for_equals(a, b):
    assert compare_outlines(a, b.sample_outline(64), SHAPE) == compare_outlines(
        b, a.sample_outline(64), SHAPE
    )
    assert compare_outlines(a, a.sample_outline(64), SHAPE) == (100, 0)


def test_each_label_is_matched_to_its_iris_and_an_unknown_boundary_is_not_scored():
    left, right = draw_ring(80, 15, 50), draw_ring(300, 15, 50)
    ground_truth = Annotation(SHAPE, (IrisLabel.from_mask(left), IrisLabel.from_mask(right)))
    detections = [Iris.from_mask(1, 0, 0, mask, mask) for mask in (right, left)]
    both, one = (
        compute_boundary_metrics(detections, ground_truth),
        compute_boundary_metrics(detections[:1], ground_truth),
    )
    assert (both["dice_inner"], both["hausdorff_outer"], both["missed_inner"]) == (100, 0, 0)
    assert (one["dice_inner"], one["hausdorff_outer"], one["missed_inner"]) == (50, 50, 1)
    covered = compute_boundary_metrics(
        detections, Annotation(SHAPE, (IrisLabel.from_mask(draw_ring(80, -1, 50)),))
    )
    assert "dice_inner" not in covered and covered["dice_outer"] > 99


@pytest.mark.parametrize("x", [200, 370])
def test_boundary_labels_overrule_the_mask_even_at_the_frames_edge(tmp_path, x):
    radii_by_directory = {"image": (0, 40), "SegmentationClass": (20, 40)}
    radii_by_directory |= {"pupil_edge_mask": (-1, 20), "iris_edge_mask": (-1, 48)}
    for directory, radii in radii_by_directory.items():
        save_image(tmp_path / "set" / directory / "a.png", draw_ring(x, *radii))
    command = "evaluate", tmp_path / "set", "--predictions", tmp_path / "set/SegmentationClass"
    run_cli(*command, "-o", tmp_path)
    (row,) = read_rows(tmp_path / "per_image.csv")
    assert float(row["f1"]) == 100 and float(row["dice_inner"]) > 98.5
    assert float(row["hausdorff_outer"]) == pytest.approx(100 * 8 / 400, abs=0.6)
    (tmp_path / "set/iris_edge_mask/a.png").unlink()
    assert "no mask in iris_edge_mask/" in run_cli(*command, ok=False).stderr
