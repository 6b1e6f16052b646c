from pathlib import Path
from typing import Any

import click

from irisrcnn.cli.capturing import add_reader_options, format_orientation, read_logged_captures
from irisrcnn.cli.common import FILE
from irisrcnn.core.guard import OverwriteGuard
from irisrcnn.core.tables import write_table
from irisrcnn.recognition.captures import Capture, CaptureReader
from irisrcnn.recognition.gallery import Gallery

COLUMNS = ("input", "frame", "iris", "status", "name", "distance", "message", "orientation")


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--gallery", "gallery_path", type=FILE, required=True)
@click.option("-o", "--output", type=FILE, help="Also write the answers to this CSV file.")
@add_reader_options
def identify(
    inputs: tuple[str, ...], gallery_path: Path, output: Path | None, reader: CaptureReader
) -> None:
    """Name each iris from a gallery, or say that it has no match there or cannot be judged."""
    gallery = Gallery.load(gallery_path)
    gallery.check_encoder(reader.encoder.info.scale)
    if output is not None:
        with OverwriteGuard(output.parent) as guard:
            guard.check_replaceable(output.name)
    rows = []
    for capture in read_logged_captures(reader, inputs):
        rows.append(_build_row(capture, gallery))
        if capture.code:
            click.echo(click.format_filename(f"{capture.label}: {_format_answer(rows[-1])}"))
    if output is not None:
        with OverwriteGuard(output.parent) as guard, guard.stage_files() as staging_directory:
            write_table(staging_directory / output.name, COLUMNS, rows)
            guard.commit_files()
    if any(row["status"] == "error" for row in rows):
        raise SystemExit(1)


def _build_row(capture: Capture, gallery: Gallery) -> dict[str, Any]:
    """The row names the nearest entry only if it matches."""
    row: dict[str, Any] = {"input": capture.input, "frame": capture.frame, "iris": capture.iris}
    if capture.code is None:
        return row | {"status": "error" if capture.failed else "no_code", "message": capture.reason}
    candidates = gallery.search(capture.code)
    if not candidates:
        return row | {"status": "no_match"}
    # An inconclusive entry rules out "no match", even if it is not the nearest.
    best = min(candidates, key=lambda candidate: candidate.verdict == "no match")
    row |= {"status": best.verdict.replace(" ", "_"), "distance": round(best.distance, 4)}
    if best.is_match:
        return row | {"name": best.name, "orientation": best.orientation}
    # Likewise a low-quality entry, which may rank below all candidates even for its own eye.
    if best.verdict == "no match" and (names := gallery.low_quality_names):
        message = f"the quality of the entry '{names[0]}' is too low to rule out a match"
        return row | {"status": "inconclusive", "message": message}
    return row | {"message": best.reason}


def _format_answer(row: dict[str, Any]) -> str:
    if row["status"] == "inconclusive":
        return f"inconclusive ({row['message']})"
    if row["status"] == "match":
        orientation = format_orientation(row["orientation"])
        return f"{row['name']} (distance {row['distance']:.4f}{orientation})"
    return f"no match (distance {row['distance']:.4f})" if "distance" in row else "no match"
