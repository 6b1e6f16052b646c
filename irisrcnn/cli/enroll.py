import logging
from collections import Counter
from itertools import groupby
from pathlib import Path

import click

from irisrcnn.cli.capturing import add_reader_options, read_logged_captures
from irisrcnn.cli.common import FILE
from irisrcnn.core.errors import IrisError
from irisrcnn.recognition.captures import CaptureReader
from irisrcnn.recognition.enrollment import enroll_captures
from irisrcnn.recognition.gallery import Gallery

logger = logging.getLogger(__name__)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", type=FILE, required=True, metavar="GALLERY")
@click.option("--name", help="For all inputs.  [default: each one's path below INPUT]")
@add_reader_options
def enroll(inputs: tuple[str, ...], output: Path, name: str | None, reader: CaptureReader) -> None:
    """Add the irises of images, directories, videos or a camera to a gallery, which may be new."""
    if output.exists():
        Gallery.load(output).check_encoder(reader.encoder.info.scale)
    captures = list(read_logged_captures(reader, inputs))
    if not any(capture.code for capture in captures):
        raise IrisError("no iris gave a code, so nothing was enrolled")
    counts = Counter({"enrolled": 0})
    for capture in captures:
        if capture.code is None:
            counts["failed" if capture.failed else "without a code"] += 1
    with Gallery.editing(output) as gallery:
        for _, input_captures in groupby(captures, lambda capture: capture.input):
            for enrollment in enroll_captures(gallery, list(input_captures), name):
                counts[enrollment.status] += 1
                if enrollment.message:
                    level = logging.ERROR if enrollment.status == "failed" else logging.WARNING
                    logger.log(level, "%s", enrollment.message)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    click.echo(f"{summary}; {len(gallery)} in {click.format_filename(output)}")
    if counts["failed"]:
        raise SystemExit(1)
