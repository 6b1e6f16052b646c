"""The ground truth of an image, in the form that augmentation, the losses and evaluation use.

The limbus is the outer boundary of the iris. An amodal outline is the complete boundary, including
its occluded parts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.core.regions import compute_padded_box, fill_convex_hull, find_pupil_hole
from irisrcnn.eye.mask_fit import fit_boundaries
from irisrcnn.eye.results import IRIS, PUPIL, SCLERA

# Maps an H x W layer to a layer, or N x 2 points to points.
Transform = Callable[[np.ndarray], np.ndarray]
OUTLINE_POINTS = 64


@dataclass(frozen=True)
class FitThresholds:
    """When an ellipse that is fitted to a mask is reliable enough to serve as ground truth.

    Attributes:
        min_pupil_iou: The IoU of the mask's hole and the unoccluded part of the pupil's ellipse.
        min_pupil_visibility: The fraction of the pupil's ellipse that lies in the hole.
        min_limbus_roundness: The limbus's minor / major axis ratio, used if no pupil is fitted. An
            ellipse that follows the eyelids instead of the limbus has a lower ratio.
        min_relative_roundness: The limbus's roundness over the pupil's.
        max_pupil_offset: The distance between the two centers, in limbus radii.
        min_limbus_visibility: The area of the visible iris and pupil over that of the limbus.
        min_enclosed_fraction: The fraction of that visible area within `max_radius`.
        max_radius: The distance from the limbus's center for that test, in limbus radii.
    """

    min_pupil_iou: float = 0.8
    min_pupil_visibility: float = 0.5
    min_limbus_roundness: float = 0.8
    min_relative_roundness: float = 0.85
    max_pupil_offset: float = 0.25
    min_limbus_visibility: float = 0.45
    min_enclosed_fraction: float = 0.98
    max_radius: float = 1.05


_THRESHOLDS = FitThresholds()


@dataclass(frozen=True, eq=False)
class IrisLabel:
    """The ground truth of one iris.

    Layers are uint8 H x W from 0 to 255, so that they can be interpolated. Outlines are points, so
    they continue under the lids and outside the frame.

    Attributes:
        visible: The layer of the visible iris.
        disc: The layer of the visible iris and the visible pupil.
        pupil: The amodal outline, OUTLINE_POINTS x 2 in pixels, or None if it is unknown.
        limbus: As `pupil`.
        covers_pupil: The labeller drew no hole, so `visible` includes the pupil.
        is_pupil_visible: False if the pupil is known to be indistinguishable from the iris.
        face: In an image of a face, 3 x 2 points in pixels: this eye, the other eye, and a point
            that is one inter-eye distance down the face.
    """

    visible: np.ndarray
    disc: np.ndarray
    pupil: np.ndarray | None = None
    limbus: np.ndarray | None = None
    covers_pupil: bool = False
    is_pupil_visible: bool = True
    face: np.ndarray | None = None

    @classmethod
    def from_mask(cls, mask: np.ndarray, pupils: np.ndarray | None = None) -> "IrisLabel":
        """Build a label with those outlines that can be fitted reliably.

        Args:
            mask: One iris, bool H x W and not empty.
            pupils: All visible pupils of the frame, bool H x W. By default, the mask's hole.
        """
        x0, y0, x1, y1 = box = compute_padded_box(mask)
        patch = mask[y0:y1, x0:x1]
        hull = fill_convex_hull(patch)
        if pupils is None:
            hole = find_pupil_hole(patch)
        else:
            hole = _select_components(pupils[y0:y1, x0:x1], hull)
        disc = mask.copy()
        disc[y0:y1, x0:x1] |= hole
        pupil, limbus = fit_boundaries(patch, box, mask.shape)
        y, x = np.ogrid[y0:y1, x0:x1]
        if pupil and not _is_reliable_pupil(pupil.compute_normalized_radius(x, y) < 1, hole, hull):
            pupil = None
        if limbus:
            disc_radii = limbus.compute_normalized_radius(x, y)[patch | hole]
            if not _is_reliable_limbus(limbus, disc_radii, pupil):
                limbus = None
        return cls(
            visible=mask_to_uint8(mask),
            disc=mask_to_uint8(disc),
            pupil=pupil.sample_outline(OUTLINE_POINTS) if pupil else None,
            limbus=limbus.sample_outline(OUTLINE_POINTS) if limbus else None,
            covers_pupil=not hole.any(),
        )

    def apply_transform(self, map_layer: Transform, map_points: Transform) -> "IrisLabel":
        """Return the label after one geometric transform, given for layers and for points."""
        return replace(
            self,
            visible=map_layer(self.visible),
            disc=map_layer(self.disc),
            pupil=None if self.pupil is None else map_points(self.pupil),
            limbus=None if self.limbus is None else map_points(self.limbus),
            face=None if self.face is None else map_points(self.face),
        )

    def fit_boundary(self, filled_boundaries: np.ndarray) -> np.ndarray | None:
        """Return this iris's outline in a bool mask of filled pupils or limbi, H x W.

        The outline is the ellipse of the component that overlaps `disc` most, continued outside the
        frame. It is None if there is no such component.
        """
        components = cv2.connectedComponents(filled_boundaries.astype(np.uint8))[1]
        overlapping = components[filled_boundaries & (self.disc > 127)]
        if not overlapping.size:
            return None
        component = (components == np.bincount(overlapping).argmax()).view(np.uint8)
        points = cv2.findContours(component, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0]
        last_pixel = np.subtract(component.shape[::-1], 1)
        points = points[((points > 0) & (points < last_pixel)).all(axis=1)]
        # OpenCV needs at least 5 points to fit an ellipse.
        if len(points) < 5:
            return None
        (x, y), (width, height), angle = cv2.fitEllipseDirect(points)
        # A contour passes through the centers of the border pixels.
        ellipse = Ellipse.from_axes(x, y, width / 2 + 0.5, height / 2 + 0.5, angle)
        return ellipse.sample_outline(OUTLINE_POINTS)


@dataclass(frozen=True, eq=False)
class Annotation:
    """The ground truth of one frame.

    Attributes:
        shape: (height, width) of the frame.
        irises: A label per iris.
        opening: The layer (0 to 255) of everything between the lids, or None if it is unknown.
        subject: The subject's key.
        eye: Tells the subject's eyes apart, where the dataset does.
    """

    shape: tuple[int, int]
    irises: tuple[IrisLabel, ...] = ()
    opening: np.ndarray | None = None
    subject: str = ""
    eye: str = ""

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> "Annotation":
        """Wrap a bool H x W mask as one iris, without fitting outlines or finding a pupil."""
        layer = mask_to_uint8(mask)
        return cls(mask.shape, (IrisLabel(layer, layer),))

    @property
    def mask(self) -> np.ndarray:
        """Bool H x W: all visible irises."""
        return self._merge_layers([iris.visible for iris in self.irises])

    @property
    def labels(self) -> np.ndarray:
        """uint8 H x W, as `Segmentation.labels`. Without an `opening`, it has no sclera."""
        labels = np.zeros(self.shape, np.uint8)
        if self.opening is not None:
            labels[self.opening > 127] = SCLERA
        labels[self._merge_layers([iris.disc for iris in self.irises])] = PUPIL
        labels[self.mask] = IRIS
        return labels

    def apply_transform(
        self, map_layer: Transform, map_points: Transform, shape: tuple[int, int]
    ) -> "Annotation":
        """Return the annotation after one geometric transform into a frame of `shape`."""
        irises = tuple(iris.apply_transform(map_layer, map_points) for iris in self.irises)
        opening = None if self.opening is None else map_layer(self.opening)
        return replace(self, shape=shape, irises=irises, opening=opening)

    def drop_small_irises(self, min_pixels: int) -> "Annotation":
        """Return the annotation without the irises that have under `min_pixels` visible pixels."""
        irises = [
            iris for iris in self.irises if np.count_nonzero(iris.visible > 127) >= min_pixels
        ]
        return replace(self, irises=tuple(irises))

    def _merge_layers(self, layers: Sequence[np.ndarray]) -> np.ndarray:
        union = np.zeros(self.shape, bool)
        for layer in layers:
            union |= layer > 127
        return union


def _select_components(mask: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that overlap `region`."""
    components = cv2.connectedComponents(mask.astype(np.uint8))[1]
    return mask & np.isin(components, components[region & mask])


