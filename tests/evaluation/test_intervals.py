import numpy as np
import pytest

from irisrcnn.evaluation.intervals import (
    compute_mean_interval,
    compute_paired_interval,
    compute_subject_interval,
)


def make_rows(scores):
    return [{"person": str(p), "f1": f1} for p, f1 in enumerate(scores) for _ in range(100)]


@pytest.mark.parametrize(
    "subject_count, t", [(2, 12.706), (3, 4.303), (11, 2.228), (10_001, 1.960)]
)
def test_subjects_of_equal_weight_give_students_interval(subject_count, t):
    values = np.random.default_rng(0).normal(size=subject_count)
    margin = t * values.std(ddof=1) / np.sqrt(subject_count)
    bounds = compute_subject_interval(values, list(map(str, range(subject_count))))
    assert bounds - values.mean() == pytest.approx([-margin, margin], rel=1e-3)


def test_the_interval_is_over_subjects_not_images():
    result = compute_paired_interval(make_rows([93, 88, 94, 87]), make_rows([90] * 4))
    assert result["f1"] == 0.5 and result["interval"] == pytest.approx([-5.09, 6.09], abs=0.01)
    assert compute_paired_interval(make_rows([93]), make_rows([90]))["interval"] is None
    assert compute_mean_interval(make_rows([99, 1]), "f1") == [0, 100]


def test_five_subjects_of_unequal_weight_give_95_percent_coverage():
    rng, subjects = np.random.default_rng(0), np.repeat(range(5), (2, 5, 10, 10, 20))
    draws = (rng.normal(size=5)[subjects] + rng.normal(size=len(subjects)) for _ in range(1000))
    low, high = np.transpose([compute_subject_interval(values, subjects) for values in draws])
    assert 0.93 < np.mean((low < 0) & (high > 0)) < 0.98
