"""Atomic writes, content hashes and directory traversal."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

_CTIME_IS_CREATION = os.name == "nt"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name depends only on the target, so a retry overwrites the file of a killed process.
    partial = path.with_name(f".partial-{hash_name(path.name)}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Name `path` in an OSError of the block, instead of the temporary file written for it."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def move_file(source: Path, target: Path) -> None:
    """Replace `target` with `source` atomically, also where they are on different file systems."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with attribute_errors_to(target):
            source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with replace_atomically(target) as partial:
            shutil.copyfile(source, partial)
        source.unlink()


def hash_name(name: str) -> str:
    """Return 24 hex digits that identify `name` and are valid in a file name."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]


def hash_file(path: Path) -> str:
    """Return the first 12 hex digits of the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def get_file_signature(path: str) -> list[int] | None:
    """Return [mtime, ctime, size, inode], which changes with the file, or None if inaccessible."""
    try:
        status = os.stat(path)  # noqa: PTH116 (called for every input, and a Path takes longer)
        signature = [status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino]
        if _CTIME_IS_CREATION:
            signature[1] = _hash_content(path, *signature)
    except OSError:
        return None
    return signature


@lru_cache(2**17)
def _hash_content(path: str, *status: int) -> int:
    """Return a content hash to use as the ctime on Windows, where ctime is the creation time.

    `status` serves only as a cache key. Without the hash, the signature would miss a file that was
    overwritten by one of the same size and mtime, as from a camera without a clock.
    """
    return int(hash_file(Path(path)), 16)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, and create its parent directories."""
    with replace_atomically(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: object, indent: int | None = 1) -> None:
    """Write `content` to `path` atomically as JSON. `indent=None` gives a single line."""
    write_bytes(path, json.dumps(content, indent=indent).encode() + b"\n")


def _raise_error(error: OSError) -> None:
    raise error


def walk_files(
    root: Path,
    is_excluded: Callable[[Path], bool] = lambda directory: False,
    on_error: Callable[[OSError], None] = _raise_error,
) -> Iterator[Path]:
    """Yield the files below `root` in sorted order, except hidden ones.

    Args:
        root: A directory. Symbolic links are followed, and each directory is visited once.
        is_excluded: Whether to skip a directory and everything below it.
        on_error: Receives the error of a directory that cannot be listed. The default raises it.
    """
    visited = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True, onerror=on_error):
        real_path = os.path.realpath(directory)
        if real_path in visited or is_excluded(Path(directory)):
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__MACOSX"))
        )
        yield from (Path(directory, name) for name in sorted(names) if not name.startswith("."))
