"""The record of one input's results, and whether those results are current.

A record is a file of JSON lines:

- The header describes the input (`source`, `digest`) and the run (`model`, `package`, `outputs`).
- Each image or frame has a line with its `frame` number, `files` (a checksum by key), `rows` and
  `coco`. If the user corrected its mask, `edited` is that mask's checksum, and `problem` says why
  it is unusable, if it is. `is_truncated` marks a frame that reached the limit of irises.
- The footer has `end`, the `files` of the whole input, and the `error` that occurred, if any.
  `skipped_frames` lists the damaged frames of a video that was read to its end, and `redraw` marks
  an overlay video that predates a correction.

A key is a file's path with `*` in place of the input's stem, such as `masks/*.png`.

The tables (irises.csv and coco.json) are assembled from the records, so any run or shard (one part
of a run that `--shard` splits) can complete them.
"""

import json
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from irisrcnn.batch import version1
from irisrcnn.batch.store import Checksum, Store, expand_key, get_mask_key, read_checksum
from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import get_file_signature, hash_file
from irisrcnn.core.version import VERSION

RECORD_VERSION = 2
INPUT_CHANGED = "the input has changed"

# One parsed line of a record, or another JSON object such as a table row.
Line = dict[str, Any]


@dataclass
class Entry:
    """An input in the catalog. The fields are stored in inputs.json.

    Attributes:
        id: Names the input's record and lock.
        source: An absolute path, or a camera's number.
        asked: The name that the input's job requested.
        name: The unique name that it was assigned, for the column `input`.
        stem: The unique path of its files below each output subdirectory, without an extension.
        is_video: Whether it has frames.
        former: The stem from which its files are still being moved, or "".
        signature: The file signature of `source` when `digest` was computed.
        digest: The content hash of `source`.
    """

    id: str
    source: str | int
    asked: str
    name: str
    stem: str
    is_video: bool
    former: str = ""
    signature: list[int] | None = None
    digest: str | None = None

    def hash_source(self) -> str | None:
        """Return the current content hash, or None for a camera or an inaccessible file."""
        signature = get_file_signature(self.source) if isinstance(self.source, str) else None
        if signature is None:
            return None
        with suppress(OSError):
            if signature != self.signature:
                self.digest, self.signature = hash_file(Path(str(self.source))), signature
            return self.digest
        return None


