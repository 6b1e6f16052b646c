"""Segmenting webcam frames as they arrive, and the live trace of lids, blinks and pupils."""

import base64
import importlib
import math
from collections import defaultdict, deque
from dataclasses import dataclass, replace

import cv2
import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.video import Frame
from irisrcnn.demo.models import Model
from irisrcnn.demo.views import Json, build_overlay_view, convert_series, list_blink_intervals
from irisrcnn.eye.results import Segmentation
from irisrcnn.inference.video import segment_frames
from irisrcnn.pupillometry.options import TraceOptions
from irisrcnn.pupillometry.results import EyeTrace
from irisrcnn.pupillometry.series import compute_median
from irisrcnn.pupillometry.trace import TraceRecorder

MAX_FRAME_BYTES = 8 * 2**20


@dataclass(frozen=True)
class LiveSettings:
    """Time windows and thresholds of the live view.

    Attributes:
        window_seconds: The length of the chart.
        update_seconds: The interval between traces. Building and drawing one for every frame would
            lower the frame rate.
        aperture_seconds: The minimum interval between aperture measurements, which run a second
            network. Blinks are detected from the iris in every frame.
        hint_seconds: The window of recent frames from which `choose_hint` derives its advice.
        min_pupil_fraction: A pupil that is measured in fewer of those frames causes a hint.
        min_limbus_px: Below this limbus diameter, the hint is to come closer.
    """

    window_seconds: float = 15
    update_seconds: float = 0.25
    aperture_seconds: float = 0.09
    hint_seconds: float = 2
    min_pupil_fraction: float = 0.5
    min_limbus_px: float = 100


_SETTINGS = LiveSettings()


class WebcamSession:
    """Tracks the eyes of one camera stream. Memory is bounded by `LiveSettings.window_seconds`."""

    def __init__(self, model: Model):
        # The trace imports this on first use, which would freeze a running view for a second.
        importlib.import_module("scipy.signal")
        self._is_color = model.segmenter.network.info.interface.colour
        self._frame_queue = deque[Frame]()
        frames = iter(self._frame_queue.popleft, None)
        self._results = segment_frames(model.segmenter.network, frames)
        self._recorder = TraceRecorder(_SETTINGS.window_seconds, TraceOptions(lowpass_hz=0))
        self._frame_count = 0
        self._last_trace_time = -math.inf
        self._aperture_times = deque([-math.inf])
        self._blink_counts: dict[int, int] = defaultdict(int)
        self._last_blink_ends: dict[int, float] = {}

    def process_frame(self, message: str) -> Json:
        """Segment one frame.

        Args:
            message: The capture time in seconds, a space, and the image as a base64 data URL.

        Returns:
            `view`, from `build_overlay_view`, and a few times a second also `trace`.
        """
        time_text, _, data_url = message.partition(" ")
        frame = Frame(self._frame_count, float(time_text), self._decode_image(data_url))
        self._frame_count += 1
        self._frame_queue.append(frame)
        result = next(self._results)
        self._record_result(result, frame.time)
        reply = {"view": build_overlay_view(result)}
        if frame.time - self._last_trace_time >= _SETTINGS.update_seconds:
            self._last_trace_time = frame.time
            reply["trace"] = self._build_trace_view(frame.time)
        return reply

    def _decode_image(self, data_url: str) -> np.ndarray:
        """Decode a data URL. For a grey model, decode only the luma.

        That takes a third of the time of `read_image`.
        """
        content = np.frombuffer(base64.b64decode(data_url.partition(",")[2]), np.uint8)
        flags = cv2.IMREAD_COLOR_RGB if self._is_color else cv2.IMREAD_GRAYSCALE
        image = cv2.imdecode(content, flags) if content.size else None
        if image is None:
            raise IrisError(f"camera frame {self._frame_count} is not an image; start again")
        return image

    def _record_result(self, result: Segmentation, time: float) -> None:
        """Add `result` to the trace, measuring the aperture at most once per `aperture_seconds`."""
        if time - self._aperture_times[-1] < _SETTINGS.aperture_seconds:
            self._recorder.add(replace(result, find_opening=None))
            return
        self._recorder.add(result)
        self._aperture_times.append(time)
        while self._aperture_times[0] < time - _SETTINGS.window_seconds:
            self._aperture_times.popleft()

    def _build_trace_view(self, current_time: float) -> Json:
        eyes = self._recorder.build_trace().eyes
        end_time = max(current_time, _SETTINGS.window_seconds)
        return {
            "time_range": (end_time - _SETTINGS.window_seconds, end_time),
            "hint": choose_hint(eyes),
            "eyes": [self._build_eye_view(eye) for eye in eyes],
        }

    def _build_eye_view(self, eye: EyeTrace) -> Json:
        latest = {
            "limbus_px": _compute_recent_median(eye, eye.limbus_px, _SETTINGS.update_seconds),
            "aperture_mm": _compute_recent_median(eye, eye.aperture_mm, _SETTINGS.update_seconds),
            "pupil_mm": _compute_recent_median(eye, eye.diameter_mm, _SETTINGS.update_seconds),
            "blink_count": self._count_blinks(eye),
        }
        # A frame whose aperture was skipped is not a gap. A closed eye has aperture 0 in any frame.
        has_aperture = np.isin(eye.time, self._aperture_times) | np.isfinite(eye.aperture_mm)
        has_pupil = np.isfinite(eye.diameter_mm)
        return {
            "eye": eye.id,
            "aperture": _build_series(eye.time[has_aperture], eye.aperture_mm[has_aperture]),
            "pupil": _build_series(eye.time[has_pupil], eye.diameter_mm[has_pupil]),
            "blink_intervals": list_blink_intervals(eye),
            "latest": latest,
        }

    def _count_blinks(self, eye: EyeTrace) -> int:
        """Return the eye's blinks since the session began. Consecutive windows overlap."""
        for blink in eye.blinks:
            if blink.start >= self._last_blink_ends.get(eye.id, -math.inf):
                self._blink_counts[eye.id] += 1
                self._last_blink_ends[eye.id] = blink.start + blink.duration
        return self._blink_counts[eye.id]


def choose_hint(eyes: list[EyeTrace]) -> str:
    """Return advice on how to get a pupil measurement, from the last seconds of `eyes`."""
    seconds = _SETTINGS.hint_seconds
    pupil_fractions = [
        np.isfinite(_select_recent(eye, eye.diameter_px, seconds)).mean() for eye in eyes
    ]
    if max(pupil_fractions) >= _SETTINGS.min_pupil_fraction:
        return "The pupil is being measured."
    limbus_px = max(_compute_recent_median(eye, eye.limbus_px, seconds) or 0 for eye in eyes)
    if not limbus_px:
        return "No iris is clear enough to measure. Look at the camera and come closer."
    if limbus_px < _SETTINGS.min_limbus_px:
        return f"Come closer to measure the pupil: your iris is only {limbus_px:.0f} px wide."
    return "The pupil is not clear enough to measure. Face a window or a lamp, and hold still."


def _build_series(times: np.ndarray, values: np.ndarray) -> Json:
    return {"time": convert_series(times), "values": convert_series(values)}


def _select_recent(eye: EyeTrace, values: np.ndarray, seconds: float) -> np.ndarray:
    return values[eye.time >= eye.time[-1] - seconds]


def _compute_recent_median(eye: EyeTrace, values: np.ndarray, seconds: float) -> float | None:
    return compute_median(_select_recent(eye, values, seconds))
