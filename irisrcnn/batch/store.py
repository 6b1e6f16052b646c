"""The layout of a batch's output directory, and the checksums of its files.

A file of an input is identified by a key: its path with `*` for the input's stem, as `masks/*.png`.
"""

import os
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

from filelock import BaseFileLock, FileLock

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_file, hash_name

MASKS, OVERLAYS, NORMALIZED = "masks", "overlays", "normalized"
LABELS, COCO_FRAMES = "labels", "coco_frames"
OSIRIS, USIT = "osiris", "usit"
CSV_FILE, COCO_FILE = "irises.csv", "coco.json"
RECORDS = ".irisrcnn"
# These belong to `segment` in every output directory. The others may be the user's, until a run
# claims them with a marker file.
_RESERVED_SUBDIRECTORIES = (MASKS, OVERLAYS, NORMALIZED, COCO_FRAMES)
SUBDIRECTORIES = (*_RESERVED_SUBDIRECTORIES, LABELS, OSIRIS, USIT)
# The length of the IEND chunk, which ends every PNG file.
_PNG_END_BYTES = 12
# The limit of common file systems on the length of one path component.
_MAX_NAME_BYTES = 255

# The stamp (int, see `stamp_png`) of an unedited PNG that `segment` wrote, or the hash (str) of any
# other file.
Checksum = int | str


def is_output_directory(directory: Path) -> bool:
    """Whether `directory` is a subdirectory of results, such as masks/, that `segment` wrote."""
    return directory.name in SUBDIRECTORIES and os.path.exists(_get_marker(directory))  # noqa: PTH110


def _get_marker(directory: Path) -> Path:
    """Return the path whose existence shows that `segment` owns the subdirectory `directory`."""
    records = directory.parent / RECORDS
    return (
        records
        if directory.name in _RESERVED_SUBDIRECTORIES
        else records / f"{directory.name}.ours"
    )


def get_mask_key(frame: int | None) -> str:
    """Return the key of the mask of frame number `frame`, or of a still image for None."""
    return f"{MASKS}/*{format_frame_suffix(frame)}.png"


def format_frame_suffix(frame: int | None) -> str:
    """Return what follows the stem in the names of a frame's files: "/000012", or "" for None."""
    return "" if frame is None else f"/{frame:06d}"


def expand_key(key: str, stem: str) -> str:
    """Return the POSIX path, below the output directory, of the file `key` for `stem`."""
    name = key.replace("*", stem, 1)
    parts = name.replace(os.sep, "/").split("/")
    # Records are untrusted input, so reject paths outside the output subdirectories.
    if parts[0] not in SUBDIRECTORIES or ".." in parts:
        raise IrisError(f"{name}: not a valid path for results; rename the input")
    return "/".join(map(_shorten_name, parts))


def _shorten_name(name: str) -> str:
    if len(os.fsencode(name)) <= _MAX_NAME_BYTES:
        return name
    return f"{name[:40]}~{hash_name(name)}{name[-13:]}"


class Store:
    """An output directory.

    Attributes:
        records: The hidden directory with the catalog and a record per input.
        staging: The files of uncommitted transactions.
        replaced: The results of inputs whose path now holds other content.
    """

    def __init__(self, directory: Path):
        self.directory, self.records = directory, directory / RECORDS
        self.staging, self.replaced = self.records / "drafts", self.records / "replaced"

    def claim_directory(self, subdirectories: Iterable[str]) -> None:
        """Prepare the directory, and mark `subdirectories` as holding results.

        Raises:
            IrisError: One of them, or a table, exists and was not written by `segment`.
        """
        paths = (self.directory / name for name in (*subdirectories, *_RESERVED_SUBDIRECTORIES))
        markers = {path: _get_marker(path) for path in paths}
        tables = dict.fromkeys(
            (self.directory / CSV_FILE, self.directory / COCO_FILE), self.records
        )
        for path, marker in sorted((markers | tables).items()):
            # Checked before the marker, which another shard may be creating concurrently.
            is_in_use = path.is_file() or any(path.glob("*"))
            if is_in_use and not marker.exists():
                raise IrisError(f"{path} was not written by `segment`; choose another -o directory")
        for directory in (self.staging, self.records / "locks"):
            directory.mkdir(parents=True, exist_ok=True)
        for marker in set(markers.values()) - {self.records}:
            marker.touch()

    def get_lock(self, name: str = "folder") -> BaseFileLock:
        """Return the lock `name`. The default one guards the catalog and the tables.

        To avoid deadlock, never acquire the default lock while holding another.
        """
        return FileLock(self.records / "locks" / name)

    def get_path(self, key: str, stem: str) -> Path:
        """Return the path of the file `key` for `stem`."""
        return self.directory / expand_key(key, stem)


def read_checksum(path: Path) -> Checksum | None:
    """Return a file's checksum, or None if it is missing, or empty as after a power failure."""
    try:
        if path.stat().st_size == 0:
            return None
        if path.suffix == ".png":
            content = path.read_bytes()
            body = content[: -_PNG_END_BYTES - len(_encode_stamp_chunk(0))]
            expected_content, stamp = stamp_png(body + content[-_PNG_END_BYTES:])
            if content == expected_content:
                return stamp
        return hash_file(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (PermissionError, IsADirectoryError):
        return "unreadable"


def stamp_png(png: bytes) -> tuple[bytes, int]:
    """Add a text chunk with the CRC-32 of the preceding bytes. Returns the PNG and that stamp.

    The stamp distinguishes a result from an edited file even where its record is lost.
    """
    stamp = zlib.crc32(png[:-_PNG_END_BYTES])
    return png[:-_PNG_END_BYTES] + _encode_stamp_chunk(stamp) + png[-_PNG_END_BYTES:], stamp


def _encode_stamp_chunk(stamp: int) -> bytes:
    chunk = b"tEXtirisrcnn\0%08x" % stamp
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
