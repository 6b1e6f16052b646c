import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from irisrcnn.experiments.cells import Workspace, get_cell_settings
from irisrcnn.experiments.grid import finish_cells
from irisrcnn.experiments.plan import load_experiment
from irisrcnn.experiments.results import collect_results
from irisrcnn.modeling import checkpoints, load_config
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.synthesis.rendering import render_eye
from tests.configs import SMALL
from tests.helpers import load_image, run_cli, save_image, write_eyes

ROOT = Path(__file__).parents[2]
BUNDLED = sorted(ROOT.glob("configs/experiments/*.yaml"))
SHORT_SCHEDULE = {"SOLVER.MAX_ITER": 3, "SOLVER.IMS_PER_BATCH": 2, "TEST.MAX_VAL_IMAGES": 1}
REAL_NAMES = {
    "casia_interval": ("{p:03d}/L/S1{p:03d}L01.jpg", "gt/OperatorA_S1{p:03d}L01.tiff"),
    "ubiris": ("C{p}0_S1_I1.tiff", "gt/OperatorA_C{p}0_S1_I1.tiff"),
    "notre_dame": ("{p:05d}/{p:05d}d1.tiff", "masks/{p:05d}d1.tiff"),
    "iitd": ("{p:03d}/01_L.bmp", "masks/OperatorA_{p:03d}-A_01.tiff"),
}


def get_small_settings(kind):
    return json.loads(json.dumps(SMALL[kind] | SHORT_SCHEDULE | {"MODEL.WEIGHTS": ""}))


def write_plan(path, **experiment):
    path.write_text(yaml.safe_dump(experiment, sort_keys=False))
    return path


def test_the_papers_universal_model_in_the_real_layouts(tmp_path, monkeypatch):
    for number, (name, (image, mask)) in enumerate(REAL_NAMES.items()):
        for subject in range(1, 6):
            eye = render_eye(10 * number + subject, (96, 72))
            save_image(tmp_path / name / image.format(p=subject), eye.image)
            save_image(tmp_path / name / mask.format(p=subject), eye.mask)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    out = tmp_path / "out"
    lines = run_cli("experiment", "paper-portability", "--dry-run", "-o", out).stdout.splitlines()
    assert len(lines) == 16 and all("to run" in line for line in lines) and not out.exists()

    plan = yaml.safe_load(next(p for p in BUNDLED if p.stem == "paper-universal").read_text())
    plan |= {"folds": [0], "settings": get_small_settings("paper"), "title": "<script>x</script>"}
    plan |= {"score_stages": True}
    plan["retune"] |= {"images": [1], "old_shares": [0.5], "settings": SHORT_SCHEDULE}
    run_cli("experiment", write_plan(tmp_path / "plan.yaml", **plan), "-o", out)

    report = out / "reports/plan"
    base, retuned = json.loads((report / "results.json").read_text())["cells"]
    assert retuned["trained_on"] == "ubiris, retuned on 1 casia_interval, 50% old"
    assert [point["stage"] for point in base["curve"]] == ["heads", "res4+", "all"]
    assert {point["stage"] for point in retuned["curve"]} == {"heads"}
    assert list(base["scores"]["iitd"]["stage_f1"]) == ["heads", "res4+", "all"]
    assert retuned["retuning"] == {"parent": "ubiris", "images": 1, "old_share": 0.5}
    settings = retuned["config"]["settings"]
    assert (settings["SOLVER.STAGES"], settings["DATASETS.TRAIN_SHARES"]) == (["heads"], [0.5, 0.5])
    assert "(63.5)" in (report / "tables.md").read_text("utf-8")
    assert r"casia\_interval" in (report / "tables.tex").read_text("utf-8")
    assert (report / "retuning.pdf").read_bytes().startswith(b"%PDF")
    page = (report / "report.html").read_text("utf-8")
    assert page.count("<img") == page.count('src="data:') > 0 and "<script" not in page
    assert "res4 activations" in page


