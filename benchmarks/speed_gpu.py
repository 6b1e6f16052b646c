"""The throughput of `segment_many` on an accelerator, against four CPU threads of the same host.

The inputs are rendered 640x480 RGB arrays, and each result's full-size mask is computed.
"""

import time
from itertools import cycle, takewhile

import click
import numpy as np

from irisrcnn import Segmenter
from irisrcnn.models.sessions import DEVICES
from irisrcnn.synthesis.rendering import render_eye

_CPU_THREADS = 4
_WARM_UP_SECONDS = 1


def _measure_throughput(segmenter: Segmenter, images: list[np.ndarray], seconds: float) -> float:
    """Return the images per second of a stream, from its first image to its last result."""
    start = time.perf_counter()
    stream = takewhile(lambda _: time.perf_counter() < start + seconds, cycle(images))
    masks = (result.mask for result in segmenter.segment_many(stream))
    return sum(1 for _ in masks) / (time.perf_counter() - start)


@click.command(help=__doc__)
@click.option("--model", "models", multiple=True, default=["compact"], help="Repeatable.")
@click.option("--device", type=click.Choice(DEVICES), default="cuda")
@click.option("--seconds", type=click.FloatRange(0.1), default=4.0, help="Per measurement.")
@click.option(
    "--workers",
    type=click.IntRange(1),
    multiple=True,
    help="Also try this many threads on the device; repeatable.",
)
def main(models: tuple[str, ...], device: str, seconds: float, workers: tuple[int, ...]) -> None:
    images = [render_eye(seed, (640, 480), colour=True).image for seed in range(8)]
    click.echo("| Model | Device | Images/s | Times the CPU | Irises |\n|---|---|---|---|---|")
    for model in models:
        cpu, accelerator = Segmenter(model, "cpu", _CPU_THREADS), Segmenter(model, device)
        runs = [(cpu, 1), (accelerator, accelerator.network.worker_count)]
        runs += [(accelerator, worker_count) for worker_count in workers]
        rates = []
        for segmenter, worker_count in runs:
            segmenter.network.worker_count = worker_count
            iris_count = sum(len(result.irises) for result in segmenter.segment_many(images))
            _measure_throughput(segmenter, images, min(_WARM_UP_SECONDS, seconds))
            rates.append(_measure_throughput(segmenter, images, seconds))
            thread_count = _CPU_THREADS if segmenter is cpu else worker_count
            click.echo(
                f"| {model} | {segmenter.device}, {thread_count} threads | {rates[-1]:.1f} "
                f"| {rates[-1] / rates[0]:.2f} | {iris_count} in {len(images)} images |"
            )
