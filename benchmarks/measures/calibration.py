"""Whether an ellipse's confidence equals the probability that it is correct."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measures.context import Context
from benchmarks.measures.pupils import CAMERA_GROUPS, HIDDEN_PUPIL, VISIBLE_PUPIL, run_trials
from benchmarks.rows import Row

_BIN_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 1)
_MIN_PLOTTED_BIN_SIZE = 5
_BOUNDARIES = ("pupil", "limbus")


class Bin(NamedTuple):
    """The mean confidence and the accuracy of `size` estimates, both in percent."""

    confidence: float
    accuracy: float
    size: int


def measure_calibration(context: Context) -> Iterator[Row]:
    """Expected calibration error in percentage points, over all eyes of `pupils`. Withheld
    estimates count too, and a hidden pupil is never correct."""
    curves = {}
    for group in CAMERA_GROUPS:
        for boundary in _BOUNDARIES:
            bins = curves[group, boundary] = _bin_estimates(context, group, boundary)
            errors = [abs(confidence - accuracy) for confidence, accuracy, _ in bins]
            sizes = [size for _, _, size in bins]
            error = float(np.average(errors, weights=sizes)) if bins else None
            yield Row(f"{group}: {boundary}", error, sum(sizes))
    if context.calibration_plot and any(curves.values()):
        _plot_curves(curves, context.calibration_plot)


def _bin_estimates(context: Context, group: str, boundary: str) -> list[Bin]:
    confidences, outcomes = [], []
    for alteration in VISIBLE_PUPIL | HIDDEN_PUPIL:
        for trial in run_trials(context, group, alteration):
            if not trial.result.irises or (boundary == "limbus" and not trial.eye.limbus):
                continue
            estimate = getattr(trial.result.irises[0], f"{boundary}_estimate")
            if estimate.confidence is not None:
                confidences.append(estimate.confidence)
                outcomes.append(trial.is_correct(boundary, estimate.ellipse))
    bin_indices = np.digitize(confidences, _BIN_EDGES[1:-1])
    bins = []
    for index in np.unique(bin_indices):
        members = bin_indices == index
        confidence, accuracy = 100 * np.array([confidences, outcomes])[:, members].mean(axis=1)
        bins.append(Bin(confidence, accuracy, int(members.sum())))
    return bins


def _plot_curves(curves: dict[tuple[str, str], list[Bin]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    for axes, boundary in zip(figure.subplots(1, 2), _BOUNDARIES, strict=True):
        axes.plot((0, 100), (0, 100), ":", color="grey")
        for group in CAMERA_GROUPS:
            bins = [item for item in curves[group, boundary] if item.size >= _MIN_PLOTTED_BIN_SIZE]
            if bins:
                confidences, accuracies, sizes = zip(*bins, strict=True)
                axes.plot(confidences, accuracies, label=f"{group} cameras, n = {sum(sizes):,}")
                axes.scatter(confidences, accuracies, s=6 * np.sqrt(sizes))
        axes.set(title=boundary.capitalize(), xlabel="Confidence, %", ylabel="Correct, %")
        axes.legend(frameon=False, loc="upper left", fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
