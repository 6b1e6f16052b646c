"""The `bench` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from irisrcnn.cli.common import FILE, device_option
from irisrcnn.core.parallel import count_usable_cores

if TYPE_CHECKING:
    import numpy as np

    from irisrcnn.evaluation.benchmark import CommandCost
    from irisrcnn.inference.segmenter import Segmenter


@click.command()
@click.option("--model", "models", multiple=True, metavar="M", help="Also time this; repeatable.")
@device_option
@click.option("--threads", type=click.IntRange(1), default=lambda: min(count_usable_cores(), 4))
@click.option(
    "--files",
    "file_counts",
    type=click.IntRange(1),
    multiple=True,
    default=(1000,),
    help="Repeatable.",
)
@click.option("--image", "paths", type=FILE, multiple=True, help="Use these, not rendered eyes.")
def bench(
    models: tuple[str, ...],
    device: str,
    threads: int,
    file_counts: tuple[int, ...],
    paths: tuple[Path, ...],
) -> None:
    """Time the bundled model beside the FCN, in memory and on directories of --files images."""
    import irisrcnn
    from irisrcnn.core.images import read_image, to_grey, to_rgb
    from irisrcnn.core.resampling import resize_image
    from irisrcnn.evaluation import benchmark
    from irisrcnn.synthesis.rendering import render_eye

    eyes = [read_image(path) for path in paths]
    eyes = eyes or [render_eye(seed, (640, 480), colour=True).image for seed in range(6)]
    large_images = [to_rgb(resize_image(eye, (640, 480))) for eye in eyes]
    small_images = [to_grey(resize_image(eye, (320, 240))) for eye in eyes]
    # The commands run first, because a child's peak memory starts at that of its parent.
    options = ["--device", device, "--workers", str(threads)]
    cold_starts = [benchmark.measure_segment_command(large_images, 1, options) for _ in range(3)]
    costs = {1: min(cold_starts, key=lambda cost: cost.seconds)}
    for file_count in file_counts:
        costs[file_count] = benchmark.measure_segment_command(small_images, file_count, options)

    names = ("compact", "fcn", *models)
    segmenters = {name: irisrcnn.Segmenter(name, device, threads) for name in names}
    functions = {name: benchmark.build_segment_function(segmenters[name]) for name in names}
    functions["fcn"] = benchmark.build_fcn_baseline(segmenters["fcn"].network)
    click.echo(f"640x480 colour to mask and both ellipses (fcn: mask alone), {threads} threads")
    _print_latencies(benchmark.measure_latencies(functions, large_images), segmenters)

    latencies = benchmark.measure_latencies({"compact": functions["compact"]}, small_images)
    _print_command_costs(costs, in_memory_rate=1000 / latencies["compact"].mean())
    files = [file for file in Path(irisrcnn.__file__).parent.rglob("*") if file.suffix != ".pyc"]
    click.echo(f"installed package: {sum(file.stat().st_size for file in files) / 1e6:.1f} MB")


def _print_latencies(
    latencies: "dict[str, np.ndarray]", segmenters: "dict[str, Segmenter]"
) -> None:
    import numpy as np

    click.echo(f"{'model':<28}{'device':>9}{'median ms':>11}{'p99 ms':>9}{'speed vs FCN':>14}")
    for name, values in latencies.items():
        median, p99 = np.percentile(values, (50, 99))
        ratio = np.median(latencies["fcn"]) / median
        click.echo(f"{name:<28}{segmenters[name].device:>9}{median:11.2f}{p99:9.2f}{ratio:13.2f}x")


def _print_command_costs(costs: "dict[int, CommandCost]", in_memory_rate: float) -> None:
    click.echo(f"\n320x240 grey in memory: {in_memory_rate:.0f} images/s")
    for file_count, cost in costs.items():
        rate = file_count / cost.seconds
        speed = f"{rate:.0f} images/s, {rate / in_memory_rate:.0%} of in-memory"
        label = "cold start, one image" if file_count == 1 else f"{file_count} files, {speed}"
        memory = f", peak {cost.peak_megabytes:.0f} MB" if cost.peak_megabytes else ""
        click.echo(f"irisrcnn segment: {label}, {cost.seconds:.2f} s{memory}")
