"""Converting a trace to pandas and MNE objects. Both libraries are optional."""

import importlib
import math
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.pupillometry.events import Event, EventsLike, get_onset_offset, read_events
from irisrcnn.pupillometry.results import (
    COLUMNS,
    DECIMALS,
    EyeTrace,
    PupilTrace,
    require_real_times,
)
from irisrcnn.pupillometry.series import find_runs, get_median_interval, interpolate_series

if TYPE_CHECKING:
    from mne.io import RawArray
    from pandas import DataFrame

_MAX_SAMPLE_COUNT = 50_000_000


def import_optional(name: str) -> ModuleType:
    """Import the package `name`, or raise an ImportError that says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; run `pip install {name}`", name=error.name) from None


def convert_to_pandas(trace: PupilTrace, sample_rate: float | None) -> "DataFrame":
    """Implement `PupilTrace.to_pandas`."""
    pandas = import_optional("pandas")
    eyes = trace.eyes if sample_rate is None else _resample_eyes(trace, sample_rate)
    columns = {}
    for name in COLUMNS:
        arrays = [
            np.full(len(eye.time), eye.id) if name == "eye" else getattr(eye, name) for eye in eyes
        ]
        columns[name] = np.column_stack(arrays).ravel()
    return pandas.DataFrame(columns)


def convert_to_mne(
    trace: PupilTrace, events: EventsLike | None, sample_rate: float | None, column: str
) -> "RawArray":
    """Implement `PupilTrace.to_mne`."""
    if column not in ("clean_mm", "diameter_mm"):
        raise IrisError(f"column must be 'clean_mm' or 'diameter_mm', not {column!r}")
    mne = import_optional("mne")
    times = trace.eyes[0].time
    sample_rate = _estimate_frame_rate(times) if sample_rate is None else sample_rate
    eyes = _resample_eyes(trace, sample_rate)
    sides = [eye.side for eye in eyes]
    channels: dict[str, np.ndarray] = {}
    channel_types: dict[str, str] = {}
    eye_descriptions: dict[str, tuple[str, ...]] = {}
    # Each annotation is (onset, duration, description, channel names).
    annotations: list[tuple[float, float, str, tuple[str, ...]]] = []
    for eye in eyes:
        suffix = eye.side if eye.side and sides.count(eye.side) == 1 else str(eye.id)
        names = pupil, x, y = f"pupil_{suffix}", f"xpos_{suffix}", f"ypos_{suffix}"
        aperture = f"aperture_{suffix}"
        channels |= {pupil: getattr(eye, column) / 1000, x: eye.x, y: eye.y}
        channels[aperture] = eye.aperture_mm / 1000
        channel_types |= {pupil: "pupil", x: "eyegaze", y: "eyegaze", aperture: "misc"}
        if eye.side:
            eye_descriptions[pupil] = ("pupil", "m", eye.side)
            eye_descriptions[x] = ("eyegaze", "px", eye.side, "x")
            eye_descriptions[y] = ("eyegaze", "px", eye.side, "y")
        for blink in eye.blinks:
            annotations.append((blink.start - times[0], blink.duration, "BAD_blink", names))
        for start, stop in find_runs(np.isnan(channels[pupil])):
            annotations.append(
                (start / sample_rate, (stop - start) / sample_rate, "BAD_gap", names)
            )
    stimuli = [] if events is None else read_events(events)
    offset = get_onset_offset(stimuli, times)
    for event in stimuli:
        if times[0] <= event.onset + offset <= eyes[0].time[-1]:
            annotations.append((event.onset + offset - times[0], 0, _describe_event(event), ()))

    info = mne.create_info(list(channels), sample_rate, list(channel_types.values()))
    constants = mne.io.constants.FIFF
    for channel in info["chs"]:
        is_position = channel_types[channel["ch_name"]] == "eyegaze"
        channel["unit"] = constants.FIFF_UNIT_PX if is_position else constants.FIFF_UNIT_M
    raw = mne.io.RawArray(np.array(list(channels.values())), info, verbose=False)
    mne.preprocessing.eyetracking.set_channel_types_eyetrack(raw, eye_descriptions)
    if annotations:
        onsets, durations, descriptions, channel_names = zip(*annotations, strict=True)
        raw_annotations = mne.Annotations(onsets, durations, descriptions, ch_names=channel_names)
        raw.set_annotations(raw_annotations, emit_warning=False)
    return raw


def _describe_event(event: Event) -> str:
    # MNE rejects the data under an annotation whose description starts with one of these words.
    if event.trial_type.lower().startswith(("bad", "edge")):
        return f"event/{event.trial_type}"
    return event.trial_type or "event"


def _estimate_frame_rate(times: np.ndarray) -> float:
    """Return the frame rate in Hz, from the mean of the intervals below 1.5 times their median.

    Video containers round timestamps, which biases the median itself.
    """
    if len(times) < 2:
        raise IrisError(f"a sample rate needs at least 2 frames, but the trace has {len(times)}")
    steps = np.diff(times)
    return round(1 / float(steps[steps < 1.5 * np.median(steps)].mean()), 4)


def _resample_eyes(trace: PupilTrace, sample_rate: float) -> list[EyeTrace]:
    """Interpolate the eyes on an even grid that starts at the first frame."""
    times = trace.eyes[0].time
    require_real_times(trace.is_time_nominal or not len(times))
    sample_count = (times[-1] - times[0]) * sample_rate + 1
    if not 0 < sample_rate < math.inf or sample_count > _MAX_SAMPLE_COUNT:
        raise IrisError(
            f"sample_rate must be above 0 and give at most {_MAX_SAMPLE_COUNT:,} samples, "
            f"not {sample_rate}"
        )
    grid = times[0] + np.arange(math.floor(sample_count + 0.01)) / sample_rate
    nearest = np.interp(grid, times, np.arange(len(times))).round().astype(int)
    # Snap grid times within 1 ms of a frame to that frame. Otherwise a rounded `sample_rate` would
    # move them into an adjacent gap, where they would be NaN.
    sample_times = np.where(np.abs(times[nearest] - grid) < 1e-3, times[nearest], grid)
    interval = get_median_interval(times)
    eyes = []
    for eye in trace.eyes:
        columns: dict = {"time": grid, "frame": eye.frame[nearest], "state": eye.state[nearest]}
        for name in DECIMALS:
            # Only clean_mm bridges gaps. The other columns span at most one dropped frame.
            max_gap = max(trace.options.max_gap if name == "clean_mm" else 0, 1.5 * interval)
            values = getattr(eye, name)
            columns[name] = interpolate_series(sample_times, times, values, interval + max_gap)
        # Angles wrap at 180 degrees, so they are not interpolated.
        columns["angle"] = np.where(np.isnan(columns["angle"]), np.nan, eye.angle[nearest])
        eyes.append(replace(eye, **columns))
    return eyes
