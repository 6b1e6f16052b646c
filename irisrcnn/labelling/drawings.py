"""The shapes on one image, independent of the labelling tool."""

import base64
import io
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.errors import IrisError
from irisrcnn.core.image_files import MAX_PIXELS, check_size, translate_image_errors
from irisrcnn.labelling.draft_names import Outline
from irisrcnn.labelling.segmentations import MaskPatch, Size, merge_patches

# A JSON object.
Record = dict[str, Any]
LAYERS = ("iris", "pupil", "sclera")
# The flag or tag with which a labeller confirms an image without editing it.
CHECKED = "checked"
# The directory of a draft that holds its images.
IMAGE_DIRECTORY = "images"
DRAFT_COLORS = {"iris": "#00dc82", "pupil": "#ff4646"}


@dataclass(frozen=True, eq=False)
class Shape:
    """One drawn shape.

    Attributes:
        label: The label, as the tool spells it.
        segmentation: A COCO segmentation, or None for a box, line or point.
        center: (x, y) in pixels of a box, line or point, if it is known.
        z_order: The stacking order, in tools that define one. Among equal values, a later shape
            covers an earlier one.
    """

    label: str
    segmentation: Any = None
    center: tuple[float, float] | None = None
    z_order: int | None = None


@dataclass
class Drawing:
    """The shapes and metadata of one image in a label file.

    Attributes:
        directory: The directory to which `name` is relative.
        name: The image's path, as the tool stores it.
        size: The declared (width, height), or zeros if the file has none.
        shapes: The shapes, in the order of the file.
        is_confirmed: Whether a labeller has confirmed the image as it is.
        subject: The subject id, if the file states one.
        is_video_frame: Frames of one video may have the same `name`.
        declared_labels: The labels that the file defines, whether or not they are drawn.
    """

    directory: Path
    name: str
    size: Size
    shapes: list[Shape] = field(default_factory=list)
    is_confirmed: bool = False
    subject: str = ""
    is_video_frame: bool = False
    declared_labels: Sequence[str] = ()


@dataclass(frozen=True)
class DraftImage:
    """An image of a draft: its file `name`, (width, height), polygons and uncertainty (0 to 1)."""

    name: str
    size: Size
    outlines: list[Outline]
    uncertainty: float


def normalize_label(label: str) -> str:
    """Return `label` in lower case, without surrounding spaces."""
    return label.strip().lower()


def is_background_label(label: str) -> bool:
    """Whether `label` is the background class of CVAT or labelme."""
    return normalize_label(label).strip("_") == "background"


def map_labels_to_layers(labels: Iterable[str], iris_label: str = "") -> dict[str, str]:
    """Return the layer ("iris", "pupil" or "sclera") of each of `labels` that has one.

    The iris is `iris_label` if that is among `labels`, or else "iris", or else the only label.

    Raises:
        IrisError: No label is clearly the iris.
    """
    names = {
        label: normalize_label(label)
        for label in labels
        if normalize_label(label) != CHECKED and not is_background_label(label)
    }
    distinct_names = sorted(set(names.values()))
    layers = {layer: layer for layer in LAYERS}
    if normalize_label(iris_label) in distinct_names:
        del layers["iris"]
        layers[normalize_label(iris_label)] = "iris"
    elif len(distinct_names) == 1 and distinct_names[0] not in LAYERS:
        layers[distinct_names[0]] = "iris"
    elif distinct_names and "iris" not in distinct_names:
        raise IrisError(
            f"which of the labels ({', '.join(distinct_names)}) is the iris? Rename it to 'iris', "
            "or give its name as --iris-value"
        )
    return {label: layers[name] for label, name in names.items() if name in layers}


def create_polygon(points: Any) -> list[list[float]]:
    """Return the COCO segmentation of a polygon with `points`, N x 2 in pixels."""
    return [np.array(points, float).reshape(-1, 2).ravel().tolist()]


def create_ellipse(center: Any, radii: Any, degrees: float = 0) -> list[list[float]]:
    """Return the COCO segmentation of an ellipse that is rotated clockwise by `degrees`.

    `center` is (x, y), and `radii` are the semi-axes along x and y before the rotation, in pixels.
    """
    (x, y), (radius_x, radius_y) = center, radii
    if not (radius_x > 0 and radius_y > 0 and math.isfinite(radius_x + radius_y + degrees)):
        raise ValueError(f"an ellipse has no size: its radii are {radius_x} and {radius_y}")
    return create_polygon(Ellipse.from_axes(x, y, radius_x, radius_y, degrees).sample_outline(180))


def create_mask_shapes(
    label: str, patch: MaskPatch, size: Size, z_order: int | None = None
) -> list[Shape]:
    """Return the shapes of a painted mask, clipped to an image of `size`.

    One mask may cover both eyes of a face, so it gives one shape per iris.
    """
    # Raises ValueError for an invalid size, before a frame is allocated.
    count_pixels(size)
    clipped = MaskPatch.crop_mask(merge_patches([patch], (0, 0, *size)))
    return [Shape(label, part.encode_rle(size), z_order=z_order) for part in clipped.split_irises()]


def compute_center(points: Any) -> tuple[float, float]:
    """Return the mean (x, y) of `points`, N x 2."""
    x, y = np.array(points, float).reshape(-1, 2).mean(axis=0).tolist()
    return x, y


def decode_base64_png(text: str, mode: str) -> np.ndarray:
    """Return the pixels of a PNG that is embedded in a label file, in the Pillow `mode`."""
    content = io.BytesIO(base64.b64decode(text))
    with translate_image_errors("a mask"), Image.open(content, formats=["PNG"]) as image:
        check_size(image)
        return np.asarray(image.convert(mode))


def count_pixels(size: Size) -> int:
    """Return width times height. Raises ValueError unless an image can have that `size`."""
    width, height = size
    if min(size) < 1 or width * height > MAX_PIXELS:
        raise ValueError(f"a mask cannot be {width}x{height}")
    return width * height


def check_unique(description: str, values: Iterable[str]) -> None:
    """Raise IrisError if a value occurs twice. `description` says what the `values` are."""
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise IrisError(f"the {description} {value} is listed {count} times; keep one")
