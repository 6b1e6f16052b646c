import json
from dataclasses import replace

import numpy as np
import pytest

from irisrcnn import Iris, Segmentation
from irisrcnn.core.images import read_image, to_rgb
from irisrcnn.eye.results import IRIS, PUPIL
from tests.helpers import load_image, read_rows, run_cli, save_image


def test_records_and_overlay_equal_the_files_of_the_command(tmp_path, segmenter, eye):
    path = save_image(tmp_path / "a.png", np.hstack([eye.image] * 2))
    run_cli("segment", path, "-o", tmp_path / "out", "--overlay")
    result = segmenter.segment(path.read_bytes())
    records, rows = result.to_records(), read_rows(tmp_path / "out/irises.csv")
    assert len(records) == 2 and json.loads(json.dumps(records)) == records
    for record, row in zip(records, rows, strict=True):
        cells = {key: "" if value is None else str(value) for key, value in record.items()}
        assert list(cells) == list(row)
        assert cells == row | {"input": "", "mask": "", "model": ""}
    assert np.array_equal(result.draw_overlay(), load_image(tmp_path / "out/overlays/a.png"))
    assert np.array_equal(result.image, load_image(path))


def test_a_result_without_irises_has_no_records_and_a_plain_overlay(eye):
    result = Segmentation(eye.image, [])
    assert result.to_records() == []
    assert np.array_equal(result.draw_overlay(), to_rgb(eye.image))


def test_the_notebook_image_is_the_overlay_of_limited_size(eye):
    result = Segmentation(eye.image, [Iris.from_mask(1, 0, 0, eye.mask, eye.image)])
    assert np.array_equal(read_image(result._repr_png_()), result.draw_overlay())
    large_result = Segmentation(np.zeros((1000, 4000), np.uint8), [])
    assert read_image(large_result._repr_png_()).shape == (320, 1280, 3)


def test_repr_has_the_ellipses_or_the_reason_for_none(eye):
    iris = Iris.from_mask(1, 0, 0, eye.mask, eye.image)
    text = repr(Segmentation(eye.image, [iris]))
    for name, ellipse in (("pupil", iris.pupil), ("limbus", iris.limbus)):
        assert f"{name}=Ellipse(center=({ellipse.center[0]:.1f}, {ellipse.center[1]:.1f})" in text
    assert len(text) < 350
    sliver = Iris.from_mask(1, 0, 0, np.ones((3, 40), bool), eye.image)
    assert "pupil=None" in repr(sliver) and "no pupil: too little" in repr(sliver)


@pytest.mark.parametrize(("is_visible", "expected"), [(True, PUPIL), (False, 0)])
def test_labels_omit_only_a_pupil_that_is_invisible(segmenter, eye, is_visible, expected):
    result = segmenter.segment(eye.image)
    (iris,) = result.irises
    pupil = replace(iris.shapes.pupil, rejection_reason="withheld", is_visible=is_visible)
    result.irises = [replace(iris, shapes=replace(iris.shapes, pupil=pupil))]
    x, y = np.rint(eye.pupil.center).astype(int)
    assert result.labels[y, x] == expected and (PUPIL in result.labels) == is_visible
    assert np.array_equal(result.labels == IRIS, result.mask)
