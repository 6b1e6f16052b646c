"""The `pupillometry` command."""

import logging
import math
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from irisrcnn.cli.common import DIRECTORY, FILE, device_option, model_option, workers_option
from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_file, hash_name
from irisrcnn.core.guard import OverwriteGuard
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.text import format_count
from irisrcnn.core.video import DamagedFramesError, defer_error, read_frames
from irisrcnn.inference.network import Network, OnnxNetwork
from irisrcnn.inference.video import segment_frames
from irisrcnn.pupillometry.blinks import LOST
from irisrcnn.pupillometry.events import Event, read_events
from irisrcnn.pupillometry.options import IRIS_MM, LOWPASS_HZ, MAX_GAP, TraceOptions
from irisrcnn.pupillometry.recordings import Recording
from irisrcnn.pupillometry.responses import Responses
from irisrcnn.pupillometry.results import EyeTrace, PupilTrace, require_real_times
from irisrcnn.pupillometry.saving import Provenance, save_trace
from irisrcnn.pupillometry.timestamps import FrameClock
from irisrcnn.pupillometry.trace import TraceRecorder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _RunSettings:
    """What all recordings of one command share."""

    output_directory: Path
    options: TraceOptions
    network: Network
    model: str | None
    worker_count: int
    max_frames: int | None


@click.command()
@click.argument("videos", metavar="VIDEO...", nargs=-1, required=True)
@click.option("-o", "--output", type=DIRECTORY, required=True, help="The results' directory.")
@click.option("--iris-mm", type=float, help=f"The iris's diameter.  [default: {IRIS_MM}]")
@click.option("--mm-per-px", type=float, help="A fixed scale, in place of the iris.")
@click.option(
    "--timestamps", type=FILE, multiple=True, help=".npy, .time or CSV; once for each VIDEO."
)
@click.option("--fps", type=float, help="The true frame rate, in place of the file's times.")
@click.option(
    "--events",
    type=FILE,
    multiple=True,
    help="A CSV or events.tsv of stimulus onsets; once, or once for each VIDEO.",
)
@click.option(
    "--lowpass-hz", default=LOWPASS_HZ, show_default=True, help="clean_mm's cutoff; 0 for none."
)
@click.option(
    "--max-gap", default=MAX_GAP, show_default=True, help="Seconds that clean_mm interpolates."
)
@click.option(
    "--side",
    type=click.Choice(("left", "right")),
    help="The subject's eye to trace in a face, or the side of a single eye.",
)
@click.option("--max-frames", type=click.IntRange(1), help="Stop a video or camera after so many.")
@model_option
@device_option
@workers_option
def pupillometry(
    videos: tuple[str, ...],
    output: Path,
    timestamps: tuple[Path, ...],
    fps: float | None,
    events: tuple[Path, ...],
    max_frames: int | None,
    model: str | None,
    device: str,
    workers: int,
    **trace_options: Any,
) -> None:
    """Trace pupils and blinks in videos, stacks, directories of frames or a camera (camera:0).

    Writes STEM.pupil.csv, STEM.blinks.csv, a plot and a summary, and with --events also
    STEM.responses.csv. Ctrl-C keeps what is done, and no run replaces a file that you have edited.
    """
    import cv2

    if timestamps and (fps is not None or len(timestamps) != len(videos)):
        raise click.UsageError("give --timestamps once for each VIDEO, in order, and no --fps")
    if len(events) not in (0, 1, len(videos)):
        raise click.UsageError("give --events once, or once for each VIDEO, in order")
    # Every option is validated before any work.
    options = TraceOptions(**trace_options)
    FrameClock(fps=fps)
    event_lists = [read_events(path) for path in events] or [[]]
    recordings = [
        Recording.from_argument(video, timestamps[index] if timestamps else None, fps)
        for index, video in enumerate(videos)
    ]
    if sum(recording.is_still_image for recording in recordings) > 1:
        raise click.UsageError("each image would be a recording; name the directory instead")
    cv2.setNumThreads(1)
    network = OnnxNetwork(model, device, threads=1)
    run = _RunSettings(output, options, network, model, workers, max_frames)
    with OverwriteGuard(output):
        pass  # fails now if the directory is not writable
    has_failed = False
    for index, recording in enumerate(recordings):
        try:
            _trace_recording(recording, event_lists[index % len(event_lists)], run)
        except IrisError as error:
            logger.error("Error: %s", error)
            has_failed = True
        except FileNotFoundError as error:
            logger.error("Error: %s: no such file", error.filename)
            has_failed = True
    if has_failed:
        raise SystemExit(1)


