"""Conversion between masks and COCO segmentations (polygons or run-length encodings, RLE).

Masks are cropped to their bounding boxes, so an image with many irises costs time and memory in
proportion to their area, and not one full frame each.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from irisrcnn.core.errors import IrisError
from irisrcnn.core.regions import Box, crop_irises

# (width, height) in pixels.
Size = tuple[int, int]
# pycocotools allocates memory in proportion to a polygon's perimeter. This limit is a multiple of
# the image's width + height.
_MAX_PERIMETER = 1000


@dataclass(frozen=True, eq=False)
class MaskPatch:
    """A part of a frame's mask: `pixels` (bool, h x w) with its top-left corner at (`x`, `y`)."""

    x: int
    y: int
    pixels: np.ndarray

    @classmethod
    def crop_mask(cls, mask: np.ndarray, x: int = 0, y: int = 0) -> Self:
        """Crop a bool mask whose corner is at (x, y) to its bounding box, which may be empty."""
        if not mask.any():
            return cls(0, 0, np.zeros((0, 0), bool))
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
        return cls(x + left, y + top, mask[top : top + height, left : left + width].copy())

    @property
    def box(self) -> Box:
        """(x0, y0, x1, y1) in the frame, end excluded."""
        height, width = self.pixels.shape
        return self.x, self.y, self.x + width, self.y + height

    @property
    def area(self) -> int:
        """The number of set pixels."""
        return int(np.count_nonzero(self.pixels))

    def count_overlap(self, other: "MaskPatch") -> int:
        """Return the number of pixels that are set in both patches."""
        if not _boxes_intersect(self.box, other.box):
            return 0
        return int(np.count_nonzero(self.pixels & merge_patches([other], self.box)))

    def subtract_patches(self, others: Iterable["MaskPatch"]) -> "MaskPatch":
        """Return this patch without the pixels of `others`."""
        return MaskPatch.crop_mask(self.pixels & ~merge_patches(others, self.box), self.x, self.y)

    def split_irises(self) -> list["MaskPatch"]:
        """Return one patch per iris, largest first. Together they have this patch's pixels."""
        if not self.pixels.size:
            return []
        irises = crop_irises(self.pixels)
        return [MaskPatch(self.x + box[0], self.y + box[1], pixels) for box, pixels in irises]

    def encode_rle(self, size: Size) -> dict[str, Any]:
        """Return the compressed COCO RLE of a frame of `size` that contains this patch."""
        width, height = size
        columns = merge_patches([self], (self.x, 0, self.box[2], height)).ravel(order="F")
        # The runs alternate between 0 and 1 in column-major order, and start with 0.
        run_ends = np.flatnonzero(np.diff(columns, prepend=False, append=False)) + self.x * height
        runs = np.trim_zeros(np.diff([0, *run_ends, width * height]), "b")
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": runs.tolist()}, *size[::-1])
        return {"size": [height, width], "counts": rle["counts"].decode()}


def merge_patches(patches: Iterable[MaskPatch], box: Box) -> np.ndarray:
    """Return the union of `patches` inside `box` (x0, y0, x1, y1) as a bool array of its size."""
    x0, y0, x1, y1 = box
    union = np.zeros((y1 - y0, x1 - x0), bool)
    for patch in patches:
        if _boxes_intersect(patch.box, box):
            left, top = max(x0, patch.x), max(y0, patch.y)
            pixels = patch.pixels[top - patch.y : y1 - patch.y, left - patch.x : x1 - patch.x]
            height, width = pixels.shape
            union[top - y0 : top - y0 + height, left - x0 : left - x0 + width] |= pixels
    return union


