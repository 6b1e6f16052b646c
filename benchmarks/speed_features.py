"""The time that measurements, overlays and augmentation add, in Python and on the command line.

Run it on an idle machine. It needs scikit-image for the portrait.
"""

from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import cv2
import numpy as np

from benchmarks.speed import SIZE_24_MEGAPIXELS, load_face, render_close_up
from benchmarks.speed_video import write_clip
from irisrcnn import Segmenter
from irisrcnn.core.images import write_png
from irisrcnn.core.resampling import resize_image
from irisrcnn.evaluation.benchmark import (
    ImageFunction,
    build_fcn_baseline,
    measure_command,
    measure_latencies,
)
from irisrcnn.synthesis import off_axis_recipes
from irisrcnn.synthesis.rendering import render_eye
from irisrcnn.synthesis.scene import Scene

_ORIGINAL_COUNT = 500
# `irisrcnn augment` writes this many pairs per original.
_COPIES_PER_ORIGINAL = 6


def _print_python_times(images: dict[str, np.ndarray], rounds: int) -> None:
    segmenter = Segmenter(device="cpu")
    functions: dict[str, ImageFunction] = {
        "FCN": build_fcn_baseline(Segmenter("fcn", "cpu").network),
        "mask": lambda image: segmenter.segment(image).mask,
        "to_records()": lambda image: segmenter.segment(image).to_records(),
        "draw_overlay()": lambda image: segmenter.segment(image).draw_overlay(),
    }
    click.echo(f"| ms (times the FCN's) | {' | '.join(functions)} |")
    for name, image in images.items():
        latencies = measure_latencies(functions, [image], rounds)
        medians = [np.median(values) for values in latencies.values()]
        cells = [f"{median:.1f} ({median / medians[0]:.2f})" for median in medians]
        click.echo(f"| {name} | {' | '.join(cells)} |")


def _print_command_rates(images: dict[str, np.ndarray], directory: Path) -> None:
    click.echo("| per second | plain | --overlay --normalize |")
    jobs = [
        ("JPEGs", "320x240", 300),
        ("JPEGs", "24 MP", 4),
        ("video frames", "320x240", 300),
        ("video frames", "720p face", 150),
    ]
    for job_index, (kind, name, count) in enumerate(jobs):
        input_directory = directory / str(job_index)
        input_directory.mkdir()
        if kind == "JPEGs":
            for index in range(count):
                cv2.imwrite(input_directory / f"{index}.jpg", images[name][..., ::-1])
        else:
            write_clip(input_directory / "clip.mp4", images[name], count)
        cells = []
        for options in ((), ("--overlay", "--normalize")):
            output_directory = directory / f"{job_index}-{len(options)}"
            cost = measure_command("segment", input_directory, "-o", output_directory, *options)
            cells.append(f"{count / cost.seconds:.1f}")
        click.echo(f"| {count} {kind}, {name} | {' | '.join(cells)} |")


def _print_augmentation_rates(directory: Path, rounds: int) -> None:
    cv2.setNumThreads(1)
    eye = render_eye(40, (160, 120))
    scene = Scene.from_mask(eye.image, eye.mask)
    rng, subsets = np.random.default_rng(0), cycle(off_axis_recipes.RECIPES["infrared"])

    def augment_scene(_: np.ndarray) -> np.ndarray:
        return off_axis_recipes.augment_scene(scene, next(subsets), rng).scene.annotation.mask

    latencies = measure_latencies({"augment": augment_scene}, [eye.image], rounds)["augment"]
    click.echo(f"augment in memory, one core: {1000 / latencies.mean():.0f} pairs/s")
    for index in range(_ORIGINAL_COUNT):
        write_png(directory / f"set/images/{index}.png", eye.image)
        write_png(directory / f"set/masks/{index}.png", eye.mask)
    seconds = measure_command("augment", directory / "set", "-o", directory / "copies").seconds
    click.echo(f"irisrcnn augment: {_ORIGINAL_COUNT * _COPIES_PER_ORIGINAL / seconds:.0f} pairs/s")


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(1), default=6, help="Of 0.4 s per measurement.")
def main(rounds: int) -> None:
    images = {
        "320x240": resize_image(render_close_up(), (320, 240)),
        "24 MP": resize_image(render_close_up(), SIZE_24_MEGAPIXELS),
        "720p face": load_face(),
        "640x480, closed": render_close_up(closed=True),
    }
    _print_python_times(images, rounds)
    with TemporaryDirectory() as directory:
        _print_command_rates(images, Path(directory))
        _print_augmentation_rates(Path(directory), rounds)
