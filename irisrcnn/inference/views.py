"""A frame's pixels, and segmenting the irises in views around given eye positions."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from irisrcnn.core.images import ImageLike, Tensor, read_image, to_grey
from irisrcnn.core.regions import Box, pad_box
from irisrcnn.eye.results import Iris
from irisrcnn.inference.batching import Task
from irisrcnn.inference.faces import EyePosition
from irisrcnn.inference.network import Network
from irisrcnn.inference.proposals import (
    Proposal,
    Region,
    View,
    detect_proposals,
    refit_proposal,
    segment_proposals,
)


@dataclass(frozen=True)
class ViewThresholds:
    """The settings of a view around one eye.

    Attributes:
        min_diameter: The smallest iris to segment, in pixels.
        eye_zoom: The zoom of the view's thumbnail: a factor on the sides of the model's input size.
        narrow_view_width: The width of the view around a detected iris, in iris diameters.
        wide_view_width: The width of the view around a predicted position, in iris diameters.
        view_aspect: The width of these views divided by their height.
        window_tolerance: A small iris is segmented again if its window is off by this factor.
        max_reuse_change: An earlier frame's detection is reused while the iris's box is within this
            fraction of its diameter of the expected position and size.
        size_ratios: The range of an iris's diameter, divided by the expected diameter.
    """

    min_diameter: float = 6
    eye_zoom: float = 0.62
    narrow_view_width: float = 2.75
    wide_view_width: float = 4.2
    view_aspect: float = 1.25
    window_tolerance: float = 1.2
    max_reuse_change: float = 0.12
    size_ratios: tuple[float, float] = (0.3, 2)


THRESHOLDS = ViewThresholds()
# A larger color array is copied and converted on threads, in strips that fit the CPU's cache.
_MIN_THREADED_PIXELS = 4_000_000
_STRIP_PIXELS = 60_000


class Reference(NamedTuple):
    """An iris and the proposal that it was segmented from, for reuse in later frames."""

    iris: Iris
    proposal: Proposal


class FrameViews:
    """One frame, which `network` can run on in parts. All positions are in its pixels.

    Args:
        network: The model.
        source: The frame. An array is copied, so the caller may reuse it.

    Attributes:
        image: The frame as uint8, grey or RGB.
        grey: The frame as uint8 H x W.
        references: For each iris that was segmented in a view of its eye, its `Reference`.
    """

    def __init__(self, network: Network, source: ImageLike):
        self.network = network
        self.image, self.grey = _read_frame(source, network.threads)
        self.references: dict[Iris, Reference] = {}
        self._pixels = self.image if network.info.interface.colour else self.grey

    def segment_eyes(
        self, eyes: Sequence[EyePosition], view_widths: Sequence[float]
    ) -> Task[list[Iris | None]]:
        """Segment the iris near each of `eyes`, in a view of `view_widths` iris diameters.

        The result has None for each eye without an iris of about the expected size.
        """
        boxes = [self._compute_view_box(*pair) for pair in zip(eyes, view_widths, strict=True)]
        views = {
            index: self._create_view(self._pixels, box) for index, box in enumerate(boxes) if box
        }
        irises = yield from self._segment_views(eyes, views)
        red_views = {}
        for index, iris in irises.items():
            channel = self._find_red_channel([iris])
            if channel is not None:
                red_views[index] = self._create_view(self.image[..., channel], views[index].box)
        irises |= yield from self._segment_views(eyes, red_views)
        return [irises.get(index) for index in range(len(eyes))]

    def segment_from_references(
        self, references: dict[int, tuple[Reference, EyePosition]]
    ) -> Task[dict[int, Iris]]:
        """Run only the heads, with an earlier frame's window and features moved to each position.

        The result omits each key that needs the detector, because its iris has moved or changed, or
        has no measured limbus.
        """
        proposals = {}
        for key, (reference, eye) in references.items():
            proposal = self._move_proposal(reference, eye)
            if proposal is not None:
                proposals[key] = proposal
        unchanged = {}
        for key, iris in (yield from self._segment_indexed(proposals)).items():
            reference, eye = references[key]
            size_change = math.dist(iris.patch.shape, reference.iris.patch.shape)
            change = max(size_change, math.dist(iris.box_center, (eye.x, eye.y)))
            is_red = self._find_red_channel([iris]) is not None
            if change <= THRESHOLDS.max_reuse_change * eye.diameter and iris.limbus and not is_red:
                unchanged[key], self.references[iris] = iris, reference
        return unchanged

    def _move_proposal(self, reference: Reference, eye: EyePosition) -> Proposal | None:
        """Shift the view of `reference` to `eye`, and keep its window and features.

        Returns:
            None if `reference` is not reusable, or the shifted view would leave the frame.
        """
        region = reference.proposal.source
        if not isinstance(region, Region) or reference.iris.limbus is None:
            return None
        x, y = reference.iris.box_center
        dx, dy = round(eye.x - x), round(eye.y - y)
        x0, y0, x1, y1 = region.view.box
        box = x0 + dx, y0 + dy, x1 + dx, y1 + dy
        if pad_box(box, self.grey.shape, 0) != box:
            return None
        view = self._create_view(self._pixels, box)
        return replace(reference.proposal, source=replace(region, view=view))

    def _create_view(self, pixels: np.ndarray, box: Box) -> View:
        return View.from_box(self.network.info, self.grey, pixels, box)

    def _find_red_channel(self, irises: list[Iris]) -> int | None:
        if self.network.info.interface.colour or self.image.ndim == 2:
            return None
        channels = (find_red_eye_channel(self.image, iris) for iris in irises)
        return next((channel for channel in channels if channel is not None), None)

    def _segment_views(
        self, eyes: Sequence[EyePosition], views: dict[int, View]
    ) -> Task[dict[int, Iris]]:
        """Segment the best proposal of each view. The keys are indices into `eyes`."""
        if not views:
            return {}
        proposal_lists = yield from detect_proposals(
            self.network, list(views.values()), "eye", THRESHOLDS.eye_zoom
        )
        selected = {}
        for index, proposals in zip(views, proposal_lists, strict=True):
            proposal = _select_proposal(proposals, eyes[index])
            if proposal is not None:
                selected[index] = proposal
        irises = yield from self._segment_indexed(selected)
        # The box of a small iris is noisy, and the heads are most accurate on one that fits.
        refitted = {}
        for index, iris in irises.items():
            tolerance = THRESHOLDS.window_tolerance
            proposal = refit_proposal(self.network.info, selected[index], iris, tolerance)
            if proposal is not None:
                refitted[index] = proposal
        return irises | (yield from self._segment_indexed(refitted))

    def _segment_indexed(self, proposals: dict[int, Proposal]) -> Task[dict[int, Iris]]:
        irises = yield from segment_proposals(self.network, list(proposals.values()))
        segmented = {index: iris for index, iris in zip(proposals, irises, strict=True) if iris}
        for index, iris in segmented.items():
            self.references[iris] = Reference(iris, proposals[index])
        return segmented

    def _compute_view_box(self, eye: EyePosition, view_width: float) -> Box | None:
        """Compute the box around `eye` that is `view_width` iris diameters wide.

        The box is shifted into the frame, and not clipped, so that its aspect ratio is fixed. The
        result is None if the box is outside the frame, or it or the iris is below `min_diameter`.
        """
        frame_height, frame_width = self.grey.shape
        width = min(round(view_width * eye.diameter), frame_width)
        height = min(round(view_width * eye.diameter / THRESHOLDS.view_aspect), frame_height)
        x0, y0 = round(eye.x - width / 2), round(eye.y - height / 2)
        is_outside = not (-width < x0 < frame_width and -height < y0 < frame_height)
        if is_outside or min(eye.diameter, width, height) < THRESHOLDS.min_diameter:
            return None
        x0, y0 = min(max(x0, 0), frame_width - width), min(max(y0, 0), frame_height - height)
        return x0, y0, x0 + width, y0 + height


def _read_frame(source: ImageLike, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Read `source` as an image and its grey version, which share no memory with it."""
    image = read_image(source)
    # Results read their pixels later, when a camera may have refilled the caller's array.
    is_borrowed_array = isinstance(source, np.ndarray) and np.may_share_memory(image, source)
    if is_borrowed_array or isinstance(source, Tensor):
        if image.ndim == 3 and image[..., 0].size >= _MIN_THREADED_PIXELS:
            return _copy_with_grey(image, threads)
        image = image.copy()
    return image, to_grey(image)


