"""An experiment's results as one JSON document, from which its tables and plots are made."""

import json
import platform
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from irisrcnn.core.parallel import count_usable_cores
from irisrcnn.core.version import VERSION
from irisrcnn.evaluation.intervals import compute_paired_interval
from irisrcnn.evaluation.publishing.results import Results, summarize_test_set
from irisrcnn.experiments.cells import Run, get_cell_settings
from irisrcnn.experiments.plan import Cell, Experiment
from irisrcnn.modeling.config import get_architecture
from irisrcnn.modeling.config_files import flatten_settings
from irisrcnn.modeling.extensions import find_component_sources
from irisrcnn.training.trainer import CURVE_FILE

# Mean F1 in percent from Ahmad and Fuller's Tables 4 and 7, by training data and test dataset.
# Table 4's caption calls its columns the training sets, but Table 7 repeats the Ubiris row as the
# Ubiris-trained model, so the rows are the training sets.
_PUBLISHED_TESTS = ("casia_interval", "ubiris", "notre_dame", "iitd")
_PUBLISHED_F1 = {
    "casia_interval": (95.8, 55.5, 95.1, 95.3),
    "ubiris": (63.5, 94.6, 81.0, 70.4),
    "notre_dame": (93.1, 71.2, 95.2, 93.9),
    "iitd": (95.2, 67.4, 93.7, 96.2),
    "ubiris, retuned on 100 casia_interval": (95.9, 93.2, 95.2, 95.6),
}


def collect_results(experiment: Experiment, runs: list[Run]) -> Results:
    """Return the content of results.json for finished `runs`.

    "costs" stays empty, because timing needs an idle machine: see `measure_costs`.
    """
    labels = {base.label for base, *_ in experiment.list_cell_groups()}
    has_per_model_training_sets = len(labels) > 1 and len(experiment.train) == 1
    return {
        "format_version": 1,
        "package_version": VERSION,
        "title": experiment.title,
        "hardware": _describe_hardware(),
        "tests": experiment.test,
        "cells": [_summarize_run(run) for run in runs],
        "costs": {},
        "differences": _compare_models(runs, has_per_model_training_sets),
    }


def _describe_hardware() -> str:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{count_usable_cores()} {platform.machine()} cores{gpu}"


def _summarize_run(run: Run) -> dict[str, Any]:
    curve = json.loads((run.directory / CURVE_FILE).read_bytes())
    values = flatten_settings(run.cfg)
    settings = {key: values[key] for key in get_cell_settings(run.cell)}
    return {
        "model": run.cell.model,
        "trained_on": run.cell.label,
        "fold": run.cell.fold,
        "retuning": _describe_retuning(run.cell),
        "config": {"file": Path(run.cell.config).name, "settings": settings},
        "folder": f"cells/{run.directory.name}",
        "package_version": VERSION,
        "seed": run.cfg.SEED,
        "steps": curve[-1]["step"],
        "samples": curve[-1]["step"] * run.cfg.SOLVER.IMS_PER_BATCH,
        "minutes": curve[-1]["minutes"],
        "curve": curve,
        "scores": {test: _summarize_scores(run, test) for test in run.test},
    }


def _summarize_scores(run: Run, test: str) -> dict[str, Any]:
    has_subject_ids = all(sample.has_subject_id for sample in run.test[test].samples)
    summary = summarize_test_set(run.read_scores(test), has_subject_ids)
    stage_f1 = {
        stage: fmean(row["f1"] for row in run.read_scores(test, checkpoint))
        for stage, checkpoint in run.stage_checkpoints.items()
    }
    return summary | {"published_f1": _get_published_f1(run, test), "stage_f1": stage_f1}


def _get_published_f1(run: Run, test: str) -> float | None:
    """Return the paper's F1 in percent for this run and test dataset, or None if it has none.

    A model with a user-defined component is not the paper's model, so it gets None.
    """
    is_paper_model = get_architecture(run.cfg).kind == "paper" and not find_component_sources(
        run.cfg
    )
    if is_paper_model and run.cell.label in _PUBLISHED_F1 and test in _PUBLISHED_TESTS:
        return _PUBLISHED_F1[run.cell.label][_PUBLISHED_TESTS.index(test)]
    return None


def _describe_retuning(cell: Cell) -> dict[str, Any] | None:
    if cell.parent is None:
        return None
    return {"parent": cell.parent.label, "images": cell.image_count, "old_share": cell.old_fraction}


def _compare_models(runs: list[Run], across_training_sets: bool) -> list[dict[str, Any]]:
    """Return the paired difference of each pair of models, over the test subjects of all folds.

    Only models with the same training data are compared, unless `across_training_sets`.
    """
    rows: dict[tuple[str, str], dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        label = "" if across_training_sets and run.cell.parent is None else run.cell.label
        for test in run.test:
            rows[label, test][run.cell.model] += run.read_scores(test)
    differences = []
    for (label, test), model_rows in rows.items():
        for (first, first_rows), (second, second_rows) in combinations(model_rows.items(), 2):
            if [row["image"] for row in first_rows] == [row["image"] for row in second_rows]:
                pair = {"trained_on": label, "test": test, "models": [first, second]}
                differences.append(pair | compute_paired_interval(first_rows, second_rows))
    return differences
