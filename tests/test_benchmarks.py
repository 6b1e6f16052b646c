"""benchmarks/ is not part of the wheel, so these tests run in the development environment."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Iris
from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import find_pupil_hole
from irisrcnn.synthesis.rendering import render_eye

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module", autouse=True)
def add_repository_to_path():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(Path(__file__).parents[1])
        yield


def draw_ellipse(*parameters):
    return Ellipse.from_axes(*parameters).compute_normalized_radius(*np.indices((90, 90))) <= 1


def test_entry_point_lists_every_benchmark_and_each_one_imports():
    entry_point = importlib.import_module("benchmarks.__main__")
    names = entry_point.find_commands()
    listing = CliRunner().invoke(entry_point.main, ["--help"]).output
    assert "accuracy" in names and "rows" not in names
    assert all(name in listing for name in names)
    # label-unseen needs the `label` extra.
    for name in names.keys() - {"label-unseen"}:
        result = CliRunner().invoke(entry_point.main, [name, "--help"], catch_exceptions=False)
        assert result.exit_code == 0


@given(st.floats(40, 50), st.floats(2, 25), st.floats(0.6, 1), st.floats(0, 180))
def test_elliptical_hole_is_regular_and_a_second_hole_is_ragged(x, radius, aspect, angle):
    from benchmarks.measures.holes import has_ragged_hole

    ring = draw_ellipse(45, 45, 44, 44, 0) & ~draw_ellipse(x, 45, radius, radius * aspect, angle)
    assert not has_ragged_hole(Iris.from_mask(1, 0, 0, ring, ring))
    ring &= ~draw_ellipse(45, 80, 9, 5, 0)
    assert has_ragged_hole(Iris.from_mask(1, 0, 0, ring, ring))


def test_drawn_conditions_agree_with_their_ground_truth():
    from benchmarks.measures import conditions
    from benchmarks.measures.occlusions import Eye

    rendered, rng = render_eye(1, (320, 240)), np.random.default_rng(0)
    eye = Eye("", rendered.image, rendered.mask, find_pupil_hole(rendered.mask), rendered.limbus)
    midpoint = (eye.get_median_intensity(eye.iris) + eye.get_median_intensity(eye.pupil)) / 2

    pinpoint = conditions.constrict_pupil(eye, rng)
    assert 0.07 < Ellipse.from_mask(pinpoint.pupil).radius / eye.limbus.radius < 0.14
    assert pinpoint.get_median_intensity(pinpoint.pupil) < midpoint
    assert pinpoint.get_median_intensity(eye.pupil & pinpoint.iris) > midpoint
    cataract, coloboma = conditions.draw_cataract(eye, rng), conditions.draw_coloboma(eye, rng)
    assert cataract.get_median_intensity(cataract.lesion) > midpoint
    assert coloboma.get_median_intensity(coloboma.lesion) < midpoint
    assert not conditions.darken_iris_to_pupil(eye, rng).pupil.any()
