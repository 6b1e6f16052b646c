import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from irisrcnn import Ellipse
from irisrcnn.eye.glare import refit_pupil_under_glare

Y, X = np.mgrid[:120, :120]
PUPIL = Ellipse.from_axes(60, 58, 20, 17, 25)


def render_with_glare(glare):
    grey = np.where(
        glare, 255, np.where(PUPIL.compute_normalized_radius(X, Y) < 1, 20, 110)
    ).astype(np.uint8)
    return cv2.GaussianBlur(grey, (0, 0), 0.8)


def enlarge_pupil(direction):
    x, y = np.add(PUPIL.center, 2.5 * direction)
    return replace(Ellipse.from_axes(0, 0, 22.5, 19.5, 25), center=(x, y))


@pytest.mark.parametrize("angle", np.linspace(0, 2 * math.pi, 6, endpoint=False))
def test_a_pupil_that_includes_glare_is_refitted_to_its_dark_edge(angle):
    direction = np.array([math.cos(angle), math.sin(angle)])
    x, y = np.add(PUPIL.center, 19 * direction)
    actual = refit_pupil_under_glare(
        enlarge_pupil(direction), PUPIL, render_with_glare(np.hypot(X - x, Y - y) < 12)
    )
    assert math.dist(actual.center, PUPIL.center) < 0.7
    assert actual.radius == pytest.approx(PUPIL.radius, rel=0.03)


def test_a_glint_changes_nothing():
    given = enlarge_pupil(np.array([1, 0]))
    assert (
        refit_pupil_under_glare(given, PUPIL, render_with_glare(np.hypot(X - 78, Y - 58) < 3))
        is given
    )


def test_a_pupil_whose_edge_is_mostly_under_glare_is_withheld():
    glare = (X > 48) & (np.abs(PUPIL.compute_normalized_radius(X, Y) - 1) < 0.2)
    assert refit_pupil_under_glare(PUPIL, PUPIL, render_with_glare(glare)) is None
