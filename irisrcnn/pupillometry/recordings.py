"""A recording that the command reads: a video, a stack, a directory of frames or a camera."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_name
from irisrcnn.core.frame_directories import list_frame_files
from irisrcnn.core.media import detect_media_kind
from irisrcnn.core.video import list_frame_numbers, make_camera_name, parse_camera_number
from irisrcnn.pupillometry.timestamps import FrameClock

ASSUMED_TIMES = "assumed"
SOURCE_TIMES = "the source's own"


@dataclass(frozen=True)
class Recording:
    """A `source`, which is a path or a camera index. `timestamps` or `fps` replace its times."""

    source: Path | int
    timestamps: Path | None = None
    fps: float | None = None

    @classmethod
    def from_argument(cls, argument: str, timestamps: Path | None, fps: float | None) -> Self:
        """Parse a command-line `argument`: a path, or a camera such as "camera:0"."""
        number = parse_camera_number(argument)
        if number is None:
            path = Path(os.path.normpath(Path(argument).expanduser().absolute()))
            return cls(path, timestamps, fps)
        if timestamps or fps:
            raise IrisError(f"{argument}: a camera takes neither --timestamps nor --fps")
        return cls(number)

    @property
    def name(self) -> str:
        """The path, or "camera:0"."""
        return f"camera:{self.source}" if isinstance(self.source, int) else str(self.source)

    @property
    def stem(self) -> str:
        """The preferred stem of the result files."""
        if isinstance(self.source, int):
            return make_camera_name(self.source)
        return self.source.name if self.source.is_dir() else self.source.stem

    @property
    def is_still_image(self) -> bool:
        """Whether the source is a single image."""
        return isinstance(self.source, Path) and detect_media_kind(self.source) == "image"

    def compute_fingerprint(self) -> str:
        """Hash the path, size and modification time. For a camera, hash its index and the time."""
        if isinstance(self.source, int):
            return hash_name(f"{self.source} {time.time_ns()}")
        paths = list_frame_files(self.source).values() if self.source.is_dir() else [self.source]
        signatures = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]
        return hash_name(f"{self.source.resolve()} {signatures}")

    def create_clock(self) -> tuple[FrameClock, int | None]:
        """Return the clock and, except for a camera, the frame count.

        Raises:
            IrisError: The timestamps are unreadable, or their count differs from the frames'.
        """
        clock = FrameClock(self.timestamps, self.fps)
        if isinstance(self.source, int):
            return clock, None
        if clock.timestamps is None:
            return clock, len(list_frame_numbers(self.source))
        frame_numbers = list_frame_numbers(self.source, len(clock.timestamps))
        clock.match_frames(frame_numbers)
        return clock, len(frame_numbers)

    def describe_time_source(self, is_time_nominal: bool) -> str:
        """Return the `time_source` of STEM.pupil.json."""
        if self.timestamps:
            return str(self.timestamps)
        if self.fps:
            return f"{self.fps:g} frames a second, as given"
        return ASSUMED_TIMES if is_time_nominal else SOURCE_TIMES
