"""Label Studio's JSON and JSON-MIN formats. Coordinates are percentages of the image's size."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_bytes, write_json
from irisrcnn.core.image_files import get_image_suffixes
from irisrcnn.core.text import format_count
from irisrcnn.labelling.drawings import (
    DRAFT_COLORS,
    IMAGE_DIRECTORY,
    DraftImage,
    Drawing,
    Record,
    Shape,
    compute_center,
    count_pixels,
    create_ellipse,
    create_mask_shapes,
    create_polygon,
    decode_base64_png,
)
from irisrcnn.labelling.segmentations import MaskPatch, Size

logger = logging.getLogger(__name__)
_INTERFACE_TEMPLATE = """<View>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <PolygonLabels name="label" toName="image" strokeWidth="1" pointSize="small" opacity="0.1">
{}  </PolygonLabels>
</View>
"""
_GEOMETRY_FIELDS = {"points", "vertices", "x", "rle", "imageDataURL"}
_POINTS_PER_CURVE = 24


def read_label_studio(tasks: list[Record], file: Path) -> list[Drawing]:
    """Return a drawing per task of `tasks`, the parsed content of `file`.

    Predictions and skipped tasks are not labels. Of a task's annotations, the latest one is used.
    """
    if not all("data" in task for task in tasks):
        tasks = _convert_json_min(tasks)
    drawings, superseded_count = [], 0
    for task in tasks:
        subject = str(task["data"].get("subject") or "").strip()
        drawing = Drawing(file.parent, _get_image_name(task["data"]), (0, 0), subject=subject)
        submitted = [item for item in task.get("annotations", ()) if not item.get("was_cancelled")]
        submitted.sort(key=lambda annotation: annotation.get("updated_at") or "")
        if submitted:
            drawing.is_confirmed = True
            _add_shapes(drawing, submitted[-1]["result"])
            superseded_count += len(submitted) - 1
        drawings.append(drawing)
    if superseded_count:
        superseded = format_count(superseded_count, "earlier annotation")
        logger.warning("%s: %s left out; each task's latest one is used", file, superseded)
    return drawings


def write_label_studio_draft(directory: Path, images: Sequence[DraftImage]) -> None:
    """Write label-studio.json (the tasks) and label-studio.xml (the interface) to `directory`."""
    write_json(directory / "label-studio.json", list(map(_build_task, images)), indent=None)
    labels = "".join(
        f'    <Label value="{label}" background="{color}"/>\n'
        for label, color in DRAFT_COLORS.items()
    )
    write_bytes(directory / "label-studio.xml", _INTERFACE_TEMPLATE.format(labels).encode())


def _build_task(image: DraftImage) -> Record:
    """Return the Label Studio task of a draft image.

    The polygons are a prediction, so only a submitted task gets an annotation.
    """
    results = []
    for index, (label, coordinates) in enumerate(image.outlines):
        points = 100 * np.reshape(coordinates, (-1, 2)) / image.size
        result = {
            "id": f"{label}{index}",
            "type": "polygonlabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": image.size[0],
            "original_height": image.size[1],
            "value": {"points": points.tolist(), "polygonlabels": [label]},
        }
        results.append(result)
    prediction = {"model_version": "irisrcnn", "score": 1 - image.uncertainty, "result": results}
    url = f"/data/local-files/?d={IMAGE_DIRECTORY}/{image.name}"
    return {"data": {"image": url}, "predictions": [prediction]}


def _convert_json_min(rows: list[Record]) -> list[Record]:
    """Convert the `rows` of a JSON-MIN export to tasks of the full JSON format.

    JSON-MIN has a row per annotation, with its task's data and a list of values per tag.
    """
    tasks: dict[Any, Record] = {}
    for row in rows:
        task = tasks.setdefault(row["id"], {"data": row, "annotations": []})
        values = (value for cell in row.values() if isinstance(cell, list) for value in cell)
        results = [value | {"value": value} for value in values if isinstance(value, dict)]
        if row.get("annotation_id") is not None:
            task["annotations"].append({"result": results, "updated_at": row.get("updated_at")})
    return list(tasks.values())


def _get_image_name(data: Record) -> str:
    """Extract the path from a URL such as /data/upload/1/NAME or /data/local-files/?d=NAME."""
    urls = [data["image"]] if "image" in data else data.values()
    for url in urls:
        if isinstance(url, str):
            path = unquote(url.partition("?d=")[2] or url.partition("?")[0])
            if "image" in data or Path(path).suffix.lower() in get_image_suffixes():
                return path.partition("://")[2] or path
    raise IrisError(f"a task names no image in its data fields ({', '.join(data)})")


def _add_shapes(drawing: Drawing, results: list[Record]) -> None:
    """Add the regions in an annotation's `results` to `drawing`, and set its size.

    With a <Labels> tag, a region is two results with one id, of which one has the label.
    """
    regions: dict[Any, Record] = {}
    for index, result in enumerate(results):
        if "original_width" in result:
            drawing.size = int(result["original_width"]), int(result["original_height"])
            regions.setdefault(result.get("id", index), {}).update(result["value"])
        elif _GEOMETRY_FIELDS & result.get("value", {}).keys():
            raise IrisError(f"{drawing.name}: a region has no original_width; export it again")
    for region in regions.values():
        labels = [label for key in region if key.endswith("labels") for label in region[key]]
        for label in dict.fromkeys(labels or ["unnamed"]):
            drawing.shapes += _read_shapes(label, region, drawing.size)


def _read_shapes(label: str, region: Record, size: Size) -> list[Shape]:
    scale = np.array(size) / 100
    if "points" in region:
        return [Shape(label, create_polygon(np.array(region["points"], float) * scale))]
    if "vertices" in region:
        points = _trace_vector(region["vertices"]) * scale
        if region.get("closed"):
            return [Shape(label, create_polygon(points))]
        return [Shape(label, center=compute_center(points))]
    if "radiusX" in region:
        center = scale * (region["x"], region["y"])
        radii = scale * (region["radiusX"], region["radiusY"])
        return [Shape(label, create_ellipse(center, radii, region.get("rotation", 0)))]
    if "x" in region:
        half_size = np.array([region.get("width", 0), region.get("height", 0)]) / 2
        return [Shape(label, center=compute_center(scale * (_get_point(region) + half_size)))]
    if "rle" in region:
        alpha = _decode_brush(region["rle"], size)
    elif "imageDataURL" in region:
        alpha = _decode_bitmask(region["imageDataURL"], size)
    else:
        return [Shape(label)]
    return create_mask_shapes(label, MaskPatch(0, 0, alpha > alpha.max() // 2), size)


def _trace_vector(vertices: list[Record]) -> np.ndarray:
    """Return N x 2 points along a closed vector path, whose edges may be cubic Bezier curves."""
    vertices = _order_vertices(vertices)
    t = np.linspace(0, 1, _POINTS_PER_CURVE, endpoint=False)[:, None]
    edges = []
    for start, end in pairwise([*vertices, vertices[0]]):
        p0, p3 = _get_point(start), _get_point(end)
        # Label Studio puts a missing control point at 30% of the straight edge.
        p1, p2 = p0 + 0.3 * (p3 - p0), p3 - 0.3 * (p3 - p0)
        if start.get("isBezier") and start.get("controlPoint2"):
            p1 = _get_point(start["controlPoint2"])
        if end.get("isBezier") and end.get("controlPoint1"):
            p2 = _get_point(end["controlPoint1"])
        edges.append((1 - t) ** 3 * p0 + 3 * t * (1 - t) * ((1 - t) * p1 + t * p2) + t**3 * p3)
    return np.concatenate(edges)


def _order_vertices(vertices: list[Record]) -> list[Record]:
    """Follow `prevPointId`, because an inserted vertex may be stored anywhere in the list."""
    ids = {vertex.get("id") for vertex in vertices} - {None}
    successors = {
        vertex["prevPointId"]: vertex for vertex in vertices if vertex.get("prevPointId") in ids
    }
    if not successors:
        return vertices
    starts = [vertex for vertex in vertices if vertex.get("prevPointId") not in ids]
    path = (starts or vertices)[:1]
    while (vertex := successors.pop(path[-1]["id"], path[0])) is not path[0]:
        path.append(vertex)
    if len(path) != len(vertices):
        raise IrisError(f"a vector of {len(vertices)} vertices branches; draw one closed path")
    return path


def _get_point(fields: Record) -> np.ndarray:
    return np.array([fields["x"], fields["y"]], float)


def _decode_bitmask(data_url: str, size: Size) -> np.ndarray:
    """Return the alpha channel of a bitmask, which is a PNG that is black on transparent."""
    alpha = decode_base64_png(data_url.rpartition(",")[2], "RGBA")[..., 3]
    height, width = alpha.shape
    if (width, height) != size:
        raise IrisError(f"a bitmask is {width}x{height}, but its image is {size[0]}x{size[1]}")
    if alpha.all():
        raise IrisError("a bitmask is opaque everywhere; its background must be transparent")
    return alpha


def _decode_brush(packed: list[int], size: Size) -> np.ndarray:
    """Return the alpha channel of a brush region, which is a bit stream of RGBA runs.

    The header has the number of values, their bit depth, and four bit widths for run lengths. A run
    has a repeat flag, the index of a bit width, its length, and then one value or all of them.
    """
    bits, position = "".join(f"{byte:08b}" for byte in bytes(map(int, packed))), 0

    def read_bits(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("a brush region is truncated")
        return int(bits[position - count : position], 2)

    if read_bits(32) != 4 * count_pixels(size):
        raise ValueError(f"a brush region does not have {size[0]}x{size[1]} pixels")
    depth = read_bits(5) + 1
    length_widths = [read_bits(4) + 1 for _ in range(4)]
    rgba, start = np.zeros(4 * count_pixels(size), np.uint8), 0
    while start < len(rgba):
        is_repeated = read_bits(1)
        length = read_bits(length_widths[read_bits(2)]) + 1
        value_count = 1 if is_repeated else length
        rgba[start : start + length] = [read_bits(depth) for _ in range(value_count)]
        start += length
    return rgba[3::4].reshape(size[::-1])
