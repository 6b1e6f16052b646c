from pathlib import Path

import click

from irisrcnn.cli.common import DIRECTORY, dataset_argument, parse_size, seed_option, workers_option
from irisrcnn.data.samples import Dataset
from irisrcnn.synthesis.off_axis_recipes import RECIPES


@click.command()
@dataset_argument
@click.option("-o", "--output", type=DIRECTORY, required=True, help="A new folder for the set.")
@click.option(
    "--recipe",
    type=click.Choice(list(RECIPES)),
    default="infrared",
    show_default=True,
    help="Six pairs per original, or three for visible light.",
)
@click.option("--no-contrast", is_flag=True, help="Skip the step that shows the label's outline.")
@click.option("--size", callback=parse_size, help="Resize first; the paper uses 160x120.")
@click.option("--contact-sheet", is_flag=True, help="Also draw contact_sheet.png.")
@seed_option
@workers_option
def augment(
    dataset: Dataset,
    output: Path,
    recipe: str,
    no_contrast: bool,
    size: tuple[int, int] | None,
    contact_sheet: bool,
    seed: int,
    workers: int,
) -> None:
    """Write the off-axis set of Varkarakis et al., which is itself a DATASET."""
    import cv2

    from irisrcnn.core.images import write_png
    from irisrcnn.synthesis.augmented_set import Augmenter

    cv2.setNumThreads(1)
    augmenter = Augmenter(recipe, seed, not no_contrast, size)
    failed = augmenter.write_set(dataset, output, workers)
    pairs = (len(dataset.samples) - failed) * len(RECIPES[recipe])
    click.echo(f"{pairs} pairs in {output}; {failed} originals failed")
    if failed:
        raise SystemExit(1)
    if contact_sheet:
        write_png(output / "contact_sheet.png", augmenter.draw_contact_sheet(dataset))
