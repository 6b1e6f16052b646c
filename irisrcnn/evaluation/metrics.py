"""Pixel metrics, in percent.

`npv` is the negative predictive value, TN / (TN + FN). `e1` and `e2` are the errors of the NICE.I
iris segmentation contest: the fraction of misclassified pixels, and the mean of the false positive
and false negative rates.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

METRICS = ("precision", "recall", "specificity", "npv", "accuracy", "f1", "iou", "e1", "e2")

# One image's metrics by name. Confidence intervals also need its subject, under the key "person".
Row = Mapping[str, Any]


def compute_pixel_metrics(predicted: np.ndarray, ground_truth: np.ndarray) -> dict[str, float]:
    """Compare two boolean masks of one shape, and return each of METRICS in percent.

    A ratio of 0/0 is 100 if the masks are equal, and otherwise 0.
    """
    tp = int(np.count_nonzero(predicted & ground_truth))
    fp = int(np.count_nonzero(predicted)) - tp
    fn = int(np.count_nonzero(ground_truth)) - tp
    tn = ground_truth.size - tp - fp - fn

    def to_percent(numerator: int, denominator: int) -> float:
        return 100 * numerator / denominator if denominator else 100.0 * (fp + fn == 0)

    recall, specificity = to_percent(tp, tp + fn), to_percent(tn, tn + fp)
    return {
        "precision": to_percent(tp, tp + fp),
        "recall": recall,
        "specificity": specificity,
        "npv": to_percent(tn, tn + fn),
        "accuracy": to_percent(tp + tn, ground_truth.size),
        "f1": to_percent(2 * tp, 2 * tp + fp + fn),
        "iou": to_percent(tp, tp + fp + fn),
        "e1": to_percent(fp + fn, ground_truth.size),
        "e2": 100 - (recall + specificity) / 2,
    }


def summarize_metrics(
    rows: Sequence[Row], metrics: Sequence[str] = METRICS
) -> dict[str, dict[str, float]]:
    """Return the `mean`, population `variance` and `std` of each metric over the rows with it.

    A metric that no row has is omitted: results stored by release 0.1.0 lack the newer ones.
    """
    summary = {}
    for metric in metrics:
        values = np.array([row[metric] for row in rows if metric in row])
        if values.size:
            summary[metric] = {
                "mean": float(values.mean()),
                "variance": float(values.var()),
                "std": float(values.std()),
            }
    return summary
