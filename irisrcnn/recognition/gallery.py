"""The gallery: a database of named iris codes, with nearest-neighbour search."""

import os
import threading
import unicodedata
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import Self

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.encoding.artifacts import ArtifactLevels, describe_severe_artifact
from irisrcnn.encoding.codes import (
    TEMPLATE,
    Comparison,
    DistanceScale,
    IrisCode,
    build_templates,
    decide_verdict,
    get_scale,
)
from irisrcnn.encoding.normalization import UNCERTAIN_OUTLINE
from irisrcnn.encoding.sketches import score_sketches
from irisrcnn.recognition.gallery_file import lock_gallery, read_gallery, write_gallery

PathLike = str | os.PathLike[str]
# Up to this many entries, a search compares all of them in full.
_MAX_EXHAUSTIVE_COUNT = 1000
# In a larger gallery it compares the _SHORTLIST_SIZE entries with the highest sketch scores (see
# encoding/sketches.py), and the best entry of each of the best _NAMES_PER_RESULT * `top` names.
_SHORTLIST_SIZE, _NAMES_PER_RESULT = 80, 4
_BATCH_SIZE = 256
# Concurrent searches may all try to flush the pending codes. The lock is global, because a lock
# attribute would prevent pickling a Gallery.
_FLUSH_LOCK = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Candidate(Comparison):
    """A search result: the comparison of a code with the nearest entry enrolled as `name`."""

    name: str

    @property
    def is_match(self) -> bool:
        """Whether the verdict is "match"."""
        return self.verdict == "match"


