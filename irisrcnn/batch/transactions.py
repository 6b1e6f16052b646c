"""Replacing one input's results as a whole. No other code replaces or removes them.

This follows the protocol of `core.guard`, with the input's record as the manifest, so that inputs
commit in parallel and a video's frames stream. The new files and their record are staged first,
and renaming the staged record commits them. Each file is then installed, unless the previous record
shows that the user has edited its target. That step is idempotent, so the next run completes it
if the process is killed. Callers hold the record's lock.
"""

import heapq
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from pathlib import Path

from irisrcnn.batch.records import RECORD_VERSION, Line, Record, is_unedited, read_record
from irisrcnn.batch.store import Checksum, read_checksum, stamp_png
from irisrcnn.core.files import attribute_errors_to, hash_name, move_file, replace_atomically

logger = logging.getLogger(__name__)
# The suffix of a record that is committed, but whose files may not all be installed yet.
COMMITTED_SUFFIX = ".next"


class Transaction:
    """The next version of `record`, starting with `header`. Create it with `open_transaction`."""

    def __init__(self, record: Record, header: Line):
        self.record, self.frame_count = record, 0
        # Line-buffered, so that the frames of a killed camera recording can be recovered.
        self._file = _get_staged_record(record).open("w", 1, encoding="ascii")
        self._write_line(header | {"version": RECORD_VERSION})

    def stage_file(self, key: str, content: bytes) -> Checksum | None:
        """Stage `content` as the input's file `key`, and return its checksum."""
        path, stamp = get_staged_path(self.record, key), None
        if key.endswith(".png"):
            content, stamp = stamp_png(content)
        with attribute_errors_to(self.record.get_path(key)):
            path.write_bytes(content)
        return read_checksum(path) if stamp is None else stamp

    def add_frame(self, line: Line) -> None:
        """Append the line of an image or frame."""
        self._write_line(line)
        self.frame_count += 1

    def commit(self, footer: Line) -> None:
        """Append `footer`, commit, and install the staged files."""
        self._write_line({"end": True} | footer)
        self.close()
        _get_staged_record(self.record).replace(self.record.file.with_suffix(COMMITTED_SUFFIX))
        apply_committed(self.record)

    def close(self) -> None:
        """Close the staged record."""
        with suppress(OSError):
            self._file.close()

    def _write_line(self, line: Line) -> None:
        with attribute_errors_to(self.record.file):
            self._file.write(json.dumps(line) + "\n")


@contextmanager
def open_transaction(record: Record, header: Line) -> Iterator[Transaction]:
    """Yield a transaction on `record`, and discard it unless the block commits it."""
    transaction = Transaction(record, header)
    try:
        yield transaction
    finally:
        transaction.close()
        if _get_staged_record(record).exists():
            _discard_staged_files(record)


def get_staged_path(record: Record, key: str) -> Path:
    """Return where the file `key` of `record` is staged."""
    return record.store.staging / f"{record.entry.id}.{hash_name(key)}{Path(key).suffix}"


def apply_committed(record: Record) -> None:
    """Install the files of a committed transaction on `record`, if there is one."""
    committed = Record(record.store, record.entry, COMMITTED_SUFFIX)
    if not committed.file.exists():
        return
    footers = record.read_footer(), committed.read_footer()
    for old_line, new_line in chain(_pair_frame_lines(record, committed), [footers]):
        old_files = old_line["files"] if old_line else {}
        new_files = new_line["files"] if new_line else {}
        for key in new_files | old_files:
            _install_file(record, key, old_line, new_files.get(key))
    record.failure_file.unlink(missing_ok=True)
    committed.file.replace(record.file)


def recover_record(record: Record) -> None:
    """Complete or discard the transaction of a killed run.

    The frames of a camera cannot be read again, so they are committed.
    """
    staged_record = _get_staged_record(record)
    if isinstance(record.entry.source, int) and next(read_record(staged_record), None):
        lines = (line for line in read_record(staged_record) if "end" not in line)
        footer = {"end": True, "files": {}}
        committed_file = record.file.with_suffix(COMMITTED_SUFFIX)
        with replace_atomically(committed_file) as partial, partial.open("w") as file:
            file.writelines(json.dumps(line) + "\n" for line in chain(lines, [footer]))
    apply_committed(record)
    _discard_staged_files(record)


def _pair_frame_lines(old: Record, new: Record) -> Iterator[tuple[Line | None, Line | None]]:
    """Join two records by frame number. Either may lack a frame, such as a damaged one."""

    def get_frame(item: tuple[str, Line]) -> int:
        return -1 if item[1]["frame"] is None else item[1]["frame"]

    old_items = (("old", line) for line in old.read_frame_lines())
    new_items = (("new", line) for line in new.read_frame_lines())
    for _, items in groupby(heapq.merge(old_items, new_items, key=get_frame), get_frame):
        lines = dict(items)
        yield lines.get("old"), lines.get("new")


def _install_file(
    record: Record, key: str, old_line: Line | None, expected: Checksum | None
) -> None:
    """Give the file `key` the checksum `expected`, or remove it if that is None."""
    target, staged = record.get_path(key), get_staged_path(record, key)
    actual = read_checksum(target)
    if actual == expected:
        staged.unlink(missing_ok=True)
    elif actual is not None and not is_unedited(actual, old_line, key):
        if staged.exists():
            logger.warning("%s was edited, so it stays; delete it to get a new one", target)
            staged.unlink()
    elif expected is None:
        target.unlink()
    elif staged.exists():
        move_file(staged, target)


def _get_staged_record(record: Record) -> Path:
    return record.store.staging / f"{record.entry.id}.jsonl"


def _discard_staged_files(record: Record) -> None:
    with os.scandir(record.store.staging) as files:
        for file in files:
            if file.name.startswith(f"{record.entry.id}."):
                Path(file).unlink(missing_ok=True)
