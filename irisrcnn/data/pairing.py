"""Pairs images with masks by their file names."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import walk_files
from irisrcnn.core.image_files import get_image_suffixes
from irisrcnn.data.catalog import IGNORED_DIRECTORIES, Layout
from irisrcnn.data.mask_files import get_mask_suffixes
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.subjects import list_subject_candidates

# A prefix or suffix that a mask's name adds to its image's name, as in "mask_1" or "1_gt".
_MASK_AFFIX = re.compile(r"(^|(?<=/))(operator[a-z]|mask)_|[_\-. ](mask|gt|seg|label)$")
_OPENEDS_MAPPING = re.compile(r"openeds_(\w+)_userid_mapping_to_images\.json")


class _PairKey(NamedTuple):
    """The groups of a layout's patterns that an image and its mask have in common."""

    subject: str
    id: str
    split: str


def pair_layout(
    name: str, root: Path, layout: Layout, iris_value: str, needs_masks: bool = True
) -> Dataset:
    """Return the catalog dataset `name`, whose files are anywhere below `root` in `layout`.

    `iris_value` and `needs_masks` are as for `load_dataset`.
    """
    files = list(walk_files(root))
    pairs, unpaired = _pair_files(*_classify_files(root, files, layout), needs_masks)
    listed_subjects = _read_openeds_subjects(files)
    samples = []
    for key, (image, mask) in pairs.items():
        image_name = image.relative_to(root).as_posix()
        subject = key.subject or listed_subjects.get((key.id, key.split), image_name)
        if layout.recordings:
            subject = layout.recordings.get(int(key.id), "other")
        if layout.ids_per_subject > 1:
            subject = str((int(subject) - 1) // layout.ids_per_subject + 1)
        split = "val" if key.split == "validation" else key.split
        eye = _match_groups(layout.image, _get_stem(image, root)).get("eye") or ""
        samples.append(Sample(image_name, image, mask, subject, iris_value, split=split, eye=eye))
    return Dataset(name, tuple(samples), name, unpaired)


def pair_directories(
    root: Path,
    image_directory: Path,
    mask_directory: Path | None,
    iris_value: str,
    needs_masks: bool = True,
) -> Dataset:
    """Return the dataset `root`, whose pairs have the same path below the two directories.

    Subdirectories are subjects. `iris_value` and `needs_masks` are as for `load_dataset`.
    """
    images = index_by_stem(image_directory, get_image_suffixes())
    masks: dict[str, list[Path]] = defaultdict(list)
    if mask_directory:
        for stem, paths in index_by_stem(mask_directory, get_mask_suffixes()).items():
            masks[stem if stem in images else _MASK_AFFIX.sub("", stem)] += paths
    pairs, unpaired = _pair_files(images, masks, needs_masks)
    samples = []
    for image, mask in pairs.values():
        name = image.relative_to(image_directory).as_posix()
        subject, *_ = list_subject_candidates(name) or [name]
        samples.append(Sample(name, image, mask, subject, iris_value))
    return Dataset(str(root), tuple(samples), unpaired=unpaired)


def list_unlabelled(root: Path, pattern: str) -> tuple[Sample, ...]:
    """Return the images below `root` that match `pattern`, a `Layout.unlabelled` expression."""
    samples = []
    for stem, paths in index_by_stem(root, get_image_suffixes()).items():
        if groups := _match_groups(pattern, stem):
            name = paths[0].relative_to(root).as_posix()
            samples.append(Sample(name, paths[0], (), groups["subject"], subset=groups["subset"]))
    return tuple(samples)


def index_by_stem(root: Path, suffixes: frozenset[str]) -> dict[str, list[Path]]:
    """Return the files with `suffixes` by their normalized path below `root`, without a suffix."""
    index = defaultdict(list)
    for path in walk_files(root):
        if path.suffix.lower() in suffixes:
            index[_get_stem(path, root)].append(path)
    return dict(index)


def normalize_path(path: Path) -> str:
    """Return a key that is equal for paths that name the same file on Windows or macOS."""
    return unicodedata.normalize("NFC", path.as_posix()).casefold()


def _get_stem(path: Path, root: Path) -> str:
    return normalize_path(path.relative_to(root).with_suffix(""))


def _match_groups(pattern: str, stem: str) -> dict[str, str]:
    match = re.search(rf"(?:^|/){pattern}$", stem)
    return match.groupdict() if match else {}


def _classify_files(
    root: Path, files: list[Path], layout: Layout
) -> tuple[dict[_PairKey, list[Path]], dict[_PairKey, list[Path]]]:
    """Return the images and the masks among `files`."""
    images: dict[_PairKey, list[Path]] = defaultdict(list)
    masks: dict[_PairKey, list[Path]] = defaultdict(list)
    for path in files:
        stem = _get_stem(path, root)
        if path.suffix.lower() not in get_mask_suffixes() or IGNORED_DIRECTORIES.search(stem):
            continue
        for pattern, index in ((layout.mask, masks), (layout.image, images)):
            if groups := _match_groups(pattern, stem):
                index[_PairKey(*(groups.get(name, "") for name in _PairKey._fields))].append(path)
                break
    for key, paths in images.items():
        originals = [path for path in paths if path.suffix.lower() == layout.image_suffix]
        if len(originals) == 1 and len(paths) > 1 and key not in masks:
            images[key] = originals
            masks[key] = [path for path in paths if path != originals[0]]
    for key, paths in masks.items():
        # The IRISSEG-EP ground truth has masks from a second labeller ("operator") for some
        # datasets. Published results use those of the first, operator A.
        masks[key] = [path for path in paths if "operatora" in path.name.lower()] or paths
    return images, masks


def _read_openeds_subjects(files: list[Path]) -> dict[tuple[str, str], str]:
    """Return the subject of each (image stem, split) that an OpenEDS mapping file lists."""
    subjects = {}
    for path in files:
        match = _OPENEDS_MAPPING.fullmatch(path.name.lower())
        if match is None:
            continue
        try:
            for user in json.loads(path.read_bytes()):
                # The published files misspell this key.
                for key in ("semantic_segmenation_images", "semantic_segmentation_images"):
                    for image in user.get(key, ()):
                        subjects[Path(image).stem, match[1]] = str(user["id"])
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise IrisError(f"{path}: not OpenEDS's list of users; download it again") from None
    return subjects


def _pair_files[Key: Hashable](
    images: Mapping[Key, list[Path]], masks: Mapping[Key, list[Path]], needs_masks: bool
) -> tuple[dict[Key, tuple[Path, Path | tuple[()]]], tuple[Path, ...]]:
    """Return the (image, mask) pair of each key, and the unpaired files."""
    pairs: dict[Key, tuple[Path, Path | tuple[()]]] = {}
    # A dataset with any mask keeps only its pairs, so that every command computes the same splits.
    keeps_all_images = not masks and not needs_masks
    for key in images:
        if key not in masks and not keeps_all_images:
            continue
        for paths in (images[key], masks.get(key, [])):
            if len(paths) > 1:
                raise IrisError(
                    f"{paths[0]} and {paths[1]} have the same name; remove one, keep masks in a "
                    "directory named masks, or list the pairs in a CSV"
                )
        pairs[key] = images[key][0], masks[key][0] if masks else ()
    unpaired = []
    for key, paths in (*images.items(), *masks.items()):
        if key not in pairs:
            unpaired += paths
    return pairs, tuple(unpaired)
