"""The catalog (inputs.json): every input of an output directory, and the stem of its files.

A stem is the path of an input's result files below each output subdirectory, without an extension.

A stem is saved in the catalog before any file is written under it, so runs that share the
directory never mistake each other's files for their own.
"""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import Timeout

from irisrcnn.batch.jobs import Job, strip_extension
from irisrcnn.batch.names import NameAllocator
from irisrcnn.batch.records import RECORD_VERSION, Entry, Line, Record, read_record
from irisrcnn.batch.store import Store
from irisrcnn.batch.transactions import COMMITTED_SUFFIX, apply_committed, recover_record
from irisrcnn.core.files import get_file_signature, hash_file, write_json

# While an input is being renamed, its stem is this prefix followed by its id.
_TEMPORARY_STEM_PREFIX = ".moving/"


class Catalog:
    """The inputs of `store`. Load and use it under the directory's lock.

    Loading recovers the transactions of killed runs.

    Attributes:
        entries: The inputs by id.
        headers: The header of each input's record, by id.
    """

    def __init__(self, store: Store):
        self.store, self._file = store, store.records / "inputs.json"
        self.entries: dict[str, Entry] = {}
        self._saved_directory = self._directory = str(store.directory.resolve())
        # A missing or damaged catalog is rebuilt from the records' headers.
        with suppress(FileNotFoundError, ValueError):
            saved = json.loads(self._file.read_bytes())
            self.entries = {fields["id"]: Entry(**fields) for fields in saved["inputs"]}
            self._saved_directory = saved["folder"]
        self._recover_records()
        self.headers: dict[str, Line] = {}
        for file in sorted(store.records.glob("[!.]*.jsonl")):
            header = next(read_record(file), None)
            if header:
                self.headers[file.stem] = header
        self._add_unlisted_records()
        for entry in self.entries.values():
            self._update_source(entry)

    def assign_entries(self, jobs: Sequence[Job]) -> list[Entry]:
        """Return each job's entry, and save the catalog. A renamed input's files are renamed."""
        self._move_renamed_files()
        self._remove_failed_entries()
        entries, new_entries, requested_stems = [], [], {}
        for job, entry in zip(jobs, _JobMatcher(self).match_jobs(jobs), strict=True):
            if entry is None:
                entry = Entry(uuid.uuid4().hex[:24], job.source, job.name, "", "", False)
                entry.is_video = bool(job.is_video)
                new_entries.append(entry)
            is_renamed = entry.source != job.source and entry.asked != job.name
            if is_renamed or job.is_video not in (None, entry.is_video):
                # Through a temporary stem, since two inputs may have swapped their names.
                entry.former, entry.stem = entry.stem, _TEMPORARY_STEM_PREFIX + entry.id
                entry.asked, entry.name = job.name, ""
                if job.is_video is not None:
                    entry.is_video = job.is_video
            entry.source = job.source
            requested_stems[entry.id] = job.stem
            entries.append(entry)
        self._move_renamed_files()
        allocator = NameAllocator(self.store, self.entries.values())
        for entry in (*self._list_temporary_entries(), *new_entries):
            entry.former = entry.stem
            stem = requested_stems.get(entry.id) or strip_extension(entry.asked)
            allocator.assign_name(entry, stem)
            self.entries[entry.id] = entry
        self._move_renamed_files()
        self._save_entries()
        return entries

    def _list_temporary_entries(self) -> list[Entry]:
        entries = self.entries.values()
        return [entry for entry in entries if entry.stem.startswith(_TEMPORARY_STEM_PREFIX)]

    def _recover_records(self) -> None:
        ids = {file.stem for file in self.store.records.glob(f"*{COMMITTED_SUFFIX}")}
        ids |= {file.name.partition(".")[0] for file in self.store.staging.iterdir()}
        for entry_id in ids & self.entries.keys():
            record = Record(self.store, self.entries[entry_id])
            # A run that holds the lock is alive. An unwritable file fails its own job later.
            with suppress(Timeout, OSError), record.acquire_lock(timeout=0):
                recover_record(record)

    def _add_unlisted_records(self) -> None:
        """Create an entry from the header of each record that inputs.json does not list."""
        unlisted = []
        for entry_id, header in self.headers.items():
            if entry_id not in self.entries:
                source, name, stem = header["source"], header["name"], header["stem"]
                unlisted.append(Entry(entry_id, source, name, name, stem, header["is_video"]))
        if not unlisted:
            return
        allocator, conflicting = NameAllocator(self.store, self.entries.values()), []
        # Release 0.1.0 let a later input take an earlier one's stem. The mask identifies the owner.
        for entry in sorted(unlisted, key=lambda e: (self._has_foreign_mask(e), e.name)):
            if allocator.is_free(entry.stem, entry.is_video):
                allocator.reserve_name(entry)
            else:
                conflicting.append(entry)
            self.entries[entry.id] = entry
        for entry in conflicting:
            allocator.assign_name(entry, entry.stem)

    def _has_foreign_mask(self, entry: Entry) -> bool:
        """Whether the record has no frame, or its first mask file is not the one it recorded."""
        record = Record(self.store, entry)
        line = next(record.read_frame_lines(), None)
        return line is None or record.find_edited_mask(line["frame"], line) is not None

    def _update_source(self, entry: Entry) -> None:
        """Reuse the record's hash, and follow an input that moved with the output directory."""
        header = self.headers.get(entry.id)
        if header and header["signature"] and entry.signature is None:
            entry.signature, entry.digest = header["signature"], header["digest"]
        if header and header["digest"] and self._saved_directory != self._directory:
            with suppress(ValueError):  # the input is on another drive
                relative_path = os.path.relpath(str(entry.source), self._saved_directory)
                source = os.path.normpath(Path(self._directory, relative_path))
                moved_entry = replace(entry, source=source)
                if moved_entry.hash_source() == header["digest"]:
                    self.entries[entry.id] = moved_entry

    def _remove_failed_entries(self) -> None:
        """Free the names of inputs that never gave a result and no longer exist."""
        for file in self.store.records.glob("*.failure"):
            entry = self.entries.get(file.stem)
            if entry and entry.id not in self.headers and entry.hash_source() is None:
                record = Record(self.store, entry)
                with suppress(Timeout), record.acquire_lock(timeout=0):
                    if not record.file.with_suffix(COMMITTED_SUFFIX).exists():
                        file.unlink(missing_ok=True)
                        del self.entries[entry.id]

    def _move_renamed_files(self) -> None:
        """Move each renamed entry's files from its `former` stem to its `stem`.

        Both stems are saved first, so that the next run completes the move if this one is killed.
        """
        renamed_entries = [entry for entry in self.entries.values() if entry.former]
        if not renamed_entries:
            return
        self._save_entries()
        for entry in renamed_entries:
            _move_files(Record(self.store, replace(entry, stem=entry.former)), entry.stem)
            entry.former = ""
        if not self._list_temporary_entries():
            for directory in self.store.directory.glob(f"*/{_TEMPORARY_STEM_PREFIX}"):
                with suppress(OSError):
                    directory.rmdir()

    def _save_entries(self) -> None:
        inputs = [vars(entry) for entry in self.entries.values()]
        content = {"version": RECORD_VERSION, "folder": self._directory, "inputs": inputs}
        write_json(self._file, content, indent=None)


