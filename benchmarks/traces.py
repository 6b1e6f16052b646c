"""Pupil traces of the unseen videos, and of rendered clips whose pupil is known.

Prints the tables of docs/pupillometry.md. PART is headset, distance, close-up or reflex; the
default is all of them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import click
import cv2
import numpy as np

from benchmarks import unseen
from benchmarks.rows import Row, format_rows
from irisrcnn import Segmenter, pupil_trace
from irisrcnn.core.video import Frame, read_frames
from irisrcnn.inference.video import segment_frames
from irisrcnn.pupillometry.results import EyeTrace, PupilTrace
from irisrcnn.synthesis.clips import Clip

_BLINK_MARGIN_SECONDS = 0.25
_MAX_CENTER_DISTANCE_PX = 2
_HEADSET_VIDEOS = [video for video in unseen.VIDEOS if unseen.get_blinks(video)]
# The zoom of `measure_distance` starts at this fraction of a video, and lasts so many seconds.
_ZOOM_START, _ZOOM_SECONDS, _ZOOM_FACTOR = 0.45, 2, 0.85
# The crop of `measure_close_ups`, in pixels, and the frames before and after each blink.
_CROP_SIZE, _CONTEXT_FRAMES = (88, 60), 24
_SEEDS = range(100, 104)
_FLASH_SECONDS, _LATENCY_SECONDS = 0.61, 0.25


@dataclass(frozen=True)
class _AbruptClip(Clip):
    """A constriction that starts at full speed, and a recovery that starts 0.9 s later."""

    def compute_diameter(self, times: np.ndarray) -> np.ndarray:
        elapsed = np.maximum(times - _FLASH_SECONDS - _LATENCY_SECONDS, 0)
        recovery = np.exp(-np.maximum(elapsed - 0.9, 0) / 0.8)
        return self.resting_mm - self.reflex_mm * (1 - np.exp(-elapsed / 0.2)) * recovery


def measure_headset(segmenter: Segmenter) -> Iterator[Row]:
    """Score whole videos against the annotated blinks and Pupil Core's own pupils."""
    for video in _HEADSET_VIDEOS:
        trace = _trace_video(segmenter, video)
        yield Row(f"{video}: eyes", len(trace.eyes), 1)
        for row in _score_headset_trace(trace.eyes[0], video):
            yield Row(f"{video}: {row.name}", row.value, row.sample_size)


def measure_distance(segmenter: Segmenter) -> Iterator[Row]:
    """Shrink the image by 15% during each video, and compare with the unmodified video's trace."""
    for video in unseen.VIDEOS:
        expected = _trace_video(segmenter, video).eyes[0]
        start = _ZOOM_START * expected.time[-1]
        frames = (_zoom_frame(frame, start) for frame in read_frames(unseen.get_path(video)))
        actual = _trace_frames(segmenter, frames).eyes[0]
        errors = 100 * np.abs(actual.diameter_mm / expected.diameter_mm - 1)
        errors = errors[np.isfinite(errors)]
        yield Row(f"{video}: median error, %", float(np.median(errors)), len(errors))
        yield Row(f"{video}: 95th percentile, %", float(np.percentile(errors, 95)), len(errors))


def measure_close_ups(segmenter: Segmenter) -> Iterator[Row]:
    """Crop the frames around each annotated blink to the iris, so that the lid fills them."""
    counts = []
    for video in _HEADSET_VIDEOS:
        frames = list(read_frames(unseen.get_path(video)))
        for first, last in unseen.get_blinks(video):
            excerpt = frames[first - _CONTEXT_FRAMES : last + _CONTEXT_FRAMES : 2]
            results = segmenter.segment_many([excerpt[0].image, excerpt[-1].image])
            centers = [result.irises[0].box_center for result in results if result.irises]
            center = np.mean(centers, axis=0).tolist()
            cropped_frames = [_crop_frame(frame, center) for frame in excerpt]
            counts.append(len(_trace_frames(segmenter, cropped_frames).blinks))
    yield Row("excerpts with exactly one blink", counts.count(1), len(counts))


def measure_reflexes(segmenter: Segmenter) -> Iterator[Row]:
    """Give the largest errors of the reflex estimates over rendered clips of 3.2 s."""
    for name, clip_class in (("abrupt", _AbruptClip), ("gradual", Clip)):
        for rate in (30, 120):
            options: dict = {"flashes": (_FLASH_SECONDS,), "blinks": (), "pose": {"gaze": (10, 0)}}
            clips = [clip_class(seed, rate, 3.2, **options) for seed in _SEEDS]
            errors = [_score_reflex(segmenter, clip) for clip in clips]
            for metric in errors[0]:
                values = np.array([clip_errors[metric] for clip_errors in errors])
                largest = float(values[np.abs(values).argmax()])
                yield Row(f"{name}, {rate} frames a second: {metric}", largest, len(values))


