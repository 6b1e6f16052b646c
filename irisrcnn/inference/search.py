"""Finding the irises of one frame: one pass for a close-up, and further passes for small eyes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched

import numpy as np

from irisrcnn.core.images import ImageLike
from irisrcnn.eye.results import Iris, Segmentation
from irisrcnn.inference import views
from irisrcnn.inference.batching import Task, run_tasks
from irisrcnn.inference.decoding import remove_duplicates
from irisrcnn.inference.faces import (
    EYE_RADIUS,
    EyePosition,
    find_side,
    is_in_face,
    locate_face_eyes,
)
from irisrcnn.inference.network import Network, Stage, get_shared_network
from irisrcnn.inference.opening import find_opening
from irisrcnn.inference.proposals import (
    MAX_IRISES,
    Proposal,
    View,
    detect_proposals,
    segment_proposals,
)


@dataclass(frozen=True)
class SearchThresholds:
    """The settings of the search. A zoom multiplies the sides of the model's input size.

    Attributes:
        small_fraction: An iris is small below this fraction of the frame's longer side. It then has
            under 18 px in the thumbnail, and the detector may propose the whole eye instead.
        small_box_fraction: A proposal with a smaller box is of a small iris, whatever its mask.
        crowd_fraction: With more than two irises, the search covers those up to this fraction.
        confident_score: From this score, a large iris ends the search and a small one is reported.
        clear_product: If a proposal's objectness times its iris's score is lower, the iris must be
            confirmed at two scales.
        max_thumbnail_scale: The zoomed thumbnail's largest size relative to the frame. An iris that
            needs more is too small to segment.
        face_zoom: The zoom of the search for more irises, if the first pass has detected a face.
        crowd_view_width: The width of a second view of a proposal, in iris diameters, in a frame
            with more than two irises (a crowd).
        max_size_ratio: The largest plausible ratio of the two iris diameters of one face.
    """

    small_fraction: float = 0.125
    small_box_fraction: float = 0.11
    crowd_fraction: float = 0.25
    confident_score: float = 0.75
    clear_product: float = 0.53
    max_thumbnail_scale: float = 0.65
    face_zoom: float = 1.7
    crowd_view_width: float = 1.7
    max_size_ratio: float = 1.35


THRESHOLDS = SearchThresholds()


def find_irises(network: Network, source: ImageLike) -> Segmentation:
    """Segment one image with `network` alone. For many, `segment_images` is faster."""
    return run_tasks(network, [Search(network, source).segment_frame()])[0]


class Search(views.FrameViews):
    """The passes over one frame. All positions are in its pixels.

    Args:
        network: The model.
        source: The frame. An array is copied, so the caller may reuse it.
        use_bundled_faces: Let the bundled model locate the eyes of faces, if `network` cannot.

    Attributes:
        face_eyes: The eyes of the faces, open or closed, once `search_small_irises` has run.
        tracked_irises: Irises that are segmented already, and that later passes do not repeat.
    """

    def __init__(self, network: Network, source: ImageLike, use_bundled_faces: bool = False):
        super().__init__(network, source)
        self.use_bundled_faces = use_bundled_faces
        self.face_eyes: list[EyePosition] = []
        self.tracked_irises: list[Iris] = []
        self._frame_box = 0, 0, self.grey.shape[1], self.grey.shape[0]
        self._small_proposals: list[Proposal] = []
        self._is_truncated = False

    def segment_frame(self) -> Task[Segmentation]:
        """Run all the passes that the frame needs."""
        irises = yield from self.scan_frame()
        if self.needs_search(irises):
            irises = yield from self.search_small_irises(irises)
        return self.build_result(irises)

    def build_result(self, irises: list[Iris]) -> Segmentation:
        """Number `irises`, which are sorted by descending score, and give them their sides."""
        is_truncated = self._is_truncated or len(irises) > MAX_IRISES
        irises = irises[:MAX_IRISES]
        for index, iris in enumerate(sorted(irises, key=lambda iris: iris.box_center)):
            iris.id, iris.side = index, find_side(*iris.box_center, self.face_eyes)
        result = Segmentation(self.image, irises, is_truncated=is_truncated)
        if self.network.info.gives_labels:
            result.find_opening = partial(find_opening, self.network, self.grey)
        return result

    def is_small(self, iris: Iris) -> bool:
        """Whether `iris` is too small to be segmented well from the first pass."""
        return max(iris.patch.shape) < THRESHOLDS.small_fraction * max(self.grey.shape)

    def is_close_up(self, iris: Iris) -> bool:
        """Whether `iris` is large and has a confident score."""
        return iris.score >= THRESHOLDS.confident_score and not self.is_small(iris)

    def needs_search(self, irises: list[Iris]) -> bool:
        """Whether `search_small_irises` must run, given the `irises` of `scan_frame`."""
        if not self.network.info.interface.per_iris:
            return False
        confident = [iris for iris in irises if iris.score >= THRESHOLDS.confident_score]
        return not confident or any(map(self.is_small, confident)) or _is_crowd(irises)

    def scan_frame(self, segment_small: bool = False) -> Task[list[Iris]]:
        """Run the first pass, on a thumbnail of the whole frame.

        Small proposals are left to `search_small_irises`, unless there is a close-up iris beside
        them or `segment_small` is set.
        """
        irises = yield from self._scan_view(self._frame_view, segment_small)
        channel = self._find_red_channel(irises)
        if channel is not None:
            view = self._create_view(self.image[..., channel], self._frame_box)
            irises = (yield from self._scan_view(view, segment_small)) or irises
        return irises

    def search_small_irises(self, scanned_irises: list[Iris]) -> Task[list[Iris]]:
        """Find the small irises, and merge them with the `scanned_irises` of `scan_frame`."""
        interface = self.network.info.interface
        if self.use_bundled_faces and not interface.finds_faces:
            self.face_eyes, other_eyes = _locate_eyes_with_bundled_model(self.grey)
            eyes = self.face_eyes + other_eyes
            view_widths = [views.THRESHOLDS.wide_view_width] * len(eyes)
            irises = remove_duplicates((yield from self.segment_eyes(eyes, view_widths)))
            if irises:
                return irises
        if not interface.search_zoom:
            return scanned_irises

        proposals = self._small_proposals + [
            Proposal.from_iris(iris) for iris in scanned_irises if self.is_small(iris)
        ]
        irises = list(self.tracked_irises)
        zooms: dict[Stage, float] = {}
        if any(map(is_in_face, proposals)):
            # One face is found at a lower zoom. The full zoom follows if there is none, or more.
            zooms["face"] = min(THRESHOLDS.face_zoom, interface.search_zoom)
        zooms["zoomed"] = interface.search_zoom
        max_fraction = (
            THRESHOLDS.crowd_fraction if _is_crowd(scanned_irises) else THRESHOLDS.small_fraction
        )
        for stage, zoom in zooms.items():
            zoomed_proposals = yield from self._detect_zoomed(stage, zoom, max_fraction)
            # The zoomed boxes come first, as they are the more accurate.
            irises += yield from self._confirm_proposals(zoomed_proposals, irises)
            irises += yield from self._confirm_proposals(proposals, irises)
            irises = remove_duplicates(irises)
            confirmed = _move_onto_irises(proposals + zoomed_proposals, irises)
            self.face_eyes = self.face_eyes or locate_face_eyes(confirmed)
            if self.face_eyes and not _is_crowd(irises):
                break

        missed_eyes = [eye for eye in self.face_eyes if not _has_iris(eye, irises)]
        irises += yield from self._find_missed_eyes(missed_eyes)
        irises = yield from self._match_eye_sizes(irises)
        for iris in scanned_irises:
            # If the frame has a face, a large detection with a low score is a false positive.
            if self.is_close_up(iris) or not (self.face_eyes or self.is_small(iris)):
                irises.append(iris)
        return remove_duplicates(irises)

    @cached_property
    def _frame_view(self) -> View:
        return self._create_view(self._pixels, self._frame_box)

    def _scan_view(self, view: View, segment_small: bool) -> Task[list[Iris]]:
        zoom = self.network.info.interface.first_zoom
        (proposals,) = yield from detect_proposals(self.network, [view], "frame", zoom)
        self._is_truncated |= view.is_truncated
        # Without batched stages, all proposals are segmented already.
        segment_small |= not self.network.crop_size
        limit = 0 if segment_small else THRESHOLDS.small_box_fraction * max(self.grey.shape)
        large = [proposal for proposal in proposals if proposal.diameter >= limit]
        small = [proposal for proposal in proposals if proposal.diameter < limit]
        irises = remove_duplicates((yield from segment_proposals(self.network, large)))
        if small and any(map(self.is_close_up, irises)):
            small_irises = yield from segment_proposals(self.network, small)
            return remove_duplicates([*irises, *small_irises])
        self._small_proposals = small
        return irises

    def _detect_zoomed(
        self, stage: Stage, zoom: float, max_fraction: float
    ) -> Task[list[Proposal]]:
        info = self.network.info
        frame_zoom = math.sqrt(self.grey.size / math.prod(info.input_size))
        zoom = min(zoom, THRESHOLDS.max_thumbnail_scale * frame_zoom)
        if zoom <= 1.2 * info.interface.first_zoom:
            return []
        (proposals,) = yield from detect_proposals(self.network, [self._frame_view], stage, zoom)
        self._is_truncated |= self._frame_view.is_truncated
        limit = max_fraction * max(self.grey.shape)
        return [proposal for proposal in proposals if proposal.diameter < limit]

    def _confirm_proposals(
        self, proposals: list[Proposal], known_irises: list[Iris]
    ) -> Task[list[Iris]]:
        """Segment each proposal that matches none of `known_irises`, in a view around it.

        Returns:
            The irises that pass the score thresholds.
        """
        proposals = [proposal for proposal in proposals if not _match_iris(proposal, known_irises)]
        eyes = [EyePosition(*proposal.center, proposal.diameter) for proposal in proposals]
        irises = yield from self.segment_eyes(
            eyes, [views.THRESHOLDS.narrow_view_width] * len(eyes)
        )
        confirmed, unconfirmed = [], {}
        for proposal, iris in zip(proposals, irises, strict=True):
            if iris is None:
                continue
            is_clear = proposal.objectness * iris.score >= THRESHOLDS.clear_product
            if is_clear and iris.score >= THRESHOLDS.confident_score:
                confirmed.append(iris)
            else:
                unconfirmed[proposal] = iris
        # Below `clear_product` or `confident_score`, the heads must also accept the proposal's
        # original window.
        coarse_irises = yield from segment_proposals(self.network, list(unconfirmed))
        for iris, coarse in zip(unconfirmed.values(), coarse_irises, strict=True):
            if coarse and max(coarse.score, iris.score) >= THRESHOLDS.confident_score:
                confirmed.append(iris)
        if _is_crowd(known_irises + confirmed):
            confirmed += yield from self._confirm_by_ellipses(proposals, irises, confirmed)
        return confirmed

    def _confirm_by_ellipses(
        self, proposals: list[Proposal], irises: list[Iris | None], confirmed: list[Iris]
    ) -> Task[list[Iris]]:
        """Return the further irises whose pupil and limbus are both measured.

        In a crowd, neighboring eyes lower the detector's objectness, so the ellipses replace it as
        the criterion. `irises` are the results of the views of `proposals`.
        """
        measured = [iris for iris in irises if _is_measured(iris) and iris not in confirmed]
        known_irises = confirmed + list(filter(None, measured))
        remaining = [proposal for proposal in proposals if not _match_iris(proposal, known_irises)]
        eyes = [EyePosition(*proposal.center, proposal.diameter) for proposal in remaining]
        # A view this narrow excludes the neighbors.
        view_widths = [THRESHOLDS.crowd_view_width] * len(eyes)
        measured += filter(_is_measured, (yield from self.segment_eyes(eyes, view_widths)))
        return list(filter(None, measured))

    def _match_eye_sizes(self, irises: list[Iris]) -> Task[list[Iris]]:
        """Segment the larger iris of a face again at its partner's size, if they differ too much.

        The network can mistake the eye opening for the iris, and the iris for the pupil.
        """
        oversized = {}
        for pair in batched(self.face_eyes, 2):
            partners = [iris for iris in irises if any(_has_iris(eye, [iris]) for eye in pair)]
            if len(partners) == 2:
                smaller, larger = sorted(partners, key=lambda iris: max(iris.patch.shape))
                diameter = max(smaller.patch.shape)
                is_oversized = max(larger.patch.shape) > THRESHOLDS.max_size_ratio * diameter
                if is_oversized and larger.limbus is None:
                    oversized[larger] = EyePosition(*larger.box_center, diameter)
        view_widths = [views.THRESHOLDS.narrow_view_width] * len(oversized)
        replacements = yield from self.segment_eyes(list(oversized.values()), view_widths)
        corrected = dict(zip(oversized, replacements, strict=True))
        return [corrected.get(iris) or iris for iris in irises]

    def _find_missed_eyes(self, eyes: list[EyePosition]) -> Task[list[Iris]]:
        """Segment the predicted `eyes` of faces for which no iris was detected.

        Such an eye is often closed, so its iris needs a confident score in both a wide and a narrow
        view.
        """
        for view_width in (views.THRESHOLDS.wide_view_width, views.THRESHOLDS.narrow_view_width):
            candidates = yield from self.segment_eyes(eyes, [view_width] * len(eyes))
            irises = [
                iris for iris in candidates if iris and iris.score >= THRESHOLDS.confident_score
            ]
            eyes = [EyePosition.from_iris(iris) for iris in irises]
        return irises


def _locate_eyes_with_bundled_model(
    grey: np.ndarray,
) -> tuple[list[EyePosition], list[EyePosition]]:
    """Locate the eyes of faces and, if there is a face, the irises that belong to none."""
    # One thread, because a thread pool would not survive the fork of a batch job's worker.
    network = get_shared_network(None, "cpu", 1)
    search = Search(network, grey)
    (result,) = run_tasks(network, [search.segment_frame()])
    other_irises = [iris for iris in result.irises if search.face_eyes and iris.side is None]
    return search.face_eyes, [EyePosition.from_iris(iris) for iris in other_irises]


def _match_iris(proposal: Proposal, irises: list[Iris]) -> Iris | None:
    """Find the iris that `proposal` is a detection of."""
    for iris in irises:
        if (
            math.dist(iris.box_center, proposal.center)
            < max(proposal.diameter, *iris.patch.shape) / 2
        ):
            return iris
    return None


def _move_onto_irises(proposals: list[Proposal], irises: list[Iris]) -> list[Proposal]:
    """Keep the proposals that match an iris, and give them its center and diameter."""
    moved = []
    for proposal in proposals:
        iris = _match_iris(proposal, irises)
        if iris is not None:
            moved.append(replace(proposal, center=iris.box_center, diameter=max(iris.patch.shape)))
    return moved


def _is_measured(iris: Iris | None) -> bool:
    return iris is not None and iris.pupil is not None and iris.limbus is not None


def _is_crowd(irises: list[Iris]) -> bool:
    """Whether there are more irises than one subject has, so that further ones are likely."""
    return len(irises) > 2


def _has_iris(eye: EyePosition, irises: list[Iris]) -> bool:
    radius = EYE_RADIUS * eye.diameter
    return any(math.dist(iris.box_center, (eye.x, eye.y)) <= radius for iris in irises)