def test_cells_are_sharded_reused_and_redone_when_their_data_or_config_changes(tmp_path, eyes):
    data, out = shutil.copytree(eyes, tmp_path / "set"), tmp_path / "out"
    models = {name: {"config": "fcn", "settings": {"SEED": seed}} for seed, name in enumerate("ab")}
    fields = {"models": models, "train": ["copies"], "test": ["copies:test:off-axis"]}
    fields |= {
        "settings": get_small_settings("fcn"),
        "augmented": {"copies": {"dataset": str(data)}},
    }
    plan = write_plan(tmp_path / "plan.yaml", **fields)

    def get_states():
        lines = run_cli("experiment", plan, "-o", out, "--dry-run").stdout.splitlines()
        return [line.split(": ")[1].split(",")[0] for line in lines]

    assert "shard is done" in run_cli("experiment", plan, "-o", out, "--shard=1/2").stdout
    # As scored before E2 and the boundaries were.
    (file,) = out.glob("cells/*/scores/*.json")
    older = "image person precision recall specificity npv accuracy f1 iou e1"
    file.write_text(
        json.dumps([{k: r[k] for k in older.split()} for r in json.loads(file.read_text())])
    )
    assert get_states() == ["to run", "finished"]
    assert run_cli("experiment", plan, "-o", out).stderr.count(": reused") == 1
    results = json.loads((out / "reports/plan/results.json").read_text())
    assert results["costs"]["a"]["parameters"] == 74_593
    assert results["costs"]["a"]["million_macs"] == pytest.approx(32 * 24 * 74_304 / 1e6)
    assert results["cells"][0]["scores"]["copies:test:off-axis"]["images"] == 6
    assert [pair["models"] for pair in results["differences"]] == [["a", "b"]]
    scores = [cell["scores"]["copies:test:off-axis"] for cell in results["cells"]]
    assert [{"e2", "dice_inner"} & set(score) for score in scores] == [{"e2", "dice_inner"}, set()]

    models["a"]["settings"]["SOLVER.BASE_LR"] = 0.01
    write_plan(plan, **fields)
    assert get_states() == ["to run", "finished"]
    save_image(data / "masks/0_0.png", np.roll(load_image(data / "masks/0_0.png"), 1))
    assert get_states() == ["to run", "to run"]


def test_an_unreadable_test_image_scores_zero_and_the_report_is_written(tmp_path, eyes):
    for directory in ("images", "masks"):
        save_image(tmp_path / "other" / directory / "a.png", render_eye(99, (96, 72)).mask)
    (tmp_path / "other/images/a.png").write_bytes(b"")
    fields = {
        "models": {"m": {"config": "fcn"}},
        "settings": get_small_settings("fcn"),
        "train": [str(eyes)],
    }
    plan = write_plan(tmp_path / "plan.yaml", **fields, test=[f"{tmp_path / 'other'}:all"])
    run_cli("experiment", plan, "-o", tmp_path / "out")
    report = tmp_path / "out/reports/plan"
    (score,) = json.loads((report / "results.json").read_text())["cells"][0]["scores"].values()
    assert (score["images"], score["f1"]["mean"]) == (1, 0)
    assert (report / "report.html").is_file()


