"""The options and messages that match, enroll and identify share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

import click

from irisrcnn.cli.common import device_option, encoder_option, model_option, workers_option
from irisrcnn.encoding.codes import ORIENTATIONS
from irisrcnn.encoding.encoders import load_encoder
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.recognition.captures import DEFAULT_CAMERA_FRAMES, Capture, CaptureReader

logger = logging.getLogger(__name__)


def add_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of a `CaptureReader` to `command`, which receives it as `reader`."""

    @model_option
    @encoder_option
    @device_option
    @click.option(
        "--max-frames",
        type=click.IntRange(1),
        help=f"Of a video or camera.  [default: all; {DEFAULT_CAMERA_FRAMES} of a camera]",
    )
    @workers_option
    @wraps(command)
    def run_command(model: str | None, encoder: str | None, device: str, **options: Any) -> None:
        segmenter = Segmenter(model, device, threads=1)
        max_frames, workers = options.pop("max_frames"), options.pop("workers")
        reader = CaptureReader(segmenter, load_encoder(encoder), max_frames, workers)
        command(reader=reader, **options)

    return run_command


def read_logged_captures(reader: CaptureReader, inputs: Sequence[str]) -> Iterator[Capture]:
    """Yield the captures of `inputs`, and log the reason for each one that has no code."""
    for capture in reader.read_captures(inputs):
        if capture.failed:
            logger.error("%s", capture.reason)
        elif capture.code is None:
            logger.warning("%s: no code (%s)", capture.label, capture.reason)
        yield capture


def format_orientation(orientation: str) -> str:
    """Return a suffix that names `orientation`, or "" if it is upright."""
    return "" if orientation == ORIENTATIONS[0] else f", {orientation}"
