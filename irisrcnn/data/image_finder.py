"""Locates the image that a label file refers to.

Tools rename and convert images, and many exports come without them.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_file, walk_files
from irisrcnn.core.image_files import get_image_suffixes
from irisrcnn.data.pairing import normalize_path
from irisrcnn.data.subjects import list_subject_directories
from irisrcnn.labelling.draft_names import strip_upload_prefix

# The files in these directories are named like the images, and would be mistaken for them.
_MASK_DIRECTORY = re.compile(r"masks|labels|overlays|segmentation(class|object).*", re.IGNORECASE)


class ImageFinder:
    """Looks for an image at its stated path, and then anywhere below each of `roots` in turn."""

    def __init__(self, roots: Sequence[Path]):
        self._roots = [root.absolute() for root in roots]
        self._get_index = cache(_index_images)

    def find_image(self, name: str, directory: Path) -> Path:
        """Return the file for `name`, a POSIX path that a tool stored relative to `directory`.

        Raises:
            IrisError: No image matches, or several different ones do.
        """
        directory = directory.absolute()
        for base in (
            directory,
            directory / "images",
            directory.parent,
            directory.parent / "images",
        ):
            if (base / name).is_file():
                return base / name
        stem = PurePosixPath(name).stem
        for root in self._roots:
            for candidate_stem in (stem, strip_upload_prefix(stem)):
                if file := self._search_root(root, name, candidate_stem):
                    return file
        # Label Studio writes a path up from a temporary directory, and down from the root.
        absolute_path = Path(re.sub(r"^(\.\./)+", "/", name))
        if name.startswith("../") and absolute_path.is_file():
            return absolute_path
        raise IrisError(
            f"no image '{name}' in or below {self._roots[-1]}; export with images, or save the "
            "export in the directory that holds them"
        )

    def _search_root(self, root: Path, name: str, stem: str) -> Path | None:
        """Return the image named `stem` below `root` that best matches `name`, or None.

        Its extension may differ from that of `name`, but its subject directories may not. More
        matching directories rank first, and then an equal extension.
        """
        expected_parents = list_subject_directories(name.casefold())[::-1]
        expected_suffix = PurePosixPath(name).suffix.lower()
        files_by_score = defaultdict(list)
        for file in self._get_index(root).get(normalize_path(Path(stem)), []):
            parents = list_subject_directories(file.relative_to(root).as_posix().casefold())[::-1]
            depth = min(len(parents), len(expected_parents))
            if parents[:depth] == expected_parents[:depth]:
                files_by_score[depth, file.suffix.lower() == expected_suffix].append(file)
        if not files_by_score:
            return None
        first, *others = files_by_score[max(files_by_score)]
        for other in others:
            if hash_file(other) != hash_file(first):
                raise IrisError(f"is '{name}' {first} or {other}? Move the wrong one away")
        return first


def _index_images(root: Path) -> dict[str, list[Path]]:
    """Return the images below `root` by normalized stem. Unreadable directories are skipped."""
    index = defaultdict(list)
    for file in walk_files(root, _is_mask_directory, lambda error: None):
        if file.suffix.lower() in get_image_suffixes():
            index[normalize_path(Path(file.stem))].append(file)
    return index


def _is_mask_directory(directory: Path) -> bool:
    return _MASK_DIRECTORY.fullmatch(directory.name) is not None