def _move_files(record: Record, new_stem: str) -> None:
    with record.acquire_lock():
        apply_committed(record)
        frame_directories = set()
        for key in record.list_keys():
            source, target = record.get_path(key), record.store.get_path(key, new_stem)
            if source.is_file() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                source.rename(target)
                if "*/" in key:
                    frame_directories.add(source.parent)
        for directory in frame_directories:
            with suppress(OSError):
                directory.rmdir()


class _JobMatcher:
    """Finds the catalog entry of each job."""

    def __init__(self, catalog: Catalog):
        self._store, self._headers = catalog.store, catalog.headers
        self._by_path: dict[str | int, list[Entry]] = defaultdict(list)
        # Entries whose recorded content is no longer at their path: by its digest, and their ids.
        self._displaced: dict[str, list[Entry]] = defaultdict(list)
        self._displaced_ids: set[str] = set()
        self._job_hashes: dict[str | int, tuple[list[int], str]] = {}
        for entry in catalog.entries.values():
            if isinstance(entry.source, str):
                self._by_path[entry.source].append(entry)
            digest = self._headers.get(entry.id, {}).get("digest")
            if digest and digest != entry.hash_source():
                self._displaced[digest].append(entry)
                self._displaced_ids.add(entry.id)

    def match_jobs(self, jobs: Sequence[Job]) -> list[Entry | None]:
        """Return a distinct entry per job, or None for a new input."""
        matches: list[Entry | None] = [None] * len(jobs)
        matched_ids: set[str] = set()
        for find_candidates in (self._find_unchanged, self._find_moved, self._find_overwritten):
            for index, job in enumerate(jobs):
                if matches[index] is not None:
                    continue
                match = next((e for e in find_candidates(job) if e.id not in matched_ids), None)
                if match:
                    matches[index] = match
                    matched_ids.add(match.id)
                    if job.source in self._job_hashes:
                        match.signature, match.digest = self._job_hashes[job.source]
        return matches

    def _find_unchanged(self, job: Job) -> list[Entry]:
        """Entries with the job's path and content."""
        entries = [
            entry
            for entry in self._by_path[job.source]
            if entry.id in self._headers and entry.id not in self._displaced_ids
        ]
        return sorted(entries, key=lambda entry: entry.asked != job.name)

    def _find_moved(self, job: Job) -> list[Entry]:
        """Entries with the job's content, which is no longer at their own path."""
        if not self._displaced or not isinstance(job.source, str):
            return []
        signature = get_file_signature(job.source)
        if signature is None:
            return []
        try:
            digest = hash_file(Path(job.source))
        except OSError:
            return []
        self._job_hashes[job.source] = signature, digest
        duplicates = self._displaced.get(digest, [])
        entries = [entry for entry in duplicates if self._could_be_moved(entry, job, signature)]
        return sorted(entries, key=lambda entry: entry.asked != job.name)

    def _find_overwritten(self, job: Job) -> list[Entry]:
        """Entries with the job's path, unless the user has corrected a mask of the old content."""
        return [
            entry
            for entry in self._by_path[job.source]
            if entry.id not in self._displaced_ids
            or not Record(self._store, entry).has_edited_mask()
        ]

    def _could_be_moved(self, entry: Entry, job: Job, signature: list[int]) -> bool:
        """Whether `job` could be the file of `entry` after a move, given equal content.

        The name, directory or mtime must match too, since unrelated files such as black frames can
        have equal content.
        """
        old_path, new_path = Path(str(entry.source)), Path(str(job.source))
        old_signature = self._headers[entry.id]["signature"] or signature
        is_same_mtime = old_signature[0] == signature[0]
        return old_path.name == new_path.name or old_path.parent == new_path.parent or is_same_mtime
