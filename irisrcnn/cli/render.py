from pathlib import Path

import click

from irisrcnn.cli.common import DIRECTORY, parse_size, seed_option
from irisrcnn.core.errors import IrisError


@click.command()
@click.option("-o", "--output", type=DIRECTORY, required=True, help="A new folder for the set.")
@click.option("-n", "--count", type=click.IntRange(1), default=8, show_default=True)
@click.option("--size", default="320x240", callback=parse_size, show_default=True)
@seed_option
def render(output: Path, count: int, size: tuple[int, int], seed: int) -> None:
    """Render sample eyes with exact masks, in turn in colour and near-infrared."""
    from irisrcnn.core.images import write_png
    from irisrcnn.core.progress import create_progress_bar
    from irisrcnn.synthesis.rendering import render_eye

    if any(output.glob("[!.]*")):
        raise IrisError(f"{output} holds other files; choose a new or empty -o folder")
    for number in create_progress_bar(range(seed, seed + count), "eye"):
        eye = render_eye(number, size, colour=number % 2 == 0)
        write_png(output / "images" / f"eye{number:04d}.png", eye.image)
        write_png(output / "masks" / f"eye{number:04d}.png", eye.mask)
    click.echo(f"{count} eyes in {output}")
