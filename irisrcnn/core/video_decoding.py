"""Decoding a video file into frames, as a player displays them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.image_files import MAX_PIXELS, TOO_LARGE, ImageTooLargeError, get_source_name
from irisrcnn.core.levels import SCALE_SAMPLES, estimate_white_level, to_8_bit
from irisrcnn.core.resampling import resize_image
from irisrcnn.core.video_files import ADVICE, is_truncated, open_video
from irisrcnn.core.video_frames import DamagedFrame, Frame
from irisrcnn.core.video_times import NOMINAL_RATE, normalize_timestamps

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

# A frame's timestamp in seconds, if it has one, and the frame, or None if it is damaged.
type _TimedFrame = tuple[float | None, VideoFrame | None]

# These formats state no length, so truncation shows as bytes after the last complete frame.
_UNSIZED_FORMATS = ("mpjpeg", "yuv4mpegpipe")
# In those formats, this many bytes after the last frame count as a separator, not as truncation.
_MAX_SEPARATOR_BYTES = 80
# MPEG-TS packet sizes in bytes. The size of a complete file is a multiple of one of them.
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
_JPEG_END_MARKER = b"\xff\xd9"


def decode_video(source: Path | BinaryIO, demuxer: str | None) -> Iterator[Frame | DamagedFrame]:
    """Yield every frame of a video. `demuxer` overrides FFmpeg's format detection.

    Raises:
        IrisError: After the last frame of a truncated file.
    """
    name = get_source_name(source)
    with open_video(source, demuxer) as (container, stream):
        decoder = _Decoder(container, stream)
        timed_frames = _drop_dependent_frames(decoder.decode_frames())
        is_reordered = stream.codec_context.has_b_frames
        is_time_nominal = container.duration is None
        frame_count, max_level, matrix = 0, None, None
        for seconds, frame in normalize_timestamps(timed_frames, decoder.interval, is_reordered):
            number = frame_count
            frame_count += 1
            if frame is None:
                yield DamagedFrame(number, "it cannot be decoded")
                continue
            width = max(1, round(frame.width * (stream.sample_aspect_ratio or 1)))
            if max(width, frame.width) * frame.height > MAX_PIXELS:
                raise ImageTooLargeError(f"{name}: frame {number} is {TOO_LARGE}")
            pixels = _convert_to_array(frame)
            if max_level is None and pixels.dtype != np.uint8:
                max_level = max(
                    map(estimate_white_level, _sample_frames(source, demuxer)), default=None
                )
            matrix = matrix or _get_display_matrix(frame)
            pixels = resize_image(to_8_bit(pixels, max_level), (width, frame.height))
            yield Frame(number, seconds, _apply_display_matrix(pixels, *matrix), is_time_nominal)
        if (
            frame_count == 0
            or not decoder.is_complete
            or is_truncated(source, container.format.name)
        ):
            raise IrisError(f"{name}: truncated or damaged after {frame_count} frames; {ADVICE}")


class _Decoder:
    """Decodes one stream. It never raises, so frames in a reorder buffer are still delivered.

    Attributes:
        interval: The nominal seconds between frames.
        is_complete: After decoding, whether the file was as long as its container states.
    """

    def __init__(self, container: "InputContainer", stream: "VideoStream"):
        from av.format import Flags

        self._container, self._stream = container, stream
        flags = Flags(container.format.flags)
        self._is_raw = Flags.no_timestamps in flags
        # For the other formats, FFmpeg estimates the duration from the data that is present.
        # ASF frames have no duration to compare with it.
        is_asf = container.format.name == "asf"
        self._has_duration = not (self._is_raw or Flags.ts_discont in flags or is_asf)
        # A raw stream's average rate is FFmpeg's default; guessed_rate is what it declares.
        rate = (not self._is_raw and stream.average_rate) or stream.guessed_rate or NOMINAL_RATE
        self.interval = 1 / float(rate)
        self.is_complete = False
        self._is_jpeg = stream.codec_context.name == "mjpeg"
        if self._is_jpeg:
            # Otherwise, the decoder completes a short JPEG with an earlier frame's pixels.
            stream.codec_context.options = {"err_detect": "explode"}

    def decode_frames(self) -> Iterator[_TimedFrame]:
        """Yield the frames in display order."""
        import av

        # Timestamps of packets that failed, until the frames that precede them are yielded.
        failed_times: list[float | None] = []
        for packet in self._demux_packets():
            try:
                frames = self._decode_packet(packet)
            except (av.FFmpegError, EOFError):
                frames = []
                if packet.size:
                    failed_times.append(self._get_packet_time(packet))
            for frame in frames:
                seconds = None if self._is_raw else frame.time
                while failed_times and (seconds is None or (failed_times[0] or 0) <= seconds):
                    yield failed_times.pop(0), None
                yield seconds, None if frame.is_corrupt else frame
        for seconds in failed_times:
            yield seconds, None

    def _decode_packet(self, packet: "Packet") -> list["VideoFrame"]:
        is_raw_jpeg = self._container.format.name in ("mjpeg", "mpjpeg")
        if is_raw_jpeg and packet.size and _JPEG_END_MARKER not in bytes(packet):
            raise EOFError
        return self._stream.decode(packet)

    def _get_packet_time(self, packet: "Packet") -> float | None:
        if self._is_raw or packet.pts is None or not packet.time_base:
            return None
        return float(packet.pts * packet.time_base)

    def _demux_packets(self) -> Iterator["Packet"]:
        """Yield the video packets, and set `is_complete` at the end."""
        import av

        packet_count, end_time, end_offset, is_cut = 0, 0.0, 0, False
        with suppress(av.FFmpegError):
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    packet_end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    end_time = max(end_time, float(packet_end))
                if packet.size:
                    is_cut = packet.is_corrupt
                # An empty packet with a timestamp repeats the previous frame.
                is_repeat = not packet.size and packet.pts is not None
                if packet.stream is self._stream and not is_repeat:
                    packet_count += packet.size > 0
                    end_offset = max(end_offset, (packet.pos or 0) + packet.size)
                    yield packet
            self.is_complete = not is_cut and self._is_at_end(packet_count, end_time)
        if self._container.format.name in _UNSIZED_FORMATS:
            self.is_complete = (self._container.size or 0) - end_offset <= _MAX_SEPARATOR_BYTES

    def _is_at_end(self, packet_count: int, end_time: float) -> bool:
        """Whether `packet_count` packets, ending at `end_time` seconds, are the complete file."""
        container, frame_count = self._container, self._stream.frames
        if container.format.name == "mpegts":
            return any((container.size or 0) % size == 0 for size in _TRANSPORT_PACKET_SIZES)
        duration = (container.duration or 0) / 1e6 if self._has_duration else 0
        if container.format.name == "avi":
            # FFmpeg scales a truncated AVI's duration to fit, and counts its dropped frames.
            duration = frame_count * self.interval
        return 0 < frame_count <= packet_count or end_time >= duration - 2.5 * self.interval


def _drop_dependent_frames(timed_frames: Iterable[_TimedFrame]) -> Iterator[_TimedFrame]:
    """Replace by None the frames that may be predicted from a damaged one.

    These are the B-frames just before it, and all frames up to the next key frame.
    """
    from av.video.frame import PictureType

    b_frames: list[_TimedFrame] = []
    is_damaged = False
    for seconds, frame in timed_frames:
        if frame is not None and frame.pict_type == PictureType.B:
            b_frames.append((seconds, frame))
            continue
        is_damaged = is_damaged or frame is None
        for b_seconds, b_frame in b_frames:
            yield b_seconds, None if is_damaged else b_frame
        b_frames.clear()
        if frame is not None and frame.key_frame:
            is_damaged = False
        yield seconds, None if is_damaged else frame
    for b_seconds, b_frame in b_frames:
        yield b_seconds, None if is_damaged else b_frame


def _convert_to_array(frame: "VideoFrame") -> np.ndarray:
    """Return uint8 pixels, or uint16 for raw sensor data, of which fewer bits may be in use."""
    pixel_format = frame.format
    is_grey = pixel_format.name.startswith("gray")
    if pixel_format.components[0].bits >= 16 and (is_grey or pixel_format.is_rgb):
        return frame.to_ndarray(format="gray16le" if is_grey else "rgb48le")
    return frame.to_ndarray(format="gray" if is_grey else "rgb24")


def _sample_frames(source: Path | BinaryIO, demuxer: str | None) -> Iterator[np.ndarray]:
    """Yield the first frames, then evenly spaced ones if the video is seekable."""
    import av

    with open_video(source, demuxer) as (container, stream), suppress(av.FFmpegError):
        yield from map(_convert_to_array, islice(container.decode(stream), SCALE_SAMPLES))
        start, duration = container.start_time or 0, container.duration or 0
        for index in range(1, SCALE_SAMPLES + 1) if duration else ():
            container.seek(start + duration * index // SCALE_SAMPLES)
            yield from map(_convert_to_array, islice(container.decode(stream), 1))


def _get_display_matrix(frame: "VideoFrame") -> list[int]:
    """Return a, b, c and d, where the stored pixel (x, y) is displayed at (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return [1, 0, 0, 1]
    return np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()


def _apply_display_matrix(pixels: np.ndarray, a: int, b: int, c: int, d: int) -> np.ndarray:
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
