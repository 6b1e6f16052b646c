"""labelme's format: one JSON file per image."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from irisrcnn.core.files import write_json
from irisrcnn.labelling.drawings import (
    CHECKED,
    IMAGE_DIRECTORY,
    DraftImage,
    Drawing,
    Record,
    Shape,
    compute_center,
    create_ellipse,
    create_mask_shapes,
    create_polygon,
    decode_base64_png,
    is_background_label,
    normalize_label,
)
from irisrcnn.labelling.segmentations import MaskPatch, Size


def read_labelme(document: Record, directory: Path) -> Drawing:
    """Return the drawing of `document`, the parsed content of a file in `directory`."""
    size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
    drawing = Drawing(directory, document["imagePath"], size)
    for shape in document["shapes"]:
        drawing.shapes += _read_shapes(shape, size)
    for flag, value in (document.get("flags") or {}).items():
        if normalize_label(flag) == CHECKED and value is True:
            drawing.is_confirmed = True
    return drawing


def write_labelme_draft(directory: Path, images: Sequence[DraftImage]) -> None:
    """Write a JSON file beside each of `images`, in the draft `directory`."""
    for image in images:
        shapes = [
            {
                "label": label,
                "points": np.reshape(coordinates, (-1, 2)).tolist(),
                "shape_type": "polygon",
                "group_id": None,
                "flags": {},
            }
            for label, coordinates in image.outlines
        ]
        document = {
            "version": "5.0.0",
            "flags": {CHECKED: False},
            "shapes": shapes,
            "imagePath": image.name,
            "imageData": None,
            "imageWidth": image.size[0],
            "imageHeight": image.size[1],
        }
        write_json((directory / IMAGE_DIRECTORY / image.name).with_suffix(".json"), document)


def _read_shapes(shape: Record, size: Size) -> list[Shape]:
    """Convert one labelme `shape` in an image of `size` (width, height).

    Every `z_order` is 0, so a later shape covers an earlier one, as it does in labelme.
    """
    label, points = shape["label"], shape["points"]
    shape_type = normalize_label(shape.get("shape_type") or "polygon")
    if shape_type == "mask":
        # As in labelme, a fractional origin is rounded half to even.
        left, top = map(round, np.array(points, float).min(axis=0))
        patch = MaskPatch(left, top, decode_base64_png(shape["mask"], "L") > 0)
        return create_mask_shapes(label, patch, size, z_order=0)
    if shape_type == "circle":
        radius = math.dist(*points)
        return [Shape(label, create_ellipse(points[0], (radius, radius)), z_order=0)]
    if shape_type == "rectangle" and is_background_label(label):
        (x0, y0), (x1, y1) = points
        return [Shape(label, create_polygon([x0, y0, x1, y0, x1, y1, x0, y1]), z_order=0)]
    if shape_type == "polygon":
        return [Shape(label, create_polygon(points), z_order=0)]
    return [Shape(label, center=compute_center(points) if points else None)]
