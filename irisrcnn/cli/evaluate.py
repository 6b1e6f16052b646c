"""The `evaluate` command."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from irisrcnn.cli.common import (
    DIRECTORY,
    dataset_argument,
    device_option,
    encoder_option,
    workers_option,
)
from irisrcnn.data.samples import Dataset


def _needs_masks(options: dict[str, Any]) -> bool:
    return options["use_ground_truth"] or not options["recognition"]


@click.command()
@partial(dataset_argument, needs_masks=_needs_masks)
@click.option(
    "--model",
    "models",
    metavar="M",
    multiple=True,
    help="An ONNX file, a training run, or 'fcn'. Repeat it to compare.  [default: compact]",
)
@click.option(
    "--predictions",
    type=DIRECTORY,
    multiple=True,
    help="A directory of predicted masks. Repeat it to compare.",
)
@click.option(
    "--prediction-value",
    "iris_values",
    multiple=True,
    help="The iris's number or colour in those masks: one for all, or one for each directory.",
)
@click.option("--recognition", is_flag=True, help="Report the error rates of matching instead.")
@click.option(
    "--truth",
    "use_ground_truth",
    is_flag=True,
    help="With --recognition: also use the ground-truth masks.",
)
@encoder_option
@click.option("-o", "--output", "output_directory", type=DIRECTORY, help="Write the report here.")
@device_option
@workers_option
def evaluate(
    dataset: Dataset,
    models: tuple[str, ...],
    predictions: tuple[Path, ...],
    iris_values: tuple[str, ...],
    recognition: bool,
    use_ground_truth: bool,
    encoder: str | None,
    output_directory: Path | None,
    device: str,
    workers: int,
) -> None:
    """Score models and other tools' masks against a dataset's ground truth, and compare them.

    A model's training subjects are reported separately. A failed image counts as an empty mask.
    """
    from irisrcnn.evaluation.captures import GROUND_TRUTH, Source
    from irisrcnn.evaluation.report import report_comparison, report_model
    from irisrcnn.evaluation.scoring import score_model, score_predictions
    from irisrcnn.inference.network import OnnxNetwork

    if (use_ground_truth or encoder) and not recognition:
        raise click.UsageError("--truth and --encoder go with --recognition")
    mask_directories = _pair_with_iris_values(predictions, iris_values)
    if not models and not predictions:
        models = ("compact",)

    # Open every source before scoring any, so that a wrong path fails at once.
    networks = [OnnxNetwork(model, device, threads=1) for model in models]
    opened_sources = [Source.from_model(network) for network in networks]
    opened_sources += [
        Source.from_directory(path, dataset, value) for path, value in mask_directories
    ]
    names = [*models, *(f"{path}/" for path in predictions)]
    if use_ground_truth:
        opened_sources.append(Source.from_ground_truth())
        names.append(GROUND_TRUTH)
    sources = dict(zip(_deduplicate_names(names), opened_sources, strict=True))

    if recognition:
        from irisrcnn.encoding.encoders import load_encoder
        from irisrcnn.evaluation.recognition import run_trials
        from irisrcnn.evaluation.recognition_report import report_trials

        loaded_encoder = load_encoder(encoder)
        trials = run_trials(dataset, sources, loaded_encoder, workers)
        encoder_name = loaded_encoder.info.scale.encoder
        tables = report_trials(trials, output_directory, dataset=dataset.name, encoder=encoder_name)
        click.echo("\n\n".join(table.to_text() for table in tables))
        return

    scores = [score_model(network, dataset, workers) for network in networks]
    scores += [score_predictions(path, dataset, value, workers) for path, value in mask_directories]
    metadata = {"dataset": dataset.name, "unlabelled": len(dataset.unlabelled)}
    if len(scores) > 1:
        scores_by_model = dict(zip(sources, scores, strict=True))
        click.echo(report_comparison(scores_by_model, sources, output_directory, **metadata))
    else:
        metadata |= {"model": models[0]} if models else {"predictions": str(predictions[0])}
        click.echo(report_model(scores[0], output_directory, **metadata))


def _pair_with_iris_values(
    directories: tuple[Path, ...], iris_values: tuple[str, ...]
) -> list[tuple[Path, str]]:
    if len(iris_values) <= 1:
        iris_values = (iris_values or ("",)) * len(directories)
    if len(iris_values) != len(directories):
        raise click.UsageError(
            f"--prediction-value is given {len(iris_values)} times, but --predictions "
            f"{len(directories)}; give it once, or once for each --predictions"
        )
    return list(zip(directories, iris_values, strict=True))


def _deduplicate_names(names: Iterable[str]) -> list[str]:
    """Number the repeated names: one directory may be given twice, with two iris values."""
    unique_names: list[str] = []
    for position, name in enumerate(names, start=1):
        unique_names.append(f"{name} ({position})" if name in unique_names else name)
    return unique_names
