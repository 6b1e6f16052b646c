"""Deriving an eye's openness, states and blinks from its samples.

Openness is the narrowest width of the visible iris divided by its median over the recording. A dip
is a temporary decrease of openness, and a twitch is a dip too shallow to be a blink. `samples` is a
record array with the fields of `samples.Sample` for each frame.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from irisrcnn.pupillometry.series import (
    compute_median,
    find_runs,
    get_median_interval,
    slice_by_time,
)

OPEN, PARTLY_COVERED, CLOSED, LOST = STATES = "open", "partly_covered", "shut", "lost"
# In frames. It bounds the cost of `_find_twitches` at very high frame rates.
_MAX_FILTER_RADIUS = 500


@dataclass(frozen=True)
class _Thresholds:
    """Limits of the blink detector. From `max_pupil_occlusion` on, see `Sample` for the units.

    Attributes:
        narrow_openness: Below this, a lid is moving or lowered.
        blink_depth, recovered_level, twitch_level: Fractions of the openness around a dip. A
            blink falls below `blink_depth`, and lasts while it is below `recovered_level`. A dip
            below `twitch_level` is a twitch.
        fall_seconds, rise_seconds: The windows before and after a closure that give that openness.
        max_dip_seconds: A longer dip without closure is a downward gaze.
        min_blink_seconds, min_open_seconds: Shorter blinks and openings are detection errors.
        max_brief_seconds: The longest disappearance that a moving lid alone explains.
        max_pupil_occlusion: Above this, the eye is partly covered.
        min_margin: Closer to the frame's edge, the edge is indistinguishable from a lid.
        close_up_margin: Below this median margin, the video is a close-up, in which a closed lid
            fills the frame.
        max_scene_change: Below this, the camera still shows the same eye region.
        min_iris_similarity: Above this, the iris is still visible and the model missed it.
        min_lid_brightness: A darker frame is an obstruction or a loss of light, not a lid.
        min_lid_contrast: A lid exceeds this in at least one frame, and an overexposure does not.
        max_lid_similarity: Below this, a detection without an ellipse may be the lid.
    """

    narrow_openness: float = 0.6
    blink_depth: float = 0.5
    recovered_level: float = 0.85
    twitch_level: float = 0.9
    fall_seconds: float = 0.2
    rise_seconds: float = 0.4
    max_dip_seconds: float = 0.3
    min_blink_seconds: float = 0.05
    min_open_seconds: float = 0.075
    max_brief_seconds: float = 0.5
    max_pupil_occlusion: float = 0.1
    min_margin: float = 0.25
    close_up_margin: float = 0.75
    max_scene_change: float = 0.85
    min_iris_similarity: float = 0.75
    min_lid_brightness: float = 0.6
    min_lid_contrast: float = 2.0
    max_lid_similarity: float = 0.4


_THRESHOLDS = _Thresholds()


class Blink(NamedTuple):
    """A blink, from the first frame of the lid's fall to the last frame of its rise.

    `eye` is the eye's id. `start` and `duration` are in seconds.
    """

    eye: int
    first_frame: int
    last_frame: int
    start: float
    duration: float


class LidSeries(NamedTuple):
    """`openness` and `states` have a value per frame, and `blinks` are slices of the frames."""

    openness: np.ndarray
    states: np.ndarray
    blinks: list[slice]


def analyze_lids(times: np.ndarray, samples: np.recarray) -> LidSeries:
    """Classify each frame of one eye, and find its blinks. `times` are in seconds."""
    openness = _compute_openness(times, samples)
    is_closed = openness == 0
    blinks = _find_blinks(times, openness)
    is_covered = samples.pupil_occlusion > _THRESHOLDS.max_pupil_occlusion
    is_covered |= _find_twitches(times, openness)
    # This test uses the iris width, so it also works at the frame's edge, where openness is NaN.
    median_width = compute_median(samples.iris_width) or 0
    is_covered |= samples.iris_width < _THRESHOLDS.blink_depth * median_width
    for blink in blinks:
        is_covered[blink] = True
    conditions = [is_closed, is_covered, np.isfinite(openness) | np.isfinite(samples.diameter)]
    # With dtype object, each frame takes an 8-byte pointer instead of a fixed-width string.
    states = np.array(STATES, object)[np.select(conditions, [2, 1, 0], 3)]
    return LidSeries(openness, states, blinks)


def _compute_openness(times: np.ndarray, samples: np.recarray) -> np.ndarray:
    """Return the openness per frame: 1 at the median visible width, 0 if closed, NaN if unknown."""
    is_visible = np.isfinite(samples.iris_width)
    if not is_visible.any():
        return np.full(len(times), np.nan)
    # The iris width is more reliable than the predicted eye opening (the region between the lids),
    # because the model can mistake a line of lashes for an opening.
    openness = samples.iris_width / np.median(samples.iris_width[is_visible])
    is_close_up = np.median(samples.margin[is_visible]) < _THRESHOLDS.close_up_margin
    is_visible &= ~_find_false_detections(times, samples, is_close_up)
    openness[~is_visible] = np.nan
    for start, stop in find_runs(~is_visible & np.isfinite(samples.margin)):
        if _is_closure(times, samples, openness, slice(start, stop), is_close_up):
            openness[start:stop] = 0
    openness[_find_edge_frames(samples, is_close_up)] = np.nan
    return openness


def _find_false_detections(
    times: np.ndarray, samples: np.recarray, is_close_up: bool
) -> np.ndarray:
    """Find the frames in which lashes or a shadow on a closed lid are detected as an iris.

    They have no ellipse, and no iris where it last was. Outside a close-up a change of gaze looks
    the same, so there they must also be brief and adjoin a frame without a detection.
    """
    is_detected = np.isfinite(samples.iris_width)
    is_false = is_detected & (samples.iris_similarity < _THRESHOLDS.max_lid_similarity)
    if not is_close_up:
        for start, stop in find_runs(is_false):
            is_brief = times[stop - 1] - times[start] < _THRESHOLDS.max_dip_seconds
            is_false[start:stop] = is_brief and not is_detected[max(start - 1, 0) : stop + 1].all()
    return is_false


def _is_closure(
    times: np.ndarray, samples: np.recarray, openness: np.ndarray, span: slice, is_close_up: bool
) -> bool:
    """Return whether a closed lid explains the missing iris in the frames `span`."""
    if np.median(samples.iris_similarity[span]) > _THRESHOLDS.min_iris_similarity:
        return False
    if np.median(samples.scene_change[span]) < _THRESHOLDS.max_scene_change:
        return True
    # The scene changed: the head moved during the blink, or the lid fills the frame.
    if span.start == 0 or span.stop == len(times):
        return False
    duration = times[span.stop - 1] - times[span.start]
    is_narrow = openness[[span.start - 1, span.stop]] < _THRESHOLDS.narrow_openness
    if duration < _THRESHOLDS.max_brief_seconds and is_narrow.all():
        return True
    is_lit = np.median(samples.brightness_ratio[span]) > _THRESHOLDS.min_lid_brightness
    has_structure = samples.contrast[span].max() > _THRESHOLDS.min_lid_contrast
    return bool(is_close_up and is_lit and has_structure)


def _find_edge_frames(samples: np.recarray, is_close_up: bool) -> np.ndarray:
    """Find the frames in which the iris is leaving the image."""
    is_at_edge = samples.margin < _THRESHOLDS.min_margin
    has_pupil = np.isfinite(samples.diameter) & (samples.pupil_occlusion < 0)
    if not is_close_up or not has_pupil.any():
        return is_at_edge
    # In a close-up, a falling lid also leaves only a sliver at the edge. The eye has moved only
    # if its pupil approached the edge before it disappeared.
    last_pupil_rows = np.maximum.accumulate(np.where(has_pupil, np.arange(len(samples)), 0))
    usual_margin = np.median(samples.margin[has_pupil])
    return is_at_edge & (samples.margin[last_pupil_rows] < usual_margin / 2)


def _find_twitches(times: np.ndarray, openness: np.ndarray) -> np.ndarray:
    """Return a mask of brief dips. Even a dip too shallow for a blink puts lashes on the pupil."""
    if len(times) < 3:
        return np.zeros(len(times), bool)
    radius = round(_THRESHOLDS.max_dip_seconds / 2 / get_median_interval(times))
    radius = min(radius, _MAX_FILTER_RADIUS)
    kernel = np.ones((1, 2 * radius + 1), np.uint8)
    padded = np.pad(np.nan_to_num(openness), radius, "edge")
    envelope = cv2.morphologyEx(padded[None], cv2.MORPH_CLOSE, kernel)[0]
    return openness < _THRESHOLDS.twitch_level * envelope[radius : radius + len(times)]


def _find_blinks(times: np.ndarray, openness: np.ndarray) -> list[slice]:
    """Return a slice of frames per blink: a closure, extended over the lid's fall and rise."""
    blinks: list[slice] = []
    for start, stop in _find_closures(times, openness):
        if start == 0 or stop == len(times):
            continue
        fall_start = times[start - 1] - _THRESHOLDS.fall_seconds
        rise_end = times[stop] + _THRESHOLDS.rise_seconds
        # In `before` and `after`, index 0 is the frame next to the closure.
        before = openness[slice_by_time(times, fall_start, times[start - 1])][::-1]
        after = openness[slice_by_time(times, times[stop], rise_end)]
        if np.isnan([before[0], after[0]]).any():
            continue
        level_before, level_after = np.nanmax(before), np.nanmax(after)
        max_depth = _THRESHOLDS.blink_depth * min(level_before, level_after)
        if np.nanmin(openness[start:stop]) > max_depth:
            continue
        first = start - int(np.argmin(before < _THRESHOLDS.recovered_level * level_before))
        end = stop + int(np.argmin(after < _THRESHOLDS.recovered_level * level_after))
        first = max(first, blinks[-1].stop if blinks else 0)
        if end > first and times[end] - times[max(first - 1, 0)] >= _THRESHOLDS.min_blink_seconds:
            blinks.append(slice(first, end))
    return blinks


def _find_closures(times: np.ndarray, openness: np.ndarray) -> list[tuple[int, int]]:
    """Find the runs in which the eye is closed, or in which the lid dips deeply but briefly."""
    is_low = openness == 0
    for start, stop in find_runs(openness < _THRESHOLDS.blink_depth):
        is_low[start:stop] |= times[stop - 1] - times[start] < _THRESHOLDS.max_dip_seconds
    for start, stop in find_runs(~is_low):
        is_interior = start > 0 and stop < len(times)
        if is_interior and times[stop] - times[start] < _THRESHOLDS.min_open_seconds:
            is_low[start:stop] = True
    return find_runs(is_low)
