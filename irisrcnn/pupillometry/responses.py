"""Event-related responses: baseline-corrected epochs, and the light reflex of each event."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from irisrcnn.pupillometry.events import EventsLike, get_onset_offset, read_events
from irisrcnn.pupillometry.export import import_optional
from irisrcnn.pupillometry.reflex import THRESHOLDS, Reflex, estimate_reflex
from irisrcnn.pupillometry.results import EyeTrace, PupilTrace, require_real_times
from irisrcnn.pupillometry.series import get_median_interval, interpolate_series, slice_by_time

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_DECIMALS = {
    "baseline_mm": 3,
    "latency_ms": 1,
    "amplitude_mm": 3,
    "peak_velocity_mm_s": 2,
    "t75_ms": 0,
    "valid_fraction": 3,
}
RESPONSE_COLUMNS = ("event", "trial_type", "eye", *_DECIMALS)
EPOCH_COLUMNS = ("event", "trial_type", "eye", "time", "change_mm")
# An epoch is the part of a trace around one event. Its end after the onset, and its step, in
# seconds.
_EPOCH_SECONDS = 4.0
_EPOCH_STEP = 0.02


class Response(NamedTuple):
    """One eye's response to one event: a row of STEM.responses.csv, with NaN for an empty cell.

    `event` is the event's index from 0, and `why_missing` explains the empty cells.
    """

    event: int
    trial_type: str
    eye: int
    baseline_mm: float
    latency_ms: float
    amplitude_mm: float
    peak_velocity_mm_s: float
    t75_ms: float
    valid_fraction: float
    why_missing: str


@dataclass(eq=False)
class Responses:
    """The responses of all eyes to all events.

    Attributes:
        items: A Response per event and eye.
        time: T sample times in seconds from the onset, from -0.5 to 4.
        change_mm: len(items) x T: `clean_mm` minus the baseline, with NaN where unmeasured.
        onset_offset: The seconds that were added to the onsets to put them on the trace's clock.
    """

    items: list[Response] = field(repr=False)
    time: np.ndarray = field(repr=False)
    change_mm: np.ndarray = field(repr=False)
    onset_offset: float = 0.0

    def rows(self) -> Iterator[dict]:
        """Yield the rows of STEM.responses.csv, with None for an empty cell."""
        for response in self.items:
            row = {name: getattr(response, name) for name in RESPONSE_COLUMNS}
            for name, decimals in _DECIMALS.items():
                row[name] = None if math.isnan(row[name]) else round(row[name], decimals)
            yield row

    def epoch_rows(self) -> Iterator[dict]:
        """Yield the rows of STEM.epochs.csv, with None for an empty cell."""
        for response, changes in zip(self.items, self.change_mm, strict=True):
            for time, change in zip(self.time.tolist(), changes.round(3).tolist(), strict=True):
                values = *response[:3], time, None if math.isnan(change) else change
                yield dict(zip(EPOCH_COLUMNS, values, strict=True))

    def to_pandas(self) -> "DataFrame":
        """Return `items` as a DataFrame."""
        return import_optional("pandas").DataFrame(self.items, columns=Response._fields)

    def plot(self) -> "Figure":
        """Return the figure of STEM.responses.png: the mean response of each trial type."""
        from irisrcnn.pupillometry.plot import plot_responses

        return plot_responses(self)


def measure_responses(trace: PupilTrace, source: EventsLike) -> Responses:
    """Implement `PupilTrace.measure_responses`."""
    require_real_times(trace.is_time_nominal)
    events = read_events(source)
    times = trace.eyes[0].time
    interval = get_median_interval(times)
    offset = get_onset_offset(events, times)
    onsets = np.array([event.onset for event in events]) + offset
    sorted_onsets = np.append(np.sort(onsets[np.isfinite(onsets)]), np.inf)
    epoch_times = np.arange(-THRESHOLDS.baseline_seconds, _EPOCH_SECONDS + 1e-6, _EPOCH_STEP)
    epoch_times = epoch_times.round(3) + 0.0
    max_step = interval + max(trace.options.max_gap, interval / 2)
    changes = np.full((len(events) * len(trace.eyes), len(epoch_times)), np.nan)
    items: list[Response] = []
    for index, (event, onset) in enumerate(zip(events, onsets, strict=True)):
        next_index = min(sorted_onsets.searchsorted(onset, "right"), len(sorted_onsets) - 1)
        for eye in trace.eyes:
            reflex, valid_fraction = _measure_event(eye, onset, sorted_onsets[next_index], interval)
            if math.isfinite(reflex.baseline):
                span = slice_by_time(times, onset - 1 - max_step, onset + _EPOCH_SECONDS + max_step)
                epoch = interpolate_series(
                    epoch_times, times[span] - onset, eye.clean_mm[span], max_step
                )
                changes[len(items)] = epoch - reflex.baseline
            response = Response(
                event=index,
                trial_type=event.trial_type,
                eye=eye.id,
                baseline_mm=reflex.baseline,
                latency_ms=1000 * reflex.latency,
                amplitude_mm=reflex.amplitude,
                peak_velocity_mm_s=reflex.peak_velocity,
                t75_ms=1000 * reflex.t75,
                valid_fraction=valid_fraction,
                why_missing=reflex.why_missing,
            )
            items.append(response)
    return Responses(items, epoch_times, changes, offset)


def _measure_event(
    eye: EyeTrace, onset: float, next_onset: float, interval: float
) -> tuple[Reflex, float]:
    """Return the reflex, and the measured fraction of the baseline and constriction windows."""
    if not interval or not eye.time[0] <= onset <= eye.time[-1]:
        return Reflex(why_missing="the onset is outside the recording"), 0.0
    # The next stimulus has no effect until its own latency has passed.
    duration = min(next_onset - onset + THRESHOLDS.min_latency, THRESHOLDS.recovery_seconds)
    span = slice_by_time(eye.time, onset - THRESHOLDS.baseline_seconds, onset + duration)
    times, diameters = eye.time[span] - onset, eye.diameter_mm[span]
    is_measured = np.isfinite(diameters)
    window_end = min(duration, THRESHOLDS.constriction_seconds)
    # Each frame counts until the next one, but for at most 1.5 intervals, to exclude gaps.
    frame_seconds = np.minimum(np.diff(times, append=times[-1:] + interval), 1.5 * interval)
    measured_seconds = frame_seconds[is_measured & (times < window_end)].sum()
    valid_fraction = min(float(measured_seconds / (THRESHOLDS.baseline_seconds + window_end)), 1.0)
    if valid_fraction < THRESHOLDS.min_valid_fraction:
        return Reflex(why_missing="too few frames are measured"), valid_fraction
    # The reflex thresholds assume a human iris, so scale the diameters to that size and back.
    size = eye.relative_size
    reflex = estimate_reflex(times[is_measured], diameters[is_measured] / size, interval)
    reflex = reflex._replace(
        baseline=reflex.baseline * size,
        amplitude=reflex.amplitude * size,
        peak_velocity=reflex.peak_velocity * size,
    )
    return reflex, valid_fraction
