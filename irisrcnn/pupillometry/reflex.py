"""Estimating the light reflex from the unfiltered diameters around one stimulus.

A low-pass filter smears an abrupt constriction, which makes it start early and run slowly. So the
latency and the peak velocity come from a model with an explicit onset, fitted to the raw samples:

    diameter(t) = a + b t - c shape(u),  where u = max(t - latency, 0) / time_constant

The model is linear in a, b and c, so it is solved on a grid of shapes, time constants and
latencies. The estimates are the averages over that grid, weighted by likelihood.

Here a + b t is the baseline with linear drift, c is a gain, and `shape` is one of the curves of
`_evaluate_shapes`. Throughout the module, `drops` are decreases from the baseline diameter, in mm.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from irisrcnn.pupillometry.series import estimate_noise, filter_median, slice_by_time

# The prior weight of each shape of `_evaluate_shapes`.
_SHAPE_PRIORS = np.array([3, 1, 1, 1, 2, 1])
# In units of the fitted duration. The largest makes the first shape a straight line.
_TIME_CONSTANTS = np.append(np.geomspace(0.2, 2, 40), [2.5, 3, 4, 6, 10, 100])
# Seconds between candidate latencies, and between the points of the smoothed series.
_LATENCY_STEP = 0.003
_GRID_STEP = 0.005
_MAX_FIT_SAMPLES = 160


@dataclass(frozen=True)
class ReflexThresholds:
    """Windows in seconds from the stimulus, and limits in mm for an iris of 11.7 mm.

    Attributes:
        baseline_seconds: The window before the stimulus whose median is the baseline.
        constriction_seconds: The window after it in which the smallest diameter is sought.
        recovery_seconds: The window after it in which the recovery is sought.
        min_valid_fraction: The measured fraction of the baseline and constriction windows that an
            event needs.
        min_baseline_seconds: The measured time in the baseline window that an event needs.
        max_hidden_seconds: A longer gap may hide the onset or the peak of the constriction.
        max_recovery_gap: A longer gap may hide the moment of 75% recovery.
        smoothing_seconds: The window of the quadratic smoother for the peak and the recovery.
        min_amplitude, min_amplitude_sigmas: A constriction exceeds both this and so many standard
            deviations of the noise.
        min_spike, min_spike_sigmas: Likewise, for a sample's deviation from the running median.
        min_latency, max_latency: A constriction that starts outside these is not a reflex.
        fit_fraction: The onset model is fitted up to this fraction of the amplitude.
        min_fit_count: The number of samples that the fit needs during the constriction.
        max_plateau_speed: Below this speed in mm/s, the end of the data counts as the peak.
    """

    baseline_seconds: float = 0.5
    constriction_seconds: float = 2.5
    recovery_seconds: float = 10.0
    min_valid_fraction: float = 0.5
    min_baseline_seconds: float = 0.1
    max_hidden_seconds: float = 0.11
    max_recovery_gap: float = 0.5
    smoothing_seconds: float = 0.25
    min_amplitude: float = 0.1
    min_amplitude_sigmas: float = 4
    min_spike: float = 0.1
    min_spike_sigmas: float = 5
    min_latency: float = 0.05
    max_latency: float = 1.0
    fit_fraction: float = 0.95
    min_fit_count: int = 4
    max_plateau_speed: float = 0.1


THRESHOLDS = ReflexThresholds()


class Reflex(NamedTuple):
    """The parameters of one reflex, in mm and seconds. NaN is unknown, and `why_missing` says why.

    Attributes:
        baseline: The median diameter before the stimulus.
        latency: From the stimulus to the start of the constriction.
        amplitude: The baseline minus the smallest diameter.
        peak_velocity: The largest speed of constriction, positive, in mm/s.
        t75: From the smallest diameter until 75% of the amplitude is recovered.
    """

    baseline: float = math.nan
    latency: float = math.nan
    amplitude: float = math.nan
    peak_velocity: float = math.nan
    t75: float = math.nan
    why_missing: str = ""


def estimate_reflex(times: np.ndarray, diameters: np.ndarray, interval: float) -> Reflex:
    """Estimate the reflex to a stimulus at time 0.

    Args:
        times: The seconds of the measured frames, from the baseline window to the next stimulus.
        diameters: Their diameters in mm, without NaN.
        interval: The median seconds between frames.
    """
    noise = estimate_noise(diameters)
    max_deviation = max(THRESHOLDS.min_spike, THRESHOLDS.min_spike_sigmas * noise)
    is_inlier = np.abs(diameters - filter_median(diameters, 2)) <= max_deviation
    times, diameters = times[is_inlier], diameters[is_inlier]
    baseline_samples = diameters[times <= 0]
    if len(baseline_samples) * interval < THRESHOLDS.min_baseline_seconds - 1e-6:
        return Reflex(why_missing="too few frames are measured before the onset")
    baseline = float(np.median(baseline_samples))
    if times[-1] < THRESHOLDS.smoothing_seconds:
        return Reflex(baseline, why_missing="too few frames are measured after the onset")

    grid, drops = _smooth_diameters(times, baseline - diameters)
    response = slice_by_time(grid, 0, THRESHOLDS.constriction_seconds)
    peak = response.start + int(drops[response].argmax())
    amplitude = float(drops[peak])
    if amplitude < max(THRESHOLDS.min_amplitude, THRESHOLDS.min_amplitude_sigmas * noise):
        return Reflex(baseline, why_missing="no constriction exceeds the noise")

    rise = slice(response.start, peak + 1)
    # The time at which the constriction first reaches a third of its amplitude.
    third_time = grid[rise][np.argmax(drops[rise] >= amplitude / 3)]
    fit_end = grid[rise][np.argmax(drops[rise] >= THRESHOLDS.fit_fraction * amplitude)]
    latency, peak_velocity, onset_reason = _estimate_onset(times, diameters, third_time, fit_end)
    if _is_peak_hidden(times, grid, drops, peak):
        reason = "the peak of the constriction is not measured"
        return Reflex(baseline, latency, why_missing=reason)
    t75 = _measure_recovery(times, grid[peak:], drops[peak:])
    recovery_reason = "75% recovery is not observed" if math.isnan(t75) else ""
    return Reflex(baseline, latency, amplitude, peak_velocity, t75, onset_reason or recovery_reason)


def _smooth_diameters(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an even time grid, and local quadratic fits on it, which preserve a peak's height."""
    from scipy.signal import savgol_filter

    grid = np.arange(times[0], times[-1] + 1e-9, _GRID_STEP)
    window = min(round(THRESHOLDS.smoothing_seconds / _GRID_STEP) + 1, len(grid))
    return grid, savgol_filter(np.interp(grid, times, values), window, 2)


