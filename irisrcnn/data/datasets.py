"""Loads a dataset from a catalog name or a path."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from irisrcnn.core.errors import IrisError
from irisrcnn.core.image_files import get_image_suffixes
from irisrcnn.core.tables import read_table
from irisrcnn.core.text import format_count
from irisrcnn.data.catalog import CATALOG, LabelValues, Layout
from irisrcnn.data.exports import convert_drawings
from irisrcnn.data.image_finder import ImageFinder
from irisrcnn.data.mask_files import read_mask
from irisrcnn.data.pairing import index_by_stem, list_unlabelled, pair_directories, pair_layout
from irisrcnn.data.pairs_file import PAIRS_FILE, read_pairs
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.splits import SplitRule
from irisrcnn.data.subjects import infer_subjects, is_subject_id, unify_spellings
from irisrcnn.data.voc import CLASS_DIRECTORIES, read_voc
from irisrcnn.labelling.draft_names import is_draft_name
from irisrcnn.labelling.exports import (
    LABEL_SUFFIXES,
    extract_archive,
    read_export_directory,
    read_export_file,
)

logger = logging.getLogger(__name__)
# The (image, mask) directory names of irisrcnn, the NIR-ISL iris segmentation challenge and the
# dataset tool FiftyOne, in lower case.
_PAIR_DIRECTORIES = (("images", "masks"), ("image", "segmentationclass"), ("data", "labels"))
# NIR-ISL's directories of filled boundaries: masks of the whole area inside the pupil or limbus.
_BOUNDARY_DIRECTORIES = {"pupil": "pupil_edge_mask", "limbus": "iris_edge_mask"}


class IrisValueNotFoundError(IrisError):
    """No mask of the dataset holds the value that was given for the iris."""


def load_dataset(source: str | Path, iris_value: str = "", needs_masks: bool = True) -> Dataset:
    """Load a dataset. Nothing is written, except that a ZIP is unpacked beside itself.

    Args:
        source: A key of CATALOG, or the path of a directory, a CSV file or a labelling tool's
            export. A `Path` is never a catalog name.
        iris_value: The iris's number or colour in mask files, or its label in an export.
        needs_masks: If False, a dataset without any mask gives its images as samples. Their empty
            masks are meaningless.

    Raises:
        IrisError: The dataset is missing, malformed or ambiguous, or has no labelled image.
    """
    if isinstance(source, str) and source in CATALOG:
        dataset = _load_catalog_dataset(source, iris_value, needs_masks)
    else:
        dataset = _load_path(Path(source).expanduser(), iris_value, needs_masks)
    examples = ", ".join(str(path) for path in dataset.unpaired[:3])
    if not dataset.samples:
        detail = f" (unpaired: {examples})" if examples else ""
        raise IrisError(
            f"{source}: no image has a mask{detail}; see datasets/README.md for layouts"
        )
    value = dataset.samples[0].iris_value
    masks = [sample.mask for sample in dataset.samples if isinstance(sample.mask, Path)]
    if value and masks and not any(read_mask(mask, value).any() for mask in masks):
        raise IrisValueNotFoundError(
            f"{source}: no mask holds the iris value {value}; set --iris-value"
        )
    if dataset.unpaired:
        unpaired = format_count(len(dataset.unpaired), "unpaired file")
        logger.warning("%s: %s left out: %s", source, unpaired, examples)
    if dataset.unlabelled and not dataset.origin:
        logger.warning(
            "%s: %s left out; mark those that show no iris as 'checked', or in "
            'COCO with "empty": true',
            source,
            format_count(len(dataset.unlabelled), "unlabelled image"),
        )
    if count := sum(map(_is_resampled_draft, dataset.samples)):
        logger.warning(
            "%s: its labels do not show which of %d drafts were corrected", source, count
        )
    return _normalize_subjects(dataset)


def load_unlabelled(name: str, rule: SplitRule, split: str = "all", subset: str = "") -> Dataset:
    """Load the images of a catalog dataset that have no ground truth.

    Args:
        name: A key of CATALOG, such as "generated", "london" or "mrl".
        rule: Assigns the splits. A subject that has labelled images keeps their split.
        split: "train", "val", "test" or "all".
        subset: Comma-separated subset names, or "" for all.

    Returns:
        A dataset whose `samples` are the unlabelled images. Their empty masks are meaningless.
    """
    dataset = _load_catalog_dataset(name, "", needs_masks=True)
    samples = dataset.unlabelled
    if dataset.samples and not all(sample.split for sample in samples):
        splits = rule.assign_splits(dataset)
        subject_splits = {sample.subject_key: splits[sample.name] for sample in dataset.samples}
        samples = tuple(
            replace(sample, split=subject_splits.get(sample.subject_key, "train"))
            for sample in samples
        )
    dataset = replace(dataset, unlabelled=()).replace_samples(samples, "its unlabelled part")
    return rule.select_samples(dataset, split, subset)


def _is_resampled_draft(sample: Sample) -> bool:
    """Whether `sample` is a draft image whose label no longer has the drafted vertices.

    Without them, an edit cannot be detected. Mask files lose the vertices, and so does an export
    from FiftyOne, which is recognized by its image directory data/.
    """
    is_resampled = isinstance(sample.mask, Path) or sample.image.parent.name == "data"
    return is_resampled and is_draft_name(sample.name)


def _normalize_subjects(dataset: Dataset) -> Dataset:
    subjects = [sample.subject for sample in dataset.samples]
    if not dataset.origin and not any(map(is_subject_id, subjects)):
        # Files of release 0.1.0 have "ann/1.png" for the subject "ann".
        subjects = infer_subjects(subjects)
    spellings = unify_spellings(subjects)
    samples = [
        replace(sample, subject=spellings[subject])
        for sample, subject in zip(dataset.samples, subjects, strict=True)
    ]
    return replace(dataset, samples=tuple(samples))


def _load_catalog_dataset(name: str, iris_value: str, needs_masks: bool) -> Dataset:
    layout, root = CATALOG[name], _find_catalog_root(name)
    if layout.has_no_eyes:
        return _load_eyeless_images(name, root)
    if layout.lists_closed_eyes:
        return _load_closed_eyes(name, root, layout)
    unlabelled = list_unlabelled(root, layout.unlabelled) if layout.unlabelled else ()
    if not layout.has_masks:
        return Dataset(name, (), name, unlabelled=unlabelled)
    # With another iris value, the catalog's pupil and sclera values no longer apply.
    values = layout.values if iris_value in ("", layout.values.iris) else LabelValues(iris_value)
    if layout.image and not (layout.allows_pairs_file and _find_child(root, PAIRS_FILE)):
        dataset = pair_layout(name, root, layout, values.iris, needs_masks)
    else:
        dataset = replace(_load_path(root, values.iris, needs_masks), name=name, origin=name)
    samples = [replace(sample, layers=values) for sample in dataset.samples]
    if layout.has_pupil_subsets:
        samples = [_assign_pupil_subset(sample, layout.values.pupil) for sample in samples]
    return replace(dataset, samples=tuple(samples), unlabelled=dataset.unlabelled + unlabelled)


def _find_catalog_root(name: str) -> Path:
    parent = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    root = _find_child(parent, name)
    if root is None:
        hint = f", or write ./{name} for the directory here" if Path(name).is_dir() else ""
        raise IrisError(
            f"{parent / name}: no such directory; put the dataset there or set "
            f"DETECTRON2_DATASETS{hint}"
        )
    return root


def _load_eyeless_images(name: str, root: Path) -> Dataset:
    samples = []
    for paths in index_by_stem(root, get_image_suffixes()).values():
        for path in paths:
            image_name = path.relative_to(root).as_posix()
            samples.append(Sample(image_name, path, (), image_name))
    return Dataset(name, tuple(samples), name)


def _load_closed_eyes(name: str, root: Path, layout: Layout) -> Dataset:
    """Load a dataset whose images.csv says which eyes are open.

    The mask of a closed eye is known to be empty. The open eyes are unlabelled.
    """
    samples = []
    for row in read_table(root / "images.csv", ("image", "subject", "open", "glasses")).values():
        image, subject, closed = row["image"], row["subject"], row["open"] == "0"
        subset = "shut" if closed else "open"
        if row["glasses"] == "1":
            subset += "-glasses"
        split = layout.fixed_splits.get(subject, "train")
        samples.append(Sample(image, root / image, (), subject, "", subset, split, closed=closed))
    closed_eyes = tuple(sample for sample in samples if sample.closed)
    open_eyes = tuple(sample for sample in samples if not sample.closed)
    return Dataset(name, closed_eyes, name, unlabelled=open_eyes)


def _assign_pupil_subset(sample: Sample, pupil_value: str) -> Sample:
    has_pupil = isinstance(sample.mask, Path) and read_mask(sample.mask, pupil_value).any()
    return replace(sample, subset="pupil" if has_pupil else "no-pupil")


def _load_path(path: Path, iris_value: str, needs_masks: bool) -> Dataset:
    if path.is_dir():
        return _load_directory(path, iris_value, needs_masks)
    if not path.is_file():
        raise IrisError(f"{path}: neither a file, a directory nor one of {', '.join(CATALOG)}")
    if path.suffix.lower() == ".zip":
        dataset = _load_directory(extract_archive(path), iris_value, needs_masks, archive=path)
        return replace(dataset, name=str(path))
    if path.suffix.lower() not in LABEL_SUFFIXES:
        return read_pairs(path, iris_value, needs_masks)
    directory = path.absolute().parent
    finder = ImageFinder([directory.parent if directory.name == "annotations" else directory])
    return convert_drawings(path, read_export_file(path), finder, iris_value)


def _load_directory(
    root: Path, iris_value: str, needs_masks: bool, archive: Path | None = None
) -> Dataset:
    """Detect the layout of the directory `root`, and load it.

    If `root` was extracted from `archive`, images are also searched in the archive's directory.
    """
    if pairs_file := _find_child(root, PAIRS_FILE):
        return replace(read_pairs(pairs_file, iris_value, needs_masks), name=str(root))
    for image_name, mask_name in _PAIR_DIRECTORIES:
        images, masks = _find_child(root, image_name), _find_child(root, mask_name)
        if images and masks:
            dataset = pair_directories(root, images, masks, iris_value, needs_masks)
            return _add_boundary_files(dataset, root, images)
    children = [child for child in root.glob("[!.]*") if child.name != "__MACOSX"]
    if archive and len(children) == 1 and children[0].is_dir():
        return _load_directory(children[0], iris_value, needs_masks, archive)
    finder = ImageFinder([root, archive.parent] if archive else [root])
    for name in CLASS_DIRECTORIES:
        if (root / name).is_dir():
            return read_voc(root / name, finder, iris_value)
    if drawings := read_export_directory(root):
        return convert_drawings(root, drawings, finder, iris_value)
    if needs_masks:
        raise IrisError(
            f"{root}: expected the directories images/ and masks/, a {PAIRS_FILE}, or a labelling "
            "tool's export as COCO, VOC or its own format; see datasets/README.md"
        )
    if images := _find_child(root, "images"):
        return pair_directories(root, images, None, iris_value, needs_masks)
    raise IrisError(f"{root}: expected the directory images/, as in images/PERSON/left/1.png")


def _add_boundary_files(dataset: Dataset, root: Path, image_directory: Path) -> Dataset:
    """Set each sample's `boundary_files` from the _BOUNDARY_DIRECTORIES that exist in `root`.

    All samples need a file, because a mean must not mix labelled and fitted boundaries.
    """
    samples = list(dataset.samples)
    for boundary, name in _BOUNDARY_DIRECTORIES.items():
        directory = _find_child(root, name)
        if directory is None:
            continue
        pairs = pair_directories(root, image_directory, directory, "").samples
        files = {pair.name: pair.mask for pair in pairs}
        for index, sample in enumerate(samples):
            file = files.get(sample.name)
            if not isinstance(file, Path):
                raise IrisError(f"{sample.image} has no mask in {name}/; add one")
            boundary_files = (*sample.boundary_files, (boundary, file))
            samples[index] = replace(sample, boundary_files=boundary_files)
    return replace(dataset, samples=tuple(samples))


def _find_child(directory: Path, name: str) -> Path | None:
    """Return the entry of `directory` that has the lower-case `name`, in any letter case."""
    matches = (path for path in sorted(directory.glob("*")) if path.name.lower() == name)
    return next(matches, None)
