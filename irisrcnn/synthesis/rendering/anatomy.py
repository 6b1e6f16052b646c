"""The geometry of `render_varied_eye`: lids, gaze and framing, in the coordinates of `canvas`."""

import math
from dataclasses import dataclass

import numpy as np

from irisrcnn.synthesis.noise import log_uniform
from irisrcnn.synthesis.rendering.canvas import Canvas


@dataclass(frozen=True)
class Lids:
    """The curves of both lids. Lengths are in iris radii, and y points down.

    Attributes:
        half_width: Half the distance between the eye's corners.
        side: The sign of x towards the nose.
        sag: The distance of the lower lid below the corners, at x = 0.
        skews: The left-right asymmetry of the lower lid and of the gap between the lids.
        roundness: The gap's profile, from 0 (parabolic) to 1 (elliptical).
        ripple: The amplitude and the phase in radians of a sine wave on the lower lid.
        aperture: The distance between the lids at x = 0. It is 0 for a closed eye.
        rest: The aperture between blinks.
    """

    half_width: float
    side: int
    sag: float
    skews: tuple[float, float]
    roundness: float
    ripple: tuple[float, float]
    aperture: float = 0
    rest: float = 0

    def compute_arch(self, x: np.ndarray) -> np.ndarray:
        """A parabola that is 1 midway between the corners, and 0 from the corners on."""
        return np.maximum(1 - np.square(x / self.half_width), 0)

    def compute_lower(self, x: np.ndarray) -> np.ndarray:
        """The y of the lower lid at each `x`, in iris radii."""
        height, phase = self.ripple
        sag = self.sag * (1 + self.skews[0] / self.half_width * x)
        return self.compute_arch(x) * (sag + height * np.sin(2 * x + phase))

    def compute_gap(self, x: np.ndarray) -> np.ndarray:
        """The distance between the lids, per unit of aperture."""
        arch = self.compute_arch(x)
        rounded = arch + self.roundness * (np.sqrt(arch) - arch)
        return rounded * (1 + self.skews[1] / self.half_width * x)

    def compute_upper(self, x: np.ndarray) -> np.ndarray:
        """The y of the upper lid at each `x`, in iris radii."""
        return self.compute_lower(x) - self.aperture * self.compute_gap(x)


@dataclass(frozen=True)
class Anatomy:
    """The geometry of one eye.

    Attributes:
        lids: The lid curves.
        rotation: The x and y components of the unit gaze vector.
        iris: The (x, y) of the limbus's centre, in eye coordinates.
        from_below: Whether the camera is below the eye.
    """

    lids: Lids
    rotation: np.ndarray
    iris: np.ndarray
    from_below: bool

    @property
    def closed(self) -> bool:
        """Whether the lids touch."""
        return self.lids.aperture == 0


class LidFields:
    """Each pixel's position relative to the lids, as H x W arrays in iris radii.

    Attributes:
        arch, gap: The unitless values of `Lids.compute_arch` and `Lids.compute_gap`.
        above: The signed distance above the upper lid.
        below: The signed distance below the lower lid.
        past_corners: The horizontal distance beyond the eye's corners, or 0 between them.
        inside: The approximate signed distance to the lids, positive in the eye opening.
    """

    def __init__(self, canvas: Canvas, lids: Lids):
        self.arch, self.gap = lids.compute_arch(canvas.x), lids.compute_gap(canvas.x)
        self.below = canvas.y - lids.compute_lower(canvas.x)
        self.above = -self.below - lids.aperture * self.gap
        self.past_corners = np.maximum(abs(canvas.x) - lids.half_width, 0)
        self.inside = -np.maximum(self.above, self.below) - self.past_corners


