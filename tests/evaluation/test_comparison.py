import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from irisrcnn.core.guard import GUARD_DIRECTORY
from irisrcnn.data.datasets import load_dataset
from irisrcnn.evaluation.comparison import split_into_test_sets
from irisrcnn.evaluation.provenance import Overlap
from irisrcnn.evaluation.publishing import charts
from irisrcnn.evaluation.scoring import score_predictions
from tests.helpers import load_image, read_directory, read_rows, run_cli, save_image, write_eyes

KILL_AFTER_WRITING_THE_PAGE = """
import os, signal
from irisrcnn.cli import main
from irisrcnn.evaluation import report

report.write_json = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def read_report(directory):
    files = read_directory(directory)
    return {path: content for path, content in files.items() if GUARD_DIRECTORY not in path.parts}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_eyes(tmp_path_factory.mktemp("data"), subject_count=3, images_per_subject=2)


def test_models_and_prediction_directories_are_compared(tmp_path, data):
    predictions, out = tmp_path / "<b>_$x$", tmp_path / "out"
    for file in sorted(data.glob("masks/*"))[1:]:
        save_image(predictions / file.name, np.where(load_image(file) > 0, 2, 1).astype(np.uint8))
    options = "--predictions", data / "masks", "--predictions", predictions, "--model", "compact"
    values = "--prediction-value=255", "--prediction-value=2"
    output = run_cli("evaluate", data, *options, *values, "-o", out).stdout

    names = ["compact", f"{data / 'masks'}/", f"{predictions}/"]
    results = json.loads((out / "results.json").read_text())
    assert [cell["model"] for cell in results["cells"]] == names
    pair = results["differences"][2]
    assert pair["models"] == names[1:] and pair["interval"][0] < 0 < pair["interval"][1]
    assert (pair["f1"], pair["metrics"]["e2"]["mean"]) == pytest.approx((100 / 6, -50 / 6))
    assert "+16.67" in output and "6 images of 3 people" in output

    images = {(row["model"], row["image"][-7:]): row for row in read_rows(out / "per_image.csv")}
    exact, missing = images[names[2], "0_1.png"], images[names[2], "0_0.png"]
    assert [float(row["dice_inner"]) for row in (exact, missing)] == [100, 0]
    assert [float(row["hausdorff_outer"]) for row in (exact, missing)] == [0, 100]
    assert float(images["compact", "0_1.png"]["dice_outer"]) > 85
    subject_rows = [
        (r["subject"], r["images"], r["failed"], r["f1"])
        for r in read_rows(out / "per_subject.csv")
    ]
    assert len(subject_rows) == 9 and subject_rows[6:8] == [
        ("000", "2", "1", "50.0"),
        ("001", "2", "0", "100.0"),
    ]
    page = (out / "report.html").read_text("utf-8")
    assert page.count("<img") == page.count('src="data:') == 2 + 3 * 6 - 1 and "<b>" not in page
    assert (out / "differences.pdf").read_bytes().startswith(b"%PDF")

    comparison = read_report(out)
    run_cli("evaluate", data, "--predictions", data / "masks", "-o", out)
    assert read_directory(out / "earlier/1") == comparison and not (out / "report.html").exists()


def test_subject_seen_by_one_model_is_grouped_alike_for_all(data):
    masks = score_predictions(data / "masks", load_dataset(data), "")

    def make_scores(*groups):
        return [replace(s, overlap=Overlap(groups[int(s.sample.subject)])) for s in masks]

    scores = {
        "a": make_scores("unseen", "unseen", "validated"),
        "b": make_scores("unseen", "trained", "unseen"),
    }
    tests = split_into_test_sets(scores | {"c": masks}, "set")
    subjects = {
        t: {s.sample.subject for scores in part.values() for s in scores}
        for t, part in tests.items()
    }
    assert subjects == {"set, unseen": {"000"}, "set, validated": {"002"}, "set, trained": {"001"}}
    assert list(split_into_test_sets({"c": masks}, "set")) == ["set, all"]


def test_a_rerun_changes_nothing_and_another_run_loses_nothing(tmp_path, data):
    predictions, out = shutil.copytree(data / "masks", tmp_path / "theirs"), tmp_path / "out"

    def run_evaluate():
        return run_cli("evaluate", data, "--predictions", predictions, "-o", out).stderr

    run_evaluate()
    first = read_report(out)
    assert "earlier" not in run_evaluate() and read_report(out) == first
    (predictions / "0_0.png").unlink()
    (out / "notes.txt").write_text("mine")
    assert str(out / "earlier/1") in run_evaluate() and read_directory(out / "earlier/1") == first
    (out / "per_image.csv").write_text("edited")
    run_evaluate()
    assert (out / "earlier/2/per_image.csv").read_text() == "edited"
    assert (out / "notes.txt").read_text() == "mine" and len(read_rows(out / "per_image.csv")) == 6


def test_plot_files_are_reproducible(tmp_path):
    pair = {"models": ["a", "b"], "test": "set", "f1": 1, "interval": [0, 2]}
    for directory in "ab":
        plot = charts.plot_differences({"differences": [pair]})
        charts.save_plot(plot, tmp_path / directory / "plot")
    assert read_directory(tmp_path / "a") == read_directory(tmp_path / "b")
    assert b"CreationDate" not in (tmp_path / "a/plot.pdf").read_bytes()


def test_killed_run_keeps_the_previous_report_and_the_next_run_removes_its_files(tmp_path, data):
    arguments = ["evaluate", data, "--predictions", data / "masks", "-o", tmp_path]
    run_cli(*arguments)
    previous_report = read_report(tmp_path)
    command = [sys.executable, "-c", KILL_AFTER_WRITING_THE_PAGE, *arguments, *arguments[2:4]]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert read_report(tmp_path) == previous_report and list(tmp_path.rglob("report.html"))
    run_cli(*arguments)
    assert read_report(tmp_path) == previous_report and not list(tmp_path.rglob("report.html"))
