"""What `irisrcnn retune` gains on a new sensor, and what it costs on other cameras.

The bundled model was trained on every available dataset, so the new sensor is one of them with
another labelling convention: a tighter limbus. That is the hardest change to confine to one camera.
GROUPS are further row groups of the accuracy benchmark to compare, such as pupils or faces.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import click
import cv2
import numpy as np
from tabulate import tabulate

from benchmarks import unseen
from benchmarks.accuracy import GROUPS
from benchmarks.measures.context import (
    SEEN_DATASETS,
    Context,
    load_seen_images,
    load_unseen_images,
    sample_evenly,
)
from benchmarks.measures.masks import measure_f1
from benchmarks.rows import Row
from irisrcnn import Segmenter
from irisrcnn.core.files import write_bytes
from irisrcnn.core.images import mask_to_uint8, write_png
from irisrcnn.data.catalog import LabelValues
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.samples import Dataset
from irisrcnn.data.splits import SplitRule
from irisrcnn.modeling.checkpoints import read_run_checkpoint, restore_model
from irisrcnn.modeling.config import parse_config
from irisrcnn.modeling.export import export_onnx
from irisrcnn.models import RUN_MODEL
from irisrcnn.training.replay_trainer import get_heads_overrides
from irisrcnn.training.retune import retune_model
from irisrcnn.training.trainer import Trainer
from irisrcnn.training.validation import compute_validation_scores

_TRAINING_IMAGES, _MAX_TEST_IMAGES = 40, 200


def tighten_labels(dataset: Dataset, count: int, shrinkage: float, directory: Path) -> Dataset:
    """Return `count` images whose iris masks lose the fraction `shrinkage` of their radius."""
    samples = []
    for index, sample in enumerate(sample_evenly(dataset.samples, count)):
        annotation, path = sample.read_annotation(), directory / f"{index}.png"
        mask = np.zeros(annotation.shape, bool)
        for iris in annotation.irises:
            depth = cv2.distanceTransform((iris.disc > 127).view(np.uint8), cv2.DIST_L2, 5)
            mask |= (iris.visible > 127) & (depth > shrinkage * depth.max())
        write_png(path, mask_to_uint8(mask))
        samples.append(replace(sample, mask=path, iris_value="", layers=LabelValues()))
    return dataset.replace_samples(samples, "the new sensor")


def measure_rows(context: Context, sensor: Dataset, groups: Sequence[str]) -> Iterator[Row]:
    """Yield the F1 on the new sensor and on the other cameras, then the rows of `groups`."""
    scores = compute_validation_scores(context.segmenter.network, sensor)
    yield Row("F1, the new sensor", fmean(scores), len(scores))
    for name in (*SEEN_DATASETS, "unityeyes"):
        if name != sensor.origin:
            yield measure_f1(context, f"F1, {name}", load_seen_images(context, name))
    if context.label_directory.is_dir():
        images = [item for name in unseen.SOURCES for item in load_unseen_images(context, name)]
        yield measure_f1(context, "F1, unseen cameras", images)
    for group in groups:
        for row in GROUPS[group](context):
            yield Row(f"{group}, {row.name}", row.value, row.sample_size)


def retune_without_replay(dataset: Dataset, base: str, output: Path, directory: Path) -> None:
    """Train the heads of `base` on `dataset` alone, in `directory`, and export to `output`."""
    config_text = read_run_checkpoint(base)[0]["config"]
    overrides = get_heads_overrides(parse_config(config_text)) | {"TEST.EVAL_PERIOD": 0}
    overrides |= {"OUTPUT_DIR": directory, "SEED": 0, "MODEL.WEIGHTS": base, "MODEL.DEVICE": "cpu"}
    # Only the last step is validated, so validation selects nothing and one image is enough.
    train = {"": dataset.replace_samples(dataset.samples[1:], "the training split")}
    val = {"": dataset.replace_samples(dataset.samples[:1], "the validation split")}
    Trainer(parse_config(config_text, overrides), sets=(train, val)).train()
    write_bytes(output, (directory / RUN_MODEL).read_bytes())


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--model", default="compact", help="The base model: a run or a .pth file.")
@click.option("--sensor", default="mrgaze", help="A DATASET, which is split 60-20-20.")
@click.option("--tighter", default=0.04, help="The fraction of the radius that its labels lose.")
@click.option("--split", type=click.Choice(("val", "test")), default="test")
@click.option("--images", type=click.IntRange(1), default=150, help="Maximum per dataset.")
@click.option(
    "--labels",
    type=Path,
    default=unseen.DEFAULT_LABEL_DIRECTORY,
    help="Output of label-unseen. Without it, the unseen cameras' row is left out.",
)
@click.option("--retuned", type=Path, help="Keep the model in this file, or reuse it if it exists.")
@click.option("--plain", is_flag=True, help="For comparison: train the heads without replay.")
def main(
    groups: tuple[str, ...],
    model: str,
    sensor: str,
    tighter: float,
    split: str,
    images: int,
    labels: Path,
    retuned: Path | None,
    plain: bool,
) -> None:
    with TemporaryDirectory() as name:
        directory, dataset, rule = Path(name), load_dataset(sensor), SplitRule("60-20-20")
        train, test = (
            tighten_labels(rule.select_samples(dataset, part), count, tighter, directory / part)
            for part, count in (("train", _TRAINING_IMAGES), (split, _MAX_TEST_IMAGES))
        )
        retuned = retuned or directory / "retuned.onnx"
        if not retuned.exists():
            start_time, start_cpu_time = time.monotonic(), time.process_time()
            if plain:
                retune_without_replay(train, model, retuned, directory / "run")
            else:
                result = retune_model(train, model, retuned, "cpu", None, 0)
                click.echo(f"Cross-validated: {result.sensor}\nRendered eyes: {result.other_eyes}")
            seconds = time.monotonic() - start_time
            cpu_seconds = time.process_time() - start_cpu_time
            click.echo(f"{len(train.samples)} images, {seconds:.0f} s, {cpu_seconds:.0f} CPU s\n")
        export_onnx(*restore_model(model), directory / "base.onnx")
        before, after = (
            measure_rows(Context(Segmenter(path, threads=1), split, images, labels), test, groups)
            for path in (directory / "base.onnx", retuned)
        )
        lines = [
            (old.name, old.value, new.value, old.sample_size)
            for old, new in zip(before, after, strict=True)
        ]
        click.echo(tabulate(lines, ("", "Before", "After", "n"), "github", floatfmt=".2f"))
