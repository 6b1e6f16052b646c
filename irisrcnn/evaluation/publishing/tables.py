"""The tables of a report. Each builder takes results, and gives no rows where it does not apply."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import stdev

from irisrcnn.evaluation.localization import BOUNDARIES, BOUNDARY_METRICS
from irisrcnn.evaluation.publishing.markup import Table
from irisrcnn.evaluation.publishing.results import (
    HEADLINE_METRICS,
    LOWER_IS_BETTER,
    Folds,
    Results,
    average_folds,
    describe_size,
    group_folds,
)

# The columns of the table "Mean and deviation over images", by metric name.
_PAPER_METRICS = {
    "accuracy": "Accuracy",
    "recall": "Recall",
    "specificity": "Specificity",
    "precision": "Precision",
    "npv": "NPV",
    "f1": "F1",
}
_MODEL_COLUMNS = ("Model", "Trained on")
_TEST_COLUMNS = (*_MODEL_COLUMNS, "Tested on")


def build_tables(results: Results, names: Iterable[str] | None = None) -> list[Table]:
    """Build the tables `names`, keys of TABLES, or all of them. Empty tables are omitted."""
    tables = [TABLES[name](results) for name in names or TABLES]
    return [table for table in tables if table.rows]


def build_ranking_table(results: Results) -> Table:
    """Name the model with the best mean of each headline metric on each test set."""
    folds_by_key, rows = group_folds(results), []
    for test in results["tests"]:
        for metric, label in HEADLINE_METRICS.items():
            means = {}
            for key, folds in folds_by_key.items():
                if _has_metric(folds, test, metric):
                    means[": ".join(filter(None, key))] = average_folds(folds, test, metric)
            if len(means) < 2:
                continue
            is_error = metric in LOWER_IS_BETTER
            best, second = sorted(means.values(), reverse=not is_error)[:2]
            best_models = ", ".join(name for name, mean in means.items() if mean == best)
            direction = "lower" if is_error else "higher"
            rows.append([test, label, direction, best_models, f"{best:.2f}", f"{second:.2f}"])
    note = _describe_samples(results)
    note += " The paired differences show whether a lead exceeds the noise."
    key_columns = ("Tested on", "Metric", "Better is", "Best model")
    return _make_table("Best model by metric", key_columns, ("Its mean", "Next best"), rows, note)


def _build_f1_table(results: Results) -> Table:
    title, rows = "Mean F1 by test set", []
    for key, folds in group_folds(results).items():
        row = list(key)
        for test in results["tests"]:
            row.append(_format_fold_mean(folds, test, "f1"))
            published_f1 = folds[0]["scores"][test].get("published_f1")
            if published_f1:
                row[-1] += f" ({published_f1})"
                title = "Mean F1 by test set (published value in brackets)"
        rows.append(row)
    note = f"{_describe_samples(results, with_deviation=True)} Higher is better."
    return _make_table(title, _MODEL_COLUMNS, results["tests"], rows, note)


def _build_stage_table(results: Results) -> Table:
    tests, rows = results["tests"], []
    for key, folds in group_folds(results).items():
        common_stages = min(
            (cell["scores"][tests[0]].get("stage_f1", {}) for cell in folds), key=len
        )
        for stage in common_stages:
            scores = [_format_fold_mean(folds, test, "stage_f1", stage) for test in tests]
            rows.append([*key, stage, *scores])
    note = f"{_describe_samples(results, with_deviation=True)} Higher is better."
    key_columns = (*_MODEL_COLUMNS, "After stage")
    return _make_table("Mean F1 after each stage", key_columns, tests, rows, note)


def _build_deviation_table(results: Results) -> Table:
    rows = []
    for key, folds in group_folds(results).items():
        for test in results["tests"]:
            row = [*key, test]
            for metric in _PAPER_METRICS:
                mean = average_folds(folds, test, metric)
                row.append(f"{mean:.1f} ± {average_folds(folds, test, metric, 'std'):.1f}")
            rows.append(row)
    note = f"{_describe_samples(results)} A higher mean is better."
    columns = list(_PAPER_METRICS.values())
    return _make_table("Mean and deviation over images", _TEST_COLUMNS, columns, rows, note)


def _build_error_table(results: Results) -> Table:
    metrics = [metric for metric in HEADLINE_METRICS if metric not in BOUNDARY_METRICS]
    rows = []
    for test in results["tests"]:
        for key, folds in group_folds(results).items():
            rows.append([*key, test, *(_format_estimate(folds, test, name) for name in metrics)])
    title = "Overlap and NICE.I's errors" + _describe_intervals(rows)
    note = _describe_samples(results, with_deviation=True)
    note += " Higher is better for F1 and IoU, and lower for E1 and E2."
    columns = [HEADLINE_METRICS[metric] for metric in metrics]
    return _make_table(title, _TEST_COLUMNS, columns, rows, note)


def _build_boundary_table(results: Results) -> Table:
    rows = []
    for test in results["tests"]:
        for side in BOUNDARIES:
            for key, folds in group_folds(results).items():
                if _has_metric(folds, test, f"dice_{side}"):
                    rows.append([*key, test, side, *_format_boundary_cells(folds, test, side)])
    title = "NIR-ISL's boundary measures" + _describe_intervals(rows)
    note = (
        f"{_describe_samples(results, with_deviation=True)} Higher is better for Dice, and lower "
        "for the Hausdorff distance, which is divided by the image width. A missed boundary scores "
        "0 and 100."
    )
    columns = ("Dice", "Hausdorff", "Its median", "Missed")
    return _make_table(title, (*_TEST_COLUMNS, "Boundary"), columns, rows, note)


def _format_boundary_cells(folds: Folds, test: str, side: str) -> list[str]:
    dice, hausdorff = f"dice_{side}", f"hausdorff_{side}"
    missed_count = sum(cell["scores"][test][dice]["missed"] for cell in folds)
    image_count = sum(cell["scores"][test][dice]["images"] for cell in folds)
    return [
        _format_estimate(folds, test, dice),
        _format_estimate(folds, test, hausdorff),
        f"{average_folds(folds, test, hausdorff, 'median'):.2f}",
        f"{missed_count} of {image_count}",
    ]


def _build_f1_difference_table(results: Results) -> Table:
    cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for pair in results["differences"]:
        key = " - ".join(pair["models"]), pair["trained_on"]
        cells[key][pair["test"]] = f"{pair['f1']:+.1f} ({_format_interval(pair['interval'], 1)})"
    tests = results["tests"]
    rows = [[*key, *(cells[key].get(test, "") for test in tests)] for key in cells]
    title = "Paired differences in F1 (95% interval)"
    note = f"{_describe_samples(results)} A positive difference favours the first model."
    return _make_table(title, ("Models", "Trained on"), tests, rows, note)


def _build_difference_table(results: Results) -> Table:
    rows = []
    for pair in results["differences"]:
        for metric, difference in pair.get("metrics", {}).items():
            key = " - ".join(pair["models"]), pair["test"], HEADLINE_METRICS[metric]
            interval = _format_interval(difference["interval"], 2)
            rows.append([*key, f"{difference['mean']:+.2f}", interval])
    note = (
        f"{_describe_samples(results)} A positive difference favours the first model in F1, IoU "
        "and Dice, and the second in E1, E2 and Hausdorff."
    )
    key_columns, columns = ("Models", "Tested on", "Metric"), ("Difference", "95% interval")
    return _make_table("Paired differences", key_columns, columns, rows, note)


def _build_training_table(results: Results) -> Table:
    rows = []
    for cell in results["cells"]:
        if "curve" in cell:
            best_f1 = max(point["f1"] for point in cell["curve"])
            key = cell["model"], cell["trained_on"], str(cell["fold"])
            counts = f"{cell['steps']:,}", f"{cell['samples']:,}"
            rows.append([*key, *counts, f"{cell['minutes']:.1f}", f"{best_f1:.1f}"])
    columns = "Steps", "Samples", "Minutes", "Best validation F1"
    return _make_table("Training", (*_MODEL_COLUMNS, "Fold"), columns, rows)


def _build_size_table(results: Results) -> Table:
    rows = []
    for model, cost in results["costs"].items():
        sizes = f"{cost['parameters']:,}", f"{cost['megabytes']:,.1f}"
        rows.append([model, *sizes, f"{cost['million_macs']:,.0f}"])
    return Table("Size", ["Model", "Parameters", "MB", "Million MACs"], rows)


def _build_time_table(results: Results) -> Table:
    rows = [
        [model, f"{cost['milliseconds']:,.1f}", f"{cost['training_milliseconds']:,.1f}"]
        for model, cost in results["costs"].items()
    ]
    note = f"On {results['hardware']}." if rows else ""
    return Table("Time per image", ["Model", "ms to segment", "ms to train on"], rows, note=note)


def _make_table(
    title: str,
    key_columns: Sequence[str],
    value_columns: Sequence[str],
    rows: list[list[str]],
    note: str = "",
) -> Table:
    """Drop the empty columns, and "Tested on" if it has one value, which the note names."""
    header, indices = [*key_columns, *value_columns], []
    for index, name in enumerate(header):
        values = {row[index] for row in rows}
        if any(values) and (name != "Tested on" or len(values) > 1):
            indices.append(index)
    key_column_count = sum(index < len(key_columns) for index in indices)
    rows = [[row[index] for index in indices] for row in rows]
    return Table(title, [header[index] for index in indices], rows, key_column_count, note)


def _describe_samples(results: Results, with_deviation: bool = False) -> str:
    """Return a sentence with the unit, the number of folds and the size of each test set."""
    folds = max(group_folds(results).values(), key=len)
    descriptions = []
    for test in results["tests"]:
        distinct_sizes = dict.fromkeys(describe_size(cell["scores"][test]) for cell in folds)
        descriptions.append(f"{test}: {' or '.join(distinct_sizes)}")
    sizes = "; ".join(descriptions)
    if len(folds) == 1:
        return f"In percent, on {sizes}."
    deviation = " ± the standard deviation between them" if with_deviation else ""
    return f"In percent, as the mean of {len(folds)} folds{deviation}. A fold has {sizes}."


def _describe_intervals(rows: list[list[str]]) -> str:
    value_cells = (cell for row in rows for cell in row[len(_TEST_COLUMNS) :])
    return " (95% interval)" if any(cell.endswith(")") for cell in value_cells) else ""


def _has_metric(folds: Folds, test: str, metric: str) -> bool:
    return all(metric in cell["scores"][test] for cell in folds)


def _format_fold_mean(
    folds: Folds, test: str, metric: str, statistic: str = "mean", digits: int = 1
) -> str:
    """Format the mean over folds, with their standard deviation if there are several."""
    mean = f"{average_folds(folds, test, metric, statistic):.{digits}f}"
    values = [cell["scores"][test][metric][statistic] for cell in folds]
    return f"{mean} ± {stdev(values):.{digits}f}" if len(folds) > 1 else mean


def _format_estimate(folds: Folds, test: str, metric: str) -> str:
    """Format the mean with the deviation over several folds, or with one fold's interval."""
    if not _has_metric(folds, test, metric):
        return ""
    mean = _format_fold_mean(folds, test, metric, digits=2)
    bounds = folds[0]["scores"][test].get("intervals", {}).get(metric)
    if len(folds) == 1 and bounds:
        return f"{mean} ({bounds[0]:.2f}-{bounds[1]:.2f})"
    return mean


def _format_interval(bounds: list[float] | None, digits: int) -> str:
    return " to ".join(f"{bound:+.{digits}f}" for bound in bounds) if bounds else "one person"


# docs/results.md refers to its tables by these keys.
TABLES = {
    "f1_grid": _build_f1_table,
    "stages": _build_stage_table,
    "metrics": _build_deviation_table,
    "errors": _build_error_table,
    "boundaries": _build_boundary_table,
    "differences": _build_f1_difference_table,
    "differences_by_metric": _build_difference_table,
    "training": _build_training_table,
    "sizes": _build_size_table,
    "times": _build_time_table,
}
