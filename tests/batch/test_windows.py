"""Windows's drives and file times, as far as they can be played on another system."""

import json
import ntpath
import os
from pathlib import PureWindowsPath

import pytest

from irisrcnn.batch.jobs import strip_common_prefix
from irisrcnn.core import files
from irisrcnn.data.datasets import load_dataset
from tests.helpers import load_image, run_cli, save_image


def test_coco_names_images_on_another_drive_in_full(tmp_path, eye, monkeypatch):
    image = save_image(tmp_path / "in/a.png", eye.image)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("E:/in", "C:/out"))
        run_cli("segment", image, "-o", tmp_path / "out", "--coco")
    file = tmp_path / "out/coco.json"
    assert json.loads(file.read_text())["images"][0]["file_name"] == image.resolve().as_posix()
    assert load_dataset(file).samples[0].image.samefile(image)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["C:/x/day1/a.png", "C:/x/day2/a.png"], ["day1/a.png", "day2/a.png"]),
        (["E:/x/a.png", "//nas/eyes/a.png"], ["E/x/a.png", "nas/eyes/a.png"]),
    ],
)
def test_equal_names_on_two_drives_are_disambiguated(paths, names):
    assert strip_common_prefix([PureWindowsPath(path) for path in paths]) == names


def test_an_input_overwritten_with_its_size_and_date_is_noticed(tmp_path, eye, monkeypatch):
    monkeypatch.setattr(files, "_CTIME_IS_CREATION", True)
    stat = os.stat
    times = {"st_mtime_ns": 1, "st_ctime_ns": 1}
    monkeypatch.setattr(os, "stat", lambda *a, **k: os.stat_result(stat(*a, **k), times))
    for gain, outcome in ((1, "1 segmented"), (1, "1 reused"), (0, "1 segmented")):
        files._hash_content.cache_clear()
        image = save_image(tmp_path / "a.bmp", eye.image * gain)
        assert outcome in run_cli("segment", image, "-o", tmp_path / "out").output
        assert load_image(tmp_path / "out/masks/a.png").any() == gain
