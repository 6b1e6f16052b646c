from pathlib import Path

import click

from irisrcnn.cli.common import FILE, iris_value_option, model_option, refuse_existing, seed_option


@click.command("train-encoder")
@click.argument("source", metavar="DATASET")
@click.option("-o", "--output", type=FILE, required=True, help="The new ONNX file.")
@click.option("--proportions", default="80-10-10", show_default=True, help="Train-val-test.")
@click.option("--steps", type=click.IntRange(10), default=5000, show_default=True)
@click.option(
    "--refit",
    metavar="E",
    help="Train nothing: copy this encoder ('learned' or an ONNX file) with a new threshold.",
)
@click.option(
    "--device", type=click.Choice(("auto", "cpu", "cuda")), default="auto", show_default=True
)
@model_option
@iris_value_option
@seed_option
def train_encoder(
    source: str,
    output: Path,
    proportions: str,
    steps: int,
    refit: str | None,
    device: str,
    model: str | None,
    iris_value: str,
    seed: int,
) -> None:
    """Train an iris encoder on a dataset that tells each image's subject and eye."""
    from irisrcnn.data.datasets import load_dataset
    from irisrcnn.data.splits import SplitRule
    from irisrcnn.encoding.encoders import load_encoder
    from irisrcnn.inference.segmenter import Segmenter
    from irisrcnn.modeling.config import resolve_device
    from irisrcnn.training import encoder

    refuse_existing(output)
    torch_device = resolve_device(device)
    dataset, rule = load_dataset(source, iris_value), SplitRule(proportions)
    # torch may have a GPU that the installed ONNX Runtime cannot use.
    segmenter = Segmenter(model, "cpu" if device == "cpu" else "auto", threads=1)
    if refit is None:
        encoder.train_encoder(dataset, rule, segmenter, output, steps, seed, torch_device)
    else:
        scale = encoder.refit_encoder(dataset, rule, segmenter, load_encoder(refit), output, seed)
        click.echo(f"{scale}, threshold {scale.compute_threshold():.4f}")
    click.echo(f"wrote {output}; use it with --encoder")
