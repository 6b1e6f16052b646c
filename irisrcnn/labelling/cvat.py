"""CVAT's XML format, its only export that keeps ellipses, tags and the stacking order."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import cv2
import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_bytes, write_json
from irisrcnn.labelling.drawings import (
    CHECKED,
    DRAFT_COLORS,
    DraftImage,
    Drawing,
    Record,
    Shape,
    compute_center,
    count_pixels,
    create_ellipse,
    create_mask_shapes,
    create_polygon,
    is_background_label,
    normalize_label,
)
from irisrcnn.labelling.segmentations import MaskPatch, Size

_DRAFT_LABELS = (
    *({"name": name, "color": color, "type": "any"} for name, color in DRAFT_COLORS.items()),
    {"name": CHECKED, "color": "#3c78ff", "type": "tag"},
)


def read_cvat(root: Element, directory: Path) -> list[Drawing]:
    """Return a drawing per image of the <annotations> element `root` of a file in `directory`."""
    if root.find("track") is not None:
        raise IrisError("it holds tracks; export it as 'CVAT for images', with the images")
    declared_labels = [name.text or "" for name in root.iterfind("meta//label/name")]
    drawings = []
    for image in root.iterfind("image"):
        size = int(image.get("width") or 0), int(image.get("height") or 0)
        drawing = Drawing(directory, image.attrib["name"], size, declared_labels=declared_labels)
        for element in image.iterfind("*[@label]"):
            if element.tag != "tag":
                drawing.shapes += _read_shapes(element, size)
            elif normalize_label(element.attrib["label"]) == CHECKED:
                drawing.is_confirmed = True
        drawings.append(drawing)
    return drawings


def write_cvat_draft(directory: Path, images: Sequence[DraftImage]) -> None:
    """Write cvat.xml with the polygons of `images`, and cvat-labels.json, to `directory`."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for label in _DRAFT_LABELS:
        SubElement(SubElement(labels, "label"), "name").text = label["name"]
    for index, image in enumerate(images):
        width, height = map(str, image.size)
        entry = SubElement(
            root, "image", id=str(index), name=image.name, width=width, height=height
        )
        for name, coordinates in image.outlines:
            points = ";".join(f"{x:.2f},{y:.2f}" for x, y in np.reshape(coordinates, (-1, 2)))
            fields = {"label": name, "source": "auto", "occluded": "0", "points": points}
            # The pupil is on top, or the iris would cover it in an export of masks.
            SubElement(entry, "polygon", fields, z_order="1" if name == "pupil" else "0")
    write_bytes(directory / "cvat.xml", tostring(root, "utf-8", xml_declaration=True))
    definitions: list[Record] = [label | {"attributes": []} for label in _DRAFT_LABELS]
    write_json(directory / "cvat-labels.json", definitions)


def _read_shapes(element: Element, size: Size) -> list[Shape]:
    fields = element.attrib
    label, z_order = fields["label"], int(fields.get("z_order") or 0)
    rotation = float(fields.get("rotation") or 0)
    if element.tag == "mask":
        return create_mask_shapes(label, _decode_mask(fields), size, z_order)
    if element.tag == "polygon":
        return [Shape(label, create_polygon(_parse_points(fields["points"])), z_order=z_order)]
    if element.tag == "ellipse":
        x, y, radius_x, radius_y = (float(fields[name]) for name in ("cx", "cy", "rx", "ry"))
        ellipse = create_ellipse((x, y), (radius_x, radius_y), rotation)
        return [Shape(label, ellipse, z_order=z_order)]
    if "xtl" in fields:
        x0, y0, x1, y1 = (float(fields[name]) for name in ("xtl", "ytl", "xbr", "ybr"))
        center = compute_center([x0, y0, x1, y1])
        if not is_background_label(label):
            return [Shape(label, center=center)]
        corners = cv2.boxPoints((center, (x1 - x0, y1 - y0), rotation))
        return [Shape(label, create_polygon(corners), z_order=z_order)]
    if fields.get("points"):
        return [Shape(label, center=compute_center(_parse_points(fields["points"])))]
    return [Shape(label)]


def _parse_points(text: str) -> list[list[str]]:
    return [pair.split(",") for pair in text.split(";") if pair.strip()]


def _decode_mask(fields: dict[str, str]) -> MaskPatch:
    """Decode the run-length encoding in the attributes `fields` of a <mask> element.

    The runs are in row-major order within the mask's box, and start with the background.
    """
    left, top, width, height = (int(fields[name]) for name in ("left", "top", "width", "height"))
    runs = [int(run) for run in fields["rle"].split(",")]
    if sum(runs) != count_pixels((width, height)) or min(runs) < 0:
        raise ValueError(f"a mask's runs do not add up to {width}x{height} pixels")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return MaskPatch(left, top, pixels)
