"""Opening a video file with FFmpeg, without access to other files or the network."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast
from uuid import UUID

from irisrcnn.core.errors import IrisError
from irisrcnn.core.image_files import MAX_PIXELS, ImageTooLargeError, get_source_name

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

# The remedy that ends the error messages about a damaged video.
ADVICE = "copy or export it again"
_ASF_FILE_PROPERTIES_ID = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"


@cache
def get_video_suffixes() -> frozenset[str]:
    """Return the usual extensions of videos, as ".mp4". Files with others are readable too."""
    import av

    muxers = [
        "asf",
        "avi",
        "flv",
        "h264",
        "hevc",
        "m4v",
        "matroska",
        "mjpeg",
        "mov",
        "mp4",
        "mpeg",
        "mpegts",
        "webm",
    ]
    suffixes = {f".{ext}" for name in muxers for ext in av.ContainerFormat(name, "w").extensions}
    return frozenset(suffixes - {".wma", ".ts"})  # audio, and often TypeScript


@contextmanager
def open_video(
    source: Path | BinaryIO, demuxer: str | None = None
) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Yield the container of a path or a seekable binary file, and its first video stream.

    `demuxer` overrides format detection. FFmpeg errors, also inside the block, become IrisError.
    """
    import av  # takes 0.1 s, which reading images does not need

    name = get_source_name(source)
    # Without protocols, a playlist reaches neither other files nor the network.
    options = {"protocol_whitelist": "none"}
    try:
        with (
            _open_cursor(source) as file,
            av.open(file, "r", format=demuxer, container_options=options) as container,
        ):
            streams = [stream for stream in container.streams.video if _is_video_stream(stream)]
            if not streams or (demuxer is None and _is_misdetected(container, source)):
                raise IrisError(f"{name}: holds no readable video; {ADVICE}")
            codec = streams[0].codec_context
            if codec.width * codec.height > MAX_PIXELS:
                raise ImageTooLargeError(
                    f"{name}: frames are over {MAX_PIXELS // 10**6} megapixels"
                )
            yield container, streams[0]
    except (av.FFmpegError, OSError) as error:
        raise IrisError(f"{name}: unreadable video ({error.strerror}); {ADVICE}") from None


def is_truncated(source: Path | BinaryIO, demuxer: str) -> bool:
    """Check the declared size of the containers whose truncation FFmpeg does not report."""
    size_readers = {
        "asf": _read_asf_size,
        "matroska,webm": _read_matroska_size,
        "ogg": _read_ogg_size,
    }
    if demuxer not in size_readers:
        return False
    with _open_cursor(source) as file:
        return size_readers[demuxer](file) > file.seek(0, os.SEEK_END)


class _FileCursor:
    """A reader with its own position, so that several containers can share one file object.

    It has no `name`: given one, FFmpeg reads x.txt as a video and x%d.png as a file pattern.
    """

    def __init__(self, file: BinaryIO):
        self._file, self._position = file, 0

    def read(self, size: int) -> bytes:
        self._file.seek(self._position)
        content = self._file.read(size)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return self._position


@contextmanager
def _open_cursor(source: Path | BinaryIO) -> Iterator[BinaryIO]:
    with nullcontext(source) if hasattr(source, "read") else source.open("rb") as file:
        yield cast(BinaryIO, _FileCursor(cast(BinaryIO, file)))


def _read_asf_size(file: BinaryIO) -> int:
    """Return the size in bytes from the File Properties object, or 0 for a broadcast stream."""
    properties = file.read(2**20).partition(_ASF_FILE_PROPERTIES_ID)[2]
    is_broadcast = int.from_bytes(properties[72:73]) & 1
    return 0 if is_broadcast else int.from_bytes(properties[24:32], "little")


def _read_matroska_size(file: BinaryIO) -> int:
    """Return the byte offset at which the Segment element ends, or 0 if that is unknown."""
    prefix, segment_id, rest = file.read(1024).partition(_MATROSKA_SEGMENT_ID)
    # The length field's leading zeros give its width. All ones mean unknown, as in a live stream.
    width = 9 - int.from_bytes(rest[:1]).bit_length()
    unknown_length = 2 ** (7 * width) - 1
    length = int.from_bytes(rest[:width]) & unknown_length
    if not segment_id or length == unknown_length:
        return 0
    return len(prefix + segment_id) + width + length


def _read_ogg_size(file: BinaryIO) -> int:
    """Return the sum of the declared page sizes in bytes.

    Each 27-byte page header ends in a segment count, and the segment lengths follow it.
    """
    size = 0
    while (header := file.read(27))[:4] == b"OggS":
        segment_count = header[-1]
        size = file.seek(size + 27 + segment_count + sum(file.read(segment_count)))
    return size


def _is_video_stream(stream: "VideoStream") -> bool:
    is_cover = stream.disposition & type(stream.disposition).attached_pic
    return stream.codec_context is not None and stream.codec_context.width > 0 and not is_cover


def _is_misdetected(container: "InputContainer", source: Path | BinaryIO) -> bool:
    """Whether FFmpeg has opened a still image, an archive or a document as a video."""
    # Pillow reads still images. Of a HEIC that it refuses, FFmpeg would return one tile.
    brands = container.metadata.get("compatible_brands", "")
    if container.format.name.endswith("_pipe") or "mif1" in brands:
        return True
    # FFmpeg finds streams inside archives too, and consecutive JPEGs in any kind of document.
    with _open_cursor(source) as file:
        header = file.read(262)
    if header.startswith(b"PK\3\4") or header.endswith(b"ustar"):
        return True
    suffix = Path(get_source_name(source)).suffix.lower()
    return container.format.name == "mjpeg" and suffix not in get_video_suffixes()
