"""The time per frame of `segment_video` on one thread, decoding included.

Run it on an idle machine. It needs scikit-image for the portrait.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.speed import FRAME_RATE, load_face, render_close_up, sway_image
from irisrcnn import Segmenter
from irisrcnn.core.video import open_video_writer

_FRAME_COUNT = 150
# These first frames show open eyes, so that the eyes are tracked when the timing starts.
_LEAD_IN_COUNT = 10


def write_clip(
    path: Path, image: np.ndarray, frame_count: int, lead_in: np.ndarray | None = None
) -> None:
    """Write a video of a swaying `image`, whose first frames are `lead_in` if that is given."""
    frames = sway_image(image)
    with open_video_writer(path) as write_frame:
        for index in range(frame_count):
            frame = frames[index % len(frames)]
            if lead_in is not None and index < _LEAD_IN_COUNT:
                frame = lead_in
            write_frame(frame, index / FRAME_RATE)


def _measure_clip(segmenter: Segmenter, path: Path) -> tuple[float, float]:
    """Return the mean milliseconds and the mean number of irises per frame after the lead-in."""
    end_times, iris_counts = [], []
    for result in segmenter.segment_video(path):
        end_times.append(time.perf_counter())
        iris_counts.append(len(result.irises))
    durations = np.diff(end_times[_LEAD_IN_COUNT - 1 :])
    return 1000 * durations.mean(), float(np.mean(iris_counts[_LEAD_IN_COUNT:]))


@click.command(help=__doc__)
@click.option("--model", help="An ONNX file or a run.  [default: compact]")
@click.option("--rounds", type=click.IntRange(1), default=5, help="The median is over these.")
def main(model: str | None, rounds: int) -> None:
    segmenter, open_eye = Segmenter(model, "cpu", threads=1), render_close_up()
    clips = {
        "An open eye at 640x480": (open_eye, None),
        "A closed eye at 640x480": (render_close_up(closed=True), open_eye),
        "A face at 720p": (load_face(), None),
    }
    with TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.mp4") for index in range(len(clips))]
        for path, (image, lead_in) in zip(paths, clips.values(), strict=True):
            write_clip(path, image, _FRAME_COUNT, lead_in)
        measurements = [[_measure_clip(segmenter, path) for path in paths] for _ in range(rounds)]
    medians = np.median(measurements, axis=0)
    click.echo("| A frame on one thread | ms | Times the first | Irises |\n|---|---|---|---|")
    for name, (milliseconds, iris_count) in zip(clips, medians, strict=True):
        ratio = milliseconds / medians[0, 0]
        click.echo(f"| {name} | {milliseconds:.1f} | {ratio:.2f} | {iris_count:.2f} |")
