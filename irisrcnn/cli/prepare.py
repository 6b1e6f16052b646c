"""The `prepare` command."""

from pathlib import Path

import click

from irisrcnn.cli.common import FILE, dataset_argument, refuse_existing
from irisrcnn.core.text import format_count
from irisrcnn.data.samples import Dataset


@click.command()
@dataset_argument
@click.option("-o", "--output", type=FILE, required=True, help="The new COCO file.")
def prepare(dataset: Dataset, output: Path) -> None:
    """Check a dataset and convert it to COCO: RLE masks, and boxes padded by 2 px."""
    from irisrcnn.core.files import write_json
    from irisrcnn.data.coco import build_document, build_records

    refuse_existing(output)
    document = build_document(build_records(dataset.samples), output.parent)
    write_json(output, document, indent=None)
    images = format_count(len(document["images"]), "image")
    irises = format_count(len(document["annotations"]), "iris", "irises")
    click.echo(f"{images}, {irises}: {output}")
