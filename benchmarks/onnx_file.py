"""The accuracy of one run of the ONNX file and of the reference script, beside the package's."""

import re
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np

from benchmarks.measures.context import Context
from irisrcnn import Segmenter
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.evaluation.scoring import compute_iris_metrics
from irisrcnn.models.sessions import open_session

_PAGE = Path(__file__).parent.parent / "docs" / "onnx.md"
# A dataset, and the columns to add on each side of its images.
_ROWS = (("iitd", 0), ("inp", 0), ("mrgaze", 0), ("london", 0), ("london", 1000))
_THUMBNAIL_AREA = 16_000


def _load_reference_script() -> dict[str, Any]:
    """Run the first Python block of docs/onnx.md as a module, and return its names."""
    names = {"__name__": "find_irises"}
    exec(re.findall(r"```python\n(.*?)```", _PAGE.read_text("utf-8"), re.DOTALL)[0], names)
    return names


@click.command(help=__doc__)
@click.option("--model", help="An ONNX file or a run.  [default: compact]")
@click.option("--images", type=click.IntRange(1), default=150, help="Maximum per dataset.")
def main(model: str | None, images: int) -> None:
    segmenter, script = Segmenter(model, "cpu", threads=1), _load_reference_script()
    session = open_session(segmenter.network.path, segmenter.network.path, "cpu", 1)

    def predict_masks(image: np.ndarray) -> list[np.ndarray]:
        grey = to_grey(image)
        detections = script["run_model"](session, grey, (0, 0, *grey.shape[::-1]), _THUMBNAIL_AREA)
        single_run = [
            script["paste_mask"](window, logits, grey.shape) for _, window, logits in detections
        ]
        methods = single_run, script["find_irises"](session, grey), [segmenter.segment(image).mask]
        return [np.any([np.zeros_like(grey), *masks], axis=0) for masks in methods]

    click.echo("| Mean F1 (images) | One run | The script | The package |\n|---|---|---|---|")
    for name, padding in _ROWS:
        scores = []
        for sample in Context(segmenter, "test", images).select_samples(name):
            image, annotation = read_image(sample.image), sample.read_annotation()
            padded = cv2.copyMakeBorder(image, 0, 0, padding, padding, cv2.BORDER_REPLICATE)
            masks = [mask[:, padding : padding + image.shape[1]] for mask in predict_masks(padded)]
            scores.append([compute_iris_metrics(mask, annotation)["f1"] for mask in masks])
        cells = " | ".join(f"{mean:.1f}" for mean in np.mean(scores, axis=0))
        label = f"`{name}`, widened by {2 * padding} px" if padding else f"`{name}`"
        click.echo(f"| {label} ({len(scores)}) | {cells} |")
