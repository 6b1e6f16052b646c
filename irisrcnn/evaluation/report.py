"""The report of `irisrcnn evaluate`, for one model or several, as files and as terminal text."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tabulate import tabulate

from irisrcnn.core.files import write_json
from irisrcnn.core.version import VERSION
from irisrcnn.evaluation.captures import Source
from irisrcnn.evaluation.comparison import compare_models, split_into_test_sets
from irisrcnn.evaluation.metrics import METRICS
from irisrcnn.evaluation.publishing import tables
from irisrcnn.evaluation.publishing.markup import write_tables
from irisrcnn.evaluation.publishing.results import describe_size
from irisrcnn.evaluation.report_files import stage_report, write_score_tables
from irisrcnn.evaluation.scoring import Score, ScoresByModel
from irisrcnn.evaluation.summary import summarize_groups

_SUMMARY_FILE = "metrics.json"
_VERSIONS = {"format_version": 1, "package_version": VERSION}
_GROUP_TITLES = {
    "unseen": "{} the model never saw",
    "validated": "{} used to choose the model",
    "trained": "{} the model was trained on",
    "all": "all images",
}
_COUNT_DESCRIPTIONS = {
    "by_id_alone": "known by their id alone, which another set may have given to someone else",
    "outline_only": "images whose label covers the pupil, scored on the outline alone",
}
_BOUNDARY_COLUMNS = ("mean", "std", "median", "95% interval", "images", "missed")


def report_model(scores: Sequence[Score], output_directory: Path | None, **metadata: Any) -> str:
    """Return one model's metrics as text, and write its report if `output_directory` is given.

    `metadata` goes into metrics.json. Its `dataset`, and `model` or `predictions`, label tables.
    """
    groups = summarize_groups(scores)
    if output_directory is not None:
        model_name = str(metadata.get("model") or metadata.get("predictions", ""))
        test_sets = split_into_test_sets({model_name: scores}, _get_dataset_name(metadata))
        results = compare_models(test_sets, "")
        outdated = _list_comparison_files(output_directory)
        with stage_report(output_directory, outdated) as staging_directory:
            write_json(staging_directory / _SUMMARY_FILE, _VERSIONS | metadata | {"groups": groups})
            write_score_tables({model_name: scores}, staging_directory)
            write_tables(tables.build_tables(results), staging_directory / "tables")
    return "\n\n".join(_format_group(name, group) for name, group in groups.items())


def report_comparison(
    scores: ScoresByModel,
    sources: Mapping[str, Source],
    output_directory: Path | None,
    **metadata: Any,
) -> str:
    """Like `report_model` for several models, with plots and report.html.

    `sources` has each model's irises by the same names as `scores`, for the example overlays.
    """
    dataset_name = _get_dataset_name(metadata)
    test_sets = split_into_test_sets(scores, dataset_name)
    results = _VERSIONS | compare_models(test_sets, f"Models compared on {dataset_name}")
    if output_directory is not None:
        # Matplotlib takes a second to import.
        from irisrcnn.evaluation.publishing.overlays import ScoredModel
        from irisrcnn.evaluation.publishing.page import write_page

        scored_models = []
        for model, source in sources.items():
            scored_samples = {
                name: [(score.sample, score.row) for score in test_scores[model]]
                for name, test_scores in test_sets.items()
            }
            scored_models.append(ScoredModel(model, source, scored_samples))
        models = {model: {"groups": summarize_groups(scores[model])} for model in scores}
        outdated = _list_comparison_files(output_directory)
        with stage_report(output_directory, outdated) as staging_directory:
            write_score_tables(scores, staging_directory)
            write_page(results, scored_models, staging_directory)
            files = sorted(path.name for path in staging_directory.iterdir())
            summary = _VERSIONS | metadata | {"models": models, "files": files}
            write_json(staging_directory / _SUMMARY_FILE, summary)
    printed_tables = tables.build_tables(results, ("errors", "boundaries", "differences_by_metric"))
    return "\n\n".join(table.to_text() for table in printed_tables)


def _get_dataset_name(metadata: Mapping[str, Any]) -> str:
    return Path(metadata.get("dataset", "")).absolute().name


def _list_comparison_files(output_directory: Path) -> list[str]:
    """Return the files of a previous comparison, whose plots must not stay beside new metrics."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((output_directory / _SUMMARY_FILE).read_bytes())
        return list(map(str, summary["files"]))
    return []


def _format_group(name: str, group: dict[str, Any]) -> str:
    title = _GROUP_TITLES[name].format("people" if group["has_person_ids"] else "images")
    lines = [f"{title}: {describe_size(group, ', ')}, {group['failed']} failed"]
    lines += [f"{text}: {group[key]}" for key, text in _COUNT_DESCRIPTIONS.items() if group[key]]

    rows = [
        _build_mean_row("mean", group),
        ["std", *(group["metrics"][metric]["std"] for metric in METRICS)],
    ]
    if group["people"] > 1:
        rows.append(["95% from", *(group["intervals"][metric][0] for metric in METRICS)])
        rows.append(["95% to", *(group["intervals"][metric][1] for metric in METRICS)])
    for subset, summary in group["subsets"].items():
        rows.append(_build_mean_row(subset, summary))
    for layer, summary in group["layers"].items():
        rows.append(_build_mean_row(f"{layer} ({summary['images']})", summary))
    lines.append(_format_rows(rows, [*METRICS, "box AP", "mask AP"]))

    if group["boundaries"]:
        rows = [_build_boundary_row(metric, group) for metric in group["boundaries"]]
        lines.append(_format_rows(rows, _BOUNDARY_COLUMNS))
    return "\n".join(lines)


def _build_mean_row(label: str, summary: dict[str, Any]) -> list[Any]:
    means = [summary["metrics"][metric]["mean"] for metric in METRICS]
    return [label, *means, summary.get("box_ap"), summary.get("mask_ap")]


def _build_boundary_row(metric: str, group: dict[str, Any]) -> list[Any]:
    interval = " to ".join(f"{bound:.2f}" for bound in group["intervals"][metric] or ())
    cells = group["boundaries"][metric] | {"95% interval": interval}
    return [metric, *(cells[column] for column in _BOUNDARY_COLUMNS)]


def _format_rows(rows: list[list[Any]], columns: Sequence[str]) -> str:
    return tabulate(rows, ["percent", *columns], "plain", floatfmt=".2f", disable_numparse=[0])
