"""The content of results.json, which comparisons and experiments share.

`tests` names the test sets. Each of `cells` is one fold of a model trained on some datasets, with
its `scores` on each test set. `differences` are the paired differences between models. Files from
release 0.1.0 lack the newer metrics and the intervals.

A fold is one random split of the subjects into training, validation and test sets.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from irisrcnn.core.text import format_count
from irisrcnn.evaluation.metrics import Row
from irisrcnn.evaluation.summary import summarize_rows

Results = dict[str, Any]
# The cells of one model and training set.
Folds = list[dict[str, Any]]

HEADLINE_METRICS = {
    "f1": "F1",
    "iou": "IoU",
    "e1": "E1",
    "e2": "E2",
    "dice_inner": "Dice, inner",
    "dice_outer": "Dice, outer",
    "hausdorff_inner": "Hausdorff, inner",
    "hausdorff_outer": "Hausdorff, outer",
}
LOWER_IS_BETTER = ("e1", "e2", "hausdorff_inner", "hausdorff_outer")


def summarize_test_set(rows: Sequence[Row], has_subject_ids: bool) -> dict[str, Any]:
    """Return a cell's `scores` entry for one test set: counts, intervals and each metric."""
    summary = summarize_rows(rows, has_subject_ids)
    statistics = summary.pop("metrics") | summary.pop("boundaries")
    return summary | statistics


def group_folds(results: Results) -> dict[tuple[str, str], Folds]:
    """Group the cells by (model, training sets)."""
    folds = defaultdict(list)
    for cell in results["cells"]:
        folds[cell["model"], cell["trained_on"]].append(cell)
    return folds


def average_folds(folds: Folds, test: str, metric: str, statistic: str = "mean") -> float:
    """Return the mean over `folds` of a statistic of `metric` on the test set named `test`."""
    return fmean(cell["scores"][test][metric][statistic] for cell in folds)


def describe_size(summary: Mapping[str, Any], separator: str = " of ") -> str:
    """Return "6 images of 3 people", or "6 images" if the dataset has no subject ids."""
    image_count, subject_count = summary["images"], summary["people"]
    text = format_count(image_count, "image")
    if summary.get("has_person_ids", subject_count < image_count):
        text += separator + format_count(subject_count, "person", "people")
    return text