@cache
def _trace_video(segmenter: Segmenter, video: str) -> PupilTrace:
    return pupil_trace(segmenter.segment_video(unseen.get_path(video)))


def _trace_frames(segmenter: Segmenter, frames: Iterable[Frame]) -> PupilTrace:
    return pupil_trace(segment_frames(segmenter.network, frames))


def _zoom_frame(frame: Frame, start: float) -> Frame:
    factor = np.interp(frame.time, [start, start + _ZOOM_SECONDS], [1, _ZOOM_FACTOR])
    height, width = frame.image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, float(factor))
    image = cv2.warpAffine(frame.image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return frame._replace(image=image)


def _crop_frame(frame: Frame, center: list[float]) -> Frame:
    crop = cv2.getRectSubPix(frame.image, _CROP_SIZE, center)
    return frame._replace(image=cv2.resize(crop, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC))


def _score_headset_trace(eye: EyeTrace, video: str) -> Iterator[Row]:
    """An annotated blink is found if one reported blink contains its centre, and no other's."""
    annotated_blinks = unseen.get_blinks(video)
    centers = np.mean(annotated_blinks, axis=1)
    detected_count = 0
    for blink in eye.blinks:
        detected_count += int(
            ((blink.first_frame <= centers) & (centers <= blink.last_frame)).sum() == 1
        )
    yield Row("blinks found", detected_count, len(annotated_blinks))
    yield Row("other blinks", len(eye.blinks) - detected_count, len(eye.blinks))
    is_measured = np.isfinite(eye.diameter_px)
    yield Row("frames measured, %", 100 * is_measured.mean(), len(is_measured))
    scales = (eye.diameter_mm / eye.diameter_px)[is_measured]
    yield Row("range of the scale, %", 100 * np.ptp(scales) / scales.mean(), len(scales))

    is_near_blink, is_closed = np.zeros((2, len(eye.time)), bool)
    for first, last in annotated_blinks:
        start, end = eye.time[first] - _BLINK_MARGIN_SECONDS, eye.time[last] + _BLINK_MARGIN_SECONDS
        is_near_blink |= (eye.time >= start) & (eye.time <= end)
        is_closed[first : last + 1] = True
    tracker_pupils = unseen.read_steady_tracker_pupils(video)
    frames = [number for number in tracker_pupils if not is_closed[number]]
    x, y, semi_major, _ = np.transpose([tracker_pupils[number] for number in frames])
    is_close = np.hypot(eye.x[frames] - x, eye.y[frames] - y) <= _MAX_CENTER_DISTANCE_PX
    yield Row("steady frames with the centre within 2 px, %", 100 * is_close.mean(), len(frames))
    excess = eye.diameter_mm[frames] - 2 * semi_major * scales.mean()
    median_excess = float(np.nanmedian(excess))
    yield Row("median excess of the diameter, mm", median_excess, int(np.isfinite(excess).sum()))
    deviations = np.abs(excess - median_excess)[is_near_blink[frames] & np.isfinite(excess)]
    yield Row("near a blink, furthest from that excess, mm", deviations.max(), len(deviations))


def _score_reflex(segmenter: Segmenter, clip: Clip) -> dict[str, float]:
    trace = _trace_frames(segmenter, clip.frames())
    response, eye = trace.measure_responses([_FLASH_SECONDS]).items[0], trace.eyes[0]
    step = 1e-4
    drops = clip.resting_mm - clip.compute_diameter(np.arange(0, clip.seconds, step))
    peak = drops.argmax()
    expected_t75_ms = 1000 * step * np.argmax(drops[peak:] < drops[peak] / 4)
    expected_velocity = np.diff(drops).max() / step
    return {
        "latency error, ms": response.latency_ms - 1000 * _LATENCY_SECONDS,
        "amplitude error, %": 100 * (response.amplitude_mm / drops[peak] - 1),
        "peak velocity error, %": 100 * (response.peak_velocity_mm_s / expected_velocity - 1),
        "T75 error, ms": response.t75_ms - expected_t75_ms,
        "mean error of the diameter, mm": np.nanmean(
            eye.diameter_mm - clip.compute_diameter(eye.time)
        ),
    }


_PARTS: dict[str, Callable[[Segmenter], Iterator[Row]]] = {
    "headset": measure_headset,
    "distance": measure_distance,
    "close-up": measure_close_ups,
    "reflex": measure_reflexes,
}


@click.command(help=__doc__)
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--model", help="An ONNX file or a training run.  [default: compact]")
def main(parts: tuple[str, ...], model: str | None) -> None:
    segmenter = Segmenter(model, threads=1)
    for part in parts or _PARTS:
        click.echo(f"\n## {part}\n\n{format_rows(_PARTS[part](segmenter))}")
