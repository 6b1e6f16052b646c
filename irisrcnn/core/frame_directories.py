"""Reading a directory of images as the frames of one recording."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median_low

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.image_files import get_image_suffixes, list_pages, open_image
from irisrcnn.core.images import decode_page
from irisrcnn.core.levels import SCALE_SAMPLES, estimate_white_level, to_8_bit
from irisrcnn.core.video_frames import DamagedFrame, Frame
from irisrcnn.core.video_times import NOMINAL_RATE

# Suffixes of the pupillometry plots, which may be in the same directory and are not frames.
PLOT_SUFFIXES = (".pupil.png", ".responses.png")
_DECIMAL_NUMBER = re.compile(r"(?<![\d.])\d+\.\d+(?!\.?\d)")
# A time in the form HHMMSS.s, such as 120059.9, jumps by 40 at each full minute. Names with a step
# of this size or more are therefore not read as seconds.
_MAX_NAMED_GAP_SECONDS = 40


def list_frame_files(directory: Path) -> dict[int, Path]:
    """Map frame numbers to the images in `directory`, in the numeric order of their names.

    If the names hold a frame counter or decimal seconds, a missing file leaves a gap in the
    frame numbers, so that the times of later frames stay correct.
    """
    from natsort import natsorted, ns

    paths = [
        path
        for path in sorted(directory.iterdir())
        if path.suffix.lower() in get_image_suffixes()
        and not (path.name.startswith(".") or path.name.endswith(PLOT_SUFFIXES) or path.is_dir())
    ]
    if not paths:
        raise IrisError(f"{directory}: holds no images; name a video or a directory of frames")
    paths = natsorted(paths, key=lambda path: path.stem, alg=ns.IGNORECASE)
    _require_one_series(paths)
    numbers = _parse_frame_counter(paths)
    if numbers is None and any(_DECIMAL_NUMBER.search(path.stem) for path in paths):
        decimal_order = ns.IGNORECASE | ns.FLOAT | ns.NOEXP
        paths = natsorted(paths, key=lambda path: path.stem, alg=decimal_order)
        numbers = _parse_named_seconds(paths)
    return dict(zip(numbers or range(len(paths)), paths, strict=True))


def read_frame_directory(directory: Path) -> Iterator[Frame | DamagedFrame]:
    """Yield the frames in `directory`, with times at NOMINAL_RATE."""
    paths = list_frame_files(directory)
    max_level = None
    for number, path in paths.items():
        try:
            pixels = _read_pixels(path)
        except IrisError as error:
            yield DamagedFrame(number, str(error))
            continue
        if max_level is None and pixels.dtype != np.uint8:
            max_level = max(estimate_white_level(pixels), _sample_max_level(list(paths.values())))
        yield Frame(number, number / NOMINAL_RATE, to_8_bit(pixels, max_level), True)


def _require_one_series(paths: list[Path]) -> None:
    """Raise IrisError unless the stems of `paths` differ only in their numbers and case."""
    names_by_pattern = {}
    for path in paths:
        pattern = re.sub(r"\d+", "#", _DECIMAL_NUMBER.sub("#", path.stem.casefold()))
        names_by_pattern[pattern] = path.name
    first_name, *other_names = names_by_pattern.values()
    if other_names:
        raise IrisError(
            f"{paths[0].parent}: {first_name} and {other_names[0]} are not numbered in one series; "
            "give each recording its own directory"
        )


def _parse_frame_counter(paths: list[Path]) -> list[int] | None:
    """Return frame numbers from the first integer in the names that usually increases by 1."""
    integers = [map(int, re.findall(r"\d+", path.stem)) for path in paths]
    for field in zip(*integers, strict=False):
        steps = np.diff(field).tolist()
        if steps and min(steps) == median_low(steps) == 1:
            return [value - field[0] for value in field]
    return None


def _parse_named_seconds(paths: list[Path]) -> list[int] | None:
    """Return frame numbers from the last decimal number in the names, read as a time."""
    matches = [
        _DECIMAL_NUMBER.findall(path.stem) or re.findall(r"\d+", path.stem) for path in paths
    ]
    steps = np.diff([float(numbers[-1]) for numbers in matches])
    if not len(steps) or steps.min() <= 0 or steps.max() >= _MAX_NAMED_GAP_SECONDS:
        return None
    # The names are rounded, so the mean of the regular steps is more precise than their median.
    interval = steps[steps < 1.5 * median_low(steps)].mean()
    frame_steps = np.maximum(np.round(steps / interval), 1).astype(int)
    return [0, *np.cumsum(frame_steps).tolist()]


def _read_pixels(path: Path) -> np.ndarray:
    with open_image(path) as image:
        page_numbers = list_pages(image)
        if len(page_numbers) != 1:
            raise IrisError("is not one frame; name this file, not its directory")
        image.seek(page_numbers[0])
        return decode_page(image, path)


def _sample_max_level(paths: list[Path]) -> int:
    """Return the highest white level among up to SCALE_SAMPLES evenly spaced `paths`."""
    max_level = 0
    for path in paths[:: math.ceil(len(paths) / SCALE_SAMPLES)]:
        with suppress(IrisError):  # read_frame_directory reports the file
            max_level = max(max_level, estimate_white_level(_read_pixels(path)))
    return max_level
