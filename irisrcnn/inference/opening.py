"""The eye opening: the region between the lids."""

import cv2
import numpy as np

from irisrcnn.core.regions import Box, pad_box
from irisrcnn.core.resampling import resize_image
from irisrcnn.eye.shapes import Opening
from irisrcnn.inference.network import Network

# In iris diameters: the distance from an iris in one corner of the eye to the other corner.
_EYE_BOX_RADIUS = 2.0


def compute_eye_box(x: float, y: float, diameter: float, shape: tuple[int, ...]) -> Box:
    """Compute the box of the whole eye around an iris, in a frame of `shape`. It is never empty."""
    x, y = min(max(x, 0), shape[1] - 1), min(max(y, 0), shape[0] - 1)
    radius = max(_EYE_BOX_RADIUS * diameter, 2)
    box = round(x - radius), round(y - radius), round(x + radius), round(y + radius)
    return pad_box(box, shape, 0)


def find_opening(
    network: Network, grey: np.ndarray, x: float, y: float, diameter: float
) -> Opening:
    """Segment the eye opening around the iris at (x, y) of the H x W frame `grey`.

    `x`, `y` and the iris's `diameter` are in frame pixels.
    """
    x0, y0, x1, y1 = box = compute_eye_box(x, y, diameter, grey.shape)
    eye = resize_image(grey[y0:y1, x0:x1], (network.info.interface.opening_size,) * 2)
    logits = network.run_opening(np.ascontiguousarray(eye))
    return Opening(box, keep_largest_component(logits))


def keep_largest_component(logits: np.ndarray) -> np.ndarray:
    """Negate the h x w `logits` of all connected components but the largest."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
    if count <= 2:
        return logits
    largest_label = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    return np.where(labels == largest_label, logits, -np.abs(logits))