class Gallery:
    """Named codes of one encoder. A name may have several codes, such as those of both eyes.

    Threads may search at the same time, but not while one of them changes the gallery.

    Args:
        codes: The initial entries, by name.
    """

    def __init__(self, codes: Mapping[str, IrisCode] | None = None):
        self._scale: DistanceScale | None = None
        # A bytearray grows and shrinks in place, where an array of gigabytes would be copied.
        self._buffer = bytearray()
        # Added codes wait here, because building templates in batches is many times faster.
        self._pending_codes: list[IrisCode] = []
        self._set_names([])
        for name, code in (codes or {}).items():
            self.add(name, code)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: str) -> bool:
        return isinstance(name, str) and normalize_name(name) in self._ids_by_name

    @property
    def names(self) -> list[str]:
        """The name of each entry, in the order added."""
        return list(self._names)

    @property
    def encoder(self) -> str | None:
        """The name of the entries' encoder, or None if the gallery is empty."""
        return self._scale.encoder if self._scale else None

    @property
    def low_quality_names(self) -> list[str]:
        """The name of each entry with a `quality_issue`, which may fail to match its own eye."""
        rows = np.flatnonzero(self._get_templates()["has_quality_issue"])
        return [self._names[row] for row in rows]

    def get_codes(self, name: str) -> list[IrisCode]:
        """Return the codes that are enrolled as `name`, if any."""
        if name not in self:
            return []
        name_id = self._ids_by_name[normalize_name(name)]
        return self._build_codes(np.asarray(self._name_ids) == name_id)

    def add(self, name: str, code: IrisCode) -> None:
        """Add an entry. Raises IrisError if `code` is of another encoder than the entries."""
        if not isinstance(name, str) or not name.strip():
            raise IrisError(f"name must be text, not {name!r}")
        self.check_encoder(get_scale(code))
        self._scale = code.scale
        self._append_name(name)
        self._pending_codes.append(code)
        if len(self._pending_codes) == _BATCH_SIZE:
            self._flush_buffer()

    def remove(self, *names: str) -> None:
        """Remove every code of `names`. "ann/" stands for all names that start with it.

        Raises:
            IrisError: One of `names` is not in the gallery. Nothing is removed.
        """
        is_kept = ~self._select_entries(names)
        kept_rows, templates = np.flatnonzero(is_kept), self._get_templates()
        for start in range(0, len(kept_rows), _BATCH_SIZE):
            rows = kept_rows[start : start + _BATCH_SIZE]
            templates[start : start + len(rows)] = templates[rows]
        # The buffer cannot shrink while an array refers to it.
        del templates
        del self._buffer[len(kept_rows) * TEMPLATE.itemsize :]
        self._set_names(list(compress(self._names, is_kept)))
        self._scale = self._scale if self._names else None

    def pop_entries(self, *names: str) -> list[tuple[str, IrisCode]]:
        """Like `remove`, and return the name and the code of each removed entry."""
        is_selected = self._select_entries(names)
        selected_names = compress(self._names, is_selected)
        entries = list(zip(selected_names, self._build_codes(is_selected), strict=True))
        self.remove(*names)
        return entries

    def distances(self, code: IrisCode) -> np.ndarray:
        """Return the distance from `code` to every entry, in the order added."""
        self.check_encoder(get_scale(code))
        return code.score_templates(self._get_templates()).distances

    def search(self, code: IrisCode, top: int = 5) -> list[Candidate]:
        """Return the `top` nearest names, best first. A larger gallery has a lower threshold."""
        self.check_encoder(get_scale(code))
        if top < 1:
            raise IrisError(f"top must be at least 1, not {top}")
        rows = self._shortlist_rows(code, top)
        templates = self._get_templates()[rows]
        scores = code.score_templates(templates)
        threshold = code.scale.compute_threshold(max(len(self), 1))
        candidates: dict[int, Candidate] = {}
        for index in np.argsort(scores.distances, kind="stable"):
            name_id = self._name_ids[rows[index]]
            if name_id not in candidates:
                quality_issue = code.quality_issue or _describe_quality_issue(templates[index])
                comparison = decide_verdict(scores, index, threshold, quality_issue)
                candidates[name_id] = Candidate(**vars(comparison), name=self._names[rows[index]])
            if len(candidates) == top:
                break
        return list(candidates.values())

    def check_encoder(self, scale: DistanceScale) -> None:
        """Raise IrisError if the gallery has entries of another encoder than that of `scale`."""
        (self._scale or scale).check_encoder(scale)

    def save(self, path: PathLike) -> None:
        """Replace the file at `path`. Use `editing` if other processes may be adding to it."""
        file = _resolve_path(path)
        with lock_gallery(file):
            write_gallery(file, self._scale, self._names, self._flush_buffer())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the gallery at `path`. Raises IrisError if it is missing or damaged."""
        gallery = cls()
        gallery._scale, names, gallery._buffer = read_gallery(Path(path).expanduser())
        gallery._set_names(names)
        return gallery

    @classmethod
    @contextmanager
    def editing(cls, path: PathLike) -> Iterator[Self]:
        """Yield the gallery at `path` or a new one, and then save it. Other writers wait."""
        file = _resolve_path(path)
        with lock_gallery(file):
            gallery = cls.load(file) if file.exists() else cls()
            yield gallery
            write_gallery(file, gallery._scale, gallery._names, gallery._flush_buffer())

    def _set_names(self, names: list[str]) -> None:
        self._names: list[str] = []
        self._name_ids = array("q")
        self._ids_by_name: dict[str, int] = {}
        for name in names:
            self._append_name(name)

    def _append_name(self, name: str) -> None:
        name_id = self._ids_by_name.setdefault(normalize_name(name), len(self._ids_by_name))
        self._name_ids.append(name_id)
        self._names.append(name)

    def _flush_buffer(self) -> bytearray:
        """Append the pending codes to the buffer of templates, and return it."""
        with _FLUSH_LOCK:
            if self._pending_codes:
                words = np.stack([code.words for code in self._pending_codes])
                levels = np.array([code.artifact_levels for code in self._pending_codes])
                has_issue = [bool(code.quality_issue) for code in self._pending_codes]
                self._buffer += build_templates(words, levels, has_issue).tobytes()
                self._pending_codes.clear()
        return self._buffer

    def _get_templates(self) -> np.ndarray:
        return np.frombuffer(self._flush_buffer(), TEMPLATE)

    def _build_codes(self, is_selected: np.ndarray) -> list[IrisCode]:
        return [
            IrisCode(
                template["words"],
                self._scale,
                ArtifactLevels(*template["artifact_levels"]),
                quality_issue=_describe_quality_issue(template),
            )
            for template in self._get_templates()[is_selected]
            if self._scale
        ]

    def _shortlist_rows(self, code: IrisCode, top: int) -> np.ndarray:
        """Return the entry indices to compare in full. They cover `top` names if possible."""
        if len(self) <= _MAX_EXHAUSTIVE_COUNT:
            return np.arange(len(self))
        sketches = self._get_templates()["sketch"]
        scores = score_sketches(code.probe_sketches, sketches, _compute_faiss_distances).max(axis=0)
        best_rows = np.argpartition(scores, -_SHORTLIST_SIZE)[-_SHORTLIST_SIZE:]
        # Near-duplicates under one name may fill `best_rows`, so other names get their best entry.
        name_ids = np.asarray(self._name_ids)
        name_scores = np.full(len(self._ids_by_name), -np.inf, np.float32)
        np.maximum.at(name_scores, name_ids, scores)
        name_count = min(_NAMES_PER_RESULT * top, len(name_scores))
        is_best_name = np.zeros(len(name_scores), bool)
        is_best_name[np.argpartition(name_scores, -name_count)[-name_count:]] = True
        name_rows = np.flatnonzero(is_best_name[name_ids] & (scores == name_scores[name_ids]))
        first_indices = np.unique(name_ids[name_rows], return_index=True)[1]
        return np.union1d(best_rows, name_rows[first_indices])

    def _select_entries(self, names: tuple[str, ...]) -> np.ndarray:
        name_ids = [name_id for name in names for name_id in self._find_name_ids(name)]
        return np.isin(self._name_ids, name_ids)

    def _find_name_ids(self, name: str) -> list[int]:
        key = normalize_name(str(name))
        if name in self:
            return [self._ids_by_name[key]]
        prefix = key.rstrip("/") + "/"
        name_ids = [index for other, index in self._ids_by_name.items() if other.startswith(prefix)]
        if name_ids and key == prefix:
            return name_ids
        similar_names = (other for other in self._ids_by_name if key.casefold() in other.casefold())
        suggestions = " or ".join(map(repr, islice(similar_names, 3)))
        hint = f"; did you mean {suggestions}?" if suggestions else ""
        if name_ids:
            hint = f"; '{prefix}' stands for all names in that directory"
        raise IrisError(f"the gallery has no '{name}'{hint}")


def _describe_quality_issue(template: np.void) -> str:
    """Reconstruct `IrisCode.quality_issue`, of which a template stores only a flag."""
    if not template["has_quality_issue"]:
        return ""
    levels = ArtifactLevels(*template["artifact_levels"])
    return describe_severe_artifact(levels) or UNCERTAIN_OUTLINE


def _compute_faiss_distances(queries: np.ndarray, entries: np.ndarray, out: np.ndarray) -> None:
    """A `sketches.HammingFunction`."""
    import faiss

    pointers = faiss.swig_ptr(queries.view(np.uint8)), faiss.swig_ptr(entries.view(np.uint8))
    faiss.hammings(*pointers, len(queries), len(entries), queries[0].nbytes, faiss.swig_ptr(out))


def normalize_name(name: str) -> str:
    """Return `name` in NFC: macOS writes an accented letter of a file name as two characters."""
    return unicodedata.normalize("NFC", name)


def _resolve_path(path: PathLike) -> Path:
    """Follow a symbolic link, so that it is not replaced and all writers share one lock."""
    return Path(path).expanduser().resolve()
