"""The overwrite guard: replaces sets of result files, and never a foreign or edited file.

A foreign file is one that the manifest does not list. An edited file has another checksum there.

A manifest in the output directory holds the checksum of each file as it was written. A transaction
writes its files and the next manifest to a staging directory, and commits by renaming that
directory. The files then move to their targets. That step is idempotent and needs no disk space,
and the next guard on the directory completes it if the process is killed.
"""

import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import mkdtemp
from typing import Any, Self

from filelock import FileLock, Timeout

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import (
    attribute_errors_to,
    get_file_signature,
    hash_file,
    move_file,
    write_json,
)
from irisrcnn.core.tables import hash_cells

logger = logging.getLogger(__name__)
GUARD_DIRECTORY = ".irisrcnn-guard"
_PARTIAL_PREFIX = ".partial-irisrcnn-"


class OverwriteGuard:
    """Locks an output directory, and replaces its files in transactions.

    Entering the guard creates the directory, waits for its lock, completes a committed transaction
    of a killed run, and removes an uncommitted one. A file's `name` is its POSIX path below the
    directory.

        with OverwriteGuard(directory) as guard, guard.stage_files() as staging_directory:
            write_table(staging_directory / "a.csv", columns, rows)
            guard.commit_files()

    Args:
        directory: The output directory.
        state_directory: Where the manifest, the lock and the staged files are. It must be on the
            same file system, and defaults to GUARD_DIRECTORY in `directory`.

    Attributes:
        checksums: The checksum of each file as it was written, by name.
        metadata: The JSON values that earlier transactions stored, by key.
    """

    def __init__(self, directory: Path, state_directory: Path | None = None):
        self.directory = directory
        self.checksums: dict[str, str] = {}
        self.metadata: dict[str, Any] = {}
        self._state = state_directory or directory / GUARD_DIRECTORY
        self._manifest = self._state / "manifest.json"
        self._staging = self._state / "staging"
        self._committed = self._state / "committed"
        self._cached_checksums: dict[tuple, str | None] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            with attribute_errors_to(self.directory):
                self._state.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._state / "lock"))
            # Without a readable manifest every file counts as foreign, so nothing is lost.
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                self._load_manifest()
            shutil.rmtree(self._staging, ignore_errors=True)
            self._apply_transaction()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._cached_checksums.clear()
        self._exit_stack.close()

    def get_checksum(self, name: str) -> str | None:
        """Return `compute_checksum` of the file `name`, cached while the file is unchanged."""
        key = name, *(get_file_signature(str(self.directory / name)) or ())
        if key not in self._cached_checksums:
            self._cached_checksums[key] = compute_checksum(self.directory / name)
        return self._cached_checksums[key]

    def is_replaceable(self, name: str) -> bool:
        """Whether the file `name` is absent, empty, or unchanged since the guard wrote it."""
        path = self.directory / name
        if not os.path.lexists(path):
            return True
        checksum = self.get_checksum(name)
        if checksum is None:
            return False
        return checksum == self.checksums.get(name) or path.stat().st_size == 0

    def check_replaceable(self, name: str) -> None:
        """Raise IrisError unless `is_replaceable(name)`."""
        if not self.is_replaceable(name):
            cause = "was edited" if name in self.checksums else "is not a recorded irisrcnn result"
            raise IrisError(f"{self.directory / name} {cause}; move it or choose another output")

    def adopt_files(self, names: Iterable[str]) -> None:
        """Record existing files as results, after the caller has verified that they are unedited.

        This migrates the results of releases that kept their checksums elsewhere.
        """
        for name in names:
            checksum = self.get_checksum(name)
            if checksum:
                self.checksums[name] = checksum
        write_json(self._manifest, _format_manifest(self.checksums, self.metadata), indent=None)

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield an empty directory for new files. What the block does not commit is discarded."""
        staging_directory = self._staging / "files"
        try:
            with attribute_errors_to(self.directory):
                staging_directory.mkdir(parents=True)
            yield staging_directory
        except OSError as error:
            if isinstance(error.filename, str):
                error.filename = error.filename.replace(str(staging_directory), str(self.directory))
            raise
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def commit_files(
        self,
        outdated: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
        backup_directory: str | None = None,
    ) -> None:
        """Move all staged files to the output directory, or none. Call it inside `stage_files`.

        Args:
            outdated: Files or directories to remove. Foreign and edited files among them stay.
            metadata: JSON values to add to `self.metadata` in the same transaction.
            backup_directory: The name of a new subdirectory. If given, the replaced and outdated
                files move there, including foreign and edited ones.

        Raises:
            IrisError: A staged file would replace a foreign or edited file with other content.
        """
        staging_directory = self._staging / "files"
        new_checksums = {}
        for name in _list_files(staging_directory, ""):
            new_checksums[name] = compute_checksum(staging_directory / name)
            is_identical = self.get_checksum(name) == new_checksums[name]
            if backup_directory is None and not is_identical:
                self.check_replaceable(name)
        removed = {name for root in outdated for name in _list_files(self.directory, root)}
        removed -= new_checksums.keys()
        retained = {name: value for name, value in self.checksums.items() if name not in removed}
        manifest = _format_manifest(retained | new_checksums, {**self.metadata, **(metadata or {})})
        journal = {"removed": sorted(removed), "backup_directory": backup_directory}
        with attribute_errors_to(self.directory):
            write_json(self._staging / "manifest.json", manifest, indent=None)
            write_json(self._staging / "journal.json", journal)
            self._staging.rename(self._committed)
        self._apply_transaction()
        self._cached_checksums.clear()

    def _load_manifest(self) -> None:
        manifest = json.loads(self._manifest.read_bytes())
        self.checksums, self.metadata = dict(manifest["checksums"]), dict(manifest["metadata"])

    def _apply_transaction(self) -> None:
        if (self._committed / "manifest.json").exists():
            self._install_files(**json.loads((self._committed / "journal.json").read_bytes()))
            (self._committed / "manifest.json").replace(self._manifest)
            self._load_manifest()
        shutil.rmtree(self._committed, ignore_errors=True)

    def _install_files(self, removed: list[str], backup_directory: str | None) -> None:
        """Remove the old files before the first new one appears, so that two runs never mix."""
        for name in (*removed, backup_directory or ""):
            if PurePath(name).anchor or ".." in PurePath(name).parts:
                raise IrisError(f"{self._committed} names {name!r}, outside {self.directory}")
        staged = _list_files(self._committed / "files", "")
        # The first staged file replaces its target atomically, so a single file is never absent.
        for name in removed + (staged if backup_directory else staged[1:]):
            target = self.directory / name
            if backup_directory and os.path.lexists(target):
                move_file(target, self.directory / backup_directory / name)
            elif self.is_replaceable(name):
                target.unlink(missing_ok=True)
        for name in staged:
            source, target = self._committed / "files" / name, self.directory / name
            if self.is_replaceable(name):
                move_file(source, target)
            elif compute_checksum(source) != compute_checksum(target):
                logger.warning("%s was edited after an interrupted run, so it is kept", target)
        for name in removed:
            for parent in PurePath(name).parents[:-1]:
                with suppress(OSError):
                    (self.directory / parent).rmdir()


def compute_checksum(path: Path) -> str | None:
    """Return a checksum of a file's content, or None unless it is a readable regular file.

    A CSV file keeps its checksum when a spreadsheet saves it again with the same cells.
    """
    with suppress(OSError):
        if path.is_file():
            return hash_cells(path) if path.suffix == ".csv" else hash_file(path)
    return None


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden directory whose content becomes that of `path` if the block succeeds.

    The hidden directories that killed runs left in or beside `path` are removed first.

    Raises:
        IrisError: `path` exists and is not empty.
    """
    _recover_partial_directories(path.parent)
    _recover_partial_directories(path)
    if any(path.glob("[!.]*")):
        raise IrisError(f"{path} holds files already; choose a new or empty directory")
    # An existing directory is kept: it may be the working directory, or the only writable one.
    parent = path if path.is_dir() else path.parent
    with attribute_errors_to(path):
        parent.mkdir(parents=True, exist_ok=True)
        partial = Path(mkdtemp(prefix=_PARTIAL_PREFIX, dir=parent))
    try:
        with FileLock(partial / "lock"):
            (partial / "staging").mkdir()
            yield partial / "staging"
            (partial / "staging").rename(partial / "committed" if parent == path else path)
            _move_committed_children(partial)
    finally:
        if not any(partial.glob("committed/*")):
            shutil.rmtree(partial, ignore_errors=True)


def _recover_partial_directories(parent: Path) -> None:
    for partial in parent.glob(f"{_PARTIAL_PREFIX}*/"):
        # A running process holds its lock, and another user's directory is not writable.
        with suppress(Timeout, OSError):
            with FileLock(partial / "lock", timeout=0):
                _move_committed_children(partial)
            shutil.rmtree(partial)


def _move_committed_children(partial: Path) -> None:
    for child in sorted(partial.glob("committed/*")):
        if not os.path.lexists(partial.parent / child.name):
            child.rename(partial.parent / child.name)


def _format_manifest(checksums: Mapping[str, str | None], metadata: Mapping[str, Any]) -> dict:
    return {"version": 1, "checksums": checksums, "metadata": metadata}


def _list_files(directory: Path, name: str) -> list[str]:
    """Return the names of the files at or below `name`, relative to `directory`."""
    root = directory / name
    paths = (path for path in (root, *root.rglob("*")) if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)
