"""Robust ellipse fits to outlines that eyelids partly occlude.

A conic is the vector (u, v, d, e, f, 1) of x² + y² + u(x² - y²) + 2vxy + dx + ey + f = 0. The
equation is linear in these coefficients. (u, v) is the shape vector: it depends only on the aspect
ratio and the orientation, so ridge regression on it is a prior on the shape.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from irisrcnn.core.ellipse import Ellipse

MIN_POINTS = 12
# Longer outlines are subsampled to at most this many points.
_MAX_POINTS = 100
# The number of RANSAC hypotheses.
_HYPOTHESIS_COUNT = 64
# Coverage is the fraction of this many equal angular sectors that contain an inlier.
_SECTOR_COUNT = 24
# The largest plausible squared radius, in coordinates where the points span about -1..1.
_MAX_SIZE = 9
# Added to the normal equations, so that they are never singular.
_JITTER = 1e-9 * np.eye(5)


@dataclass(frozen=True)
class EllipseFit:
    """A fitted `ellipse`, and its `coverage`: the fraction of its outline with inlier points."""

    ellipse: Ellipse
    coverage: float


def fit_ellipse(
    points: np.ndarray, shape_prior: Ellipse | None = None, pupil_prior: Ellipse | None = None
) -> EllipseFit | None:
    """Fit an ellipse to outline points. Points inside it, as on an eyelid, are outliers.

    Args:
        points: N x 2, (x, y) in pixels.
        shape_prior: Gives the shape where the points do not constrain it. The default is a circle.
        pupil_prior: For a limbus (iris-sclera boundary): its pupil,
            which must be smaller and nearly concentric.

    Returns:
        The fit, or None if there are under MIN_POINTS points or no plausible ellipse.
    """
    if len(points) < MIN_POINTS:
        return None
    points = points[:: math.ceil(len(points) / _MAX_POINTS)]
    origin = points.sum(axis=0) / len(points)
    points = points - origin
    scale = float(np.abs(points).max())
    # The tolerance, which is the unit of the residuals, is 1.2% of `scale` plus 0.45 px.
    fitter = _ConicFitter(points / scale, _get_shape_vector(shape_prior), 0.012 + 0.45 / scale)
    # A pupil's outline usually has no outliers, so one unweighted fit suffices.
    conic = fitter.fit_conic(1.0)
    residuals = fitter.compute_residuals(conic)
    if np.abs(residuals).max() > 1.5:
        pupil = None
        if pupil_prior is not None:
            pupil = np.array([*pupil_prior.center - origin, pupil_prior.radius]) / scale
        ransac_residuals = fitter.run_ransac(pupil)
        if ransac_residuals is None:
            return None
        residuals = ransac_residuals
        for cutoff in (1.5, 1.0):
            # Tukey's biweight (`fit_conic` squares the weights). Eyelids only move the outline
            # inwards, so the residuals of points outside the ellipse are halved.
            distances = np.maximum(-residuals, residuals / 2)
            conic = fitter.fit_conic(np.maximum(1 - distances**2 / cutoff**2, 0))
            residuals = fitter.compute_residuals(conic)
    ellipse = _to_ellipse(conic, origin, scale)
    if ellipse is None:
        return None
    x, y = (points + origin - ellipse.center)[np.abs(residuals) < 1.5].T
    sectors = set((np.arctan2(y, x) // (2 * np.pi / _SECTOR_COUNT) % _SECTOR_COUNT).tolist())
    return EllipseFit(ellipse, len(sectors) / _SECTOR_COUNT)


def refit_ellipse(
    ellipse: Ellipse,
    points: np.ndarray,
    weights: np.ndarray,
    shape_prior: Ellipse,
    tolerance: float,
) -> Ellipse:
    """Refine an ellipse by weighted least squares.

    Args:
        ellipse: The initial estimate, which is returned if the fit is not an ellipse.
        points: N x 2 points near its outline, in pixels.
        weights: N non-negative weights.
        shape_prior: The ellipse whose shape the fit is regularised towards.
        tolerance: The expected error of the points, in radii. A larger one strengthens the prior.
    """
    origin = np.array(ellipse.center)
    fitter = _ConicFitter(
        (points - origin) / ellipse.radius, _get_shape_vector(shape_prior), tolerance
    )
    return _to_ellipse(fitter.fit_conic(np.sqrt(weights)), origin, ellipse.radius) or ellipse


def _to_ellipse(conic: np.ndarray, origin: np.ndarray, scale: float) -> Ellipse | None:
    """Convert a conic of (points - `origin`) / `scale` to pixels, or None if it is implausible."""
    x, y, size = _compute_center_and_size(conic)
    if not 0 < size < _MAX_SIZE:
        return None
    u, v = conic[:2].tolist()
    anisotropy, radius = math.hypot(u, v), scale * math.sqrt(size)
    return Ellipse.from_axes(
        origin[0] + scale * x,
        origin[1] + scale * y,
        radius / math.sqrt(1 + anisotropy),
        radius / math.sqrt(1 - anisotropy),
        math.degrees(math.atan2(v, u)) / 2,
    )


def compute_shape_distance(first: Ellipse, second: Ellipse) -> float:
    """Return the distance of two shape vectors: 0.34 between a circle and a 7:10 ellipse."""
    return math.dist(_get_shape_vector(first), _get_shape_vector(second))


class _ConicFitter:
    """Fits conics to points scaled to about -1..1. Methods take one conic or a stack of them.

    `prior` is the shape vector (u, v) that fits are regularised towards. `tolerance` is the
    expected error of the points, in their scaled coordinates.
    """

    def __init__(self, points: np.ndarray, prior: np.ndarray, tolerance: float):
        self.x, self.y = x, y = points.T
        self.prior, self.tolerance = prior, tolerance
        one, zero = np.ones(len(x)), np.zeros(len(x))
        xx, yy, x2, y2 = x * x, y * y, 2 * x, 2 * y
        # A conic's value and gradient at each point are linear in (u, v, d, e, f, 1).
        self.forms = np.array(
            [
                [xx - yy, x2 * y, x, y, one, xx + yy],
                [x2, y2, one, zero, zero, x2],
                [-y2, x2, zero, one, zero, y2],
            ]
        )

    def fit_conic(self, weights: np.ndarray | float) -> np.ndarray:
        """Return the least-squares conic, with each point's equation multiplied by its weight."""
        prior_weight = 4 * len(self.x) * self.tolerance**2
        terms = self.forms[0] * weights
        # Not matmul: even for products this small, MKL (the BLAS library) starts threads that
        # compete with the inference threads.
        return self._solve_normal_equations(np.einsum("ip,jp->ij", terms, terms), prior_weight)

    def compute_residuals(self, conics: np.ndarray) -> np.ndarray:
        """Return each point's Sampson distance to each conic, in units of `tolerance`.

        This first-order approximation of the distance is positive outside the conic.
        """
        value, slope_x, slope_y = np.einsum("...i,kip->k...p", conics, self.forms)
        return value / (np.sqrt(slope_x * slope_x + slope_y * slope_y + 1e-12) * self.tolerance)

    def run_ransac(self, pupil: np.ndarray | None) -> np.ndarray | None:
        """Return the residuals of the best supported hypothesis. `pupil` is (x, y, radius)."""
        positions, prior_weight = _create_ransac_samples()
        by_angle = np.argsort(np.arctan2(self.y, self.x))
        terms = self.forms[0].T[by_angle[(positions * len(self.x)).astype(int)]]
        conics = self._solve_normal_equations(terms.transpose(0, 2, 1).copy() @ terms, prior_weight)
        x, y, size = _compute_center_and_size(conics)
        plausible = (size > 0) & (size < _MAX_SIZE)
        if pupil is not None:
            # A limbus is larger than its pupil, and their centers are within 0.45 limbus radii.
            squared_offset = (x - pupil[0]) ** 2 + (y - pupil[1]) ** 2
            plausible &= (squared_offset < 0.45**2 * size) & (size > pupil[2] ** 2)
        conics = conics[plausible]
        if len(conics) == 0:
            return None
        residuals = self.compute_residuals(conics)
        # An inlier adds up to 1. A point outside subtracts 1, as occlusion cannot explain it.
        support = (np.maximum(1 - residuals * residuals, 0) - (residuals > 1.5)).sum(axis=1)
        # Among hypotheses of similar support, prefer the shape vector closest to the prior.
        support -= 0.6 * len(self.x) * np.hypot(*(conics[:, :2] - self.prior).T)
        return residuals[support.argmax()]

    def _solve_normal_equations(
        self, moments: np.ndarray, prior_weight: np.ndarray | float
    ) -> np.ndarray:
        """Return the conics (..., 6) for `moments` (..., 6, 6), which are modified in place."""
        u, v = self.prior
        ridge = np.array([[1, 0, 0, 0, 0, -u], [0, 1, 0, 0, 0, -v]])
        moments[..., :2, :] += prior_weight * ridge
        conics = np.ones(moments.shape[:-1])
        solution = np.linalg.solve(moments[..., :5, :5] + _JITTER, moments[..., :5, 5:])
        conics[..., :5] = -solution[..., 0]
        return conics


