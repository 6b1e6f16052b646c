"""The bundled model's four speed ratios on the CPU, and its memory on a long stream of images.

Run it on an idle machine. It needs scikit-image for the portrait.
"""

import resource
import sys
from collections import deque
from collections.abc import Iterator
from itertools import count, repeat

import click
import numpy as np

from irisrcnn import Segmentation, Segmenter
from irisrcnn.core.resampling import resize_image
from irisrcnn.core.video import Frame
from irisrcnn.evaluation.benchmark import (
    ImageFunction,
    build_fcn_baseline,
    build_segment_function,
    measure_latencies,
)
from irisrcnn.inference.video import segment_frames
from irisrcnn.synthesis.rendering import render_eye

FRAME_RATE = 30
SIZE_24_MEGAPIXELS = (5656, 4242)


def render_close_up(closed: bool = False) -> np.ndarray:
    """Render one eye as a 640x480 RGB array."""
    return render_eye(40, (640, 480), colour=True, closed=closed).image


def load_face() -> np.ndarray:
    """Load scikit-image's public-domain portrait at 1280x720, where its irises are 26 px wide."""
    from skimage.data import astronaut

    return resize_image(astronaut()[10:235, 25:425], (1280, 720))


def sway_image(image: np.ndarray) -> list[np.ndarray]:
    """Make one second of frames in which `image` moves sideways and back by 1 px a frame."""
    return [np.roll(image, abs(index - FRAME_RATE // 2), axis=1) for index in range(FRAME_RATE)]


def _build_video_function(segmenter: Segmenter, image: np.ndarray) -> ImageFunction:
    """Each call segments the next second of an endless video, periodic searches included."""
    images = sway_image(image)
    frames = (Frame(index, index / FRAME_RATE, images[index % FRAME_RATE]) for index in count())
    results: Iterator[Segmentation] = segment_frames(segmenter.network, frames)
    return lambda _: [next(results).mask.shape for _ in images]


def _measure_peak_megabytes(segmenter: Segmenter, image: np.ndarray, image_count: int) -> float:
    deque(segmenter.segment_many(repeat(image, image_count)), maxlen=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


@click.command(help=__doc__)
@click.option("--model", help="An ONNX file or a run.  [default: compact]")
@click.option("--threads", type=click.IntRange(1), help="[default: the cores, up to four]")
@click.option("--rounds", type=click.IntRange(1), default=6, help="Of 0.4 s per measurement.")
@click.option("--images", type=click.IntRange(10), default=3000, help="For the memory rows.")
def main(model: str | None, threads: int | None, rounds: int, images: int) -> None:
    segmenter = Segmenter(model, "cpu", threads)
    close_up = render_close_up()
    # First, because the 24-megapixel arrays would set the peak.
    peaks = {n: _measure_peak_megabytes(segmenter, close_up, n) for n in (images // 10, images)}

    segment = build_segment_function(segmenter)
    fcn = build_fcn_baseline(Segmenter("fcn", "cpu", threads).network)
    face, large = load_face(), resize_image(close_up, SIZE_24_MEGAPIXELS)
    functions: dict[str, ImageFunction] = {
        "close-up": segment,
        "close-up, FCN": fcn,
        "face": lambda _: segment(face),
        "face video": _build_video_function(segmenter, face),
        "24 MP": lambda _: segment(large),
        "24 MP, FCN": lambda _: fcn(large),
    }
    latencies = measure_latencies(functions, [close_up], rounds)
    medians = {name: float(np.median(values)) for name, values in latencies.items()}
    medians["face video"] /= FRAME_RATE
    rows = [
        ("640x480 close-up: times as fast as the FCN", "close-up, FCN", "close-up"),
        ("720p face as a still: cost in close-ups", "face", "close-up"),
        ("720p face in video: cost in close-ups", "face video", "close-up"),
        ("24 megapixels: times as fast as the FCN", "24 MP, FCN", "24 MP"),
    ]
    click.echo(f"| On {segmenter.network.threads} threads | Ratio | Median ms |\n|---|---|---|")
    for label, numerator, denominator in rows:
        ratio = medians[numerator] / medians[denominator]
        click.echo(
            f"| {label} | {ratio:.2f} | {medians[numerator]:.1f} / {medians[denominator]:.1f} |"
        )
    for image_count, peak in peaks.items():
        click.echo(f"peak memory after {image_count} images through segment_many: {peak:.0f} MB")
