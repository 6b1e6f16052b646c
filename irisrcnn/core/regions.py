"""Bounding boxes, convex hulls, and the assignment of a mask's components to irises."""

import math

import cv2
import numpy as np

# (x0, y0, x1, y1) in pixels, with x1 and y1 excluded.
Box = tuple[int, int, int, int]
# Pixels added to each side of a mask's tight box, as in the ground-truth boxes.
BOX_PADDING = 2
# A component below this fraction of the largest one's area is noise, and never an iris itself.
_MIN_AREA_FRACTION = 0.02


def compute_padded_box(mask: np.ndarray, padding: int = BOX_PADDING) -> Box:
    """Return the bounding box of a non-empty bool mask, padded as by `pad_box`."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    return pad_box((x, y, x + width, y + height), mask.shape, padding)


def pad_box(box: Box, shape: tuple[int, ...], padding: int = BOX_PADDING) -> Box:
    """Grow (x0, y0, x1, y1), end excluded, by `padding` pixels, and clip it to `shape` (H, W)."""
    x0, y0, x1, y1 = box
    return (
        max(x0 - padding, 0),
        max(y0 - padding, 0),
        min(x1 + padding, shape[1]),
        min(y1 + padding, shape[0]),
    )


def find_hull_vertices(mask: np.ndarray) -> np.ndarray:
    """Return the vertices of a non-empty bool mask's convex hull: N x 1 x 2, as (x, y)."""
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    outlines = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.convexHull(np.concatenate(outlines))


def fill_convex_hull(mask: np.ndarray) -> np.ndarray:
    """Return the convex hull of a non-empty bool mask, as a bool mask of the same shape."""
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), find_hull_vertices(mask), 1).view(
        bool
    )


def find_pupil_hole(mask: np.ndarray) -> np.ndarray:
    """Return the pupil of a non-empty bool iris mask, as a bool mask of the same shape.

    The pupil is the thickest part of the convex hull that the mask excludes, so a lid may cut it.
    The result is empty if the mask covers the pupil.
    """
    hull = fill_convex_hull(mask)
    gaps = (hull & ~mask).view(np.uint8)
    _, depth, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(gaps, cv2.DIST_L2, 3))
    # `depth` is the radius in pixels of the largest circle that fits in a gap.
    if depth < max(1.5, 0.04 * np.sqrt(np.count_nonzero(hull))):
        return np.zeros_like(mask)
    # A morphological opening that keeps only the component at (x, y), without thin gaps it touches.
    cores = cv2.erode(gaps, None)
    if cores[y, x] == 0:
        return np.zeros_like(mask)
    return cv2.dilate(cv2.floodFill(cores, None, (x, y), 2)[1], None) == 2


def split_irises(mask: np.ndarray) -> list[np.ndarray]:
    """Partition a bool mask into one bool mask of the same shape per iris, largest first."""
    iris_masks = []
    for (x0, y0, x1, y1), patch in crop_irises(mask):
        iris_masks.append(np.zeros(mask.shape, bool))
        iris_masks[-1][y0:y1, x0:x1] = patch
    return iris_masks


def crop_irises(mask: np.ndarray) -> list[tuple[Box, np.ndarray]]:
    """Partition a bool mask into irises, largest first: each as its tight box and a bool patch.

    An iris may consist of several connected components, as where a lid or a lash divides it.
    """
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    count, labels, stats, centroids = cv2.connectedComponentsWithStats(pixels)
    areas = stats[:, cv2.CC_STAT_AREA]
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
    labels_by_area = np.argsort(-areas[1:], kind="stable") + 1
    # By label: the index of the component's iris. The background has none.
    iris_indices = np.full(count, -1)
    irises: list[_Component] = []
    for label in labels_by_area:
        distances = [math.dist(iris.centroid, centroids[label]) for iris in irises]
        index = int(np.argmin(distances)) if irises else 0
        # A noise component joins the nearest iris, and a single component needs no analysis.
        if count > 2 and areas[label] >= _MIN_AREA_FRACTION * areas[labels_by_area[0]]:
            x0, y0, x1, y1 = boxes[label]
            points = np.argwhere(labels[y0:y1, x0:x1] == label)[:, ::-1] + (x0, y0)
            component = _Component(np.ascontiguousarray(points, np.int32), mask.shape)
            if irises and _is_same_iris(irises[index], component):
                merged_points = np.concatenate([irises[index].points, component.points])
                irises[index] = _Component(merged_points, mask.shape)
            else:
                index = len(irises)
                irises.append(component)
        iris_indices[label] = index
    crops = []
    for index in range(iris_indices.max() + 1):
        is_member = iris_indices == index
        x0, y0 = boxes[is_member, :2].min(axis=0).tolist()
        x1, y1 = boxes[is_member, 2:].max(axis=0).tolist()
        crops.append(((x0, y0, x1, y1), is_member[labels[y0:y1, x0:x1]]))
    return crops


class _Component:
    """The pixels `points`, N x 2 as (x, y), of an iris or a part of one, in a frame of `shape`."""

    def __init__(self, points: np.ndarray, shape: tuple[int, ...]):
        self.points, self.centroid = points, points.mean(axis=0)
        self.radius = cv2.minEnclosingCircle(points)[1]
        x, y, width, height = cv2.boundingRect(points)
        x0, y0, x1, y1 = pad_box((x, y, x + width, y + height), shape)
        patch = np.zeros((y1 - y0, x1 - x0), bool)
        patch[points[:, 1] - y0, points[:, 0] - x0] = True
        hole = np.argwhere(find_pupil_hole(patch))[:, ::-1]
        # The centroid (x, y) of the pupil hole in the frame, or None without a hole.
        self.pupil = hole.mean(axis=0) + np.array([x0, y0]) if len(hole) else None

    def could_continue_at(self, other: "_Component") -> bool:
        """Whether this looks like one side of an iris whose pupil lies towards `other`.

        Without a pupil hole, it must fill under 80% of its enclosing circle. With one, the hole
        must be offset from the centroid towards `other` by over 0.2 radii.
        """
        if self.pupil is None:
            return len(self.points) < 0.8 * np.pi * self.radius**2
        direction = (other.centroid - self.centroid) / np.hypot(*(other.centroid - self.centroid))
        return bool((self.pupil - self.centroid) @ direction > 0.2 * self.radius)


def _is_same_iris(large: _Component, small: _Component) -> bool:
    """Whether two components are parts of one iris, judged by their joint enclosing circle."""
    joint_radius = cv2.minEnclosingCircle(np.concatenate([large.points, small.points]))[1]
    if joint_radius < 1.35 * large.radius:
        return True
    # The two eyes of a face span more than six iris diameters.
    is_near = joint_radius < 4.5 * large.radius
    return is_near and large.could_continue_at(small) and small.could_continue_at(large)
