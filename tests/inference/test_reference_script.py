"""The code of docs/onnx.md, run as a reader would."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from irisrcnn.models import find_model
from tests.helpers import compute_f1, load_image, make_portrait, save_image

PAGE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
SCRIPT, EXTRACTION = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[:2]


def run_script(image, directory, monkeypatch):
    (directory / "find_irises.py").write_text(SCRIPT)
    paths = find_model(None), save_image(directory / "image.png", image), directory / "mask.png"
    monkeypatch.setattr(sys, "argv", ["find_irises.py", *map(str, paths)])
    runpy.run_path(str(directory / "find_irises.py"), run_name="__main__")
    return load_image(directory / "mask.png")


def test_the_script_is_short_and_independent_of_the_package():
    assert len(SCRIPT.splitlines()) < 60 and "irisrcnn" not in SCRIPT


def test_the_script_finds_both_irises_of_a_1080p_face(segmenter, tmp_path, monkeypatch, capsys):
    image = make_portrait(0.015, (1920, 1080))[0]
    mask = run_script(image, tmp_path, monkeypatch)
    assert capsys.readouterr().out == "2 irises\n"
    assert compute_f1(mask, segmenter.segment(image).mask) > 90


def test_the_script_segments_a_close_up(eye, tmp_path, monkeypatch):
    assert compute_f1(run_script(eye.image, tmp_path, monkeypatch), eye.mask) > 96


def test_the_documented_rules_for_faces_give_the_side_and_the_other_eye(segmenter):
    image, centers = make_portrait(0.04)
    inputs = segmenter.network.info.build_inputs(image, zoom=2)
    windows, scores, *_, faces = segmenter.network.run(inputs)
    center = (windows[scores.argmax(), :2] + windows[scores.argmax(), 2:]) / 2 * (1280, 720)
    ax, ay, bx, by = faces[scores.argmax()]
    cross, diameter = ax * by - ay * bx, 0.04 * 1280
    assert np.sqrt(abs(cross)) >= 0.55
    iris_center, other_center = centers if cross > 0 else centers[::-1]
    predicted = center + 5.3 * diameter * np.array([ax, ay]) / min(np.hypot(ax, ay), 1)
    assert np.hypot(*(center - iris_center)) < diameter
    assert np.hypot(*(predicted - other_center)) < 3 * diameter


def test_the_extracted_detector_runs_on_a_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(find_model(None), "compact.onnx")
    exec(EXTRACTION, {})
    session = onnxruntime.InferenceSession("detector.onnx")
    features, proposals = session.run(None, {"intensities": np.ones((3, 2, 32, 48), np.float32)})
    assert features.shape == (3, 48, 4, 6) and proposals.shape == (3, 9, 4, 6)
