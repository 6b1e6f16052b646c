"""Building a pupil trace from the results of consecutive frames."""

import logging
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.video import DamagedFramesError
from irisrcnn.eye.results import Segmentation, Side
from irisrcnn.pupillometry.blinks import CLOSED, OPEN, PARTLY_COVERED, Blink, analyze_lids
from irisrcnn.pupillometry.cleaning import clean_diameters
from irisrcnn.pupillometry.options import IRIS_MM, LOWPASS_HZ, MAX_GAP, TraceOptions
from irisrcnn.pupillometry.results import COLUMNS as COLUMNS
from irisrcnn.pupillometry.results import EyeTrace, PupilTrace
from irisrcnn.pupillometry.samples import SampleTable
from irisrcnn.pupillometry.scale import estimate_limbus_diameters
from irisrcnn.pupillometry.series import compute_median, find_runs
from irisrcnn.pupillometry.timestamps import FrameClock, TimestampsLike

logger = logging.getLogger(__name__)
_PUPIL_COLUMNS = ("x", "y", "diameter_px", "diameter_mm", "confidence", "minor_px", "angle")


@dataclass(frozen=True)
class _Thresholds:
    """Limits for selecting and comparing eyes.

    Attributes:
        min_visible_seconds, min_visible_fraction: A track is an eye if it is visible this long
            without a break, or in this fraction of the frames of the most visible track.
        max_pupil_difference: The largest difference in mm between the two pupils of a face that
            noise and physiological anisocoria (unequal pupil sizes) explain, for irises of IRIS_MM.
    """

    min_visible_seconds: float = 0.5
    min_visible_fraction: float = 0.5
    max_pupil_difference: float = 0.5


_THRESHOLDS = _Thresholds()


def pupil_trace(
    results: Iterable[Segmentation],
    iris_mm: float | None = None,
    mm_per_px: float | None = None,
    *,
    timestamps: TimestampsLike | None = None,
    fps: float | None = None,
    lowpass_hz: float = LOWPASS_HZ,
    max_gap: float = MAX_GAP,
    side: Side | None = None,
) -> PupilTrace:
    """Trace pupils and blinks.

    Args:
        results: The results of consecutive frames, as `Segmenter.segment_video` yields them.
        iris_mm: The diameter of the iris, which sets the scale. The default is 11.7.
        mm_per_px: A fixed scale, in place of the iris.
        timestamps: A file or an array with the seconds of each frame, to replace their times.
        fps: The true frame rate, to replace their times.
        lowpass_hz: The cutoff of the filter for `clean_mm`. 0 disables the filter.
        max_gap: The longest gap in seconds that `clean_mm` interpolates.
        side: "left" or "right": the eye to trace in a face, or the side of a single eye.

    Returns:
        The trace. Damaged frames are skipped, logged, and listed in its `damaged_frames`.
    """
    if isinstance(results, str | os.PathLike):
        raise IrisError(f"expected results, not a path; pass segment_video({str(results)!r})")
    options = TraceOptions(iris_mm, mm_per_px, lowpass_hz, max_gap, side)
    recorder = TraceRecorder(options=options, clock=FrameClock(timestamps, fps))
    try:
        for result in results:
            recorder.add(result)
    except DamagedFramesError as error:
        if not len(recorder):
            raise
        logger.warning("%s", error)
        return recorder.build_trace(error.frame_numbers)
    return recorder.build_trace()


