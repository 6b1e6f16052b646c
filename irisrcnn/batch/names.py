"""Assigning each input a name and a stem that are unique in the output directory."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path, PurePosixPath

from irisrcnn.batch.jobs import strip_extension
from irisrcnn.batch.records import Entry, Record
from irisrcnn.batch.store import MASKS, Store, get_mask_key, read_checksum


class NameAllocator:
    """Tracks the names and stems in use in `store`, starting with those of `entries`."""

    def __init__(self, store: Store, entries: Iterable[Entry] = ()):
        self.store = store
        self._sources: dict[str, str | int] = {}
        self._files: set[str] = set()
        self._directories: set[str] = set()
        for entry in entries:
            self.reserve_name(entry)

    def reserve_name(self, entry: Entry) -> None:
        """Mark the name and the stem of `entry` as used."""
        self._sources[entry.name] = entry.source
        self._files.update(_list_occupied_paths(entry.stem, entry.is_video))
        self._directories.update(_list_parents(entry.stem))

    def is_free(self, stem: str, is_video: bool) -> bool:
        """Whether an image or a video with `stem` conflicts with no other input's files."""
        paths = _list_occupied_paths(stem, is_video)
        clashes = (path in self._files or path in self._directories for path in paths)
        return not any(clashes) and self._files.isdisjoint(_list_parents(stem))

    def assign_name(self, entry: Entry, requested_stem: str) -> None:
        """Set and reserve the name and the stem of `entry`: the requested ones if they are free."""
        entry.name, entry.stem = next(
            (name, stem)
            for name, stem in self._generate_candidates(entry, requested_stem)
            if self._sources.get(name, entry.source) == entry.source
            and self.is_free(stem, entry.is_video)
            and not self._is_occupied(entry, stem)
        )
        self.reserve_name(entry)

    def _generate_candidates(self, entry: Entry, requested_stem: str) -> Iterator[tuple[str, str]]:
        """Yield (name, stem) pairs in order of preference, without end.

        After the requested pair come a stem that keeps the extension, or names prefixed with the
        source's parent directories, and then variants numbered ~2, ~3 and so on.
        """
        name = entry.asked
        yield name, requested_stem
        if name not in self._sources:
            yield name, name
        elif self._sources[name] != entry.source and isinstance(entry.source, str):
            ancestors = Path(entry.source).parts[1 : -len(PurePosixPath(name).parts)]
            for start in reversed(range(len(ancestors))):
                qualified_name = "/".join([*ancestors[start:], name])
                yield qualified_name, strip_extension(qualified_name)
        for number in count(2):
            yield name, f"{requested_stem}~{number}"
            yield f"~{number}/{name}", f"~{number}/{requested_stem}"

    def _is_occupied(self, entry: Entry, stem: str) -> bool:
        """Whether existing files prevent `entry` from using `stem`.

        A renamed entry must not overwrite any file. For a new entry, an existing mask without a
        valid stamp (see `store.stamp_png`) would be mistaken for a user's correction.
        """
        if entry.former:
            keys = Record(self.store, entry).list_keys()
            return any(self.store.get_path(key, stem).exists() for key in keys)
        masks: Iterable[Path] = [self.store.get_path(get_mask_key(None), stem)]
        if entry.is_video:
            masks = self.store.get_path(f"{MASKS}/*", stem).glob("*.png")
        try:
            return any(mask.exists() and isinstance(read_checksum(mask), str) for mask in masks)
        except OSError:
            return False  # writing there fails too, and names the cause


def _list_occupied_paths(stem: str, is_video: bool) -> list[str]:
    """The paths that an input may occupy in a subdirectory of results."""
    suffixes = ("", ".mp4", ".png") if is_video else (".png",)
    return [_fold_name(stem) + suffix for suffix in suffixes]


def _list_parents(stem: str) -> list[str]:
    parts = _fold_name(stem).split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


def _fold_name(stem: str) -> str:
    """Normalise a name in the way that macOS and Windows compare file names."""
    return unicodedata.normalize("NFC", stem).casefold()
