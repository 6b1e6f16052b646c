"""Outlier rejection, interpolation and filtering of diameters, after Kret and Sjak-Shie (2019)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from irisrcnn.pupillometry.options import LOWPASS_HZ, MAX_GAP
from irisrcnn.pupillometry.series import get_median_interval

_FILTER_ORDER = 4
# The smallest step of the uniform time grid on which the low-pass filter runs.
_MIN_GRID_SECONDS = 1e-3


@dataclass(frozen=True)
class _Thresholds:
    """Limits of the cleaning stage. Lengths are in mm, and durations in seconds.

    Attributes:
        min_diameter, max_diameter: The plausible range of a pupil.
        mad_count: An outlier is this many median absolute deviations (MAD) above the median.
        min_outlier_speed, min_outlier_deviation: Floors of the two outlier limits, in mm/s and mm.
            A steady trace has so small a MAD that a light reflex would otherwise exceed them.
        max_speed_step: Speed is computed only between samples at most this far apart in time.
        min_gap, gap_margin: Samples within gap_margin of a gap over min_gap are rejected.
        min_segment: A shorter run of samples between two gaps is rejected.
        trend_pass_count: Iterations of the rejection by deviation from the trend, which is the
            low-pass filtered series.
    """

    min_diameter: float = 1.0
    max_diameter: float = 10.0
    mad_count: float = 16
    min_outlier_speed: float = 10.0
    min_outlier_deviation: float = 0.1
    max_speed_step: float = 0.2
    min_gap: float = 0.075
    gap_margin: float = 0.05
    min_segment: float = 0.05
    trend_pass_count: int = 2


_THRESHOLDS = _Thresholds()


def clean_diameters(
    times: np.ndarray,
    diameters: np.ndarray,
    lowpass_hz: float = LOWPASS_HZ,
    max_gap: float = MAX_GAP,
) -> np.ndarray:
    """Return the filtered diameter in mm at each of `times`. NaN is a gap, also in `diameters`.

    See TraceOptions for `lowpass_hz` and `max_gap`.
    """
    interval = get_median_interval(times)
    is_plausible = (diameters >= _THRESHOLDS.min_diameter) & (diameters <= _THRESHOLDS.max_diameter)
    valid = np.flatnonzero(is_plausible)
    if len(valid) > 2:
        valid = valid[~_find_speed_outliers(times[valid], diameters[valid])]
    candidates = valid = _trim_gap_margins(times, valid, interval)
    trend_hz = max(lowpass_hz, LOWPASS_HZ)
    for _ in range(_THRESHOLDS.trend_pass_count if len(valid) > 2 else 0):
        # This finds clusters of outliers, inside which the speed is low. Each pass tests all
        # candidates again, because a cluster pulls the trend away from its valid neighbours.
        trend = _smooth_segments(times, diameters, valid, interval, trend_hz, MAX_GAP)
        deviations = np.abs(diameters - trend)[candidates]
        limit = max(_compute_outlier_limit(deviations), _THRESHOLDS.min_outlier_deviation)
        valid = candidates[deviations <= limit]
    return _smooth_segments(times, diameters, valid, interval, lowpass_hz, max_gap)


def _compute_outlier_limit(values: np.ndarray) -> float:
    median = np.nanmedian(values)
    return float(median + _THRESHOLDS.mad_count * np.nanmedian(np.abs(values - median)))


def _find_speed_outliers(times: np.ndarray, diameters: np.ndarray) -> np.ndarray:
    """Return a mask of the samples that change too fast from or to a neighbouring sample."""
    steps = np.diff(times)
    speeds = np.abs(np.diff(diameters)) / steps
    speeds[steps > _THRESHOLDS.max_speed_step] = 0
    speeds = np.pad(speeds, 1)
    speeds = np.maximum(speeds[:-1], speeds[1:])
    return speeds > max(_compute_outlier_limit(speeds), _THRESHOLDS.min_outlier_speed)


def _split_at_gaps(times: np.ndarray, indices: np.ndarray, max_step: float) -> list[np.ndarray]:
    boundaries = np.flatnonzero(np.diff(times[indices]) > max_step) + 1
    return np.split(indices, boundaries) if len(indices) else []


def _trim_gap_margins(times: np.ndarray, indices: np.ndarray, interval: float) -> np.ndarray:
    """Return `indices` without the margins of gaps, and without short isolated segments."""
    segments = [indices[:0]]
    for segment in _split_at_gaps(times, indices, interval + _THRESHOLDS.min_gap):
        start, end = times[segment[[0, -1]]]
        # The ends of the recording are not gaps.
        if start - times[0] > _THRESHOLDS.min_gap:
            start += _THRESHOLDS.gap_margin
        if times[-1] - end > _THRESHOLDS.min_gap:
            end -= _THRESHOLDS.gap_margin
        if end - start + interval >= _THRESHOLDS.min_segment:
            segments.append(segment[(times[segment] >= start) & (times[segment] <= end)])
    return np.concatenate(segments)


def _smooth_segments(
    times: np.ndarray,
    diameters: np.ndarray,
    indices: np.ndarray,
    interval: float,
    cutoff_hz: float,
    max_gap: float,
) -> np.ndarray:
    """Interpolate the samples at `indices` on an even grid, filter it, and sample it at `times`."""
    smoothed = np.full(len(times), np.nan)
    grid_step = max(interval, _MIN_GRID_SECONDS)
    # Half an interval allows for jitter in the timestamps.
    for segment in _split_at_gaps(times, indices, interval + max(max_gap, interval / 2)):
        sample_times, values = times[segment], diameters[segment]
        grid_size = round((sample_times[-1] - sample_times[0]) / grid_step) + 1
        relative_cutoff = 2 * cutoff_hz * grid_step
        if grid_size > 2 and 0 < relative_cutoff < 1:
            grid = np.linspace(sample_times[0], sample_times[-1], grid_size)
            values = _filter_low_pass(np.interp(grid, sample_times, values), relative_cutoff)
            sample_times = grid
        span = slice(segment[0], segment[-1] + 1)
        smoothed[span] = np.interp(times[span], sample_times, values)
    return smoothed


def _filter_low_pass(values: np.ndarray, relative_cutoff: float) -> np.ndarray:
    """Apply a zero-phase Butterworth filter. `relative_cutoff` is 1 at the Nyquist frequency."""
    from scipy.signal import sosfiltfilt

    # The filter's transient has decayed after four periods of the cutoff frequency.
    pad_length = round(8 / relative_cutoff)
    padded = np.pad(values, pad_length, "symmetric")
    return sosfiltfilt(_design_filter(relative_cutoff), padded, padtype=None)[
        pad_length:-pad_length
    ]


@lru_cache(maxsize=8)
def _design_filter(relative_cutoff: float) -> np.ndarray:
    from scipy.signal import butter

    return butter(_FILTER_ORDER, relative_cutoff, output="sos")