def _get_longest_gap(times: np.ndarray, start: float, end: float) -> float:
    """Return the longest step between samples that overlaps the span from `start` to `end`."""
    span = slice_by_time(times, start, end)
    return float(np.diff(times[max(span.start - 1, 0) : span.stop + 1]).max(initial=0))


def _is_peak_hidden(times: np.ndarray, grid: np.ndarray, drops: np.ndarray, peak: int) -> bool:
    """Check whether the diameter may have fallen further in a gap, or after the last sample."""
    margin = THRESHOLDS.smoothing_seconds / 2
    gap = _get_longest_gap(times, grid[peak] - margin, grid[peak] + margin)
    if gap <= THRESHOLDS.max_hidden_seconds and grid[peak] + margin <= times[-1]:
        return False
    earlier = max(peak - round(THRESHOLDS.smoothing_seconds / _GRID_STEP), 0)
    later = min(peak + round(THRESHOLDS.smoothing_seconds / _GRID_STEP), len(grid) - 1)
    change = drops[peak] - min(drops[earlier], drops[later])
    return bool(change / THRESHOLDS.smoothing_seconds > THRESHOLDS.max_plateau_speed)


def _measure_recovery(times: np.ndarray, grid: np.ndarray, drops: np.ndarray) -> float:
    """Return `Reflex.t75` in seconds, or NaN. `grid` and `drops` start at the peak."""
    is_recovered = drops <= drops[0] / 4
    if not is_recovered.any():
        return math.nan
    moment = grid[is_recovered.argmax()]
    if _get_longest_gap(times, moment, moment) > THRESHOLDS.max_recovery_gap:
        return math.nan
    return float(moment - grid[0])


