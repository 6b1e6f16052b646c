"""`irisrcnn retune`."""

from pathlib import Path

import click

from irisrcnn.cli.common import FILE, iris_value_option, refuse_existing, seed_option
from irisrcnn.cli.train import import_extensions, import_option


@click.command()
@click.argument("source", metavar="DATASET")
@click.option("-o", "--output", type=FILE, required=True, help="The new ONNX file.")
@click.option(
    "--model",
    default="compact",
    show_default=True,
    help="The model to retune: a run, a .pth file, or a retuned model.",
)
@click.option(
    "--steps", type=click.IntRange(1), help="Steps per training.  [default: depends on the model]"
)
@iris_value_option
@click.option(
    "--device", type=click.Choice(("auto", "cpu", "cuda")), default="auto", show_default=True
)
@seed_option
@import_option
def retune(
    source: str,
    output: Path,
    model: str,
    steps: int | None,
    iris_value: str,
    device: str,
    seed: int,
    extensions: tuple[str, ...],
) -> None:
    """Adapt a model to a new sensor from 20-100 labelled images, and keep what it knows."""
    from irisrcnn.data.datasets import load_dataset
    from irisrcnn.training.retune import retune_model

    refuse_existing(output)
    import_extensions(extensions)
    result = retune_model(load_dataset(source, iris_value), model, output, device, steps, seed)
    sensor, other_eyes = result.sensor, result.other_eyes
    unit = "person" if result.by_subject else "image"
    click.echo(f"this sensor: {sensor}, on {sensor.image_count} images cross-validated by {unit}")
    if other_eyes is None:
        raise click.ClickException(
            f"retuning did not help, so {output} was not written; keep '{model}' or label more"
        )
    if sensor.low <= 0:
        click.echo("that gain is not significant; labels of more people would narrow the interval")
    click.echo(
        f"other eyes:  {other_eyes}, on {other_eyes.image_count} rendered ones, against "
        f"{result.original_name}"
    )
    click.echo(f"wrote {output}")
