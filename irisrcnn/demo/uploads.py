"""An uploaded file, which is read from memory."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from pathlib import Path

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import read_image
from irisrcnn.core.media import detect_media_kind, get_media_kind_by_suffix
from irisrcnn.core.video import Frame, list_frame_numbers, read_frames


@dataclass(frozen=True)
class Upload:
    """The bytes of an image or a video. `name` is from the browser, and never used as a path."""

    name: str
    content: bytes = field(repr=False)

    @cached_property
    def is_video(self) -> bool:
        """Whether the content is a sequence of frames. For damaged content, the suffix decides."""
        kind = detect_media_kind(self._open_stream()) or get_media_kind_by_suffix(Path(self.name))
        return kind == "sequence"

    def read_image(self) -> np.ndarray:
        """Decode a still image to uint8, H x W or H x W x 3 (RGB)."""
        return read_image(self._open_stream())

    def read_frames(self) -> Iterator[Frame]:
        """Decode the frames of a video, lazily."""
        return read_frames(self._open_stream())

    def count_frames(self) -> int | None:
        """Count a video's frames without decoding them. Return None if it is too damaged."""
        with suppress(IrisError):
            return len(list_frame_numbers(self._open_stream()))
        return None

    def _open_stream(self) -> BytesIO:
        stream = BytesIO(self.content)
        stream.name = self.name
        return stream
