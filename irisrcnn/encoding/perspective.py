"""Perspective correction: where each point of a frontal iris lies in the frame.

Points are complex numbers, x + iy. The frontal iris is the ring between the unit circle and a
concentric pupil. A homography with a small quadratic term is fitted that maps both circles onto
their outlines in the frame.
"""

import numpy as np

from irisrcnn.core.ellipse import Ellipse

_FIT_ANGLE_COUNT, _ITERATION_COUNT = 32, 4
# The finite-difference step of the Jacobian, and the limit on a parameter's change per iteration.
_DIFFERENCE_STEP, _MAX_UPDATE = 1e-5, 0.3
# Ridge weights of the parameters of `_project_points`. The quadratic term is regularized most,
# because noise in an outline resembles it.
_RIDGE = np.array([0, 0, 0, 0, 0, 0.001, 0.001, 0.02, 0.02, 0]) + 1e-9
# Parameter magnitudes beyond which the mapping of the ring is not one-to-one.
_LIMITS = np.array([9, 9, 9, 9, 9, 0.55, 0.55, 0.2, 0.2, 0.95])


def build_frontal_grid(pupil: np.ndarray, limbus: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the sampling grid that normalizes an iris as if it were seen from the front.

    Args:
        pupil: The pupil's outline, N x 2 points (x, y) in pixels.
        limbus: The limbus's outline, in the same form.
        shape: (rings, angles). Angles start at the top, which a lid usually covers, and increase
            clockwise.

    Returns:
        float32 rings x angles x 2: points (x, y) of the frame.
    """
    ring_count, angle_count = shape
    pupil_outline, limbus_outline = _PolarOutline(pupil), _PolarOutline(limbus)
    parameters = _fit_projection(pupil_outline, limbus_outline)[None]
    circle = -1j * np.exp(2j * np.pi * np.arange(angle_count) / angle_count)
    pupil_ratio = parameters[0, -1]
    radii = pupil_ratio, (pupil_ratio + 1) / 2, 1
    inner, midway, outer = (_project_points(parameters, radius * circle)[0] for radius in radii)
    # The residuals of the fit are interpolated between the outlines, as in Daugman's model.
    inner_residual = pupil_outline.snap_points(inner) - inner
    outer_residual = limbus_outline.snap_points(outer) - outer
    midway_residual = (inner_residual + outer_residual) / 2
    knots = np.stack([inner + inner_residual, midway + midway_residual, outer + outer_residual])
    # Quadratic interpolation through the three knots, from t = 0 (pupil) to t = 1 (limbus).
    t = (np.arange(ring_count) + 0.5) / ring_count
    lagrange_weights = np.stack([(1 - t) * (1 - 2 * t), 4 * t * (1 - t), t * (2 * t - 1)], axis=1)
    return (lagrange_weights @ knots.view(float)).astype(np.float32).reshape(*shape, 2)


class _PolarOutline:
    """An outline as its radius in each direction from its center."""

    def __init__(self, outline: np.ndarray):
        self.ellipse = Ellipse.from_outline(outline)
        self.center = complex(*self.ellipse.center)
        rays = outline @ (1, 1j) - self.center
        rays = rays[np.argsort(np.angle(rays))]
        # Three periods, so that interpolation wraps around.
        self.angles = (np.angle(rays) + 2 * np.pi * np.arange(-1, 2)[:, None]).ravel()
        self.radii = np.tile(np.abs(rays), 3)

    def compute_residuals(self, points: np.ndarray) -> np.ndarray:
        """Return each point's radial distance from the outline, positive outside."""
        rays = points - self.center
        return np.abs(rays) - np.interp(np.angle(rays), self.angles, self.radii)

    def snap_points(self, points: np.ndarray) -> np.ndarray:
        """Move each point radially onto the outline."""
        directions = np.exp(1j * np.angle(points - self.center))
        return points - self.compute_residuals(points) * directions


def _project_points(parameters: np.ndarray, frontal: np.ndarray) -> np.ndarray:
    """Map `frontal` points into the frame, once for each row of `parameters`.

    A row holds the scale; the center, anisotropy, tilt and quadratic term as complex numbers; and
    the pupil's radius. Rotation is not a parameter, because outlines do not determine it.
    """
    complex_parameters = np.ascontiguousarray(parameters[:, 1:9]).view(complex)
    center, anisotropy, tilt, quadratic = complex_parameters.T[..., None]
    distorted = frontal + quadratic * frontal.conj() ** 2
    depth = np.maximum(1 + (tilt.conj() * distorted).real, 0.1)
    return center + (parameters[:, :1] * distorted + anisotropy * distorted.conj()) / depth


def _fit_projection(pupil: _PolarOutline, limbus: _PolarOutline) -> np.ndarray:
    """Fit the parameters by Gauss-Newton, in limbus radii from the pupil's center."""
    (major, minor), radius = limbus.ellipse.axes, limbus.ellipse.radius
    anisotropy = (major - minor) / 2 * np.exp(2j * np.radians(limbus.ellipse.angle))
    units = np.array([radius] * 5 + [1.0] * 5)
    origin = np.array([0, *pupil.ellipse.center] + [0] * 7)
    initial = [(major + minor) / 2, 0, 0, anisotropy.real, anisotropy.imag, 0, 0, 0, 0]
    estimate = np.array([*initial, pupil.ellipse.radius / radius]) / units
    circle = np.exp(2j * np.pi * np.arange(_FIT_ANGLE_COUNT) / _FIT_ANGLE_COUNT)
    # Row 0 is the estimate itself; each other row perturbs one parameter.
    perturbations = _DIFFERENCE_STEP * np.eye(len(estimate) + 1, len(estimate), -1)
    for _ in range(_ITERATION_COUNT):
        parameters = origin + units * (estimate + perturbations)
        inner = pupil.compute_residuals(_project_points(parameters, parameters[:, -1:] * circle))
        outer = limbus.compute_residuals(_project_points(parameters, circle))
        residuals = np.hstack([inner, outer]) / (radius * _FIT_ANGLE_COUNT**0.5)
        jacobian = (residuals[1:] - residuals[0]) / _DIFFERENCE_STEP
        hessian = jacobian @ jacobian.T + np.diag(_RIDGE)
        update = np.linalg.solve(hessian, jacobian @ residuals[0] + _RIDGE * estimate)
        estimate = (estimate - update.clip(-_MAX_UPDATE, _MAX_UPDATE)).clip(-_LIMITS, _LIMITS)
    return origin + units * estimate
