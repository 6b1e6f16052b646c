"""Reading frames from videos, stacks, directories and cameras, and writing overlay videos."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import replace_atomically
from irisrcnn.core.frame_directories import list_frame_files, read_frame_directory
from irisrcnn.core.image_files import (
    ONLY_THUMBNAIL,
    ImageTooLargeError,
    get_source_name,
    is_motion_jpeg,
    list_pages,
    open_image,
)
from irisrcnn.core.images import decode_page
from irisrcnn.core.levels import SCALE_SAMPLES, estimate_white_level, to_8_bit
from irisrcnn.core.resampling import resize_image
from irisrcnn.core.video_decoding import decode_video
from irisrcnn.core.video_files import open_video
from irisrcnn.core.video_frames import DamagedFrame, Frame, skip_damaged_frames
from irisrcnn.core.video_frames import DamagedFramesError as DamagedFramesError
from irisrcnn.core.video_times import NOMINAL_RATE

# Seconds per timestamp unit in written videos.
_TIME_BASE = Fraction(1, 30000)


def read_frames(source: Path | BinaryIO | int, max_frames: int | None = None) -> Iterator[Frame]:
    """Yield the frames of `source` as a player displays them.

    Args:
        source: A video, an image stack, an animation, a directory of frames or a camera index.
            A file may be given as a seekable binary file object.
        max_frames: Stop after this many frames, damaged ones included.

    Raises:
        DamagedFramesError: After the last good frame, if damaged frames were skipped.
        IrisError: If `source` is unreadable, or after the last good frame of a truncated file.
    """
    if isinstance(source, int):
        return skip_damaged_frames(islice(_read_camera(source), max_frames), f"camera {source}")
    if isinstance(source, Path) and source.is_dir():
        frames = read_frame_directory(source)
    else:
        frames = _read_file(source)
    return skip_damaged_frames(islice(frames, max_frames), get_source_name(source))


def list_frame_numbers(source: Path | BinaryIO, expected_count: int | None = None) -> list[int]:
    """List the frame numbers of a file or directory, damaged frames included, without decoding.

    A video's packets are counted, unless its header states `expected_count` frames.
    """
    if isinstance(source, Path) and source.is_dir():
        return list(list_frame_files(source))
    is_stack, demuxer = _detect_file_format(source)
    if is_stack:
        with open_image(source) as image:
            return list(range(len(list_pages(image))))
    import av

    with open_video(source, demuxer) as (container, stream):
        if expected_count and stream.frames == expected_count:
            return list(range(expected_count))
        frame_count = 0
        with suppress(av.FFmpegError):  # read_frames reports the truncation
            for packet in container.demux(stream):
                frame_count += packet.size > 0 and not packet.is_discard
        return list(range(frame_count))


def defer_error(frames: Iterator[Frame], errors: list[BaseException]) -> Iterator[Frame]:
    """Yield `frames`, appending their IrisError to `errors` so that queued frames still finish."""
    try:
        yield from frames
    except IrisError as error:
        errors.append(error)


def parse_camera_number(argument: str) -> int | None:
    """Return 0 for the `argument` "camera:0", and None for a path."""
    number = argument.removeprefix("camera:")
    if number == argument or os.path.lexists(argument):
        return None
    if not number.isdecimal():
        raise IrisError(f"{argument}: a camera has a number, as in camera:0")
    return int(number)


def make_camera_name(number: int) -> str:
    """Return the file stem for a recording from camera `number` that starts now."""
    return f"camera{number}-{time.strftime('%Y%m%d-%H%M%S')}"


def _read_camera(index: int) -> Iterator[Frame]:
    camera = cv2.VideoCapture(index)
    try:
        if not camera.isOpened():
            raise IrisError(f"camera {index}: cannot open it; is it connected, permitted and free?")
        start_time = None
        for number in count():
            is_delivered, image = camera.read()
            if not is_delivered:
                raise IrisError(f"camera {index}: stopped after {number} frames; check its cable")
            now = time.monotonic()
            start_time = start_time or now
            yield Frame(number, now - start_time, cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
    finally:
        camera.release()


def _detect_file_format(source: Path | BinaryIO) -> tuple[bool, str | None]:
    """Return whether Pillow reads `source` as a stack, and otherwise any demuxer to force."""
    try:
        with open_image(source) as image:
            return (False, "mjpeg") if is_motion_jpeg(image) else (True, None)
    except ImageTooLargeError:
        raise
    except IrisError:
        return False, None


def _read_file(source: Path | BinaryIO) -> Iterator[Frame | DamagedFrame]:
    is_stack, demuxer = _detect_file_format(source)
    yield from _read_stack(source) if is_stack else decode_video(source, demuxer)


def _read_stack(source: Path | BinaryIO) -> Iterator[Frame]:
    with open_image(source) as image:

        def read_page(page: int) -> np.ndarray:
            image.seek(page)
            return decode_page(image, source)

        page_numbers = list_pages(image)
        if not page_numbers:
            raise IrisError(ONLY_THUMBNAIL)
        max_level, seconds = None, 0.0
        for number, page in enumerate(page_numbers):
            pixels = read_page(page)
            duration_ms = image.info.get("duration")
            if max_level is None and pixels.dtype != np.uint8:
                sampled_pages = page_numbers[:: math.ceil(len(page_numbers) / SCALE_SAMPLES)]
                max_level = max(estimate_white_level(read_page(sample)) for sample in sampled_pages)
            yield Frame(number, seconds, to_8_bit(pixels, max_level), not duration_ms)
            seconds += (duration_ms or 1000 / NOMINAL_RATE) / 1000


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield `write_frame(rgb, seconds)`. The file is H.264 in MP4, which browsers can play."""
    import av
    from av.video.reformatter import ColorRange, Colorspace

    with (
        replace_atomically(path) as partial_path,
        av.open(str(partial_path.absolute()), "w", format="mp4") as container,
    ):
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast", "crf": "23"})
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base = "yuv420p", _TIME_BASE
        # Tagged as BT.709: players guess an untagged video's colour space from its size.
        codec.colorspace = codec.color_primaries = codec.color_trc = 1
        codec.color_range = ColorRange.MPEG
        last_pts = -1

        def write_frame(image: np.ndarray, seconds: float) -> None:
            nonlocal last_pts
            if last_pts < 0:
                # The chroma planes have half the resolution, so both sides must be even.
                codec.height, codec.width = (side + side % 2 for side in image.shape[:2])
            frame = av.VideoFrame.from_ndarray(
                resize_image(image, (codec.width, codec.height)), "rgb24"
            )
            frame = frame.reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            last_pts = max(round(seconds / _TIME_BASE), last_pts + 1)
            frame.pts, frame.time_base = last_pts, _TIME_BASE
            container.mux(stream.encode(frame))

        yield write_frame
        if last_pts >= 0:
            container.mux(stream.encode())
