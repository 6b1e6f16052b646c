"""Writes samples and results as COCO documents."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.regions import pad_box
from irisrcnn.core.version import VERSION
from irisrcnn.data.mask_files import read_upright_size
from irisrcnn.data.samples import Sample
from irisrcnn.labelling.coco import CATEGORIES, EMPTY_MARK
from irisrcnn.labelling.drawings import Record
from irisrcnn.labelling.segmentations import MaskPatch, Size

_MAX_REPORTED_ERRORS = 10


def build_annotation(mask: np.ndarray) -> Record:
    """Return the COCO annotation of one iris's bool H x W `mask`, without ids."""
    return _annotate_patch(MaskPatch.crop_mask(mask), mask.shape[::-1])


def build_records(samples: Iterable[Sample]) -> list[Record]:
    """Return a COCO image entry per sample, each with its own "annotations" list.

    Raises:
        IrisError: Some samples are unreadable. The message lists them together.
    """
    records, errors = [], []
    for sample in create_progress_bar(samples, "mask"):
        try:
            records.append(_build_record(sample))
        except IrisError as error:
            errors.append(str(error))
    if len(errors) > _MAX_REPORTED_ERRORS:
        remaining_count = len(errors) - _MAX_REPORTED_ERRORS
        errors[_MAX_REPORTED_ERRORS:] = [f"and {remaining_count} more unusable pairs"]
    if errors:
        raise IrisError("\n".join(errors))
    return records


def build_document(records: Iterable[Record], directory: Path | None = None) -> Record:
    """Return a COCO document with numbered images and annotations.

    Args:
        records: Image entries, each with its own "annotations" list.
        directory: If given, file names are made relative to it.
    """
    images: list[Record] = []
    annotations: list[Record] = []
    for image_id, record in enumerate(records, 1):
        image: Record = {"id": image_id} | record
        if not image["annotations"]:
            image[EMPTY_MARK] = True
        for annotation in image.pop("annotations"):
            annotations.append({"id": len(annotations) + 1, "image_id": image_id} | annotation)
        if directory is not None:
            image["file_name"] = _get_relative_path(Path(image["file_name"]), directory)
        images.append(image)
    info = {"description": "written by irisrcnn", "version": VERSION}
    return {"info": info, "images": images, "annotations": annotations, "categories": CATEGORIES}


def _build_record(sample: Sample) -> Record:
    size = read_upright_size(sample.image)
    return {
        "file_name": str(sample.image),
        "width": size[0],
        "height": size[1],
        "subject": sample.subject,
        "annotations": [_annotate_patch(patch, size) for patch in sample.read_iris_patches()],
    }


def _annotate_patch(patch: MaskPatch, size: Size) -> Record:
    """Return the COCO annotation of `patch` in an image of `size` (width, height).

    The segmentation is an RLE, because a polygon would fill the pupil.
    """
    x0, y0, x1, y1 = pad_box(patch.box, size[::-1])
    return {
        "category_id": 1,
        "segmentation": patch.encode_rle(size),
        "area": patch.area,
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "iscrowd": 0,
    }


def _get_relative_path(file: Path, directory: Path) -> str:
    """Return the POSIX path of `file` relative to `directory`.

    The path stays absolute for a file on another Windows drive.
    """
    path = str(file.parent.resolve() / file.name)
    with suppress(ValueError):
        path = os.path.relpath(path, directory.resolve())
    return Path(path).as_posix()