class TraceRecorder:
    """Accumulates results one frame at a time. `build_trace` may be called after any frame.

    Args:
        window_seconds: For a live view: frames older than this many seconds are discarded.
        options: See TraceOptions.
        clock: Replaces the times of the results.

    Attributes:
        is_time_nominal: Whether a frame so far had neither a time of its own nor one from `clock`.
    """

    def __init__(
        self,
        window_seconds: float | None = None,
        options: TraceOptions | None = None,
        clock: FrameClock | None = None,
    ):
        if window_seconds is not None and not window_seconds > 0:
            raise IrisError(f"window_seconds must be above 0, not {window_seconds}")
        self.is_time_nominal = False
        self._options = options or TraceOptions()
        self._clock = clock or FrameClock()
        self._table = SampleTable(window_seconds)

    def __len__(self) -> int:
        return len(self._table)

    def add(self, result: Segmentation) -> None:
        """Measure the next frame."""
        time = self._clock.estimate_time(len(self) if result.frame is None else result.frame)
        if time is None:
            self.is_time_nominal |= result.is_time_nominal or result.time is None
        self._table.add(result if time is None else replace(result, time=time))

    def build_trace(self, damaged_frames: Sequence[int] = ()) -> PupilTrace:
        """Return the trace of the frames so far. `damaged_frames` are the numbers skipped."""
        frames, times = self._table.get_frames()
        if self._clock.timestamps is not None:
            times = self._clock.get_timestamps(frames, damaged_frames)
        if not (np.diff(times) > 0).all():
            raise IrisError("the frames' times must increase; trace one recording at a time")
        sides = self._select_eyes(times)
        eyes = [self._measure_eye(eye_id, side, frames, times) for eye_id, side in sides.items()]
        for left_eye, right_eye in _pair_eyes(eyes):
            _withhold_discordant_pupils(left_eye, right_eye)
        for eye in eyes:
            # The cleaning thresholds are those of a human eye, and would reject a mouse's pupil.
            size = eye.relative_size
            filter_options = self._options.lowpass_hz, self._options.max_gap
            eye.clean_mm = size * clean_diameters(times, eye.diameter_mm / size, *filter_options)
        return PupilTrace(eyes, self._options, tuple(damaged_frames), self._clock.repaired_count)

    def _select_eyes(self, times: np.ndarray) -> dict[int, Side | None]:
        """Return the side of each eye to trace, by id. False detections are left out."""
        visibility = {
            eye_id: np.isfinite(self._table.get_samples(eye_id).iris_width)
            for eye_id in sorted(self._table.sides)
        }
        max_count = max((mask.sum() for mask in visibility.values()), default=0)
        sides = {}
        for eye_id, is_visible in visibility.items():
            durations = [times[stop - 1] - times[start] for start, stop in find_runs(is_visible)]
            is_lasting = max(durations, default=0) >= _THRESHOLDS.min_visible_seconds
            if is_lasting or is_visible.sum() >= _THRESHOLDS.min_visible_fraction * max_count:
                sides[eye_id] = self._table.sides[eye_id]
        side = self._options.side
        if side and any(sides.values()):
            sides = {eye_id: side for eye_id in sides if sides[eye_id] == side}
        elif side and len(sides) == 1:
            sides = dict.fromkeys(sides, side)
        elif side and sides:
            logger.warning("side=%s is not applied: %d eyes are in no face", side, len(sides))
        # If no eye is selected, return an id without samples, whose state is "lost" in every frame.
        unused_id = min(set(range(len(visibility) + 1)) - set(visibility))
        return sides or {unused_id: side}

    def _measure_eye(
        self, eye_id: int, side: Side | None, frames: np.ndarray, times: np.ndarray
    ) -> EyeTrace:
        samples = self._table.get_samples(eye_id)
        lids = analyze_lids(times, samples)
        is_open = lids.states == OPEN
        is_visible = is_open | (lids.states == PARTLY_COVERED)
        scales, scale_source = _estimate_scales(times, samples, is_open, self._options)

        def select_values(name: str, mask: np.ndarray) -> np.ndarray:
            return np.where(mask, samples[name], np.nan)

        aperture_px = np.where(lids.states == CLOSED, 0, select_values("aperture", is_visible))
        return EyeTrace(
            id=eye_id,
            side=side,
            mm_per_px=compute_median(scales),
            scale_source=scale_source,
            blinks=[_make_blink(eye_id, span, frames, times) for span in lids.blinks],
            is_time_nominal=self.is_time_nominal,
            discordant_count=0,
            frame=frames,
            time=times,
            state=lids.states,
            x=select_values("x", is_open),
            y=select_values("y", is_open),
            diameter_px=select_values("diameter", is_open),
            diameter_mm=select_values("diameter", is_open) * scales,
            confidence=select_values("confidence", is_open),
            openness=lids.openness,
            clean_mm=np.full(len(times), np.nan),
            minor_px=select_values("minor", is_open),
            angle=select_values("angle", is_open),
            limbus_x=select_values("limbus_x", is_visible),
            limbus_y=select_values("limbus_y", is_visible),
            limbus_px=select_values("limbus", is_visible),
            aperture_mm=aperture_px * scales,
        )


