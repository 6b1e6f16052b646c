#!/usr/bin/env python
"""Write model-labelled masks for the open eyes of mrl's training subjects, as a DATASET.

An eye gets a label where the model finds the same iris, of a plausible size, in several crops and
mirror images. Its pupil is a few pixels wide, so the label covers it.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import click
import numpy as np

from irisrcnn.core.files import write_json
from irisrcnn.core.images import read_image, to_grey, write_png
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.regions import fill_convex_hull
from irisrcnn.core.resampling import resize_image
from irisrcnn.core.tables import write_table
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.pairs_file import ORIGIN_FILE, PAIRS_FILE
from irisrcnn.inference.decoding import decode_outputs
from irisrcnn.inference.network import OnnxNetwork

IMAGE_SIDE = 240
MARGINS = (0, 24, 42, 58)
# The iris's width as a fraction of the image's, which its owners cropped to the eye.
PLAUSIBLE_WIDTHS = (0.16, 0.42)
MIN_IOU, MIN_VOTES = 0.7, 3
# The image is known to show an open eye, so a low score counts too.
SCORE_THRESHOLD = 0.35


def detect_in_views(network: OnnxNetwork, grey: np.ndarray) -> Iterator[np.ndarray]:
    """The convex hull of the best plausible iris in each view."""
    for margin, step in product(MARGINS, (1, -1)):
        image, view = (
            np.ascontiguousarray(grey[:, ::step]),
            (margin,) * 2 + (IMAGE_SIDE - margin,) * 2,
        )
        inputs = network.info.build_inputs(image[margin : view[3], margin : view[2]].copy(), 0.7)
        for iris in decode_outputs(network.run(inputs), network.info, image, view):
            height, width = iris.patch.shape
            if (
                PLAUSIBLE_WIDTHS[0] < width / IMAGE_SIDE < PLAUSIBLE_WIDTHS[1]
                and height < 1.25 * width
            ):
                yield fill_convex_hull(iris.mask)[:, ::step]
                break


def find_consensus(masks: list[np.ndarray]) -> np.ndarray | None:
    """The mean of the largest group that agrees, if it is a clear majority."""
    groups = [[b for b in masks if (a & b).sum() > MIN_IOU * (a | b).sum()] for a in masks]
    group = max(groups, key=len, default=[])
    if len(group) < max(MIN_VOTES, 0.6 * len(masks)):
        return None
    return np.mean(group, axis=0, dtype=np.float32)


@click.command(help=__doc__)
@click.option("--model", help="The model that labels.  [default: compact]")
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True)
def main(model: str | None, output: Path) -> None:
    network, rows = OnnxNetwork(model, threads=1), []
    network.info.score_threshold = SCORE_THRESHOLD
    samples = [sample for sample in load_dataset("mrl").unlabelled if sample.split == "train"]
    for sample in create_progress_bar(samples, "eye"):
        image = to_grey(read_image(sample.image))
        votes = find_consensus(
            list(detect_in_views(network, resize_image(image, (IMAGE_SIDE, IMAGE_SIDE))))
        )
        if votes is not None:
            mask = f"masks/{sample.image.stem}.png"
            write_png(output / mask, resize_image(votes, (image.shape[1], image.shape[0])) > 0.5)
            cells = {"image": sample.image.absolute(), "mask": mask, "subject": sample.subject}
            rows.append(cells | {"subset": sample.subset})
    write_table(output / PAIRS_FILE, ("image", "mask", "subject", "subset"), rows)
    splits = {sample.subject: sample.split for sample in samples}
    write_json(output / ORIGIN_FILE, {"dataset": "mrl", "splits": splits, "fingerprints": {}})
    for subset in sorted({sample.subset for sample in samples}):
        count, total = (
            sum(row["subset"] == subset for row in rows),
            sum(s.subset == subset for s in samples),
        )
        click.echo(f"{subset}: labelled {count} of {total}")


if __name__ == "__main__":
    main()
