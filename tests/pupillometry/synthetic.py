"""Results with exact ellipses, to test the analysis without a model."""

from types import SimpleNamespace

import cv2
import numpy as np

from irisrcnn import Ellipse, Iris, Segmentation
from irisrcnn.eye.shapes import Estimate

LIMBUS_PX = 40
IMAGE = np.random.default_rng(0).integers(0, 256, (100, 300), np.uint8)
CLOSED_IMAGE = IMAGE.copy()
CLOSED_IMAGE[28:72] = 128
_DISC = cv2.circle(np.zeros((41, 41), np.uint8), (20, 20), 20, 1, -1).astype(bool)


def make_iris(diameter_mm, x=100, side=None):
    """An open eye whose pupil is withheld if `diameter_mm` is NaN."""
    radius = diameter_mm / 11.7 * LIMBUS_PX / 2
    pupil = Estimate(None, 0, "withheld")
    if np.isfinite(radius):
        pupil = Estimate(Ellipse((x, 50), (radius, radius), 0), 0.9)
    limbus = Estimate(Ellipse((x, 50), (LIMBUS_PX / 2, LIMBUS_PX / 2), 0), 0.9)
    shapes = SimpleNamespace(pupil=pupil, limbus=limbus)
    return Iris(0.9, (x - 20, 30, x + 21, 71), _DISC, IMAGE, shapes=shapes, side=side)


def make_results(times, *diameters, closed=()):
    """One eye, or with two series of `diameters` a face. `closed` are frame numbers."""
    sides = ("right", "left") if len(diameters) == 2 else (None,)
    for number, time in enumerate(times):
        if number in closed:
            yield Segmentation(CLOSED_IMAGE, [], number, time)
            continue
        irises = [
            make_iris(series[number], 100 + 110 * index, side)
            for index, (series, side) in enumerate(zip(diameters, sides, strict=True))
        ]
        yield Segmentation(IMAGE, irises, number, time)
