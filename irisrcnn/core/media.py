"""Classifying a file as a still image or a sequence of frames."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from irisrcnn.core.errors import IrisError
from irisrcnn.core.image_files import (
    ImageTooLargeError,
    get_image_suffixes,
    is_motion_jpeg,
    list_pages,
    open_image,
)
from irisrcnn.core.video_files import get_video_suffixes, open_video

MediaKind = Literal["image", "sequence"]


def detect_media_kind(source: Path | BinaryIO) -> MediaKind | None:
    """Classify a path or a seekable binary file by its content.

    Returns:
        "image" for `read_image`; "sequence" (a video, a stack or an animation) for `read_frames`;
        or None for any other or unreadable file. Either reader may still find damage.
    """
    with suppress(OSError):
        if isinstance(source, Path) and not source.is_file():  # a pipe would block
            return None
    kind: MediaKind | None = None
    try:
        with open_image(source) as image:
            kind = "image"
            page_count = 2 if is_motion_jpeg(image) else len(list_pages(image))
            if page_count == 0:  # a camera's raw file, of which Pillow reads only the thumbnail
                return None
            return "sequence" if page_count > 1 else "image"
    except IrisError as error:
        if kind or isinstance(error, ImageTooLargeError):
            return "image"
    try:
        with open_video(source):
            return "sequence"
    except IrisError as error:
        return "sequence" if isinstance(error, ImageTooLargeError) else None


def get_media_kind_by_suffix(path: Path) -> MediaKind | None:
    """Classify `path` by its extension.

    If `detect_media_kind` returns None for a file that has a kind here, the file is damaged.
    """
    suffix = path.suffix.lower()
    if suffix in get_image_suffixes():
        return "image"
    return "sequence" if suffix in get_video_suffixes() else None
