"""Speed of encoding and of searching a gallery, in CPU time on one thread. It needs iitd."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import cv2
import numpy as np

from irisrcnn import Gallery, IrisCode, Segmenter
from irisrcnn.core.images import read_image
from irisrcnn.data.datasets import load_dataset

_ENTRY_COUNT = 100_000
# Runs in a new process, so that its peak memory is its own. It reads /proc, so it needs Linux.
_LOAD_AND_SEARCH = """
import re, sys, time, irisrcnn
gallery = irisrcnn.Gallery.load(sys.argv[1])
gallery.search(irisrcnn.Segmenter(threads=1).segment(sys.argv[2]).irises[0].encode())
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e9
print(f"load and search {len(gallery)} entries: {time.process_time():.1f} s, {peak:.2f} GB")
"""


def add_strangers(gallery: Gallery, codes: Sequence[IrisCode], entry_count: int) -> None:
    """Fill `gallery` up to `entry_count` with synthetic eyes that have the statistics of `codes`.

    Each is one of `codes`, rotated, with the signs of a random subset of its filters inverted.
    """
    rng = np.random.default_rng(0)
    draws = rng.integers((len(codes), 17, 255), size=(entry_count - len(gallery), 3))
    for index, shift, filters in draws.tolist():
        source = codes[index]
        words = np.roll(source.words, shift - 8, axis=1)
        words[0] ^= np.uint64((filters + 1) * 0x0101010101010101)
        stranger = IrisCode(words, source.scale, source.artifact_levels)
        gallery.add(f"stranger {len(gallery)}", stranger)


def measure_median_seconds(function: Callable[[Any], object], arguments: Iterable[Any]) -> float:
    """Return the median CPU time of calling `function` on each of `arguments`."""
    durations = []
    for argument in arguments:
        start = time.process_time()
        function(argument)
        durations.append(time.process_time() - start)
    return float(np.median(durations))


@click.command(help=__doc__)
@click.option("--entries", default=1_000_000, help="Of the gallery that is saved and loaded.")
def main(entries: int) -> None:
    """Print each measurement on a line. Set OMP_NUM_THREADS=1, or idle threads count too."""
    cv2.setNumThreads(1)
    segmenter, samples = Segmenter(threads=1), load_dataset("iitd").samples[::10]
    images = [read_image(sample.image) for sample in samples]
    optional_codes = []
    seconds = measure_median_seconds(
        lambda image: optional_codes.append(segmenter.segment(image).irises[0].encode()), images
    )
    click.echo(f"from a 320x240 array to its code: {1e3 * seconds:.1f} ms")
    codes = [code for code in optional_codes if code]

    def report_rate(title: str, method: Callable[[IrisCode], object], probe_count: int) -> None:
        rate = _ENTRY_COUNT / measure_median_seconds(method, codes[:probe_count])
        click.echo(f"{title}, {_ENTRY_COUNT} entries: {rate / 1e6:.3f} million a second")

    gallery = Gallery()
    add_strangers(gallery, codes, _ENTRY_COUNT)
    report_rate("search", gallery.search, 20)
    report_rate("distances", gallery.distances, 1)
    for title, name_count in (("10 names", 10), ("distinct names", _ENTRY_COUNT)):
        gallery = Gallery()
        for row in range(_ENTRY_COUNT):
            gallery.add(str(row % name_count), codes[row % 10])
        report_rate(f"search among copies of 10 eyes under {title}", gallery.search, 10)
    for row in range(len(gallery), entries):
        gallery.add(str(row), codes[row % len(codes)])
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "gallery")
        gallery.save(path)
        subprocess.run([sys.executable, "-c", _LOAD_AND_SEARCH, path, samples[1].image], check=True)