@cache
def _create_ransac_samples() -> tuple[np.ndarray, np.ndarray]:
    """Return five outline positions in 0..1 per hypothesis, and each one's prior weight.

    A position is a fraction of the list of points sorted by polar angle. The prior weights
    alternate between strong (1) and negligible (1e-4).
    """
    rng = np.random.default_rng(0)
    starts, spans = rng.random((_HYPOTHESIS_COUNT, 1)), rng.uniform(0.25, 1, (_HYPOTHESIS_COUNT, 1))
    positions = starts + spans * (np.arange(5) + rng.random((_HYPOTHESIS_COUNT, 5))) / 5
    # Between two lids, the true boundary is two opposite arcs.
    positions[::3] = starts[::3] + np.array([0, 0.06, 0.12, 0.52, 0.6])
    return positions % 1, np.resize([1.0, 1e-4], (_HYPOTHESIS_COUNT, 1, 1))


def _get_shape_vector(ellipse: Ellipse | None) -> np.ndarray:
    if ellipse is None:
        return np.zeros(2)
    major, minor = ellipse.axes[0] ** 2, ellipse.axes[1] ** 2
    anisotropy, double_angle = (minor - major) / (minor + major), math.radians(2 * ellipse.angle)
    return np.array([anisotropy * math.cos(double_angle), anisotropy * math.sin(double_angle)])


def _compute_center_and_size(conics: np.ndarray) -> tuple[Any, Any, Any]:
    """Return the center's x and y, and the size, of each conic.

    The size is a squared radius. It is positive only for ellipses no flatter than 1:5, whose
    determinant exceeds 0.148.
    """
    u, v, d, e, f, _ = conics.T
    determinant = 1 - u * u - v * v
    scale = 2 * np.maximum(determinant, 0.1)
    x, y = (v * e - (1 - u) * d) / scale, (v * d - (1 + u) * e) / scale
    return x, y, (-f - (d * x + e * y) / 2) * (determinant > 0.148)