def decode_segmentation(segmentation: Any, size: Size, image_name: str) -> MaskPatch:
    """Rasterize a COCO segmentation.

    pycocotools validates nothing: it decodes a truncated RLE to garbage, and crashes on a vertex
    far outside the image. So the input is validated here.

    Args:
        segmentation: A list of polygons, or a compressed or uncompressed RLE. A polygon inside
            another is its hole.
        size: (width, height) of the image.
        image_name: Names the image in error messages.

    Raises:
        IrisError: The segmentation is empty or malformed.
    """
    try:
        if not segmentation:
            raise ValueError("it is empty; export outlines or masks, not boxes")
        if isinstance(segmentation, list):
            return _fill_polygons(segmentation, size)
        return _decode_rle(segmentation, size)
    except KeyError as error:
        raise IrisError(f"{image_name}: unusable segmentation: no {error} field") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise IrisError(f"{image_name}: unusable segmentation: {error}") from None


def decode_irises(
    segmentations: Sequence[Any], size: Size, image_name: str
) -> dict[int, MaskPatch]:
    """Rasterize the iris segmentations of one image, with the arguments of `decode_segmentation`.

    Some tools store every polygon as an annotation of its own, so a polygon inside another one is
    a hole here too.

    Returns:
        The patch of each segmentation that is not a hole, by its index in `segmentations`.
    """
    patches = [decode_segmentation(part, size, image_name) for part in segmentations]
    polygons = [
        patch for patch, part in zip(patches, segmentations, strict=True) if isinstance(part, list)
    ]
    holes = [inner for inner in polygons if any(_is_hole(inner, outer) for outer in polygons)]
    return {
        index: patch.subtract_patches(holes)
        for index, patch in enumerate(patches)
        if patch not in holes
    }


def _boxes_intersect(first: Box, second: Box) -> bool:
    overlaps_in_x = first[0] < second[2] and second[0] < first[2]
    return overlaps_in_x and first[1] < second[3] and second[1] < first[3]


def _is_hole(inner: MaskPatch, outer: MaskPatch) -> bool:
    """Whether `inner` lies mostly inside `outer` and is too small to be a duplicate of it."""
    overlap = inner.count_overlap(outer)
    return overlap > 0 and overlap > inner.area / 2 and inner.area < 0.9 * outer.area


def _fill_polygons(polygons: list[Any], size: Size) -> MaskPatch:
    """Rasterize the union of `polygons`, largest first. One inside the union is a hole in it."""
    outlines = [_parse_vertices(polygon, size) for polygon in polygons]
    fill = _fill_contour if _are_contours(outlines) else _fill_polygon
    outlines = [points for points in outlines if len(points) >= 3 or fill is _fill_contour]
    if not outlines:
        raise ValueError("a polygon needs three vertices")
    outlines.sort(key=lambda points: -cv2.contourArea(points.astype(np.float32)))
    union = fill(outlines[0], size)
    for points in outlines[1:]:
        patch = fill(points, size)
        if _is_hole(patch, union):
            union = union.subtract_patches([patch])
        else:
            x0, y0, _, _ = np.minimum(union.box, patch.box).tolist()
            _, _, x1, y1 = np.maximum(union.box, patch.box).tolist()
            union = MaskPatch.crop_mask(merge_patches([union, patch], (x0, y0, x1, y1)), x0, y0)
    return union


def _are_contours(outlines: list[np.ndarray]) -> bool:
    """Whether an exporter traced `outlines` from a mask with OpenCV.

    Such contours step between the centers of neighbouring border pixels, whereas COCO's vertices
    are pixel corners.
    """
    has_diagonal_step = False
    # A traced contour has integer vertices, and horizontal, vertical or 45-degree edges. At least
    # one edge must be a one-pixel diagonal, so that a drawn rectangle does not qualify.
    for points in outlines:
        dx, dy = np.abs(points - np.roll(points, 1, axis=0)).T
        if not points.size or (points % 1).any() or not ((dx == dy) | (dx * dy == 0)).all():
            return False
        has_diagonal_step |= bool((dx * dy == 1).any())
    return has_diagonal_step


