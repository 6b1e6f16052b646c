"""The frames of a recording, and the removal of damaged ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from irisrcnn.core.errors import IrisError

# RGB values with which capture software fills the rest of an incomplete frame: grey is libjpeg's
# fill, and green is zeroed YUV memory.
_FILL_COLORS = ((128, 128, 128), (0, 135, 0))
# The largest difference from a fill color per channel, in intensity levels.
_FILL_TOLERANCE = 3
# One row of JPEG blocks.
_MIN_FILL_ROWS = 8
# Median absolute difference, in intensity levels, below which two frames show the same scene.
_MAX_STATIC_DIFFERENCE = 5
# Black rows count as fill only if their median in the previous frame was at least this intensity.
_MIN_HIDDEN_INTENSITY = 30
# The number of damaged frames that an error message lists.
_MAX_LISTED_FRAMES = 10


class Frame(NamedTuple):
    """One decoded frame.

    Attributes:
        number: Position in the recording, from 0. A missing or damaged frame leaves a gap.
        time: Seconds from the first frame.
        image: uint8, H x W grey or H x W x 3 RGB.
        is_time_nominal: True if the source stores no times, so `time` assumes a frame rate.
    """

    number: int
    time: float
    image: np.ndarray
    is_time_nominal: bool = False


class DamagedFrame(NamedTuple):
    """What a decoder yields for frame `number` when it has no trustworthy pixels for it."""

    number: int
    reason: str


class DamagedFramesError(IrisError):
    """Raised after the last good frame of a recording. `frame_numbers` were skipped."""

    frame_numbers: tuple[int, ...] = ()


def skip_damaged_frames(frames: Iterable[Frame | DamagedFrame], name: object) -> Iterator[Frame]:
    """Yield the good `frames` of the source `name`.

    Raises:
        DamagedFramesError: After the last frame, if any was skipped.
    """
    damaged_frames: list[DamagedFrame] = []
    previous_image = None
    try:
        for frame in frames:
            if isinstance(frame, DamagedFrame):
                damaged_frames.append(frame)
            elif previous_image is not None and _is_torn(frame.image, previous_image):
                damaged_frames.append(DamagedFrame(frame.number, "its last rows are missing"))
            else:
                previous_image = frame.image
                yield frame
    except IrisError as error:
        if not damaged_frames:
            raise
        raise IrisError(f"{error}; also {_describe_damage(damaged_frames)}") from None
    if damaged_frames:
        damage_error = DamagedFramesError(f"{name}: {_describe_damage(damaged_frames)}")
        damage_error.frame_numbers = tuple(frame.number for frame in damaged_frames)
        raise damage_error


def _describe_damage(frames: list[DamagedFrame]) -> str:
    numbers = ", ".join(str(frame.number) for frame in frames[:_MAX_LISTED_FRAMES])
    if len(frames) > _MAX_LISTED_FRAMES:
        numbers += f" and {len(frames) - _MAX_LISTED_FRAMES} more"
    noun = "frame" if len(frames) == 1 else "frames"
    return f"skipped the truncated or damaged {noun} {numbers} ({frames[0].reason})"


def _is_torn(image: np.ndarray, previous_image: np.ndarray) -> bool:
    """Detect a frame that arrived incomplete and was stored with its last rows filled in."""
    if image.shape != previous_image.shape:
        return False
    color = image[-1, -1].astype(int)
    is_fill_color = np.abs(color - np.array(_FILL_COLORS)).max(axis=1).min() <= _FILL_TOLERANCE
    is_black = color.max() <= _FILL_TOLERANCE
    if not (is_fill_color or is_black):
        return False
    row_count = _count_filled_rows(image, color)
    if row_count - _count_filled_rows(previous_image, color) < _MIN_FILL_ROWS:
        return False
    # A blank frame, or a border that is at the top too, is not an incomplete frame.
    if _count_filled_rows(image[::-1], color):
        return False
    if is_fill_color:
        return True
    # Shadows clip to black too, but gradually, and they change the rest of the frame as well.
    if np.median(previous_image[-row_count:]) < _MIN_HIDDEN_INTENSITY:
        return False
    difference = image[:-row_count].astype(np.int16) - previous_image[:-row_count]
    return bool(np.median(np.abs(difference)) < _MAX_STATIC_DIFFERENCE)


def _count_filled_rows(image: np.ndarray, color: np.ndarray) -> int:
    """Count the rows at the bottom of `image` that hold only `color`."""
    for row_count, row in enumerate(image[::-1]):
        if np.abs(row - color).max() > _FILL_TOLERANCE:
            return row_count
    return len(image)