def _trace_recording(recording: Recording, events: list[Event], run: _RunSettings) -> None:
    """Trace and save one recording. An error that stops it is raised after the save."""
    fingerprint, preferred_stem = recording.compute_fingerprint(), recording.stem
    clock, frame_count = recording.create_clock()
    settings = _collect_settings(recording, events, run)
    recorder = TraceRecorder(options=run.options, clock=clock)
    errors: list[BaseException] = []
    frames = defer_error(read_frames(recording.source, run.max_frames), errors)
    total = min(filter(None, (frame_count, run.max_frames)), default=None)
    try:
        for result in create_progress_bar(
            segment_frames(run.network, frames, run.worker_count), "frame", total
        ):
            recorder.add(result)
            if events:
                require_real_times(recorder.is_time_nominal)
    except KeyboardInterrupt as interrupt:
        # Ctrl-C is the normal end of a camera's recording.
        if isinstance(recording.source, Path):
            errors.append(interrupt)
    if len(recorder):
        with _defer_interrupt():
            damage = [error for error in errors if isinstance(error, DamagedFramesError)]
            trace = recorder.build_trace(damage[0].frame_numbers if damage else ())
            responses = trace.measure_responses(events) if events else None
            summary = _summarize_trace(recording, trace, responses, len(errors) == len(damage))
            provenance = Provenance(source=fingerprint, frames=len(recorder), settings=settings)
            directory = run.output_directory
            stem = save_trace(directory, preferred_stem, provenance, trace, summary, responses)
            _print_summary(trace, summary, directory / f"{stem}.pupil.csv")
            if responses is not None:
                _print_responses(responses, directory / f"{stem}.responses.csv")
            if stem != preferred_stem:
                reason = "is edited, longer, or of another recording or other options"
                logger.warning("%s.* %s, so it stays", preferred_stem, reason)
    if errors:
        raise errors[-1]


def _collect_settings(recording: Recording, events: list[Event], run: _RunSettings) -> dict:
    """Return the options that differ from their defaults. A rerun without them keeps both sets."""
    settings = asdict(run.options) | {"fps": recording.fps, "model": run.model}
    settings["timestamps"] = hash_file(recording.timestamps) if recording.timestamps else None
    settings["events"] = hash_name(ascii(events)) if events else None
    defaults = asdict(TraceOptions())
    return {name: value for name, value in settings.items() if value != defaults.get(name)}


@contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Delay Ctrl-C until the block ends, so that it cannot lose the whole recording's results."""
    signals: list[int] = []
    previous_handler = signal.signal(signal.SIGINT, lambda number, _: signals.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if signals:
        raise KeyboardInterrupt


def _summarize_trace(
    recording: Recording, trace: PupilTrace, responses: Responses | None, is_complete: bool
) -> dict:
    """Return the content of STEM.pupil.json."""
    summary = {
        "source": recording.name,
        "time_source": recording.describe_time_source(trace.is_time_nominal),
        "frames": len(trace.eyes[0].time),
        "complete": is_complete,
        "damaged_frames": trace.damaged_frames,
        "repaired_timestamps": trace.repaired_timestamps,
        "options": asdict(trace.options),
        "eyes": [eye.summary for eye in trace.eyes],
    }
    if responses is not None:
        summary["onset_offset"] = responses.onset_offset
        summary["incomplete_responses"] = [
            {"event": response.event, "eye": response.eye, "why_missing": response.why_missing}
            for response in responses.items
            if response.why_missing
        ]
    return summary


def _print_summary(trace: PupilTrace, summary: dict, path: Path) -> None:
    frames = format_count(summary["frames"], "frame")
    if not summary["complete"]:
        frames += ", cut short,"
    click.echo(click.format_filename(f"{summary['source']}: {frames} in {path}"))
    for eye in trace.eyes:
        click.echo(f"  {_describe_eye(eye)}")
    if trace.repaired_timestamps:
        repaired = format_count(trace.repaired_timestamps, "equal or backward timestamp")
        click.echo(f"  repaired {repaired} by interpolation")
    if trace.is_time_nominal:
        logger.warning("%s has no times, so they are assumed; give --fps", summary["source"])


def _describe_eye(eye: EyeTrace) -> str:
    if (eye.state == LOST).all():
        return f"no {eye.side} eye was found" if eye.side else "no eye was found"
    summary = eye.summary
    parts = [f"{summary['valid_share']:.0%} measured", format_count(len(eye.blinks), "blink")]
    if summary["blinks_per_minute"]:
        parts[-1] += f" ({summary['blinks_per_minute']:.1f} a minute)"
    if summary["median_px"]:
        millimetres = f"{summary['median_mm']:.2f} mm = " if summary["median_mm"] else ""
        parts.append(f"median diameter {millimetres}{summary['median_px']:.1f} px")
        note = f"scale: {eye.scale_source}"
    else:
        note = "its pupil is too faint, small or covered, and needs a closer view or infrared light"
    if eye.discordant_count:
        frames = format_count(eye.discordant_count, "frame")
        note += f"; {frames} withheld, as the two pupils disagree (--side traces one eye alone)"
    name = f"eye {eye.id} ({eye.side})" if eye.side else f"eye {eye.id}"
    return f"{name}: {', '.join(parts)}; {note}"


def _print_responses(responses: Responses, path: Path) -> None:
    epoch_count = sum(math.isfinite(response.baseline_mm) for response in responses.items)
    reflex_count = sum(math.isfinite(response.latency_ms) for response in responses.items)
    total = format_count(len(responses.items), "response")
    summary = f"{epoch_count} of {total} measured, {reflex_count} with a light reflex"
    click.echo(click.format_filename(f"  {summary}, in {path}"))
    if responses.onset_offset:
        click.echo(f"  onsets are counted from the first frame, at {responses.onset_offset:.3f} s")
    reasons = Counter(response.why_missing for response in responses.items if response.why_missing)
    for reason, count in reasons.most_common():
        click.echo(f"  {format_count(count, 'row')} with empty cells: {reason}")
