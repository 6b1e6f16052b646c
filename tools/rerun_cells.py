#!/usr/bin/env python
"""Run only some models of a published experiment again, and keep the others' stored cells."""

import json
from pathlib import Path

import click

from irisrcnn.cli.common import DIRECTORY, FILE, report_user_errors, shard_option
from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_json
from irisrcnn.evaluation.publishing.results import Results
from irisrcnn.experiments.cells import Workspace
from irisrcnn.experiments.costs import measure_costs
from irisrcnn.experiments.grid import finish_cells
from irisrcnn.experiments.plan import Experiment, load_experiment
from irisrcnn.experiments.results import collect_results

RESULTS_DIRECTORY = Path(__file__).parent.parent / "docs" / "results"


def merge_cells(stored: Results, fresh: Results, order: list[str]) -> Results:
    """Replace the cells of the models in `fresh`, and sort all cells by the model names in `order`.

    A paired difference needs both models' scores per image, so one between a stored and a new
    model is dropped. So are the stored costs of the new models.
    """
    new = {cell["model"] for cell in fresh["cells"]}
    kept = [cell for cell in stored["cells"] if cell["model"] in set(order) - new]
    if kept and _get_test_sizes(kept[0]) != _get_test_sizes(fresh["cells"][0]):
        raise IrisError("the test sets are not those of the stored cells; run every model again")
    models = {cell["model"] for cell in kept}
    return stored | {
        "cells": sorted(kept + fresh["cells"], key=lambda cell: order.index(cell["model"])),
        "costs": {model: cost for model, cost in stored["costs"].items() if model in models},
        "differences": [pair for pair in stored["differences"] if set(pair["models"]) <= models]
        + fresh["differences"],
    }


def _get_test_sizes(cell: dict) -> dict[str, int]:
    return {test: score["images"] for test, score in cell["scores"].items()}


def merge_costs(stored: Results, subset: Experiment, output: Path, order: list[str]) -> Results:
    """Measure the costs of the models in `subset`, on the runs that the stored cells name."""
    directories = {(c["model"], c["trained_on"], c["fold"]): c["folder"] for c in stored["cells"]}
    workspace = Workspace(subset, output)
    runs = [workspace.resolve_cell(base) for base, *_ in subset.list_cell_groups()]
    for run in runs:
        run.cfg.OUTPUT_DIR = str(
            output / directories[run.cell.model, run.cell.label, run.cell.fold]
        )
    costs = stored["costs"] | measure_costs(runs)
    return stored | {"costs": {model: costs[model] for model in order if model in costs}}


@click.command(help=__doc__)
@click.argument("config")
@click.argument("models", nargs=-1, required=True)
@click.option("-o", "--output", type=DIRECTORY, default="output/experiments", show_default=True)
@click.option("--results", type=FILE, help="The file to update.  [default: docs/results/NAME.json]")
@click.option("--costs", is_flag=True, help="Afterwards, on an idle machine: time these models.")
@shard_option
def main(
    config: str, models: list[str], output: Path, results: Path | None, costs: bool, shard: slice
) -> None:
    with report_user_errors(debug=False):
        experiment = load_experiment(config)
        if not isinstance(experiment, Experiment):
            raise IrisError(f"{config} trains no cells; use `irisrcnn experiment`")
        if unknown := set(models) - set(experiment.models):
            raise IrisError(f"{config} has no model {min(unknown)}, only {list(experiment.models)}")
        selected = {name: model for name, model in experiment.models.items() if name in models}
        subset = experiment.model_copy(update={"models": selected})
        results = results or RESULTS_DIRECTORY / f"{experiment.name}.json"
        stored, order = json.loads(results.read_bytes()), list(experiment.models)
        if costs:
            write_json(results, merge_costs(stored, subset, output, order))
        elif runs := finish_cells(subset, output, shard):
            write_json(results, merge_cells(stored, collect_results(experiment, runs), order))
        else:
            click.echo("this shard is done; the last one to finish updates the results")


if __name__ == "__main__":
    main()
