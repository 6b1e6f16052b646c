"""95% confidence intervals over subjects, because one subject's images are not independent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irisrcnn.evaluation.metrics import Row


def compute_subject_interval(
    values: Sequence[float], subjects: Sequence[str]
) -> list[float] | None:
    """Return the 95% interval [lower, upper] of the mean of `values`; None for a single subject.

    It is a leave-one-subject-out jackknife with Student's t, because a bootstrap over few subjects
    is far too narrow. `subjects` has the subject id of each value.
    """
    from scipy import stats

    subject_indices = np.unique(subjects, return_inverse=True)[1]
    sums, counts = np.bincount(subject_indices, values), np.bincount(subject_indices)
    if len(sums) < 2:
        return None
    mean = sums.sum() / counts.sum()
    jackknife_means = (sums.sum() - sums) / (counts.sum() - counts)
    standard_error = np.sqrt((len(sums) - 1) * jackknife_means.var())
    # Kish's effective sample size, which is lower where a few subjects have most of the images.
    effective_count = counts.sum() ** 2 / np.square(counts).sum()
    margin = standard_error * stats.t.ppf(0.975, df=max(effective_count - 1, 1))
    return [float(mean - margin), float(mean + margin)]


def compute_mean_interval(rows: Sequence[Row], metric: str) -> list[float] | None:
    """Return the interval of the mean of `metric` over the rows that have it, within 0..100."""
    rows = [row for row in rows if metric in row]
    values, subjects = [row[metric] for row in rows], [row["person"] for row in rows]
    bounds = compute_subject_interval(values, subjects)
    return bounds and np.clip(bounds, 0, 100).tolist()


def compute_paired_interval(
    first_rows: Sequence[Row], second_rows: Sequence[Row], metric: str = "f1"
) -> dict[str, Any]:
    """Compare two models' rows for the same images in the same order.

    Returns:
        The first mean minus the second under the key `metric`, and its "interval".
    """
    differences, subjects = [], []
    for first, second in zip(first_rows, second_rows, strict=True):
        if metric in first:
            differences.append(first[metric] - second[metric])
            subjects.append(first["person"])
    bounds = compute_subject_interval(differences, subjects)
    return {
        metric: float(np.mean(differences)),
        "interval": bounds and np.clip(bounds, -100, 100).tolist(),
    }
