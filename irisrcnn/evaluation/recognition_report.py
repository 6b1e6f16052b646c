"""Recognition error rates as tables, charts and files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from irisrcnn.core.files import write_json
from irisrcnn.core.tables import write_table
from irisrcnn.core.version import VERSION
from irisrcnn.evaluation.error_rates import DetCurve
from irisrcnn.evaluation.publishing.charts import escape_label, save_plot
from irisrcnn.evaluation.publishing.markup import Table, write_tables
from irisrcnn.evaluation.recognition import Trial
from irisrcnn.evaluation.report_files import stage_report

_GROUP_TITLES = {
    "unseen": "people whom no network here has seen",
    "seen": "people whom a network was trained on or chosen by",
}
_KEY_COLUMNS = ("source", "group", "subset")
_RATE_TITLES = {"eer": "EER", "fnmr_at_1e-3": "FNMR at 1e-3", "fnmr_at_1e-4": "FNMR at 1e-4"}
_TABLE_NOTE = (
    "In percent, with 95% intervals over people. An FNMR at 1e-3 needs 1,000 impostor pairs, and "
    "one at 1e-4 needs 10,000."
)
_TICK_PERCENTS = (0.001, 0.01, 0.1, 1, 5, 20, 50, 90)
_HISTOGRAM_BINS = np.linspace(0, 0.6, 61)


def report_trials(
    trials: Sequence[Trial], output_directory: Path | None, **metadata: object
) -> list[Table]:
    """Return a table of error rates for each group of subjects.

    Args:
        trials: The result of `run_trials`.
        output_directory: If given, the metrics, tables and charts are written there.
        metadata: Further top-level fields of recognition.json.
    """
    trial_metrics = [trial.compute_metrics() for trial in trials]
    tables = []
    for group, title in _GROUP_TITLES.items():
        rows = [_format_row(metrics) for metrics in trial_metrics if metrics["group"] == group]
        if rows:
            cells = [list(row.values()) for row in rows]
            tables.append(Table(f"Error rates of {title}", list(rows[0]), cells, 2, _TABLE_NOTE))
    if output_directory is not None:
        versions = {"format_version": 1, "package_version": VERSION}
        with stage_report(output_directory) as directory:
            content = versions | metadata | {"trials": trial_metrics}
            write_json(directory / "recognition.json", content)
            write_tables(tables, directory / "recognition")
            _write_failures(trials, directory)
            _write_curves(trials, directory)
            _write_histograms(trials, directory)
    return tables


def draw_curve(axes: Any, percents: np.ndarray, pair_counts: tuple[int, int], label: str) -> None:
    """Draw a DET curve of N x (FMR, FNMR) `percents` on matplotlib `axes`.

    A rate of 0 is drawn dotted at 1 / N, for the N pairs in `pair_counts` (impostor, genuine).
    """
    measurable_percents = np.maximum(percents, 100 / np.maximum(pair_counts, 1))
    x, y = _to_normal_deviates(measurable_percents).T
    (line,) = axes.plot(np.where(percents.all(axis=1), x, np.nan), y, label=label)
    axes.plot(x, y, ":", color=line.get_color())


def _format_row(metrics: dict[str, Any]) -> dict[str, str]:
    def format_number(name: str) -> str:
        return "" if metrics[name] is None else f"{metrics[name]:.2f}"

    def format_rate(name: str) -> str:
        if metrics[name] is None:
            return "too few pairs"
        low, high = metrics["intervals"][name]
        return f"{format_number(name)} ({low:.2f}-{high:.2f})"

    return {
        "masks": metrics["source"],
        "probes": metrics["subset"],
        "people": f"{metrics['people']}",
        "no code": f"{metrics['failures_to_enrol']} of {metrics['images']}",
        "genuine pairs": f"{metrics['genuine_pairs']}",
        **{title: format_rate(name) for name, title in _RATE_TITLES.items()},
        "d'": format_number("d_prime"),
        "rank-1": format_number("rank_1"),
        "FNMR at threshold": format_number("fnmr_at_threshold"),
        "false matches": f"{metrics['false_matches_at_threshold']} of {metrics['impostor_pairs']}",
    }


def _get_key_cells(trial: Trial) -> dict[str, str]:
    return {name: getattr(trial, name) for name in _KEY_COLUMNS}


def _write_failures(trials: Sequence[Trial], directory: Path) -> None:
    rows = (
        _get_key_cells(trial) | {"image": probe.sample.name, "reason": probe.reason}
        for trial in trials
        for probe in trial.probes
        if probe.code is None
    )
    write_table(directory / "no_code.csv", (*_KEY_COLUMNS, "image", "reason"), rows)


def _write_curves(trials: Sequence[Trial], directory: Path) -> None:
    rows, columns = [], ("threshold", "fmr", "fnmr")
    with _create_chart(directory / "det", "false matches, %", "false non-matches, %") as axes:
        for trial in trials:
            corners = DetCurve(trial.pairs).find_corners()
            for corner in corners.tolist():
                rows.append(_get_key_cells(trial) | dict(zip(columns, corner, strict=True)))
            draw_curve(axes, corners[:, 1:], trial.pairs.count_pairs(), _format_label(trial))
        title = "Dotted: no error, so the line runs at one error in its pairs"
        axes.set_title(title, size="medium")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(_to_normal_deviates(np.array(_TICK_PERCENTS)), map(str, _TICK_PERCENTS))
        axes.grid()
    write_table(directory / "det.csv", (*_KEY_COLUMNS, *columns), rows)


def _write_histograms(trials: Sequence[Trial], directory: Path) -> None:
    x_label = "distance of genuine pairs (lines) and impostors (filled)"
    with _create_chart(directory / "scores", x_label, "pairs, %") as axes:
        for index, trial in enumerate(trials):
            genuine = _compute_histogram(trial.pairs.get_distances(genuine=True))
            impostor = _compute_histogram(trial.pairs.get_distances(genuine=False))
            axes.stairs(genuine, _HISTOGRAM_BINS, color=f"C{index}", label=_format_label(trial))
            axes.stairs(impostor, _HISTOGRAM_BINS, color=f"C{index}", fill=True, alpha=0.25)
        axes.axvline(trials[0].threshold, color="black", linestyle=":", label="threshold")


@contextmanager
def _create_chart(stem: Path, x_label: str, y_label: str) -> Iterator[Any]:
    figure = Figure((9, 5), layout="constrained")
    yield figure.add_subplot(xlabel=x_label, ylabel=y_label)
    figure.legend(loc="outside right upper")
    save_plot(figure, stem)


def _format_label(trial: Trial) -> str:
    return f"{trial.group}, {escape_label(trial.subset)}: {escape_label(trial.source, 24)}"


def _compute_histogram(distances: np.ndarray) -> np.ndarray:
    counts = np.histogram(distances.clip(0, _HISTOGRAM_BINS[-1]), _HISTOGRAM_BINS)[0]
    return 100 * counts / max(len(distances), 1)


def _to_normal_deviates(percents: np.ndarray) -> np.ndarray:
    """Convert rates in percent to standard normal quantiles (the probit scale).

    On this scale, normally distributed scores give a straight DET curve.
    """
    return ndtri(percents.clip(_TICK_PERCENTS[0], _TICK_PERCENTS[-1]) / 100)
