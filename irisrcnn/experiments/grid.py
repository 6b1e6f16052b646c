"""Checking and running the cells of an experiment.

A cell is one training run (`plan.Cell`). A shard is the slice of the cell groups that one process
runs, so that several processes can share an experiment.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from irisrcnn.core.errors import IrisError
from irisrcnn.core.text import format_count
from irisrcnn.experiments.cells import AugmentedSetMissingError, Run, Workspace, load_cell_config
from irisrcnn.experiments.costs import measure_costs
from irisrcnn.experiments.plan import Cell, Experiment
from irisrcnn.experiments.report import write_report
from irisrcnn.experiments.results import collect_results
from irisrcnn.training.preflight import check_model

logger = logging.getLogger(__name__)


class _ModelChecker:
    """Runs `check_model` once per distinct model, and not for each training row and fold."""

    def __init__(self) -> None:
        self._passed: set[str] = set()

    def check_cell(self, cell: Cell) -> None:
        cfg = load_cell_config(cell)
        if cell.parent is not None:
            # The parent's weights do not exist yet.
            cfg.MODEL.WEIGHTS = ""
        cfg.DATASETS.update(TRAIN=(), FOLD=0)
        if str(cfg) not in self._passed:
            check_model(cfg)
            self._passed.add(str(cfg))


def describe_cells(experiment: Experiment, directory: Path, shard: slice) -> Iterator[str]:
    """Yield a line with the state of each cell, without training or writing anything.

    Each unfinished cell's model is built. After the last line, raises IrisError if any cell
    cannot run. The arguments are those of `run_experiment`.
    """
    workspace = Workspace(experiment, directory, read_only=True)
    checker, failure_count = _ModelChecker(), 0
    for group in experiment.list_cell_groups()[shard]:
        for cell in group:
            try:
                state = _describe_state(cell, workspace, checker)
            except IrisError as error:
                state = f"cannot run: {error}"
                failure_count += 1
            yield f"{_format_cell(cell)}: {state}"
    if failure_count:
        raise IrisError(f"{format_count(failure_count, 'cell')} cannot run, for the reasons above")


def finish_cells(experiment: Experiment, directory: Path, shard: slice) -> list[Run] | None:
    """Train and score the cells of `shard`. Return all shards' runs, or None if any remain."""
    workspace, checker = Workspace(experiment, directory), _ModelChecker()
    # Everything is checked first, so that an error does not appear hours into the grid.
    groups = [list(map(workspace.resolve_cell, group)) for group in experiment.list_cell_groups()]
    all_runs = [run for group in groups for run in group]
    shard_runs = [run for group in groups[shard] for run in group]
    for run in all_runs:
        run.check_test_subjects()
    for run in shard_runs:
        if not run.is_finished:
            checker.check_cell(run.cell)
    for run in shard_runs:
        logger.info(
            "%s: %s", _format_cell(run.cell), "reused" if run.is_finished else run.directory
        )
        run.finish()
    return all_runs if all(run.is_finished for run in all_runs) else None


def run_experiment(experiment: Experiment, directory: Path, shard: slice) -> Path | None:
    """Finish the cells of one shard and, if no other cell remains, write the report.

    Args:
        experiment: The grid.
        directory: Holds cells/, sets/ and reports/. Shards may share it.
        shard: Selects from `experiment.list_cell_groups()`.

    Returns:
        The report's directory, or None while other shards have unfinished cells.
    """
    runs = finish_cells(experiment, directory, shard)
    if runs is None:
        return None
    report_directory = directory / "reports" / experiment.name
    report_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(report_directory / ".lock"):
        results = collect_results(experiment, runs) | {"costs": measure_costs(runs)}
        write_report(results, runs, report_directory)
    return report_directory


def _describe_state(cell: Cell, workspace: Workspace, checker: _ModelChecker) -> str:
    try:
        run = workspace.resolve_cell(cell)
    except AugmentedSetMissingError as name:
        checker.check_cell(cell)
        return f"to run, after writing the set {name}"
    run.check_test_subjects()
    if run.is_finished:
        return f"finished, in {run.directory}"
    checker.check_cell(cell)
    return f"{'started' if run.directory.exists() else 'to run'}, in {run.directory}"


def _format_cell(cell: Cell) -> str:
    return f"{cell.model} on {cell.label}, fold {cell.fold}"
