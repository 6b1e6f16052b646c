"""Operations on time series. `times` are strictly increasing seconds, and NaN means missing."""

import numpy as np

# The standard deviation of a normal distribution over its median absolute deviation.
_MAD_TO_SIGMA = 1.4826


def find_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """Return the start index and the exclusive stop index of each run of True in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def get_median_interval(times: np.ndarray) -> float:
    """Return the median seconds between frames, or 0 for fewer than two frames."""
    return float(np.median(np.diff(times))) if len(times) > 1 else 0.0


def slice_by_time(times: np.ndarray, start: float, end: float) -> slice:
    """Return the slice of the frames from `start` to `end` seconds, both included."""
    return slice(int(times.searchsorted(start)), int(times.searchsorted(end, "right")))


def compute_median(values: np.ndarray) -> float | None:
    """Return the median of the finite `values`, or None if there are none."""
    finite_values = values[np.isfinite(values)]
    return float(np.median(finite_values)) if len(finite_values) else None


def estimate_noise(values: np.ndarray) -> float:
    """Estimate the standard deviation of white noise on a smooth series without NaN."""
    if len(values) < 3:
        return 0.0
    # The second difference of white noise has 1 + 4 + 1 = 6 times its variance.
    return _MAD_TO_SIGMA * float(np.median(np.abs(np.diff(values, 2)))) / np.sqrt(6)


def filter_median(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the running median over 2 * `radius` + 1 values. It preserves steps and ramps."""
    from scipy.ndimage import median_filter

    return median_filter(values, 2 * min(radius, len(values)) + 1, mode="nearest")


def interpolate_series(
    new_times: np.ndarray, times: np.ndarray, values: np.ndarray, max_step: float
) -> np.ndarray:
    """Interpolate `values` linearly at `new_times`.

    The result is NaN outside `times`, next to a NaN value, and between frames that are more than
    `max_step` seconds apart. A new time within a microsecond of a frame gets that frame's value.
    """
    after = times.searchsorted(new_times - 1e-6).clip(max=len(times) - 1)
    before = np.maximum(after - 1, 0)
    is_between = (times[before] < new_times) & (new_times < times[after])
    is_bridged = is_between & (times[after] - times[before] <= max_step)
    interpolated = np.where(is_bridged, np.interp(new_times, times, values), np.nan)
    return np.where(np.abs(times[after] - new_times) <= 1e-6, values[after], interpolated)