def draw_anatomy(rng: np.random.Generator, closed: bool, radius_pixels: float) -> Anatomy:
    """Random lids and gaze for an iris of `radius_pixels`, seen from the front, below or a side."""
    view = rng.choice(["front", "below", "side"], p=[0.52, 0.28, 0.2])
    toward = 1 if rng.random() < 0.5 else -1
    if view == "front":
        gaze, sag = rng.normal(0, (15, 8)), rng.uniform(0.4, 1.05)
    elif view == "below":
        gaze, sag = np.array([rng.normal(0, 18), rng.uniform(-48, 0)]), rng.uniform(-0.4, 0.45)
    else:
        gaze, sag = np.array([toward * rng.uniform(25, 55), rng.normal(-5, 12)]), rng.uniform(0, 1)
    rotation = np.sin(np.radians(gaze))
    rotation *= min(1, math.sin(math.radians(55)) / math.hypot(*rotation))
    skew = toward * rng.uniform(0, 0.55) if view == "side" else rng.normal(0, 0.14)
    shape = (
        rng.uniform(1.7, 2.3) if view == "side" else rng.uniform(2, 2.7),
        1 if rng.random() < 0.5 else -1,
        float(sag),
        (skew + rng.normal(0, 0.2), min(max(skew, -0.55), 0.55)),
        rng.uniform(0, 0.7),
        (rng.uniform(0, 0.07), rng.uniform(0, 2 * math.pi)),
    )
    closed_lids = Lids(*shape)
    x = np.clip(0.8 * rotation[0] + rng.normal(0, 0.07), -0.62, 0.62) * closed_lids.half_width
    half_height = math.sqrt(1 - rotation[1] ** 2)
    top, bottom = _draw_lid_heights(rng, view == "below")
    # The minimum height keeps enough of the iris visible for a person to locate it.
    height = max((top + bottom) * half_height, 0.4, 8 / radius_pixels)
    aperture = min(height / float(closed_lids.compute_gap(x)), 1.15 * closed_lids.half_width)
    y = (
        float(closed_lids.compute_lower(x))
        - bottom * half_height * aperture * float(closed_lids.compute_gap(x)) / height
    )
    rest = max(aperture, rng.uniform(1.4, 2))
    lids = Lids(*shape, 0 if closed else aperture, rest)
    return Anatomy(lids, rotation, np.array([x, y]), bool(view == "below"))


def _draw_lid_heights(rng: np.random.Generator, from_below: bool) -> tuple[float, float]:
    """Sample the distances of the upper lid above and the lower lid below the iris's centre.

    The unit is half the height of the projected iris.
    """
    stage = rng.random()
    if stage < 0.19:
        bottom = rng.uniform(0.5, 1.05)
        return rng.uniform(0.5 - bottom, 0.4), bottom
    if stage < 0.27:
        return rng.uniform(0.2, 0.7), rng.uniform(-0.05, 0.5)
    if stage < 0.39:
        return rng.uniform(1, 1.35), rng.uniform(1, 1.35)
    if from_below:
        return rng.uniform(0.7, 1.2), rng.uniform(0.4, 1.4)
    return rng.uniform(0.5, 1.05), rng.uniform(0.65, 1.15)


def draw_radius(rng: np.random.Generator) -> float:
    """Sample the iris's radius as a fraction of the frame's width."""
    return log_uniform(rng, 0.06, 0.42) if rng.random() < 0.55 else rng.uniform(0.12, 0.28)


def draw_canvas(
    rng: np.random.Generator, size: tuple[int, int], anatomy: Anatomy, radius: float, colour: bool
) -> Canvas:
    """Sample a canvas, with a random roll and offset, that contains the visible iris's centre."""
    x, lids = anatomy.iris[0], anatomy.lids
    center = np.array([x * min(1, 4 * radius), (lids.compute_upper(x) + lids.compute_lower(x)) / 2])
    roll = rng.normal(0, 8 if rng.random() < 0.7 else 18)
    cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
    offset = np.array([[cos, -sin], [sin, cos]]) @ center * radius * size[0] / size
    return Canvas(size, colour, rng.uniform(0.38, 0.62, 2) - offset, radius, roll)