def test_a_dry_run_names_missing_weights_and_notices_changed_ones(tmp_path, eyes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {"fcn": {"config": "fcn", "settings": {"MODEL.WEIGHTS": "start"}}}
    models |= {"r50": {"config": "paper_r50_narrow"}}
    plan = write_plan(tmp_path / "plan.yaml", models=models, train=[str(eyes)], test=[str(eyes)])

    def get_lines():
        return run_cli("experiment", plan, "--dry-run", ok=False).stdout.splitlines()

    fcn, r50 = get_lines()
    assert "no such checkpoint" in fcn and "convert_detr.py --depth 50" in r50
    Path("start").mkdir()
    torch.save(checkpoints.create_model(load_config("fcn")).state_dict(), "start/best.pth")
    before = get_lines()[0]
    torch.save(checkpoints.create_model(load_config("fcn")).state_dict(), "start/best.pth")
    assert "to run" in before and get_lines()[0] != before


def test_settings_for_one_row_and_mixing_at_one_size(tmp_path):
    model = {"config": "fcn", "settings": {"SEED": 1}, "settings_for": {"b + c": {"SEED": 2}}}
    model |= {"retune_settings": {"SEED": 3}, "mixed_settings": {"SEED": 4}}
    fields = {"models": {"m": model}, "train": [["b", "c"], "a"], "test": ["a"]}
    retune = {"dataset": "d", "images": [1, 2], "old_shares": [0, 0.5], "mixed_images": [2]}
    first, second = load_experiment(
        write_plan(tmp_path / "p.yaml", **fields, retune=retune)
    ).list_cell_groups()
    assert (first[0].settings, second[0].settings) == ({"SEED": 2}, {"SEED": 1})
    assert [get_cell_settings(cell)["SEED"] for cell in first[1:]] == [3, 3, 4]
    assert [(cell.image_count, cell.old_fraction) for cell in first[1:]] == [
        (1, 0),
        (2, 0),
        (2, 0.5),
    ]
    plan = write_plan(tmp_path / "p.yaml", **fields | {"train": ["a"]})
    assert "names b + c" in run_cli("experiment", plan, "--dry-run", ok=False).output


def test_weights_that_were_trained_on_test_subjects_are_refused(tmp_path, monkeypatch):
    for subject in (1, 2, 3):
        eye = render_eye(subject, (96, 72))
        for pattern, pixels in zip(REAL_NAMES["iitd"], (eye.image, eye.mask), strict=True):
            save_image(tmp_path / "iitd" / pattern.format(p=subject), pixels)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    models = {
        "bundled": {"config": "compact", "settings": SHORT_SCHEDULE | {"MODEL.WEIGHTS": "compact"}}
    }
    plan = write_plan(tmp_path / "plan.yaml", models=models, train=["iitd"], test=["iitd"])
    assert "test people" in run_cli("experiment", plan, "-o", tmp_path / "out", ok=False).output
    assert "test people" in run_cli("experiment", plan, "--dry-run", ok=False).stdout


def test_grid_of_datasets_that_each_number_their_subjects_from_001(tmp_path):
    names = []
    for index in range(4):
        # With another number of subjects, other ids are in the test split.
        directory = write_eyes(tmp_path / f"set{index}", 4 + 3 * index, 1, (48 + 4 * index, 36))
        names.append(str(directory))
    fields = {"models": {"m": {"config": "fcn"}}, "train": names, "test": names}
    settings = get_small_settings("fcn")
    plan = write_plan(tmp_path / "plan.yaml", **fields, settings=settings)
    output = run_cli("experiment", plan, "--dry-run", ok=False).stdout
    assert re.search(r"such as 00\d.*DATASETS.SHARED_SUBJECT_IDS", output)

    write_plan(plan, **fields, settings=settings | {"DATASETS.SHARED_SUBJECT_IDS": False})
    runs = finish_cells(load_experiment(str(plan)), tmp_path / "output", slice(None))
    assert [len(run.test) for run in runs] == [4] * 4


def test_a_reused_cell_is_not_scored_on_its_training_subjects(tmp_path, eyes):
    fields = {
        "models": {"m": {"config": "fcn"}},
        "settings": get_small_settings("fcn"),
        "train": [str(eyes)],
    }
    plan = write_plan(tmp_path / "plan.yaml", **fields, test=[str(eyes)])
    line = run_cli("experiment", plan, "-o", tmp_path, "--dry-run").stdout.strip()
    cell = Path(line.partition(", in ")[2])
    cell.mkdir(parents=True)
    (cell / "model.onnx").touch()
    write_plan(plan, **fields, test=[f"{eyes}:all"])
    assert (
        "know 9 of the test people" in run_cli("experiment", plan, "-o", tmp_path, ok=False).output
    )


@pytest.mark.parametrize("path", BUNDLED, ids=lambda path: path.stem)
def test_bundled_experiments_name_their_missing_data(tmp_path, monkeypatch, path):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    lines = run_cli("experiment", path.stem, "--dry-run", ok=False).stdout.splitlines()
    assert lines and all("no such directory" in line for line in lines)


def test_the_docs_tables_are_those_of_the_stored_results():
    tool = runpy.run_path(str(ROOT / "tools/write_results.py"))
    page = tool["PAGE"].read_text("utf-8")
    stored = {path.stem for path in ROOT.glob("docs/results/*.json")}
    assert stored == {experiment for experiment, _ in tool["TABLE"].findall(page)}
    assert tool["update_tables"](page) == page
    assert tool["update_tables"](page.replace("| 9", "| 8")) != page.replace("| 9", "| 8")


def test_cells_of_another_version_are_kept_but_not_reused(tmp_path, eyes, monkeypatch):
    fields = {"models": {"m": {"config": "fcn"}}, "train": [str(eyes)], "test": [str(eyes)]}
    plan = write_plan(tmp_path / "plan.yaml", **fields)

    def get_state():
        return run_cli("experiment", plan, "-o", tmp_path, "--dry-run").stdout.strip()

    directory = Path(get_state().partition(", in ")[2])
    directory.mkdir(parents=True)
    assert ": started" in get_state()
    monkeypatch.setattr("irisrcnn.experiments.cells.VERSION", "9.9")
    assert ": to run" in get_state() and directory.is_dir()


def test_a_model_may_retune_with_replay(tmp_path, eyes):
    old = write_eyes(tmp_path / "old", 5, 1, size=(96, 72))
    model = {"config": "compact", "settings": get_small_settings("compact"), "rehearse": True}
    retune = {
        "dataset": str(eyes),
        "images": [2],
        "old_shares": [0, 0.5],
        "settings": SHORT_SCHEDULE,
    }
    plan = {"models": {"m": model}, "train": [str(old)], "test": [str(eyes)], "retune": retune}
    experiment = load_experiment(write_plan(tmp_path / "plan.yaml", **plan))
    workspace = Workspace(experiment, tmp_path / "out")
    base, alone, mixed = map(workspace.resolve_cell, experiment.list_cell_groups()[0])
    assert alone.directory != mixed.directory
    checkpoints.save_checkpoint(
        base.directory / checkpoints.BEST_CHECKPOINT,
        checkpoints.create_model(base.cfg),
        base.cfg,
        build_model_info(base.cfg),
    )
    mixed.finish()
    (cell,) = collect_results(experiment, [mixed])["cells"]
    assert cell["steps"] == 3 and cell["curve"][0]["sets"].keys() == {str(eyes), str(old)}
    assert cell["config"]["settings"]["SOLVER.OPTIMIZER"] == "AdamW" and mixed.is_finished

    retune["settings"] = {"SOLVER.PATIENCE": 2}
    result = run_cli(
        "experiment", write_plan(tmp_path / "plan.yaml", **plan), "--dry-run", ok=False
    )
    assert "not SOLVER.PATIENCE" in result.output
