"""Statistics of scores by overlap group, by subset and by layer: the content of metrics.json."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from irisrcnn.data.coco import build_document
from irisrcnn.evaluation.intervals import compute_mean_interval
from irisrcnn.evaluation.localization import summarize_boundaries
from irisrcnn.evaluation.metrics import Row, summarize_metrics
from irisrcnn.evaluation.scoring import LAYERS, Score

# The overlap groups: a model has not seen the subject, was validated on it, or was trained on it.
# Predictions from mask files have no record of training data, and are in "all".
GROUPS = ("unseen", "validated", "trained", "all")


def summarize_groups(scores: Sequence[Score]) -> dict[str, dict[str, Any]]:
    """Return the statistics of each non-empty group of GROUPS, with those of its `subsets`."""
    groups = {}
    for group in GROUPS:
        members = [score for score in scores if score.overlap.group == group]
        if not members:
            continue
        subsets = {}
        for subset in sorted({score.sample.subset for score in members} - {""}):
            subset_scores = [score for score in members if score.sample.subset == subset]
            subsets[subset] = _summarize_scores(subset_scores)
        groups[group] = _summarize_scores(members) | {"subsets": subsets}
    return groups


def summarize_rows(rows: Sequence[Row], has_subject_ids: bool) -> dict[str, Any]:
    """Return the image and subject counts of `rows`, and each metric's statistics and interval."""
    metrics, boundaries = summarize_metrics(rows), summarize_boundaries(rows)
    return {
        "images": len(rows),
        "people": len({row["person"] for row in rows}),
        "has_person_ids": has_subject_ids,
        "metrics": metrics,
        "boundaries": boundaries,
        "intervals": {name: compute_mean_interval(rows, name) for name in metrics | boundaries},
    }


def _summarize_scores(scores: Sequence[Score]) -> dict[str, Any]:
    has_subject_ids = all(score.overlap.has_subject_id for score in scores)
    matched_by_id = {score.sample.subject_key for score in scores if score.overlap.known_by == "id"}
    layers = {}
    for layer in LAYERS:
        rows = [score.layers[layer] for score in scores if layer in score.layers]
        if rows:
            layers[layer] = {"images": len(rows), "metrics": summarize_metrics(rows)}
    return summarize_rows([score.row for score in scores], has_subject_ids) | {
        "by_id_alone": len(matched_by_id),
        "outline_only": sum(score.outline_only for score in scores),
        "failed": sum(bool(score.error) for score in scores),
        "layers": layers,
        "box_ap": _compute_average_precision(scores, "bbox"),
        "mask_ap": _compute_average_precision(scores, "segm"),
    }


def _compute_average_precision(scores: Sequence[Score], iou_type: str) -> float | None:
    """Return COCO's AP over IoU 0.5 to 0.95 in percent, or None if no iris is labelled."""
    ground_truth, detections = COCO(), COCO()
    ground_truth.dataset = build_document(score.ground_truth for score in scores)
    detections.dataset = build_document(
        score.ground_truth | {"annotations": score.detections} for score in scores
    )
    with redirect_stdout(io.StringIO()):
        ground_truth.createIndex()
        detections.createIndex()
        evaluation = COCOeval(ground_truth, detections, iou_type)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * float(evaluation.stats[0]) if evaluation.stats[0] >= 0 else None