def _estimate_onset(
    times: np.ndarray, diameters: np.ndarray, third_time: float, fit_end: float
) -> tuple[float, float, str]:
    """Return the latency, the peak velocity, and the reason if they are NaN.

    The constriction reaches a third of its amplitude at `third_time`.
    """
    count = int(times.searchsorted(fit_end)) + 1
    times, diameters = times[:count], diameters[:count]
    search_seconds = min(fit_end - third_time + 0.05, 0.35)
    latencies = np.arange(max(third_time - search_seconds, 0), third_time, _LATENCY_STEP)
    if not len(latencies):
        return math.nan, math.nan, "the constriction starts before the onset"
    latency, peak_velocity = _fit_onset_model(*_decimate_samples(times, diameters), latencies)
    has_gap = _get_longest_gap(times, latency, times[-1]) > THRESHOLDS.max_hidden_seconds
    if has_gap or np.count_nonzero(times > latency) < THRESHOLDS.min_fit_count:
        return math.nan, math.nan, "too few frames are measured during the constriction"
    if not THRESHOLDS.min_latency <= latency <= THRESHOLDS.max_latency:
        return math.nan, math.nan, "the constriction starts too early or too late for a reflex"
    return latency, peak_velocity, ""


def _decimate_samples(times: np.ndarray, diameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average consecutive samples, so that the fit's cost does not grow with the frame rate."""
    factor = math.ceil(len(times) / _MAX_FIT_SAMPLES)
    start = len(times) % factor
    return times[start:].reshape(-1, factor).mean(1), diameters[start:].reshape(-1, factor).mean(1)


def _evaluate_shapes(phases: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each shape of a constriction at `phases`, from an abrupt start to a gradual one."""
    # Responses to a light that stays on.
    yield 1 - np.exp(-phases)
    yield 1 - np.exp(-(phases**1.5))
    yield 1 - (1 + 2 * phases) * np.exp(-2 * phases)
    yield np.sin(np.minimum(phases, np.pi / 2)) ** 2
    # Responses to a flash.
    pulse = phases * np.exp(-phases / 2)
    yield pulse**1.3
    yield pulse**2


def _fit_onset_model(
    times: np.ndarray, diameters: np.ndarray, latencies: np.ndarray
) -> tuple[float, float]:
    """Fit the module docstring's model. Return the latency in s and the peak velocity in mm/s."""
    # Array shapes: T time constants, L latencies, N samples.
    time_constants = _TIME_CONSTANTS[:, None] * (times[-1] - latencies)  # T x L
    phases = np.maximum(times - latencies[:, None], 0) / time_constants[..., None]  # T x L x N
    # Projecting out the baseline's line leaves a regression on the shape alone.
    line_basis = np.linalg.qr(np.column_stack([np.ones(len(times)), times]))[0]
    drops = line_basis @ (line_basis.T @ diameters) - diameters
    slope_weights = (times - times.mean()) / np.square(times - times.mean()).sum()
    is_started = phases > 0
    fine_phases = np.linspace(0, 1.5, 1501)
    errors, velocities = [], []
    for shape, fine_shape in zip(
        _evaluate_shapes(phases[is_started]), _evaluate_shapes(fine_phases), strict=True
    ):
        curves = np.zeros(phases.shape)
        curves[is_started] = shape
        curve_slopes = curves @ slope_weights
        curves -= (curves @ line_basis) @ line_basis.T
        projections = curves @ drops
        gains = projections / (np.square(curves).sum(axis=2) + 1e-30)
        errors.append(np.maximum(drops @ drops - gains * projections, 1e-12))
        # The steepest slope of the shape up to the last fitted sample.
        max_slopes = np.maximum.accumulate(np.gradient(fine_shape, fine_phases))
        slopes = np.interp(1 / _TIME_CONSTANTS, fine_phases, max_slopes)
        # The diameter changes by the shape and by the line's slope, b.
        drifts = diameters @ slope_weights + gains * curve_slopes
        velocities.append(gains * slopes[:, None] / time_constants - drifts)
    # Relative likelihoods for Gaussian noise of unknown variance, with 3 linear parameters.
    likelihoods = (np.array(errors) / np.min(errors)) ** (-max(len(times) - 3, 1) / 2)
    weights = likelihoods * _SHAPE_PRIORS[:, None, None]
    latency = np.average(latencies, weights=weights.sum(axis=(0, 1)))
    return float(latency), float(np.average(velocities, weights=weights))
