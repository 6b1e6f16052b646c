"""`irisrcnn train`, and the `--import` option that all training commands share."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from irisrcnn.cli.common import configure_logging

import_option = click.option(
    "--import",
    "extensions",
    multiple=True,
    metavar="FILE_OR_MODULE",
    help="Import Python code that registers models, config keys or datasets. May be repeated.",
)


def import_extensions(extensions: Sequence[str]) -> None:
    """Import the values of `--import`, before any config or checkpoint is read."""
    from irisrcnn.modeling.extensions import import_extension

    for source in extensions:
        import_extension(source)


@click.command()
@click.option(
    "--config-file",
    default="paper_r101.yaml",
    show_default=True,
    help="A YAML file, or the name of a bundled config.",
)
@click.option("--resume", is_flag=True, help="Continue the run in OUTPUT_DIR.")
@click.option(
    "--eval-only", is_flag=True, help="Score the run, or MODEL.WEIGHTS, on its test sets."
)
@click.option("--num-gpus", type=click.IntRange(0), default=1, help="Processes per machine.")
@click.option("--num-machines", type=click.IntRange(1), default=1, help="Machines in the job.")
@click.option("--machine-rank", type=click.IntRange(0), default=0, help="This machine, from 0.")
@click.option("--dist-url", default="auto", help="tcp://HOST:PORT of the first machine.")
@import_option
@click.argument("overrides", metavar="[KEY VALUE]...", nargs=-1)
def train(
    config_file: str,
    resume: bool,
    eval_only: bool,
    num_gpus: int,
    num_machines: int,
    machine_rank: int,
    dist_url: str,
    extensions: tuple[str, ...],
    overrides: tuple[str, ...],
) -> None:
    """Train a model, and leave its best checkpoint and model.onnx in OUTPUT_DIR."""
    from irisrcnn.modeling.config import load_config, resolve_device
    from irisrcnn.training.eval_only import evaluate_run
    from irisrcnn.training.launch import launch_processes

    import_extensions(extensions)
    if eval_only:
        click.echo(evaluate_run(config_file, overrides))
        return
    cfg = load_config(config_file, overrides)
    task = partial(_run_training, cfg, resume, extensions)
    device = resolve_device(cfg.MODEL.DEVICE)
    launch_processes(task, device, max(num_gpus, 1), num_machines, machine_rank, dist_url)


def _run_training(cfg: dict, resume: bool, extensions: Sequence[str]) -> None:
    """Train in one process. A spawned process inherits neither logging nor extensions."""
    from detectron2.utils import comm

    from irisrcnn.training.trainer import Trainer

    configure_logging()
    import_extensions(extensions)
    progress = Trainer(cfg, resume).train()
    if comm.is_main_process():
        best = progress.curve[-1 - progress.validations_since_best]
        model = Path(cfg["OUTPUT_DIR"], "model.onnx")
        click.echo(f"best validation F1 {best['f1']:.2f} at step {best['step']}: {model}")
