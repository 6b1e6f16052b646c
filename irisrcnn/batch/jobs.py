"""Listing the inputs of a batch, each with the name that it requests."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath

from irisrcnn.batch.store import is_output_directory
from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import walk_files
from irisrcnn.core.media import detect_media_kind, get_media_kind_by_suffix
from irisrcnn.core.video import make_camera_name, parse_camera_number
from irisrcnn.data.subjects import count_common_parts

# Files with these suffixes are assumed to be still images without being opened, so that planning is
# fast for large directories. A worker checks each file's content later.
_STILL_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png")


@dataclass(slots=True)
class Job:
    """One input.

    Attributes:
        source: An absolute path, or a camera's number.
        name: Its path relative to its INPUT argument on the command line.
        stem: The requested path of its results below each subdirectory, without an extension.
        is_video: Whether it has frames. None until the file has been opened.
    """

    source: str | int
    name: str
    stem: str
    is_video: bool | None


@dataclass
class Plan:
    """The inputs of a run.

    Attributes:
        jobs: The images, videos and cameras, in order.
        problems: The name and the error message of each inaccessible path.
        skipped: The number of files that are neither images nor videos.
    """

    jobs: list[Job] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)
    skipped: int = 0


def plan_jobs(inputs: Sequence[str]) -> Plan:
    """List the images and videos in `inputs`: files, directories and cameras ("camera:0").

    Raises:
        IrisError: There are none.
    """
    scanner = _InputScanner()
    for argument in inputs:
        scanner.add_input(argument)
    plan = scanner.plan
    if not plan.jobs and not plan.problems:
        raise IrisError(f"{', '.join(inputs)}: no images or videos there; check the path")
    _disambiguate_jobs(plan.jobs)
    return plan


def strip_extension(name: str) -> str:
    """Return the POSIX path `name` without its last extension."""
    return posixpath.splitext(name)[0]


def strip_common_prefix(paths: Sequence[PurePath]) -> list[str]:
    """Return `paths` without their common directories. Differing Windows drives are kept."""
    parts = [(*re.findall(r"[^\\/:?]+", path.drive), *path.parts[1:]) for path in paths]
    common_length = count_common_parts([path_parts[:-1] for path_parts in parts])
    return ["/".join(path_parts[common_length:]) for path_parts in parts]


class _InputScanner:
    def __init__(self) -> None:
        self.plan = Plan()
        self._sources: set[str | int] = set()
        self._get_path_prefixes = cache(_get_path_prefixes)

    def add_input(self, argument: str) -> None:
        path = Path(os.path.normpath(Path(argument).expanduser().absolute()))
        number = parse_camera_number(argument)
        if number is not None:
            name = make_camera_name(number)
            if self._is_new(number):
                self.plan.jobs.append(Job(number, name, name, True))
        elif os.path.isdir(path):  # noqa: PTH112 (pathlib raises without permission)
            for file in walk_files(
                path, is_output_directory, lambda e: self._add_problem(e, path.parent)
            ):
                self._add_file(file, path, is_explicit=False)
        else:
            self._add_file(path, path.parent, is_explicit=True)

    def _add_file(self, file: Path, root: Path, is_explicit: bool) -> None:
        directory, name = os.path.split(file)
        real_prefix, relative_prefix = self._get_path_prefixes(directory, root)
        source = real_prefix + name
        if not self._is_new(source):
            return
        is_presumed_still = file.suffix.lower() in _STILL_IMAGE_SUFFIXES
        kind = (
            "image"
            if is_presumed_still
            else detect_media_kind(file) or get_media_kind_by_suffix(file)
        )
        if kind is None and not is_explicit:
            self.plan.skipped += 1
            return
        try:
            if not file.is_file():
                file.stat()
                raise OSError(0, "Not a regular file", str(file))
        except OSError as error:
            return self._add_problem(error, root)
        is_video = None if is_presumed_still else kind == "sequence"
        self.plan.jobs.append(Job(source, relative_prefix + name, "", is_video))

    def _is_new(self, source: str | int) -> bool:
        is_known = source in self._sources
        self._sources.add(source)
        return not is_known

    def _add_problem(self, error: OSError, root: Path) -> None:
        name = Path(error.filename).relative_to(root).as_posix()
        self.plan.problems.append((name, f"{error.filename}: {error.strerror}; check the path"))


def _get_path_prefixes(directory: str, root: Path) -> tuple[str, str]:
    """Return the real path of `directory` and its path below `root`, with trailing separators."""
    relative_prefix = "".join(f"{part}/" for part in Path(directory).relative_to(root).parts)
    return os.path.realpath(directory).rstrip(os.sep) + os.sep, relative_prefix


def _disambiguate_jobs(jobs: list[Job]) -> None:
    """Make the names of `jobs` unique, and set their stems, in place.

    A stem is the name without its extension. The extension is kept where stems would conflict.
    """
    if same_name_jobs := _find_conflicts(jobs, lambda job: job.name):
        # Equal names from different INPUT arguments get parent directories prepended.
        names = strip_common_prefix([Path(str(job.source)) for job in same_name_jobs])
        for job, name in zip(same_name_jobs, names, strict=True):
            job.name = name
    directories = {posixpath.dirname(job.name) for job in jobs}
    for job in jobs:
        job.stem = strip_extension(job.name)
        if job.is_video and job.stem in directories:
            job.stem = job.name
    # Keeping an extension can make a new clash: a.png and a.jpg beside a.png.jpg.
    while True:
        conflicts = _find_conflicts(jobs, lambda job: job.stem.casefold())
        if all(job.stem == job.name for job in conflicts):
            return
        for job in conflicts:
            job.stem = job.name


def _find_conflicts(jobs: list[Job], key: Callable[[Job], str]) -> list[Job]:
    counts = Counter(map(key, jobs))
    return [job for job in jobs if counts[key(job)] > 1]
