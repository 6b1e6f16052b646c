"""The pupil trace of a recording, as arrays and as table rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.eye.results import Side
from irisrcnn.pupillometry.blinks import LOST, Blink
from irisrcnn.pupillometry.options import IRIS_MM, TraceOptions
from irisrcnn.pupillometry.series import compute_median, get_median_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from mne.io import RawArray
    from pandas import DataFrame

    from irisrcnn.pupillometry.events import EventsLike
    from irisrcnn.pupillometry.responses import Responses

# The measured columns, with the number of decimals that is written.
DECIMALS = {
    **dict.fromkeys(("x", "y", "diameter_px"), 2),
    **dict.fromkeys(("diameter_mm", "confidence", "openness", "clean_mm"), 3),
    **dict.fromkeys(("minor_px", "angle", "limbus_x", "limbus_y", "limbus_px", "aperture_mm"), 2),
}
COLUMNS = ("frame", "time", "eye", "state", *DECIMALS)
# Below this fraction of measured frames, the few diameters are likely false detections.
_MIN_VALID_FRACTION = 0.01
# A longer step between frames, unless it is the usual one, is a pause of the recording.
_MAX_STEP_SECONDS = 2.0


def require_real_times(is_time_nominal: bool) -> None:
    """Raise IrisError if the frame times are nominal: computed from an assumed frame rate."""
    if is_time_nominal:
        raise IrisError("the recording stores no frame times; give fps (--fps) or timestamps")


@dataclass(eq=False, repr=False)
class EyeTrace:
    """One eye. Each column of the CSV is an array over all frames, with NaN where it is empty.

    Attributes:
        id: The eye's number, from the left of the image.
        side: The subject's own side, if known.
        mm_per_px: The median scale, or None if there is none.
        scale_source: How the scale was obtained, in words.
        blinks: The blinks, in order.
        is_time_nominal: `time` assumes a frame rate, because the source stores no times.
        discordant_count: The number of frames whose pupil values were set to NaN because the
            diameters of the two pupils of a face differed too much.
    """

    id: int
    side: Side | None
    mm_per_px: float | None
    scale_source: str
    blinks: list[Blink]
    is_time_nominal: bool
    discordant_count: int
    frame: np.ndarray
    time: np.ndarray
    state: np.ndarray
    x: np.ndarray
    y: np.ndarray
    diameter_px: np.ndarray
    diameter_mm: np.ndarray
    confidence: np.ndarray
    openness: np.ndarray
    clean_mm: np.ndarray
    minor_px: np.ndarray
    angle: np.ndarray
    limbus_x: np.ndarray
    limbus_y: np.ndarray
    limbus_px: np.ndarray
    aperture_mm: np.ndarray

    @property
    def summary(self) -> dict:
        """This eye's entry in STEM.pupil.json. None is a value that cannot be given."""
        valid_fraction = float(np.isfinite(self.diameter_px).sum() / max(len(self.time), 1))
        has_median = valid_fraction >= _MIN_VALID_FRACTION
        return {
            "eye": self.id,
            "side": self.side,
            "valid_share": valid_fraction,
            "blinks": len(self.blinks),
            "blinks_per_minute": self._compute_blink_rate(),
            "median_px": compute_median(self.diameter_px) if has_median else None,
            "median_mm": compute_median(self.diameter_mm) if has_median else None,
            "mm_per_px": self.mm_per_px,
            "scale_source": self.scale_source,
            "discordant_frames": self.discordant_count,
        }

    @cached_property
    def relative_size(self) -> float:
        """The iris's diameter over IRIS_MM, or 1 if unknown. Limits in mm are scaled by it."""
        limbus_px = compute_median(self.limbus_px)
        return limbus_px * self.mm_per_px / IRIS_MM if limbus_px and self.mm_per_px else 1

    def get_row(self, index: int) -> dict:
        """Return the CSV row of the frame at `index`, with None for an empty cell."""
        row: dict = {"frame": int(self.frame[index]), "time": round(float(self.time[index]), 6)}
        row |= {"eye": self.id, "state": self.state[index]}
        for name, decimals in DECIMALS.items():
            value = float(getattr(self, name)[index])
            row[name] = None if math.isnan(value) else round(value, decimals)
        return row

    def _compute_blink_rate(self) -> float | None:
        """Divide the blinks by the elapsed minutes in which the eye was not lost."""
        if self.is_time_nominal or len(self.time) < 2:
            return None
        interval = get_median_interval(self.time)
        durations = np.append(np.diff(self.time), interval)
        durations[durations > _MAX_STEP_SECONDS + interval] = interval
        minutes = float(durations[self.state != LOST].sum()) / 60
        return len(self.blinks) / minutes if minutes else None


@dataclass(eq=False)
class PupilTrace:
    """The traces of all eyes in one recording.

    Attributes:
        eyes: In the order of their ids. If no eye was found, there is one whose state is
            "lost" in every frame.
        options: The options that the trace was built with.
        damaged_frames: The numbers of the frames that were skipped as damaged.
        repaired_timestamps: How many given timestamps did not increase, and were interpolated.
    """

    eyes: list[EyeTrace] = field(repr=False)
    options: TraceOptions = field(default_factory=TraceOptions)
    damaged_frames: tuple[int, ...] = ()
    repaired_timestamps: int = 0

    @property
    def blinks(self) -> list[Blink]:
        """The blinks of all eyes, by start time."""
        blinks = (blink for eye in self.eyes for blink in eye.blinks)
        return sorted(blinks, key=lambda blink: blink.start)

    @property
    def is_time_nominal(self) -> bool:
        """Whether the times assume 25 frames a second, because the source stores none."""
        return self.eyes[0].is_time_nominal

    def rows(self) -> Iterator[dict]:
        """Yield a dict of `COLUMNS` for each frame and eye, with None for an empty cell."""
        for index in range(len(self.eyes[0].time)):
            for eye in self.eyes:
                yield eye.get_row(index)

    def measure_responses(self, events: "EventsLike") -> "Responses":
        """Measure each eye's response to each event.

        Args:
            events: The path of a CSV or BIDS events.tsv file, a sequence of onsets in seconds or
                of (onset, trial_type) pairs, or a DataFrame with those columns.
        """
        from irisrcnn.pupillometry.responses import measure_responses

        return measure_responses(self, events)

    def to_pandas(self, sample_rate: float | None = None) -> "DataFrame":
        """Return the CSV's rows, unrounded, or with `sample_rate` in Hz on an even time grid."""
        from irisrcnn.pupillometry.export import convert_to_pandas

        return convert_to_pandas(self, sample_rate)

    def to_mne(
        self,
        events: "EventsLike | None" = None,
        sample_rate: float | None = None,
        column: str = "clean_mm",
    ) -> "RawArray":
        """Return an evenly sampled MNE Raw object whose time 0 is the first frame.

        Args:
            events: As for `measure_responses`. They become annotations, as blinks and gaps do.
            sample_rate: In Hz. The default is the recording's frame rate.
            column: The source of the pupil channels: "clean_mm" or "diameter_mm".
        """
        from irisrcnn.pupillometry.export import convert_to_mne

        return convert_to_mne(self, events, sample_rate, column)

    def plot(self) -> "Figure":
        """Return the figure of STEM.pupil.png. A notebook displays it, and `savefig` saves it."""
        from irisrcnn.pupillometry.plot import plot_trace

        return plot_trace(self)
