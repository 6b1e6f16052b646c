"""Synthetic videos of a rendered eye, with known pupil diameters and blink times."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from irisrcnn.core.video import Frame
from irisrcnn.synthesis.rendering import render_eye

# The iris diameter, which converts a pupil diameter in mm to `pupil_ratio`.
IRIS_MM = 11.7
# The pupillary light reflex, in seconds: from the flash to the onset of constriction, and from the
# onset to the peak constriction.
_LATENCY, _TO_PEAK = 0.25, 0.6
# The durations of a blink's closing, closed and opening phases, in seconds.
_FALL, _CLOSED, _RISE = 0.07, 0.05, 0.16
# The distances of the open lids from the eye's center, in iris radii.
_UPPER_LID, _LOWER_LID = 0.85, 0.9


@dataclass(frozen=True)
class Clip:
    """The parameters of a synthetic video.

    Attributes:
        seed: The random seed of the eye's appearance and of the sensor noise.
        rate: Frames per second.
        seconds: The duration.
        size: A frame's (width, height) in pixels.
        resting_mm: The baseline pupil diameter.
        reflex_mm: The peak constriction after each flash.
        flashes: The times of the light stimuli, in seconds.
        blinks: The start times of the blinks, in seconds.
        pose: Keyword arguments for `render_eye`.
    """

    seed: int = 0
    rate: float = 30
    seconds: float = 5
    size: tuple[int, int] = (192, 144)
    resting_mm: float = 5.5
    reflex_mm: float = 2
    flashes: tuple[float, ...] = (1,)
    blinks: tuple[float, ...] = (0.4, 3.6)
    pose: dict[str, Any] = field(default_factory=dict)

    BLINK_SECONDS = _FALL + _CLOSED + _RISE

    @property
    def times(self) -> np.ndarray:
        """The frames' timestamps in seconds."""
        return np.arange(round(self.seconds * self.rate)) / self.rate

    def compute_diameter(self, times: np.ndarray) -> np.ndarray:
        """The pupil diameter in mm at `times` in seconds: fast constriction, slow recovery."""
        since = np.maximum(times[:, None] - np.array(self.flashes) - _LATENCY, 0) / _TO_PEAK
        return self.resting_mm - self.reflex_mm * ((since * np.exp(1 - since)) ** 1.3).sum(axis=1)

    def compute_openness(self, times: np.ndarray) -> np.ndarray:
        """The lid aperture at `times` in seconds, from 0 (closed) to 1 (open)."""
        since = times[:, None] - np.array(self.blinks)
        phases = np.interp(since, np.cumsum([0, _FALL, _CLOSED, _RISE]), [0, 1, 1, 0])
        return np.prod((1 + np.cos(np.pi * phases)) / 2, axis=1)

    def frames(self) -> Iterator[Frame]:
        """Render the clip's grey frames, with sensor noise."""

        @lru_cache(maxsize=1)
        def render_frame(diameter: float, openness: float) -> np.ndarray:
            # The lower lid rises during a blink: the lids meet at 0.6 of its open distance.
            lower = _LOWER_LID * (0.6 + 0.4 * openness)
            pose: dict[str, Any] = {
                "pupil_ratio": diameter / IRIS_MM,
                "upper_lid": openness * (_UPPER_LID + _LOWER_LID) - lower,
                "lower_lid": lower if openness else _LOWER_LID,
                "closed": not openness,
            }
            return render_eye(self.seed, self.size, **pose | self.pose).image

        rng, times = np.random.default_rng(self.seed), self.times
        shapes = zip(
            self.compute_diameter(times), self.compute_openness(times).round(2), strict=True
        )
        for number, (diameter, openness) in enumerate(shapes):
            image = render_frame(float(diameter), float(openness))
            # The renderer's noise is identical in every frame, so add independent sensor noise.
            noisy = image + rng.normal(0, 3, image.shape)
            yield Frame(number, float(times[number]), noisy.round().clip(0, 255).astype(np.uint8))
