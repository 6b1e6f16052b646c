"""`irisrcnn experiment`."""

from collections.abc import Iterable
from pathlib import Path

import click

from irisrcnn.cli.common import DIRECTORY, shard_option
from irisrcnn.cli.train import import_extensions, import_option


@click.command()
@click.argument("config")
@click.option("-o", "--output", type=DIRECTORY, default="output/experiments", show_default=True)
@click.option(
    "--dry-run", is_flag=True, help="List the runs and build their models; fail if any cannot run."
)
@shard_option
@import_option
def experiment(
    config: str, output: Path, dry_run: bool, shard: slice, extensions: tuple[str, ...]
) -> None:
    """Train and score a grid of runs, and write its tables and report.

    CONFIG is a YAML file or a bundled one's name. The same command resumes an interrupted grid.
    """
    from irisrcnn.experiments.grid import describe_cells, run_experiment
    from irisrcnn.experiments.plan import load_experiment
    from irisrcnn.experiments.recognition import RecognitionExperiment

    import_extensions(extensions)
    plan = load_experiment(config)
    lines: Iterable[str]
    if isinstance(plan, RecognitionExperiment):
        if shard.step > 1:
            raise click.UsageError("--shard does not apply to a recognition experiment")
        lines = plan.describe() if dry_run else [f"wrote {plan.run(output)}"]
    elif dry_run:
        lines = describe_cells(plan, output, shard)
    else:
        report_directory = run_experiment(plan, output, shard)
        if report_directory is None:
            lines = ["this shard is done; the last one to finish writes the report"]
        else:
            lines = [f"wrote {report_directory / 'report.html'}"]
    for line in lines:
        click.echo(line)
