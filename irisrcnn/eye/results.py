"""The results of a Segmenter. Coordinates are pixels of the input after its EXIF rotation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import encode_png, to_rgb
from irisrcnn.core.regions import Box, pad_box
from irisrcnn.core.resampling import limit_size, resize_image
from irisrcnn.encoding.codes import IrisCode
from irisrcnn.encoding.encoders import EncoderLike, load_encoder
from irisrcnn.encoding.normalization import IrisImage
from irisrcnn.encoding.rubber_sheet import RubberSheet, build_daugman_grid, sample_rubber_sheet
from irisrcnn.eye.iso_quality import Quality, measure_quality
from irisrcnn.eye.mask_fit import fit_boundaries
from irisrcnn.eye.overlay import draw_iris
from irisrcnn.eye.quality import find_lashes, measure_sharpness, remove_reflections
from irisrcnn.eye.shapes import AmodalShapes, Estimate, Opening
from irisrcnn.eye.table import COLUMNS, build_rows

Side = Literal["left", "right"]
# The class indices in `Segmentation.labels`.
SCLERA, IRIS, PUPIL = 1, 2, 3
_MAX_NOTEBOOK_SIDE = 1280


@dataclass(eq=False)
class Iris:
    """One detected iris. Its measurements are computed on first use.

    Attributes:
        score: The detection score, 0 to 1.
        extent: The tight box of the mask: (x0, y0, x1, y1), end excluded.
        patch: The bool mask, cropped to `extent`.
        grey: The whole frame, uint8 H x W.
        id: In an image, the index from left to right. In a video, the track id of the eye.
        shapes: The model's ellipses. Without them, the ellipses are fitted to the mask.
        side: The subject's "left" or "right" eye, if a face is visible. Assumes no mirroring.
    """

    score: float
    extent: Box
    patch: np.ndarray
    grey: np.ndarray
    id: int = 0
    shapes: AmodalShapes | None = None
    side: Side | None = None

    def __repr__(self) -> str:
        side = f", side={self.side!r}" if self.side else ""
        reason = f", why_missing={self.why_missing!r}" if self.why_missing else ""
        return (
            f"Iris(id={self.id}{side}, score={self.score:.3f}, box={self.box}, "
            f"pupil={_format_ellipse(self.pupil)}, limbus={_format_ellipse(self.limbus)}{reason})"
        )

    @classmethod
    def from_mask(cls, score: float, x: int, y: int, mask: np.ndarray, grey: np.ndarray) -> "Iris":
        """Build an iris from a non-empty bool mask whose corner is at (x, y) in `grey`."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        extent = (x + left, y + top, x + left + width, y + top + height)
        return cls(score, extent, mask[top : top + height, left : left + width], grey)

    @property
    def box(self) -> Box:
        """(x0, y0, x1, y1), end excluded: the mask's extent plus 2 px, as in the ground truth."""
        return pad_box(self.extent, self.grey.shape)

    @property
    def region(self) -> tuple[slice, slice]:
        """The (rows, columns) slices that select `extent` from a frame."""
        x0, y0, x1, y1 = self.extent
        return slice(y0, y1), slice(x0, x1)

    @property
    def box_center(self) -> tuple[float, float]:
        """The center (x, y) of `extent`. The center of the eye is `limbus.center`."""
        x0, y0, x1, y1 = self.extent
        return (x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2

    @cached_property
    def mask(self) -> np.ndarray:
        """Bool, H x W: the visible iris, without pupil or lids."""
        return Segmentation(self.grey, [self]).mask

    @property
    def pupil(self) -> Ellipse | None:
        """The pupil's ellipse, including occluded parts, or None if the estimate is rejected."""
        return self.pupil_estimate.measured

    @property
    def limbus(self) -> Ellipse | None:
        """The iris-sclera boundary, including occluded parts, or None if it is rejected."""
        return self.limbus_estimate.measured

    @property
    def pupil_estimate(self) -> Estimate:
        """The pupil's ellipse, confidence and rejection reason, even if `pupil` is None."""
        return self._estimates[0]

    @property
    def limbus_estimate(self) -> Estimate:
        """The limbus's ellipse, confidence and rejection reason, even if `limbus` is None."""
        return self._estimates[1]

    @property
    def pupil_confidence(self) -> float | None:
        """The probability that the pupil is correct, or None if it was fitted to a mask."""
        return self.pupil_estimate.confidence

    @property
    def limbus_confidence(self) -> float | None:
        """The probability that the limbus is correct, or None if it was fitted to a mask."""
        return self.limbus_estimate.confidence

    @property
    def why_missing(self) -> str:
        """Why `pupil` or `limbus` is None; empty if both are measured."""
        estimates = zip(("pupil", "limbus"), self._estimates, strict=True)
        return "; ".join(
            f"no {name}: {part.rejection_reason}"
            for name, part in estimates
            if part.rejection_reason
        )

    @property
    def pupil_ratio(self) -> float | None:
        """The pupil's radius over the limbus's, or None without both ellipses."""
        return self.pupil.radius / self.limbus.radius if self.pupil and self.limbus else None

    @property
    def usable_area(self) -> float | None:
        """The fraction of the ring between the ellipses that is visible and without reflections."""
        if self.pupil is None or self.limbus is None:
            return None
        ring = math.pi * (self.limbus.radius**2 - self.pupil.radius**2)
        return min(int(np.count_nonzero(self._patch_without_reflections)) / ring, 1.0)

    @property
    def sharpness(self) -> float | None:
        """The Laplacian's standard deviation in percent of the mean intensity of the iris.

        Use it to rank the frames of one camera.
        """
        return measure_sharpness(self.grey[self.region], self._patch_without_reflections)

    @property
    def quality(self) -> Quality:
        """The image quality measures after ISO/IEC 29794-6."""
        return measure_quality(
            self.grey, self.patch, self.extent[:2], self.limbus, self.sample_outlines()
        )

    def normalize(self, shape: tuple[int, int] = (64, 512)) -> RubberSheet | None:
        """Unwrap the iris to `shape` (rings, angles). Returns None without both ellipses."""
        if self.pupil is None or self.limbus is None:
            return None
        grid = build_daugman_grid(self.pupil, self.limbus, shape)
        return sample_rubber_sheet(self.grey, self.unoccluded_patch, self.extent[:2], grid)

    def encode(self, encoder: EncoderLike = None) -> IrisCode | None:
        """Return the code for recognition, or None for the reason in `why_no_code`.

        `encoder` is "log-gabor", an ONNX file, or None for the bundled encoder.
        """
        code = load_encoder(encoder).encode_iris(self.to_iris_image())
        return None if isinstance(code, str) else code

    @property
    def why_no_code(self) -> str:
        """Why `encode` returns None; empty if it returns a code."""
        code = load_encoder(None).encode_iris(self.to_iris_image())
        return code if isinstance(code, str) else ""

    def to_iris_image(self) -> IrisImage:
        """Return an encoder's input. It includes outlines that are too uncertain to report."""
        pupil, limbus = self.pupil_estimate.ellipse, self.limbus_estimate.ellipse
        outlines, confidence = self.sample_outlines(), 1.0
        if outlines is None and self.shapes and pupil and limbus and limbus.contains(pupil):
            outlines = self.shapes.sample_outlines()
            confidence = min(self.pupil_confidence or 0, self.limbus_confidence or 0)
        patch, corner = self.unoccluded_patch, self.extent[:2]
        return IrisImage(self.grey, patch, corner, outlines, confidence, self.why_missing)

    def sample_outlines(self, count: int = 64) -> tuple[np.ndarray, np.ndarray] | None:
        """Return `count` x 2 points of the pupil and of the limbus, or None without both."""
        if self.pupil is None or self.limbus is None:
            return None
        if self.shapes is None:
            return self.pupil.sample_outline(count), self.limbus.sample_outline(count)
        return self.shapes.sample_outlines(count)

    @cached_property
    def unoccluded_patch(self) -> np.ndarray:
        """`patch` without reflections and eyelashes."""
        return self._patch_without_reflections & ~find_lashes(self.grey[self.region], self.patch)

    @cached_property
    def _estimates(self) -> tuple[Estimate, ...]:
        if self.shapes is not None:
            return self.shapes.pupil, self.shapes.limbus
        reason = "too little of its outline is in the mask"
        ellipses = fit_boundaries(self.patch, self.extent, self.grey.shape)
        return tuple(Estimate(ellipse, None, "" if ellipse else reason) for ellipse in ellipses)

    @cached_property
    def _patch_without_reflections(self) -> np.ndarray:
        return remove_reflections(self.grey[self.region], self.patch)


@dataclass(eq=False)
class Segmentation:
    """The result for one image or video frame.

    Attributes:
        image: The input as uint8, H x W or H x W x 3 (RGB).
        irises: The detections, highest score first.
        frame: In a video, the frame's number from 0.
        time: In a video, the seconds since the first frame.
        find_opening: Maps the x, y and diameter of an iris to the eye opening around it. None if
            the model does not predict openings.
        is_time_nominal: `time` assumes 25 frames a second, because the source stores no times.
        is_truncated: The limit of irises per image was reached, so some may be missing.
    """

    image: np.ndarray = field(repr=False)
    irises: list[Iris]
    frame: int | None = None
    time: float | None = None
    find_opening: Callable[[float, float, float], Opening] | None = field(default=None, repr=False)
    is_time_nominal: bool = field(default=False, repr=False)
    is_truncated: bool = False

    @cached_property
    def mask(self) -> np.ndarray:
        """Bool, H x W: all irises."""
        mask = np.zeros(self.image.shape[:2], bool)
        for iris in self.irises:
            mask[iris.region] |= iris.patch
        return mask

    @cached_property
    def labels(self) -> np.ndarray:
        """uint8, H x W: 0 other, 1 sclera, 2 iris, 3 pupil. The sclera is found on first use."""
        if self.find_opening is None:
            raise IrisError(
                "this model gives the iris's mask alone; for labels, use the bundled one"
            )
        labels = np.zeros(self.image.shape[:2], np.uint8)
        shapes = [iris.shapes for iris in self.irises if iris.shapes]
        for limbus in (shape.limbus.ellipse for shape in shapes):
            if limbus is not None:
                opening = self.find_opening(*limbus.center, 2 * limbus.axes[0])
                x0, y0, x1, y1 = opening.box
                labels[y0:y1, x0:x1][opening.patch] = SCLERA
        for shape in shapes:
            (x0, y0, x1, y1), patch = shape.compute_visible_pupil(labels.shape)
            # The hole of an invisible pupil is not sclera either.
            labels[y0:y1, x0:x1][patch] = PUPIL if shape.pupil.is_visible else 0
        for iris in self.irises:
            labels[iris.region][iris.patch] = IRIS
        return labels

    def to_records(self) -> list[dict[str, Any]]:
        """Return a dict per iris, best first, with every column of irises.csv as a key.

        An empty cell is None, and so are `input`, `mask` and `model`, which describe the files of
        a batch. The list is empty if there is no iris.
        """
        rows = build_rows(self) if self.irises else []
        return [dict.fromkeys(COLUMNS) | row for row in rows]

    def draw_overlay(self) -> np.ndarray:
        """Return a uint8 H x W x 3 RGB copy of the image with the results drawn on it.

        Each mask is tinted by its id. Measured pupils are red, and measured limbi yellow.
        """
        canvas = to_rgb(self.image).copy()
        for iris in self.irises:
            draw_iris(canvas, iris)
        return canvas

    def _repr_png_(self) -> bytes:
        """Display the overlay in Jupyter, scaled down so that a notebook stays small."""
        height, width = self.image.shape[:2]
        size = limit_size((width, height), _MAX_NOTEBOOK_SIDE)
        return encode_png(resize_image(self.draw_overlay(), size))


def _format_ellipse(ellipse: Ellipse | None) -> str:
    if ellipse is None:
        return "None"
    (x, y), (major, minor) = ellipse.center, ellipse.axes
    return (
        f"Ellipse(center=({x:.1f}, {y:.1f}), axes=({major:.1f}, {minor:.1f}), "
        f"angle={ellipse.angle:.1f})"
    )