def _fill_polygon(points: np.ndarray, size: Size) -> MaskPatch:
    """Rasterize `points` (n x 2, x and y) by COCO's rule, in which vertices are pixel corners."""
    (rle,) = coco_mask.frPyObjects([points.ravel().tolist()], *size[::-1])
    return _expand_runs(_decompress_runs(rle["counts"].decode()), size)


def _fill_contour(points: np.ndarray, size: Size) -> MaskPatch:
    """Rasterize an OpenCV contour, whose `points` (n x 2, x and y) are pixel centers.

    A clockwise contour surrounds a hole, and its own pixels are not part of that hole.
    """
    x0, y0 = np.clip(points.min(axis=0), 0, np.subtract(size, 1)).astype(int).tolist()
    x1, y1 = np.clip(points.max(axis=0) + 1, 1, size).astype(int).tolist()
    contour = (points - (x0, y0)).astype(np.int32)
    pixels = cv2.fillPoly(np.zeros((y1 - y0, x1 - x0), np.uint8), [contour], 1)
    if cv2.contourArea(contour, oriented=True) > 0:
        cv2.polylines(pixels, [contour], True, 0)
    return MaskPatch.crop_mask(pixels > 0, x0, y0)


def _parse_vertices(polygon: Any, size: Size) -> np.ndarray:
    """Validate a flat list x, y, x, y, ... in pixels, and return it as an n x 2 array."""
    coordinates = np.array(polygon, float)
    if coordinates.ndim != 1 or len(coordinates) % 2:
        raise ValueError("a polygon must be a list of x, y, x, y, ...")
    points, limit = coordinates.reshape(-1, 2), np.array(size)
    if not ((points >= -limit) & (points <= 2 * limit)).all():
        raise ValueError(f"a vertex is not a number, or far outside the {size[0]}x{size[1]} image")
    if len(points) >= 3 and points.min() >= 0 and 0 < points.max() <= 1 and (points % 1).any():
        raise ValueError("its vertices run from 0 to 1; give them in pixels")
    if np.abs(np.diff(points, axis=0)).sum() > _MAX_PERIMETER * limit.sum():
        raise ValueError("an outline crosses the image hundreds of times")
    return points


def _decode_rle(rle: dict[str, Any], size: Size) -> MaskPatch:
    width, height = size
    if list(map(float, rle["size"])) != [height, width]:
        raise ValueError(f"size mismatch: it is {rle['size']}, and the image {[height, width]}")
    runs = _decompress_runs(rle["counts"]) if isinstance(rle["counts"], str) else rle["counts"]
    if any(run < 0 or run % 1 for run in runs) or sum(runs) != width * height:
        raise ValueError(f"its runs do not add up to {width}x{height} pixels")
    return _expand_runs(runs, size)


def _expand_runs(runs: Sequence[int], size: Size) -> MaskPatch:
    """Expand column-major runs, without the empty columns before and after the mask."""
    height = size[1]
    lengths = np.array(runs, int)
    first_column = int(lengths[0] // height)
    lengths[0] %= height
    if len(lengths) % 2:
        lengths[-1] %= height
    columns = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, height)
    return MaskPatch.crop_mask(columns.T, first_column)


def _decompress_runs(text: str) -> list[int]:
    """Parse the `counts` string of a compressed RLE.

    A character holds five bits of a signed number, and a sixth bit if more characters follow. From
    the fourth number on, a number is the difference from the run length two positions earlier.
    """
    runs: list[int] = []
    number = bit_count = 0
    for character in text:
        code = ord(character) - ord("0")
        if not 0 <= code < 64 or bit_count > 32:
            raise ValueError("its counts are not COCO's RLE")
        number |= (code & 31) << bit_count
        bit_count += 5
        if code < 32:
            if code >= 16:
                number -= 1 << bit_count
            runs.append(number + runs[-2] if len(runs) > 2 else number)
            number = bit_count = 0
    return runs
