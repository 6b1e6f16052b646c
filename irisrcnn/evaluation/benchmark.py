"""Measuring speed and memory on this machine."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import write_png
from irisrcnn.core.resampling import resize_image
from irisrcnn.inference.network import OnnxNetwork
from irisrcnn.inference.segmenter import Segmenter

ImageFunction = Callable[[np.ndarray], object]
# How long each function is timed in one round, after _WARM_UP_CALLS untimed calls.
_ROUND_SECONDS = 0.4
_WARM_UP_CALLS = 2


@dataclass(frozen=True)
class CommandCost:
    """A command's wall time, and its largest process's memory if the system reports that."""

    seconds: float
    peak_megabytes: float | None


def build_fcn_baseline(network: OnnxNetwork) -> ImageFunction:
    """Build the speed baseline from the FCN's `network`: resize, run, resize back and threshold.

    The FCN is a fully convolutional network, which predicts one mask for the whole image.
    """

    def compute_mask(image: np.ndarray) -> np.ndarray:
        logits = network.run(network.info.build_inputs(image))[2][0]
        logits = resize_image(logits, (image.shape[1], image.shape[0]))
        return logits > network.info.mask_logit_threshold

    return compute_mask


def build_segment_function(segmenter: Segmenter) -> ImageFunction:
    """Build the function to time for `segmenter`: an image to its full-size mask and ellipses."""

    def compute_mask_and_ellipses(image: np.ndarray) -> object:
        result = segmenter.segment(image)
        return result.mask, [(iris.pupil, iris.limbus) for iris in result.irises]

    return compute_mask_and_ellipses


def measure_latencies(
    functions: Mapping[str, ImageFunction], images: Sequence[np.ndarray], round_count: int = 6
) -> dict[str, np.ndarray]:
    """Time each of `functions` on `images`, and return its milliseconds per call by name.

    The functions alternate in `round_count` rounds, so that a drift of the machine affects all.
    """
    latencies: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(round_count):
        for name, function in functions.items():
            for image in images[:_WARM_UP_CALLS]:
                function(image)
            deadline = time.perf_counter() + _ROUND_SECONDS
            while time.perf_counter() < deadline:
                image = images[len(latencies[name]) % len(images)]
                start = time.perf_counter()
                function(image)
                latencies[name].append(1000 * (time.perf_counter() - start))
    return {name: np.array(values) for name, values in latencies.items()}


def measure_segment_command(
    images: Sequence[np.ndarray], file_count: int, options: Sequence[str]
) -> CommandCost:
    """Measure `irisrcnn segment` with `options` on `file_count` PNG files that repeat `images`."""
    with TemporaryDirectory() as directory:
        input_directory = Path(directory, "in")
        for index in range(file_count):
            path = input_directory / f"{index}.png"
            if index < len(images):
                write_png(path, images[index])
            else:
                shutil.copyfile(input_directory / f"{index % len(images)}.png", path)
        return measure_command("segment", input_directory, "-o", Path(directory, "out"), *options)


def measure_command(*arguments: object) -> CommandCost:
    """Measure `irisrcnn ARGUMENTS` in a new process, from its start to its exit."""
    command = [sys.executable, "-m", "irisrcnn", *map(str, arguments)]
    peak_megabytes, start = None, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = b"".join(process.stdout or ()).decode(errors="replace")
        if hasattr(os, "wait4"):
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            # ru_maxrss is in bytes on macOS, and in KiB on Linux.
            peak_megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    if process.returncode:
        raise IrisError(f"`irisrcnn {arguments[0]}` failed: {output[-300:]}")
    return CommandCost(time.perf_counter() - start, peak_megabytes)
