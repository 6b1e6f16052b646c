import click

from irisrcnn.cli.capturing import add_reader_options, format_orientation, read_logged_captures
from irisrcnn.recognition.captures import CaptureReader
from irisrcnn.recognition.matching import match_captures


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@add_reader_options
def match(first: str, second: str, reader: CaptureReader) -> None:
    """Say whether A and B show the same iris: match, no match, or inconclusive and why.

    If they show several irises, the nearest pair decides.
    """
    first_captures = list(read_logged_captures(reader, [first]))
    second_captures = list(read_logged_captures(reader, [second]))
    result = match_captures(first_captures, second_captures)
    if result.verdict == "inconclusive":
        details = result.reason
    else:
        details = f"distance {result.distance:.4f}, threshold {result.threshold:.4f}"
        details += format_orientation(result.orientation)
    click.echo(click.format_filename(f"{result.verdict}: {details}"))
    if result.first and result.second and result.pair_count > 1:
        labels = click.format_filename(f"{result.first.label} and {result.second.label}")
        click.echo(f"nearest of {result.pair_count} pairs: {labels}")
    has_failure = any(capture.failed for capture in first_captures + second_captures)
    if has_failure or result.pair_count == 0:
        raise SystemExit(1)
