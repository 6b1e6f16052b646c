"""A model's outputs besides the mask: amodal ellipses, their logit maps, and the eye opening."""

from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import Box
from irisrcnn.core.resampling import paste_logits, resize_image

# The logit threshold of the visible pupil. It is below 0 so that the pupil slightly overlaps the
# iris, and no pixels between them are labelled sclera.
_PUPIL_OVERLAP = -0.5


@dataclass(frozen=True)
class Estimate:
    """A model's estimate of one boundary.

    Attributes:
        ellipse: The estimate, also where it is rejected.
        confidence: The probability that it is correct, or None if it was fitted to a mask.
        rejection_reason: Why it is not reported as measured. Empty if it is.
        is_visible: False for a pupil that is rejected as indistinguishable from the iris,
            as opposed to one that the lids, glare or the frame partly hide.
    """

    ellipse: Ellipse | None
    confidence: float | None = None
    rejection_reason: str = ""
    is_visible: bool = True

    @property
    def measured(self) -> Ellipse | None:
        """The ellipse, or None if it is rejected."""
        return None if self.rejection_reason else self.ellipse


@dataclass(frozen=True, eq=False)
class AmodalShapes:
    """The pupil and the limbus of one iris, continued under occlusions ("amodal").

    Attributes:
        pupil: The pupil's estimate.
        limbus: The limbus's estimate.
        window: The area that `maps` cover: (x0, y0, x1, y1) in pixels from the frame's corner.
        maps: 3 x h x w logits: the visible disc of iris and pupil, the amodal pupil, and the
            amodal limbus.
        face: 2 x 2, the directions to the other eye and to the chin, if the model predicts them.
    """

    pupil: Estimate
    limbus: Estimate
    window: np.ndarray
    maps: np.ndarray
    face: np.ndarray | None = None

    def compute_visible_pupil(self, shape: tuple[int, ...]) -> tuple[Box, np.ndarray]:
        """Return a box in a frame of `shape` (H, W), and the unoccluded pupil as a bool patch."""
        box, logits = paste_logits(
            self.maps[:2].min(axis=0), self.window / (shape[::-1] * 2), shape
        )
        return box, logits > _PUPIL_OVERLAP

    def sample_outlines(self, count: int = 64) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` x 2 points on the edge of the pupil's map, and of the limbus's.

        The points lie on the rays of `Ellipse.sample_outline`. Under perspective, these edges are
        not exactly elliptical.
        """
        pupil, limbus = (
            trace_map_edges(estimate.ellipse, logits[None], self.window, count)
            for estimate, logits in zip((self.pupil, self.limbus), self.maps[1:], strict=True)
        )
        return pupil[0], limbus[0]


def trace_map_edges(
    ellipse: Ellipse | None, maps: np.ndarray, window: np.ndarray, count: int
) -> np.ndarray:
    """Find the edges of logit maps along rays from the center of an ellipse.

    Args:
        ellipse: The search covers 0.7 to 1.3 times its radius.
        maps: M x h x w logits, positive inside.
        window: The area that the maps cover, (x0, y0, x1, y1) in pixels.
        count: The number of rays.

    Returns:
        M x `count` x 2 points in the frame's pixels.
    """
    assert ellipse is not None
    rays, step = ellipse.sample_outline(count) - ellipse.center, 0.03
    cells_per_pixel = maps.shape[:0:-1] / (window[2:] - window[:2])
    start = (np.add(ellipse.center, 0.5) - window[:2]) * cells_per_pixel - 0.5
    positions = start + rays * cells_per_pixel * np.arange(0.7 + step / 2, 1.3, step)[:, None, None]
    grid = positions.astype(np.float32)
    inside = np.array(
        [cv2.remap(logit_map, grid, None, cv2.INTER_LINEAR, borderValue=-9) for logit_map in maps]
    )
    # The radius is a soft count of the samples inside: logits of -1.5..1.5 count as 0..1.
    edge_radii = 0.7 + step * (inside / 3 + 0.5).clip(0, 1).sum(axis=1)
    return ellipse.center + rays * edge_radii[..., None]


@dataclass(frozen=True, eq=False)
class Opening:
    """The area between the eyelids, as low-resolution `logits` that cover `box`."""

    box: Box
    logits: np.ndarray

    @property
    def patch(self) -> np.ndarray:
        """The opening as a bool mask of the size of `box`."""
        x0, y0, x1, y1 = self.box
        return resize_image(self.logits, (x1 - x0, y1 - y0)) > 0
