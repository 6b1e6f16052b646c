"""Several models' scores on the same images, converted to the format of an experiment's results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from irisrcnn.evaluation.intervals import compute_paired_interval
from irisrcnn.evaluation.metrics import Row
from irisrcnn.evaluation.publishing.results import HEADLINE_METRICS, Results, summarize_test_set
from irisrcnn.evaluation.scoring import ScoresByModel
from irisrcnn.evaluation.summary import GROUPS


def split_into_test_sets(scores: ScoresByModel, dataset_name: str) -> dict[str, ScoresByModel]:
    """Split the images by overlap group, and each group by subset.

    A subject that any model was trained on is in "trained" for all models, so that every model is
    scored on the same images in each test set.

    The overlap group says whether a model was trained or validated on an image's subject; see
    `summary.GROUPS`.

    Returns:
        The scores of each test set, by names such as "iitd, unseen" and "iitd, unseen, off-axis".
    """
    indices_by_key = defaultdict(list)
    for index, image_scores in enumerate(zip(*scores.values(), strict=True)):
        model_groups = {score.overlap.group for score in image_scores} - {"all"}
        group_index = max(map(GROUPS.index, model_groups or {"all"}))
        for subset in {"", image_scores[0].sample.subset}:
            indices_by_key[group_index, subset].append(index)

    test_sets: dict[str, ScoresByModel] = {}
    for (group_index, subset), indices in sorted(indices_by_key.items()):
        if subset and indices == indices_by_key[group_index, ""]:
            continue
        name = ", ".join(filter(None, (dataset_name, GROUPS[group_index], subset)))
        test_sets[name] = {model: [scores[model][index] for index in indices] for model in scores}
    return test_sets


def compare_models(test_sets: Mapping[str, ScoresByModel], title: str) -> Results:
    """Return each model's statistics on each test set, and the paired difference of every two."""
    cells: dict[str, dict[str, Any]] = {}
    differences = []
    for test_name, scores in test_sets.items():
        rows = {model: [score.row for score in scores[model]] for model in scores}
        has_subject_ids = all(
            score.overlap.has_subject_id for model in scores for score in scores[model]
        )
        for model in scores:
            cell = cells.setdefault(model, {"model": model, "trained_on": "", "scores": {}})
            cell["scores"][test_name] = summarize_test_set(rows[model], has_subject_ids)
        for first, second in combinations(scores, 2):
            pair = {"trained_on": "", "test": test_name, "models": [first, second]}
            differences.append(pair | _compute_differences(rows[first], rows[second]))
    return {
        "title": title,
        "tests": list(test_sets),
        "cells": list(cells.values()),
        "costs": {},
        "differences": differences,
    }


def _compute_differences(first_rows: Sequence[Row], second_rows: Sequence[Row]) -> dict[str, Any]:
    metrics = {}
    for metric in HEADLINE_METRICS:
        if any(metric in row for row in first_rows):
            difference = compute_paired_interval(first_rows, second_rows, metric)
            metrics[metric] = {"mean": difference[metric], "interval": difference["interval"]}
    return {"f1": metrics["f1"]["mean"], "interval": metrics["f1"]["interval"], "metrics": metrics}
