"""The scale (mm per pixel) of an eye over time, from the diameter of its limbus.

The limbus's size in pixels changes with the camera's distance, which the scale must follow. It
also changes with gaze and lids, by up to 12% in a headset, which the scale must ignore. A change
of gaze is fast and alters the limbus's shape, so its effect is fitted per recording and removed.

Here, size is the logarithm of the limbus diameter over its median, and shape is the pair of
features of `_compute_shape_features`.
"""

from dataclasses import dataclass

import numpy as np

from irisrcnn.pupillometry.series import (
    estimate_noise,
    filter_median,
    find_runs,
    get_median_interval,
)

# The maximum number of knot insertion passes in `_fit_polyline`.
_MAX_REFINEMENTS = 20


@dataclass(frozen=True)
class _Thresholds:
    """Parameters of the scale estimator. Sizes and shapes are natural logarithms of ratios.

    Attributes:
        max_rate: Samples per second to which faster recordings are decimated.
        denoise_seconds, movement_seconds: Windows of the running medians before and after the
            effect of gaze is removed.
        saccade_seconds, min_saccade: A change of shape by min_saccade within saccade_seconds, or
            across a blink, is a change of gaze.
        max_gaze_slope: A larger change of size per change of shape is not caused by gaze alone.
        basis_width: The standard deviation of the gaze model's Gaussian basis functions.
        ridge: The gaze model's regularization per sample.
        min_change, change_per_shape, change_per_noise: A change of size is followed if it exceeds
            the sum of min_change, a fraction of the range of shapes, and a multiple of the noise.
        fit_fraction: Such a change is then followed to within this fraction of that sum.
    """

    max_rate: float = 30
    denoise_seconds: float = 0.15
    movement_seconds: float = 0.5
    saccade_seconds: float = 0.2
    min_saccade: float = 0.04
    max_gaze_slope: float = 0.6
    basis_width: float = 0.1
    ridge: float = 1e-4
    min_change: float = 0.012
    change_per_shape: float = 0.08
    change_per_noise: float = 2
    fit_fraction: float = 0.5


_THRESHOLDS = _Thresholds()


def estimate_limbus_diameters(
    times: np.ndarray, samples: np.recarray, is_open: np.ndarray
) -> np.ndarray | None:
    """Estimate the limbus diameter in pixels at each of `times`, as a function of distance alone.

    Args:
        times: The time of each frame, in seconds.
        samples: One eye's `Sample` per frame.
        is_open: A bool mask of the frames whose limbus may be used.

    Returns:
        The diameters, or None if no limbus was measured. At a fixed distance, all are the median.
    """
    rows = np.flatnonzero(is_open & np.isfinite(samples.limbus))
    if not len(rows):
        return None
    median_diameter = np.median(samples.limbus[rows])
    interval = get_median_interval(times)
    if len(rows) < 5 or len(rows) * interval < _THRESHOLDS.movement_seconds:
        return np.full(len(times), median_diameter)
    log_sizes = np.log(samples.limbus[rows] / median_diameter)
    noise = estimate_noise(log_sizes)
    columns = np.column_stack([log_sizes, _compute_shape_features(samples[rows])])
    radius = round(_THRESHOLDS.denoise_seconds / 2 / interval)
    stride = max(1, int(1 / (_THRESHOLDS.max_rate * interval)))
    columns = np.column_stack([filter_median(column, radius)[::stride] for column in columns.T])
    sample_times = times[rows[::stride]]
    changes = _estimate_distance_changes(
        sample_times, columns[:, 0], columns[:, 1:], stride * interval, noise
    )
    if changes is None:
        return np.full(len(times), median_diameter)
    # The gaze model has an arbitrary offset. This one leaves the median error at zero.
    changes += np.median(columns[:, 0] - changes)
    return median_diameter * np.exp(np.interp(times, sample_times, changes))


def _compute_shape_features(samples: np.recarray) -> np.ndarray:
    """Return N x 2 components of the limbus's elongation, which distance does not change."""
    elongation = np.log(samples.limbus / samples.limbus_minor)
    angle = 2 * np.radians(samples.limbus_angle)
    return np.column_stack([elongation * np.cos(angle), elongation * np.sin(angle)])


def _estimate_distance_changes(
    times: np.ndarray, log_sizes: np.ndarray, shapes: np.ndarray, interval: float, noise: float
) -> np.ndarray | None:
    """Return the part of `log_sizes` that neither gaze nor noise explains, or None if none."""
    lag = max(1, round(_THRESHOLDS.saccade_seconds / interval))
    log_sizes = log_sizes - _fit_gaze_effect(log_sizes, shapes, lag)
    log_sizes = filter_median(log_sizes, round(_THRESHOLDS.movement_seconds / 2 / interval))
    shape_range = np.linalg.norm(np.ptp(np.percentile(shapes, [1, 99], axis=0), axis=0))
    tolerance = _THRESHOLDS.min_change + _THRESHOLDS.change_per_noise * noise
    tolerance += _THRESHOLDS.change_per_shape * float(shape_range)
    if np.abs(log_sizes - np.median(log_sizes)).max() <= tolerance:
        return None
    return _fit_polyline(times, log_sizes, _THRESHOLDS.fit_fraction * tolerance)


def _fit_gaze_effect(log_sizes: np.ndarray, shapes: np.ndarray, lag: int) -> np.ndarray:
    """Regress size on shape, using only their differences across fast changes of gaze.

    The distance hardly changes within `lag` samples, so it does not bias the fit.
    """
    shape_steps = np.linalg.norm(shapes[lag:] - shapes[:-lag], axis=1)
    size_steps = log_sizes[lag:] - log_sizes[:-lag]
    is_explained = np.abs(size_steps) < _THRESHOLDS.max_gaze_slope * shape_steps
    starts = np.flatnonzero(is_explained & (shape_steps > _THRESHOLDS.min_saccade))
    if not len(starts):
        return np.zeros(len(log_sizes))
    width = _THRESHOLDS.basis_width
    centers = width * np.unique(np.round(shapes / width), axis=0)
    basis = np.exp(-np.square(shapes[:, None] - centers).sum(axis=2) / (2 * width**2))
    basis_steps = basis[starts + lag] - basis[starts]
    gram = basis_steps.T @ basis_steps + _THRESHOLDS.ridge * len(starts) * np.eye(len(centers))
    return basis @ np.linalg.solve(gram, basis_steps.T @ size_steps[starts])


def _fit_polyline(times: np.ndarray, values: np.ndarray, tolerance: float) -> np.ndarray:
    """Fit a piecewise-linear function of `times`, adding knots until it is within `tolerance`."""
    from scipy.interpolate import make_lsq_spline

    last_index = len(values) - 1
    knots = {0, last_index}
    for _ in range(_MAX_REFINEMENTS):
        knot_times = times[[0, *sorted(knots), last_index]]
        fitted = make_lsq_spline(times, values, knot_times, k=1)(times)
        residuals = values - fitted
        runs = find_runs(residuals > tolerance) + find_runs(residuals < -tolerance)
        if not runs:
            break
        for start, stop in runs:
            peak = start + int(np.abs(residuals[start:stop]).argmax())
            knots |= {max(start - 1, 0), peak, min(stop, last_index)}
    return fitted