def _copy_with_grey(image: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Copy an RGB `image` and convert it to grey, in one pass over its memory."""
    height, width = image.shape[:2]
    copy, grey = np.empty(image.shape, np.uint8), np.empty((height, width), np.uint8)
    strip_height = max(_STRIP_PIXELS // width, 1)

    def convert_rows(start: int, end: int) -> None:
        for top in range(start, end, strip_height):
            rows = slice(top, min(top + strip_height, end))
            copy[rows] = image[rows]
            cv2.cvtColor(copy[rows], cv2.COLOR_RGB2GRAY, grey[rows])

    bounds = [height * index // threads for index in range(threads + 1)]
    with ThreadPoolExecutor(threads) as executor:
        list(executor.map(convert_rows, bounds, bounds[1:]))
    return copy, grey


def _select_proposal(proposals: list[Proposal], eye: EyePosition) -> Proposal | None:
    """Select the best proposal of about the expected size, preferring one near `eye`."""
    min_ratio, max_ratio = THRESHOLDS.size_ratios
    plausible = [
        proposal
        for proposal in proposals
        if min_ratio < proposal.diameter / eye.diameter < max_ratio
    ]
    for proposal in plausible:
        if math.dist(proposal.center, (eye.x, eye.y)) < eye.diameter:
            return proposal
    return plausible[0] if plausible else None


def find_red_eye_channel(image: np.ndarray, iris: Iris) -> int | None:
    """Find the red channel of the H x W x 3 `image`, first or last, if a flash lit the pupil.

    In grey, such a pupil can have the iris's intensity, so it is segmented again in that channel.
    """
    pupil = iris.shapes.pupil.ellipse if iris.shapes else None
    if pupil is None:
        return None
    x, y = (max(round(value), 0) for value in pupil.center)
    radius = max(round(0.6 * pupil.radius), 1)
    interior = image[max(y - radius, 0) : y + radius, max(x - radius, 0) : x + radius]
    step = 1 + radius // 8
    first, green, last, _ = cv2.mean(interior[::step, ::step])
    if max(first, last) <= 1.5 * max(green, min(first, last)) + 40:
        return None
    return 0 if first > last else 2