def _estimate_scales(
    times: np.ndarray, samples: np.recarray, is_open: np.ndarray, options: TraceOptions
) -> tuple[np.ndarray, str]:
    """Return the mm per pixel of each frame, NaN if unknown, and their source in words."""
    if options.mm_per_px:
        source = "as given"
        limbus_px = compute_median(samples.limbus[is_open])
        if limbus_px:
            # Reporting the implied iris size reveals a mistake such as giving pixels per mm.
            source += f", which makes the iris {limbus_px * options.mm_per_px:.1f} mm"
        return np.full(len(times), options.mm_per_px), source
    diameters = estimate_limbus_diameters(times, samples, is_open)
    if diameters is None:
        return np.full(len(times), np.nan), "no limbus was measured; give the mm per pixel"
    iris_mm = options.iris_mm or IRIS_MM
    if np.ptp(diameters) == 0:
        return iris_mm / diameters, f"the median limbus taken as {iris_mm:g} mm"
    size_range = f"{diameters.min():.1f} to {diameters.max():.1f} px"
    return iris_mm / diameters, f"the limbus over time ({size_range}) taken as {iris_mm:g} mm"


def _make_blink(eye_id: int, span: slice, frames: np.ndarray, times: np.ndarray) -> Blink:
    start = float(times[span.start])
    duration = float(times[span.stop]) - start
    first_frame, last_frame = int(frames[span.start]), int(frames[span.stop - 1])
    return Blink(eye_id, first_frame, last_frame, round(start, 6), round(duration, 6))


def _pair_eyes(eyes: list[EyeTrace]) -> list[tuple[EyeTrace, EyeTrace]]:
    """Pair each left eye with the nearest right eye. Only eyes in a face have a side."""

    def measure_distance(pair: tuple[EyeTrace, EyeTrace]) -> float:
        left_eye, right_eye = pair
        distances = np.hypot(left_eye.x - right_eye.x, left_eye.y - right_eye.y)
        return compute_median(distances) or math.inf

    left_eyes = [eye for eye in eyes if eye.side == "left"]
    right_eyes = [eye for eye in eyes if eye.side == "right"]
    candidates = [(left_eye, right_eye) for left_eye in left_eyes for right_eye in right_eyes]
    pairs: list[tuple[EyeTrace, EyeTrace]] = []
    for left_eye, right_eye in sorted(candidates, key=measure_distance):
        if not any(left_eye in pair or right_eye in pair for pair in pairs):
            pairs.append((left_eye, right_eye))
    return pairs


def _withhold_discordant_pupils(left_eye: EyeTrace, right_eye: EyeTrace) -> None:
    """Set both pupils' columns to NaN where the diameters disagree, since either may be wrong."""
    size = min(left_eye.relative_size, right_eye.relative_size)
    differences = np.abs(left_eye.diameter_mm - right_eye.diameter_mm)
    is_discordant = differences > _THRESHOLDS.max_pupil_difference * size
    for eye in (left_eye, right_eye):
        eye.discordant_count = int(is_discordant.sum())
        for name in _PUPIL_COLUMNS:
            getattr(eye, name)[is_discordant] = np.nan
