"""Daugman's rubber sheet: the iris resampled to polar coordinates."""

from dataclasses import dataclass

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse


@dataclass(frozen=True, eq=False)
class RubberSheet:
    """A normalized iris. Rows run from the pupil to the limbus, and columns around the pupil.

    Attributes:
        image: Grey levels, rings x angles.
        valid: Bool, rings x angles: where the iris is not occluded.
    """

    image: np.ndarray
    valid: np.ndarray


def sample_rubber_sheet(
    grey: np.ndarray, valid_patch: np.ndarray, corner: tuple[int, int], grid: np.ndarray
) -> RubberSheet:
    """Sample an image and its validity mask on a grid.

    Args:
        grey: The frame, uint8 H x W.
        valid_patch: A bool mask of part of the frame.
        corner: The (x, y) of the top-left pixel of `valid_patch` in the frame.
        grid: float32 rings x angles x 2: the (x, y) of each sample in the frame.
    """
    image = cv2.remap(grey, grid, None, cv2.INTER_LINEAR)
    patch_grid = cv2.subtract(grid, (*corner, 0, 0))
    valid = cv2.remap(valid_patch.view(np.uint8), patch_grid, None, cv2.INTER_NEAREST)
    return RubberSheet(image, valid > 0)


def build_daugman_grid(pupil: Ellipse, limbus: Ellipse, shape: tuple[int, int]) -> np.ndarray:
    """Return rings x angles x 2 points (x, y) on straight lines from `pupil` to `limbus`.

    `shape` is (rings, angles). Angles start on the x axis and increase towards y.
    """
    ring_count, angle_count = shape
    fractions = ((np.arange(ring_count) + 0.5) / ring_count)[:, None, None]
    inner, outer = pupil.sample_outline(angle_count), limbus.sample_outline(angle_count)
    return ((1 - fractions) * inner + fractions * outer).astype(np.float32)