def _is_reliable_pupil(ellipse_mask: np.ndarray, hole: np.ndarray, hull: np.ndarray) -> bool:
    """Whether a fitted pupil passes the pupil limits of `FitThresholds`.

    The arguments are bool masks of one shape: the filled ellipse, the visible pupil, and the convex
    hull of the visible iris.
    """
    visible = ellipse_mask & (hull | hole)
    intersection = (visible & hole).sum()
    return bool(
        intersection > _THRESHOLDS.min_pupil_iou * (visible | hole).sum()
        and intersection > _THRESHOLDS.min_pupil_visibility * ellipse_mask.sum()
    )


def _is_reliable_limbus(limbus: Ellipse, disc_radii: np.ndarray, pupil: Ellipse | None) -> bool:
    """Whether a fitted limbus passes the limbus limits of `FitThresholds`.

    `disc_radii` has the normalized radius of each pixel of the visible iris and pupil.
    """
    min_roundness = _THRESHOLDS.min_limbus_roundness
    if pupil is not None:
        offset = limbus.compute_normalized_radius(*np.array(pupil.center)[:, None])[0]
        if offset >= _THRESHOLDS.max_pupil_offset:
            return False
        min_roundness = _THRESHOLDS.min_relative_roundness * pupil.axes[1] / pupil.axes[0]
    return bool(
        limbus.axes[1] / limbus.axes[0] > min_roundness
        and len(disc_radii) / (np.pi * limbus.radius**2) > _THRESHOLDS.min_limbus_visibility
        and np.mean(disc_radii < _THRESHOLDS.max_radius) > _THRESHOLDS.min_enclosed_fraction
    )
