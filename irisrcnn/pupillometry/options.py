"""The options of a trace. The command and `pupil_trace` both validate them here."""

import math
from dataclasses import dataclass

from irisrcnn.core.errors import IrisError
from irisrcnn.eye.results import Side

# The mean horizontal diameter of an adult's visible iris.
IRIS_MM = 11.7
LOWPASS_HZ = 4.0
# Seconds. Kret and Sjak-Shie (2019) use 0.25 s, but most blinks exceed that once the samples next
# to them are rejected, and would not be interpolated.
MAX_GAP = 0.5


@dataclass(frozen=True)
class TraceOptions:
    """Options for the scale, the filtering and the eye selection of a trace.

    Attributes:
        iris_mm: The diameter of the iris, which sets the scale. None is IRIS_MM.
        mm_per_px: A fixed scale, in place of the iris.
        lowpass_hz: The cutoff of the filter for `clean_mm`. 0 disables the filter.
        max_gap: The longest gap in seconds that `clean_mm` interpolates.
        side: The subject's eye to trace in a face, or the side of a single eye in a close-up.
    """

    iris_mm: float | None = None
    mm_per_px: float | None = None
    lowpass_hz: float = LOWPASS_HZ
    max_gap: float = MAX_GAP
    side: Side | None = None

    def __post_init__(self) -> None:
        if self.iris_mm is not None and self.mm_per_px is not None:
            raise IrisError("give iris_mm (--iris-mm) or mm_per_px (--mm-per-px), not both")
        if self.iris_mm is not None and not 1 <= self.iris_mm <= 50:
            raise IrisError(f"iris_mm must be from 1 to 50, not {self.iris_mm}")
        if self.mm_per_px is not None and not 0 < self.mm_per_px < math.inf:
            raise IrisError(f"mm_per_px must be above 0, not {self.mm_per_px}")
        if self.lowpass_hz != 0 and not 0.1 <= self.lowpass_hz < math.inf:
            raise IrisError(f"lowpass_hz must be 0 (off) or at least 0.1, not {self.lowpass_hz}")
        if not 0 <= self.max_gap <= 60:
            raise IrisError(f"max_gap must be from 0 to 60 seconds, not {self.max_gap}")
        if self.side not in (None, "left", "right"):
            raise IrisError(f"side must be 'left' or 'right', not {self.side!r}")
