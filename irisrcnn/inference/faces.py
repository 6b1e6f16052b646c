"""Pairing the eyes of a face, and telling left from right."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irisrcnn.eye.results import Iris, Side
from irisrcnn.inference.proposals import Proposal
from irisrcnn.models.info import FACE_UNIT

# The offsets in `Proposal.face` have a length of about 1 in units of FACE_UNIT iris diameters, and
# are shorter if the model is uncertain.
_MIN_FACE_CONFIDENCE = 0.55
# The maximum distance of a face's other eye from its predicted position, in iris diameters.
_PARTNER_RADIUS = 3
# The maximum distance of an iris from the eye position that it belongs to, in iris diameters.
EYE_RADIUS = 2


class EyePosition(NamedTuple):
    """The center and the diameter of an iris, in frame pixels."""

    x: float
    y: float
    diameter: float

    @classmethod
    def from_iris(cls, iris: Iris) -> "EyePosition":
        """Take the center and the longer side of the box of `iris`."""
        return cls(*iris.box_center, max(iris.patch.shape))


def locate_face_eyes(proposals: Sequence[Proposal]) -> list[EyePosition]:
    """List the right, then the left eye of each face that one of `proposals` belongs to.

    An eye without a proposal, because it is closed or was missed, gets its predicted position.
    """
    eyes: list[EyePosition] = []
    for proposal in sorted(filter(is_in_face, proposals), key=_compute_face_confidence)[::-1]:
        if proposal.face is None or find_side(*proposal.center, eyes):
            continue
        to_partner, to_chin = proposal.face
        distance = FACE_UNIT * proposal.diameter / min(np.hypot(*to_partner), 1)
        predicted = tuple((proposal.center + to_partner * distance).tolist())
        partner = min(
            (other.center for other in proposals), key=lambda center: math.dist(center, predicted)
        )
        if math.dist(partner, predicted) >= _PARTNER_RADIUS * proposal.diameter:
            partner = predicted
        pair = [EyePosition(x, y, proposal.diameter) for x, y in (proposal.center, partner)]
        # With y down, an upright face has its left eye to the right of its right eye.
        is_right_eye = to_partner[0] * to_chin[1] > to_partner[1] * to_chin[0]
        eyes += pair if is_right_eye else pair[::-1]
    return eyes


def is_in_face(proposal: Proposal) -> bool:
    """Whether the model is confident that `proposal` is one eye of a whole face."""
    return _compute_face_confidence(proposal) >= _MIN_FACE_CONFIDENCE


def _compute_face_confidence(proposal: Proposal) -> float:
    """About 1 for two offsets of length 1 at a right angle, and about 0 without a face."""
    if proposal.face is None:
        return 0
    (partner_x, partner_y), (chin_x, chin_y) = proposal.face.tolist()
    return math.sqrt(abs(partner_x * chin_y - partner_y * chin_x))


def find_side(x: float, y: float, eyes: Sequence[EyePosition]) -> Side | None:
    """Tell which of the subject's eyes is at (x, y), given `eyes` from `locate_face_eyes`."""
    for index, eye in enumerate(eyes):
        if math.hypot(eye.x - x, eye.y - y) < EYE_RADIUS * eye.diameter:
            return "left" if index % 2 else "right"
    return None