class Record:
    """The stored results of `entry` in `store`.

    Attributes:
        file: The record's JSON lines.
        failure_file: The message of the last attempt, if that failed without changing the results.
    """

    def __init__(self, store: Store, entry: Entry, suffix: str = ".jsonl"):
        self.store, self.entry = store, entry
        self.file = store.records / f"{entry.id}{suffix}"
        self.failure_file = store.records / f"{entry.id}.failure"

    def acquire_lock(self, timeout: float = -1) -> AbstractContextManager:
        """Lock the record and its files. Images share 256 locks, since each lock is a file."""
        if self.entry.is_video:
            return self.store.get_lock(self.entry.id).acquire(timeout)
        return self.store.get_lock(self.entry.id[:2]).acquire(timeout, poll_interval=0.002)

    def get_path(self, key: str) -> Path:
        """Return the path of this input's file `key`."""
        return self.store.get_path(key, self.entry.stem)

    def read_header(self) -> Line | None:
        """Return the first line, or None if the record is missing."""
        return next(read_record(self.file), None)

    def read_frame_lines(self) -> Generator[Line, None, None]:
        """Yield the line of the image, or of each frame in order."""
        return (line for line in read_record(self.file) if "frame" in line)

    def read_footer(self) -> Line | None:
        """Return the last line, or None if the record is missing or damaged."""
        last_lines = deque(read_record(self.file), 1)
        return next((line for line in last_lines if "end" in line), None)

    def list_keys(self) -> Iterator[str]:
        """Yield the key of every file of the input, including corrected masks."""
        yield get_mask_key(None)
        for line in read_record(self.file):
            if "frame" in line:
                yield get_mask_key(line["frame"])
            yield from line.get("files", ())

    def get_mask_column(self, line: Line) -> Line:
        """Return the `mask` cell for the rows of `line`, or an empty dict if it has no mask."""
        key = get_mask_key(line["frame"])
        has_mask = "edited" in line or key in line["files"]
        return {"mask": expand_key(key, self.entry.stem)} if has_mask else {}

    def find_edited_mask(self, frame: int | None, line: Line | None) -> Checksum | None:
        """Return the checksum of the mask of `frame` if it is not the one recorded in `line`."""
        key = get_mask_key(frame)
        checksum = read_checksum(self.get_path(key))
        return None if checksum is None or is_unedited(checksum, line, key) else checksum

    def has_edited_mask(self) -> bool:
        """Whether the user has edited the mask of any frame."""
        lines = self.read_frame_lines()
        return any(self.find_edited_mask(line["frame"], line) is not None for line in lines)

    def is_correction_pending(self, line: Line) -> bool:
        """Whether the frame has an edited mask that its `line` does not reflect yet."""
        checksum = self.find_edited_mask(line["frame"], line)
        return checksum is not None and ("problem" in line or checksum != line.get("edited"))

    def has_pending_correction(self) -> bool:
        """Whether `is_correction_pending` holds for any frame."""
        return any(map(self.is_correction_pending, self.read_frame_lines()))

    def explain_stale_input(self, header: Line) -> str:
        """Return why the input no longer matches `header`, or "". An inaccessible one matches."""
        return "" if self.entry.hash_source() in (None, header["digest"]) else INPUT_CHANGED

    def explain_stale_mask(self, line: Line) -> str:
        """Return why the mask file no longer matches `line`, or ""."""
        key = get_mask_key(line["frame"])
        checksum = read_checksum(self.get_path(key))
        if checksum == line.get("edited", line["files"].get(key)):
            return ""
        return "its mask has been removed" if checksum is None else "its mask has been edited"

    def is_reusable(self, header: Line, requested: Line) -> bool:
        """Whether the record, with its `header`, is current and has the `requested` outputs."""
        if self.explain_stale_input(header) or explain_stale_model(header, requested["model"]):
            return False
        if any(header[key] != requested[key] for key in ("is_video", "outputs", "max_frames")):
            return False
        footer = self.read_footer()
        if footer is None or footer.get("redraw"):
            return False
        if footer.get("error") and not footer.get("skipped_frames"):
            return False
        return all(map(self._has_files, chain(self.read_frame_lines(), [footer])))

    def _has_files(self, line: Line) -> bool:
        keys = list(line["files"])
        if "edited" in line:
            keys.append(get_mask_key(line["frame"]))
        return all(path.is_file() and path.stat().st_size for path in map(self.get_path, keys))


def explain_stale_model(header: Line, model: str) -> str:
    """Return why results under `header` are not those of this release and `model`, or ""."""
    if header["package"] != VERSION:
        return f"segmented by irisrcnn {header['package']}"
    return "" if header["model"] == model else "segmented by another model"


def is_unedited(checksum: Checksum, line: Line | None, key: str) -> bool:
    """Whether the file `key`, which has `checksum`, is unchanged since `line` recorded it.

    If `line` is None, only a PNG with a valid stamp (see `store.stamp_png`) counts as unedited.
    """
    return isinstance(checksum, int) if line is None else checksum == line["files"].get(key)


def read_record(file: Path) -> Iterator[Line]:
    """Yield a record's lines in the current format, up to the first damaged one.

    Raises:
        IrisError: A newer release wrote the record.
    """
    try:
        with file.open(encoding="ascii") as text:
            lines = map(json.loads, text)
            header = next(lines, None)
            version = header["version"] if header else RECORD_VERSION
            if header and version == 1:
                yield from version1.upgrade_record(header, lines, file)
            elif header and version == RECORD_VERSION:
                yield header
                yield from lines
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return
    if version not in (1, RECORD_VERSION):
        raise IrisError(f"{file} is from a newer irisrcnn; upgrade, or choose another -o directory")
