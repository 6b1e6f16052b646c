"""A matcher's error rates, from the distances of genuine and impostor pairs.

A genuine pair is two images of one eye, and an impostor pair shows two different eyes.

FMR is the false match rate, FNMR the false non-match rate, and EER the rate where they are equal.
"""

from dataclasses import dataclass

import numpy as np

# The FMRs, as fractions, at which the FNMR is reported, by metric name.
FALSE_MATCH_RATES = {"fnmr_at_1e-3": 1e-3, "fnmr_at_1e-4": 1e-4}
# The number of bootstrap resamples.
_RESAMPLE_COUNT = 200


@dataclass(frozen=True, eq=False)
class Pairs:
    """N pairs of images.

    Attributes:
        distances: N floats. Infinite where an image has no code, so that the pair never matches.
        genuine: N bools: whether both images show one eye.
        subjects: 2 x N integers: the subject of each image.
    """

    distances: np.ndarray
    genuine: np.ndarray
    subjects: np.ndarray

    def count_pairs(self) -> tuple[int, int]:
        """Return the denominators of the FMR and the FNMR: impostor pairs and genuine pairs."""
        return len(self.get_distances(genuine=False)), int(self.genuine.sum())

    def get_distances(self, genuine: bool) -> np.ndarray:
        """Return the finite distances of the genuine pairs, or of the impostor pairs."""
        return self.distances[(self.genuine == genuine) & np.isfinite(self.distances)]


class DetCurve:
    """The detection error trade-off (DET) of `pairs`: FNMR against FMR over all thresholds.

    A genuine pair without a code is a false non-match. An impostor pair without one is left out,
    so that a failure to encode never lowers the FMR.

    Attributes:
        thresholds: The distinct finite distances, in increasing order.
    """

    def __init__(self, pairs: Pairs):
        self._pairs = pairs
        self._is_compared = np.isfinite(pairs.distances)
        finite_distances = pairs.distances[self._is_compared]
        self.thresholds, threshold_indices = np.unique(finite_distances, return_inverse=True)
        # Bin 0 is the operating point that accepts nothing.
        self._bins = threshold_indices + 1
        impostor_count, _ = pairs.count_pairs()
        self._measurable_rates = {
            name: rate for name, rate in FALSE_MATCH_RATES.items() if rate * impostor_count >= 1
        }

    def compute_rates(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the FMR and FNMR as fractions: with nothing accepted, then at each threshold.

        `weights` has one value per pair, by default 1.
        """
        genuine = self._pairs.genuine
        weights = np.ones(len(genuine)) if weights is None else weights
        true_matches, false_matches = (
            np.bincount(self._bins, (weights * selection)[self._is_compared], 1).cumsum()
            for selection in (genuine, ~genuine)
        )
        fmr = false_matches / max(false_matches[-1], 1)
        return fmr, 1 - true_matches / max(weights[genuine].sum(), 1)

    def find_corners(self) -> np.ndarray:
        """Return N x (threshold, FMR, FNMR), in percent, without points inside straight runs."""
        fmr, fnmr = self.compute_rates()
        points = np.column_stack([self.thresholds, 100 * fmr[1:], 100 * fnmr[1:]])
        is_corner = np.ones(len(points), bool)
        is_corner[1:-1] = (points[2:, 1:] != points[:-2, 1:]).all(axis=1)
        return points[is_corner]

    def compute_metrics(self, weights: np.ndarray | None = None) -> dict[str, float]:
        """Return the linearly interpolated EER and the FNMRs of `FALSE_MATCH_RATES`, in percent.

        An FNMR is left out if one false match would already exceed its FMR.
        """
        fmr, fnmr = self.compute_rates(weights)
        metrics = {"eer": np.interp(0, fmr - fnmr, fnmr)}
        for name, rate in self._measurable_rates.items():
            metrics[name] = fnmr[np.searchsorted(fmr, rate, side="right") - 1]
        return {name: 100 * float(value) for name, value in metrics.items()}

    def compute_intervals(self) -> dict[str, list[float]]:
        """Return a 95% interval for each of `compute_metrics`.

        The bootstrap resamples subjects, because pairs that share an eye fail together. It cannot
        show a kind of subject that the dataset lacks, so the rule of three widens the interval:
        its upper end is at least 1 - 0.05^(1/n), about 3/n, for n subjects with genuine pairs.
        That is the 95% bound after zero errors. The lower end is limited symmetrically.
        """
        first, second = self._pairs.subjects
        subject_count = int(self._pairs.subjects.max()) + 1
        probabilities = np.full(subject_count, 1 / subject_count)
        draws = np.random.default_rng(0).multinomial(subject_count, probabilities, _RESAMPLE_COUNT)
        resampled_metrics = []
        for multiplicities in draws:
            weights = multiplicities[first] * np.where(first == second, 1, multiplicities[second])
            resampled_metrics.append(self.compute_metrics(weights))
        genuine_subject_count = len(np.unique(first[self._pairs.genuine]))
        zero_error_bound = 100 * (1 - 0.05 ** (1 / genuine_subject_count))
        intervals = {}
        for name in resampled_metrics[0]:
            values = [metrics[name] for metrics in resampled_metrics]
            low, high = np.percentile(values, (2.5, 97.5)).tolist()
            intervals[name] = [min(low, 100 - zero_error_bound), max(high, zero_error_bound)]
        return intervals


def compute_decidability(pairs: Pairs) -> float | None:
    """Return Daugman's d': the difference of the two mean distances, in standard deviations."""
    genuine, impostor = pairs.get_distances(True), pairs.get_distances(False)
    if min(len(genuine), len(impostor)) < 2:
        return None
    variance = (genuine.var() + impostor.var()) / 2
    return float((impostor.mean() - genuine.mean()) / np.sqrt(variance)) if variance else None
