"""Measure a model's accuracy: every row of the model card.

Without GROUPS, all are measured. Needs the datasets iitd, inp, melihoz, mrgaze, mrl, london,
generated, photos and unseen, and the masks from `python -m benchmarks label-unseen`. Choose among
models with --split val, and report --split test.
"""

import inspect
import json
import math
import re
import time
from pathlib import Path

import click

from benchmarks import unseen
from benchmarks.measures import (
    calibration,
    faces,
    headsets,
    masks,
    presence,
    pupils,
    transforms,
    visible_light,
)
from benchmarks.measures.context import Context
from benchmarks.rows import Row, draw_contact_sheet, format_rows
from irisrcnn import Segmenter
from irisrcnn.core.files import write_json
from irisrcnn.core.images import write_png

GROUPS = {
    "masks": masks.measure_masks,
    "portraits": visible_light.measure_portraits,
    "face-clips": visible_light.measure_face_clips,
    "eye-crops": visible_light.measure_eye_crops,
    "teyed": headsets.measure_teyed,
    "pupils": pupils.measure_pupils,
    "off-axis": pupils.measure_off_axis,
    "conditions": pupils.measure_conditions,
    "calibration": calibration.measure_calibration,
    "false-detections": presence.measure_false_detections,
    "open-eyes": presence.measure_open_eyes,
    "faces": faces.measure_faces,
    "limbus-size": headsets.measure_limbus_size,
    "tracker": headsets.measure_tracker_agreement,
    "transforms": transforms.measure_transforms,
    "jitter": transforms.measure_jitter,
}


def write_contact_sheets(group: str, rows: list[Row], output_directory: Path) -> None:
    """Write one PNG of the worst cases for each row that has any."""
    for row in rows:
        if row.worst_cases:
            stem = re.sub(r"\W+", "-", f"{group} {row.name}").strip("-")
            write_png(output_directory / f"{stem}.png", draw_contact_sheet(row.worst_cases))


def convert_to_json(rows: list[Row]) -> dict[str, dict[str, float | None]]:
    """Map each row's name to its `value` and sample size `n`. JSON has no infinity."""
    return {
        row.name: {"value": None if row.value == math.inf else row.value, "n": row.sample_size}
        for row in rows
    }


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--model", help="An ONNX file or a training run.  [default: the bundled model]")
@click.option("--split", type=click.Choice(("val", "test")), default="test")
@click.option(
    "--images", "max_images", type=click.IntRange(2), default=500, help="Maximum per dataset."
)
@click.option(
    "--labels",
    "label_directory",
    type=Path,
    default=unseen.DEFAULT_LABEL_DIRECTORY,
    help="Output of label-unseen.",
)
@click.option(
    "--cache",
    "cache_directory",
    type=Path,
    default=Context.cache_directory,
    help="Directory for generated inputs.",
)
@click.option("--sheets", "sheet_directory", type=Path, help="Write each row's worst cases here.")
@click.option("--json", "json_path", type=Path, help="Write the rows to this file.")
@click.option(
    "--baseline",
    "baseline_path",
    type=click.Path(exists=True, path_type=Path),
    help="An earlier --json file, to print beside each row.",
)
@click.option("--curve", "calibration_plot", type=Path, help="Write the calibration curves as PNG.")
@click.option("--threads", type=click.IntRange(1), default=1, help="Threads for the network.")
def main(
    groups: tuple[str, ...],
    model: str | None,
    split: str,
    max_images: int,
    label_directory: Path,
    cache_directory: Path,
    sheet_directory: Path | None,
    json_path: Path | None,
    baseline_path: Path | None,
    calibration_plot: Path | None,
    threads: int,
) -> None:
    segmenter = Segmenter(model, threads=threads)
    context = Context(
        segmenter, split, max_images, label_directory, cache_directory, calibration_plot
    )
    baseline = json.loads(baseline_path.read_bytes()) if baseline_path else {}
    document = {}
    for group in groups or GROUPS:
        start_time = time.process_time()
        rows = list(GROUPS[group](context))
        click.echo(f"{group}: {time.process_time() - start_time:.1f} CPU seconds", err=True)
        baseline_values = {name: row["value"] for name, row in baseline.get(group, {}).items()}
        table = format_rows(rows, baseline_values)
        click.echo(f"## {group}\n\n{inspect.getdoc(GROUPS[group])}\n\n{table}\n")
        if sheet_directory:
            write_contact_sheets(group, rows, sheet_directory)
        document[group] = convert_to_json(rows)
        if json_path:
            write_json(json_path, document)
