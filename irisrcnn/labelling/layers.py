"""Assigns drawn shapes to the iris, pupil and sclera, so that none is dropped without a message."""

import re
from collections.abc import Sequence
from typing import Any

from irisrcnn.core.errors import IrisError
from irisrcnn.labelling.drawings import (
    CHECKED,
    LAYERS,
    Drawing,
    Shape,
    is_background_label,
    map_labels_to_layers,
    normalize_label,
)
from irisrcnn.labelling.segmentations import MaskPatch, Size, decode_irises, decode_segmentation

# Reflections and lashes belong to the iris's mask, so ignoring such a shape is correct.
_LABEL_WITHIN_IRIS = re.compile(r"reflect|specular|glint|glare|lash", re.IGNORECASE)
# An overlap below this fraction of the iris's area is imprecise drawing of adjacent shapes.
_OVERLAP_TOLERANCE = 0.02


class LayerResolver:
    """Interprets the labels of one export.

    Args:
        drawings: All drawings of the export.
        iris_label: The user's `--iris-value`. If it is a label of the export, that label is the
            iris, and shapes with unknown labels are ignored even where they overlap it.

    Attributes:
        unused_labels: The drawn labels that have no effect on the ground truth.
    """

    def __init__(self, drawings: Sequence[Drawing], iris_label: str = ""):
        shapes = [shape for drawing in drawings for shape in drawing.shapes]
        labels = {shape.label for shape in shapes}
        labels.update(*(drawing.declared_labels for drawing in drawings))
        self._layers = map_labels_to_layers(labels, iris_label)
        self._ignores_unknown = normalize_label(iris_label) in map(normalize_label, self._layers)
        self.unused_labels = {
            shape.label
            for shape in shapes
            if not self.get_layer(shape) and normalize_label(shape.label) != CHECKED
        }

    def get_layer(self, shape: Shape) -> str:
        """Return "iris", "pupil", "sclera", "background", or "" for a shape that is not used."""
        if is_background_label(shape.label) and shape.z_order is not None:
            return "background"
        return self._layers.get(shape.label, "")

    def select_shapes(self, drawing: Drawing, layer: str) -> list[Shape]:
        """Return the shapes of `drawing` that belong to `layer`."""
        return [shape for shape in drawing.shapes if self.get_layer(shape) == layer]

    def resolve_layers(self, drawing: Drawing, size: Size) -> list[tuple[Any, ...]]:
        """Return the COCO segmentations of the iris, pupil and sclera, in an image of `size`.

        Raises:
            IrisError: A shape has no area, or has an unknown label and covers part of an iris.
        """
        layers = []
        for layer in LAYERS:
            shapes = self.select_shapes(drawing, layer)
            _check_outlines(drawing.name, layer, shapes, size)
            shapes = [shape for shape in shapes if shape.segmentation]
            if self.select_shapes(drawing, "background"):
                layers.append(self._cut_background(drawing, layer, shapes, size))
            else:
                layers.append(tuple(shape.segmentation for shape in shapes))
        if not self._ignores_unknown:
            self._check_unknown_shapes(drawing, layers[0], size)
        return layers

    def _cut_background(
        self, drawing: Drawing, layer: str, shapes: list[Shape], size: Size
    ) -> tuple[Any, ...]:
        """Subtract from each of `shapes` the background shapes that are stacked above it."""
        stack = sorted(drawing.shapes, key=lambda shape: shape.z_order or 0)
        heights = {shape: height for height, shape in enumerate(stack)}
        backgrounds = {
            heights[shape]: _decode_shape(shape, size, drawing.name)
            for shape in self.select_shapes(drawing, "background")
        }
        if layer == "iris":
            patches = decode_irises([shape.segmentation for shape in shapes], size, drawing.name)
        else:
            patches = dict(enumerate(_decode_shape(shape, size, drawing.name) for shape in shapes))
        segmentations = []
        for index, patch in patches.items():
            above = [backgrounds[level] for level in backgrounds if level > heights[shapes[index]]]
            segmentations.append(patch.subtract_patches(above).encode_rle(size))
        return tuple(segmentations)

    def _check_unknown_shapes(self, drawing: Drawing, irises: Sequence[Any], size: Size) -> None:
        unknown_shapes = [
            shape
            for shape in self.select_shapes(drawing, "")
            if shape.segmentation and not _LABEL_WITHIN_IRIS.search(shape.label)
        ]
        if not unknown_shapes:
            return
        iris_patches = decode_irises(irises, size, drawing.name).values()
        for shape in unknown_shapes:
            patch = _decode_shape(shape, size, drawing.name)
            if any(_covers_part(patch, iris) for iris in iris_patches):
                iris_label = min(name for name, layer in self._layers.items() if layer == "iris")
                raise IrisError(
                    f"{drawing.name}: the label '{shape.label}' is drawn on an iris, but is not "
                    "used. If it is the pupil, rename it to 'pupil'. If it is a lid, cut it out of "
                    "the iris, as the label 'background' does in labelme and in the export 'CVAT "
                    f"for images'. To ignore it, give --iris-value '{iris_label}' "
                    "(DATASETS.IRIS_VALUE in a config)"
                )


def _decode_shape(shape: Shape, size: Size, image_name: str) -> MaskPatch:
    return decode_segmentation(shape.segmentation, size, image_name)


def _covers_part(patch: MaskPatch, iris: MaskPatch) -> bool:
    """Whether `patch` covers a part of `iris`, but not all of it, within _OVERLAP_TOLERANCE.

    A shape that encloses the whole iris, such as a face, cannot be its occluder or its pupil.
    """
    overlap, tolerance = patch.count_overlap(iris), _OVERLAP_TOLERANCE * iris.area
    return min(tolerance, patch.area / 2) < overlap < iris.area - tolerance


def _check_outlines(image_name: str, layer: str, shapes: list[Shape], size: Size) -> None:
    """Refuse a box, line or point, unless it marks an object that also has an outline or a mask.

    Label Studio's importer adds a box to every polygon.
    """
    centers = [shape.center for shape in shapes if not shape.segmentation]
    if not centers:
        return
    boxes = [_decode_shape(shape, size, image_name).box for shape in shapes if shape.segmentation]
    for center in centers:
        if center and any(
            x0 <= center[0] <= x1 and y0 <= center[1] <= y1 for x0, y0, x1, y1 in boxes
        ):
            continue
        position = f" at ({center[0]:.0f}, {center[1]:.0f})" if center else ""
        raise IrisError(
            f"{image_name}: the {layer}{position} is a box, line or point; draw a closed outline "
            "or a mask"
        )
