"""Frame times that replace a source's own: from a file, an array or a frame rate."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.pupillometry.series import get_median_interval
from irisrcnn.pupillometry.time_tables import read_time_column

type TimestampsLike = str | os.PathLike[str] | Sequence[float] | np.ndarray

# An array whose values are this far apart holds nanoseconds. As microseconds, they would be
# at most one frame a second.
_MIN_NANOSECOND_STEP = 999_000
# Without a unit, a smaller step is likely minutes, hours or a spreadsheet's days.
_MIN_UNITLESS_STEP = 0.00099
# A larger fraction of invalid timestamps, or any in a series shorter than _MIN_REPAIRABLE_COUNT,
# indicates a wrong file and raises an error.
_MAX_REPAIRED_FRACTION = 0.05
_MIN_REPAIRABLE_COUNT = 5


class FrameClock:
    """Assigns times to frame numbers, from `timestamps` or from `fps`. See `pupil_trace`.

    Attributes:
        timestamps: Strictly increasing seconds, or None.
        repaired_count: How many timestamps did not increase, and were interpolated.
    """

    def __init__(self, timestamps: TimestampsLike | None = None, fps: float | None = None):
        if timestamps is not None and fps is not None:
            raise IrisError("give timestamps or fps, not both")
        if fps is not None and not 0.001 <= fps <= 100_000:
            raise IrisError(f"fps must be from 0.001 to 100000, not {fps}")
        self.timestamps: np.ndarray | None = None
        self.repaired_count = 0
        self._fps, self._name = fps, "timestamps"
        # The frame number of each timestamp, once the source's frames are known.
        self._frame_numbers: np.ndarray | None = None
        if timestamps is None:
            return
        if isinstance(timestamps, str | os.PathLike):
            self._name = str(timestamps)
            seconds = _read_timestamp_file(Path(timestamps).expanduser())
        else:
            seconds = _convert_to_seconds(self._name, np.asarray(timestamps))
        self.timestamps, self.repaired_count = _repair_timestamps(self._name, seconds)
        self._fps = 1 / (get_median_interval(self.timestamps) or 1)

    def estimate_time(self, frame_number: int) -> float | None:
        """Return a frame's seconds for tracking, or None if the source's own time applies.

        With timestamps, this assumes their median rate. `get_timestamps` has the exact times.
        """
        return frame_number / self._fps if self._fps else None

    def match_frames(self, frame_numbers: Sequence[int] | np.ndarray) -> None:
        """Pair the timestamps with all frames of the source, or raise if their counts differ.

        Frames that are missing from a directory may have timestamps or not. One surplus timestamp
        at the end is ignored: recorders write it for a frame that the encoder never received.
        """
        assert self.timestamps is not None
        count, frame_count = len(self.timestamps), len(frame_numbers)
        number_count = int(frame_numbers[-1]) + 1 if frame_count else 0
        if count in (frame_count, frame_count + 1) and count != number_count:
            self._frame_numbers = np.asarray(frame_numbers)
        elif count in (number_count, number_count + 1):
            self._frame_numbers = np.arange(number_count)
        else:
            raise IrisError(
                f"{self._name}: has {count} times, but the recording has {frame_count} frames; "
                "give one for each"
            )

    def get_timestamps(self, frames: np.ndarray, damaged_frames: Sequence[int]) -> np.ndarray:
        """Return the seconds of the frame numbers `frames`.

        Unless `match_frames` was called, `frames` and `damaged_frames` must be the whole source.
        """
        if self._frame_numbers is None:
            self.match_frames(np.union1d(frames, damaged_frames).astype(int))
        assert self.timestamps is not None and self._frame_numbers is not None
        if len(frames) and frames[-1] > self._frame_numbers[-1]:
            raise IrisError(f"{self._name}: ends before frame {frames[-1]}; give a time for each")
        return self.timestamps[self._frame_numbers.searchsorted(frames)]


def _read_timestamp_file(path: Path) -> np.ndarray:
    """Return the seconds in a .npy file, a .time file or a table, on the file's own clock.

    A .time file, from a Pupil Labs Neon eye tracker, holds little-endian int64 nanoseconds.
    """
    if path.suffix.lower() == ".time":
        content = path.read_bytes()
        if len(content) % 8:
            raise IrisError(f"{path}: its {len(content)} bytes are not a series of 64-bit integers")
        return np.frombuffer(content, "<i8") / 1e9
    if path.suffix.lower() == ".npy":
        try:
            # Memory-mapped, so that a header cannot claim more memory than the file has.
            values = np.lib.format.open_memmap(path, "r")
        except ValueError:
            raise IrisError(f"{path}: not a NumPy file of numbers") from None
        seconds, has_unit = _convert_to_seconds(path, values), False
        min_step = _MIN_UNITLESS_STEP / 10
    else:
        seconds, has_unit = read_time_column(path)
        min_step = _MIN_UNITLESS_STEP
    interval = get_median_interval(seconds)
    if not has_unit and (interval >= 1 or 0 < interval < min_step):
        raise IrisError(
            f"{path}: the times are {interval:g} apart, which is unlikely to be seconds; give a "
            "CSV whose column names its unit: time_s, time_ms, time_us, time_ns, or time_days for "
            "a spreadsheet's dates"
        )
    return seconds


def _convert_to_seconds(name: Path | str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "uif" or values.size != max(values.shape, default=0):
        raise IrisError(f"{name}: expected a number per frame, not {values.dtype} {values.shape}")
    times = np.array(values, float).ravel()
    return times / 1e9 if get_median_interval(times) >= _MIN_NANOSECOND_STEP else times


def _repair_timestamps(name: str, times: np.ndarray) -> tuple[np.ndarray, int]:
    """Interpolate isolated non-increasing timestamps. Return the times and the repair count."""
    if not np.isfinite(times).all():
        index = int(np.isfinite(times).argmin())
        raise IrisError(f"{name}: timestamps must be finite, but frame {index} has {times[index]}")
    violations = np.flatnonzero(np.diff(times) <= 0) + 1
    max_count = max(1, _MAX_REPAIRED_FRACTION * len(times))
    repaired = times.copy()
    if len(times) >= _MIN_REPAIRABLE_COUNT and len(violations) <= max_count:
        interval = get_median_interval(times)
        for index in violations.tolist():
            _repair_violation(repaired, index, interval)
    remaining = np.flatnonzero(np.diff(repaired) <= 0) + 1
    if len(remaining):
        index = int(violations[np.abs(violations - remaining[0]).argmin()])
        message = (
            f"{name}: timestamps must increase, but frame {index} has {times[index]} "
            f"after {times[index - 1]}"
        )
        if times[index] == times[index - 1]:
            message += "; if a spreadsheet has rounded them, use the original file"
        raise IrisError(message)
    return repaired, len(violations)


def _repair_violation(times: np.ndarray, index: int, interval: float) -> None:
    """Replace `times[index]` if it is too early, or its predecessor if that is too late."""

    def predict_time(position: int) -> tuple[float, float]:
        """Return how far the neighbours are from a regular spacing, and the time between them."""
        if position == 0:
            return abs(times[2] - times[1] - interval), times[1] - interval
        if position == len(times) - 1:
            return abs(times[-2] - times[-3] - interval), times[-2] + interval
        before, after = times[position - 1], times[position + 1]
        irregularity = abs(after - before - 2 * interval) if after > before else np.inf
        return irregularity, (before + after) / 2

    position = min(index, index - 1, key=lambda candidate: predict_time(candidate)[0])
    times[position] = predict_time(position)[1]
