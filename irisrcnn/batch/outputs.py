"""The kinds of file that a batch writes for an image or a frame.

To add a kind, add its function to ENCODERS and its subdirectory to `store.SUBDIRECTORIES`.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from irisrcnn.batch.records import Line
from irisrcnn.batch.store import COCO_FRAMES, LABELS, MASKS, NORMALIZED, OSIRIS, OVERLAYS, USIT
from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import encode_png, mask_to_uint8
from irisrcnn.core.regions import fill_convex_hull
from irisrcnn.eye.results import Iris, Segmentation

COCO = "coco"
VIDEO_OVERLAY = f"{OVERLAYS}/*.mp4"
# The RGB colors of the labels 0 to 3: other, sclera, iris and pupil.
_LABEL_PALETTE = (*(0, 0, 0), *(230, 230, 230), *(0, 220, 130), *(255, 70, 70))
_CONTOUR_POINT_COUNT = 64
# The mask's outline is a lid where it lies within this fraction of the limbus's radius. A parabola
# is fitted to a lid that spans at least the second fraction of the mask's width.
_MAX_LID_RADIUS, _MIN_LID_FRACTION = 0.93, 0.3

# Per file: the end of its name, after the stem and the frame number, and its content.
Files = Iterator[tuple[str, bytes]]


@dataclass(frozen=True)
class Outputs:
    """What to write besides irises.csv.

    Attributes:
        kinds: Keys of ENCODERS, and COCO.
        max_frames: The number of frames after which a video or camera stops, or None.
    """

    kinds: frozenset[str] = frozenset({MASKS})
    max_frames: int | None = None

    @property
    def subdirectories(self) -> set[str]:
        """The subdirectories of the output directory that `kinds` write to."""
        return {COCO_FRAMES if kind == COCO else kind for kind in self.kinds}

    def merge_header(self, header: Line | None) -> "Outputs":
        """Return these outputs plus those that an input's stored `header` already has."""
        if header is None:
            return self
        max_frames = None
        if self.max_frames and header["max_frames"]:
            max_frames = max(self.max_frames, header["max_frames"])
        return Outputs(self.kinds.union(header["outputs"]), max_frames)


def _encode_mask(result: Segmentation) -> Files:
    yield ".png", encode_png(result.mask)


def _encode_overlay(result: Segmentation) -> Files:
    if result.frame is None:
        yield ".png", encode_png(result.draw_overlay())


def _encode_normalized_irises(result: Segmentation) -> Files:
    for iris in result.irises:
        normalized_iris = iris.normalize()
        if normalized_iris is not None:
            yield f".{iris.id}.sheet.png", encode_png(normalized_iris.image)
            yield f".{iris.id}.valid.png", encode_png(normalized_iris.valid)


def _encode_labels(result: Segmentation) -> Files:
    image, png = Image.fromarray(result.labels), io.BytesIO()
    image.putpalette(_LABEL_PALETTE)
    # Some readers cannot unpack fewer than 8 bits.
    image.save(png, "PNG", bits=8, compress_level=1)
    yield ".png", png.getvalue()


def _encode_coco_frame(result: Segmentation) -> Files:
    """Encode a video frame as PNG, since a COCO file can refer only to image files."""
    if result.frame is not None:
        yield ".png", encode_png(result.image)


def _encode_osiris(result: Segmentation) -> Files:
    """Encode the contours and the mask of the highest-scoring iris for OSIRIS 4.1.

    OSIRIS is an iris recognition toolkit. Its angles are counterclockwise and in radians.
    """
    outlines = result.irises[0].sample_outlines(_CONTOUR_POINT_COUNT) if result.irises else None
    if outlines is None:
        return
    indices = np.arange(_CONTOUR_POINT_COUNT)
    angles = 2 * np.pi * indices / _CONTOUR_POINT_COUNT
    lines = [str(_CONTOUR_POINT_COUNT)] * 2
    for outline in outlines:
        points = zip(_round_points(outline[-indices]), angles, strict=True)
        lines.append(" ".join(f"{x} {y} {angle:.6f}" for (x, y), angle in points))
    yield "_para.txt", "\n".join([*lines, ""]).encode()

    iris, bitmap = result.irises[0], io.BytesIO()
    mask = np.zeros(iris.grey.shape, bool)
    mask[iris.region] = iris.unoccluded_patch
    Image.fromarray(mask_to_uint8(mask)).save(bitmap, "BMP")
    yield "_mask.bmp", bitmap.getvalue()


def _encode_usit(result: Segmentation) -> Files:
    """Encode the pupil, limbus and eyelid contours of the highest-scoring iris for USIT.

    USIT is an iris recognition toolkit, whose `manuseg` program reads these files.
    """
    for iris in result.irises[:1]:
        outlines = iris.sample_outlines(_CONTOUR_POINT_COUNT)
        if iris.limbus and outlines:
            curves = (*outlines, *_sample_lids(iris, iris.limbus))
            for name, points in zip(("inner", "outer", "upper", "lower"), curves, strict=True):
                text = "".join(f"{x} {y}\n" for x, y in _round_points(points))
                yield f".{name}.txt", text.encode()


def _sample_lids(iris: Iris, limbus: Ellipse) -> Iterator[np.ndarray]:
    """Yield N x 2 points on a parabola for the upper lid, and then for the lower lid.

    USIT fits its own parabola by normal equations in float32, which are ill-conditioned for points
    in a short span far from x = 0. So the fit is made here, and sampled across the whole frame.
    A lid that barely crosses the iris becomes a horizontal line that touches the mask.
    """
    hull = fill_convex_hull(iris.patch)
    left, top, right, bottom = iris.extent
    x = np.arange(left, right)
    upper_y = top - 1 + hull.argmax(axis=0)
    lower_y = bottom - hull[::-1].argmax(axis=0)
    frame_x = np.linspace(0, iris.grey.shape[1] - 1, _CONTOUR_POINT_COUNT).round()
    for y, tangent_y in ((upper_y, top - 1), (lower_y, bottom)):
        is_lid = limbus.compute_normalized_radius(x, y) < _MAX_LID_RADIUS
        lid = np.polynomial.Polynomial([tangent_y])
        if is_lid.mean() >= _MIN_LID_FRACTION and is_lid.sum() >= 3:
            lid = np.polynomial.Polynomial.fit(x[is_lid], y[is_lid], 2)
        yield np.column_stack([frame_x, lid(frame_x)])


def _round_points(points: np.ndarray) -> list[list[int]]:
    """Round to integers: OSIRIS stops parsing at a decimal point, and USIT truncates."""
    return np.rint(points).astype(int).tolist()


ENCODERS: dict[str, Callable[[Segmentation], Files]] = {
    MASKS: _encode_mask,
    OVERLAYS: _encode_overlay,
    NORMALIZED: _encode_normalized_irises,
    LABELS: _encode_labels,
    OSIRIS: _encode_osiris,
    USIT: _encode_usit,
    COCO_FRAMES: _encode_coco_frame,
}
