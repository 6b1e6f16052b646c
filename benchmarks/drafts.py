"""Measure how well `irisrcnn draft` ranks images, and how much its polygons lose."""

from collections.abc import Iterator

import click
import numpy as np
from scipy.stats import spearmanr

from benchmarks.measures.context import SEEN_DATASETS, Context, load_seen_images
from benchmarks.rows import Row, format_rows
from irisrcnn import Segmenter
from irisrcnn.evaluation.metrics import compute_pixel_metrics
from irisrcnn.eye.results import Segmentation
from irisrcnn.labelling.drafts import estimate_uncertainty
from irisrcnn.labelling.polygons import create_outlines
from irisrcnn.labelling.segmentations import decode_segmentation, merge_patches


def measure_drafts(context: Context, dataset_name: str) -> Iterator[Row]:
    """Yield the rank correlation of uncertainty with error, and mean F1 values in percent."""
    records = []
    for item in load_seen_images(context, dataset_name):
        result = context.segmenter.segment(item.image)
        mask_f1 = compute_pixel_metrics(result.mask, item.mask)["f1"]
        polygon_f1 = compute_pixel_metrics(_rasterize_draft(result), item.mask)["f1"]
        uncertainty = estimate_uncertainty(context.segmenter.segment, result)
        records.append((uncertainty, mask_f1, polygon_f1))
    uncertainties, f1, polygons_f1 = np.array(sorted(records, reverse=True)).T
    count, fifth = len(records), max(len(records) // 5, 1)
    yield Row(f"{dataset_name}: correlation", spearmanr(uncertainties, -f1).statistic, count)
    yield Row(f"{dataset_name}: F1 of the most uncertain fifth", f1[:fifth].mean(), fifth)
    yield Row(f"{dataset_name}: F1 of the rest", f1[fifth:].mean(), count - fifth)
    yield Row(f"{dataset_name}: F1 of polygons minus masks", (polygons_f1 - f1).mean(), count)


def _rasterize_draft(result: Segmentation) -> np.ndarray:
    mask = np.zeros_like(result.mask)
    height, width = mask.shape
    for iris in result.irises:
        for label, outline in create_outlines(iris):
            patch = decode_segmentation([outline], (width, height), label)
            mask[merge_patches([patch], (0, 0, width, height))] = label == "iris"
    return mask


@click.command(help=__doc__)
@click.option("--model", help="An ONNX file or a training run.  [default: the bundled model]")
@click.option("--split", type=click.Choice(("val", "test")), default="test")
def main(model: str | None, split: str) -> None:
    context = Context(Segmenter(model, threads=1), split)
    click.echo(format_rows(row for name in SEEN_DATASETS for row in measure_drafts(context, name)))
