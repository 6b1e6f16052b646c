"""COCO files, as irisrcnn and the labelling tools write them."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_json
from irisrcnn.labelling.drawings import (
    DRAFT_COLORS,
    DraftImage,
    Drawing,
    Record,
    Shape,
    check_unique,
)

logger = logging.getLogger(__name__)
CATEGORIES = [{"id": 1, "name": "iris"}]
# An image field: the image is known to show no iris, and is not merely unlabelled.
EMPTY_MARK = "empty"


def read_coco(document: Record, file: Path) -> list[Drawing]:
    """Return a drawing per image of `document`, the parsed content of `file`."""
    info = document.get("info")
    contributor = info.get("contributor") if isinstance(info, dict) else None
    if contributor == "Label Studio Converter":
        raise IrisError(
            "Label Studio's converter from brush labels to COCO drops holes, such as the pupil; "
            "export the project as JSON instead"
        )
    images, categories = document["images"], document["categories"]
    check_unique("image id", [_normalize_id(image["id"]) for image in images])
    check_unique("category id", [_normalize_id(category["id"]) for category in categories])
    labels = {_normalize_id(category["id"]): category["name"] for category in categories}
    directory, declared_labels = _get_image_directory(file), list(labels.values())
    drawings = {
        _normalize_id(image["id"]): _read_image(image, directory, declared_labels)
        for image in images
    }
    predicted_image_ids = set()
    for annotation in document["annotations"]:
        image_id = _normalize_id(annotation["image_id"])
        category_id = _normalize_id(annotation["category_id"])
        if image_id not in drawings:
            raise IrisError(f"image_id {image_id} is not among the images")
        if category_id not in labels:
            raise IrisError(f"category_id {category_id} is not among the categories")
        drawings[image_id].shapes.append(_read_shape(annotation, labels[category_id]))
        if annotation.get("score") not in (None, 1):
            predicted_image_ids.add(image_id)
    is_complete = _is_from_first_release(document)
    for drawing in drawings.values():
        # Label Studio lists every task, but gives shapes only to those that were submitted.
        if is_complete or (contributor == "Label Studio" and drawing.shapes):
            drawing.is_confirmed = True
    if predicted_image_ids:
        count = len(predicted_image_ids)
        logger.warning("%s: %d images have a model's output as their label", file, count)
    return list(drawings.values())


def write_coco_draft(directory: Path, images: Sequence[DraftImage]) -> None:
    """Write the polygons of `images` to coco.json in `directory`."""
    category_ids = {label: number for number, label in enumerate(DRAFT_COLORS, 1)}
    entries: list[Record] = []
    annotations: list[Record] = []
    for image_id, image in enumerate(images, 1):
        width, height = image.size
        entries.append({"id": image_id, "file_name": image.name, "width": width, "height": height})
        for label, coordinates in image.outlines:
            points = np.reshape(coordinates, (-1, 2))
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": category_ids[label],
                "segmentation": [coordinates],
                "area": cv2.contourArea(points.astype(np.float32)),
                "bbox": [*points.min(axis=0), *np.ptp(points, axis=0)],
                "iscrowd": 0,
            }
            annotations.append(annotation)
    document = {
        "info": {"description": "a model's draft, from irisrcnn"},
        "images": entries,
        "annotations": annotations,
        "categories": [
            {"id": number, "name": label, "supercategory": ""}
            for label, number in category_ids.items()
        ],
    }
    write_json(directory / "coco.json", document, indent=None)


def _get_image_directory(file: Path) -> Path:
    """Return the directory to which the image names in the COCO `file` are relative.

    CVAT keeps the images of annotations/instances_SUBSET.json in images/SUBSET.
    """
    directory = file.absolute().parent.parent / "images" / file.stem.removeprefix("instances_")
    return directory if file.stem.startswith("instances_") and directory.is_dir() else file.parent


def _read_image(image: Record, directory: Path, declared_labels: list[str]) -> Drawing:
    subject = image.get("subject")
    return Drawing(
        directory,
        image["file_name"],
        size=(int(image.get("width") or 0), int(image.get("height") or 0)),
        is_confirmed=image.get(EMPTY_MARK) is True,
        subject="" if subject is None else str(subject).strip(),
        is_video_frame="frame" in image,
        declared_labels=declared_labels,
    )


def _read_shape(annotation: Record, label: str) -> Shape:
    if annotation.get("segmentation"):
        return Shape(label, annotation["segmentation"])
    if not annotation.get("bbox"):
        return Shape(label)
    x, y, width, height = map(float, annotation["bbox"])
    return Shape(label, center=(x + width / 2, y + height / 2))


def _normalize_id(value: object) -> str:
    """Return the same text for 1, 1.0, "1" and "01"."""
    return re.sub(r"^0*(\d+?)(\.0)?$", r"\1", str(value).strip())


def _is_from_first_release(document: Record) -> bool:
    """Whether irisrcnn 0.1.0 wrote `document`, so that all its images count as labelled.

    Release 0.1.0 marked no image as empty, and listed no unlabelled image.

    Its files have an empty `info` and only RLE, with a subject from `prepare` or a score from
    `segment`.
    """
    annotations = document["annotations"]
    return (
        document.keys() == {"info", "images", "annotations", "categories"}
        and (document["info"], document["categories"]) == ({}, CATEGORIES)
        and all(isinstance(annotation.get("segmentation"), dict) for annotation in annotations)
        and (
            all("subject" in image for image in document["images"])
            or all("score" in annotation for annotation in annotations)
        )
    )
