import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from irisrcnn.data.datasets import load_dataset
from irisrcnn.modeling import precision
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.training import trainer as training
from irisrcnn.training.launch import launch_processes
from irisrcnn.training.trainer import Trainer
from tests.configs import overrides, small_config
from tests.core.test_images import save_with_orientation
from tests.helpers import read_directory, run_cli, save_image

RESNET = "backbone.bottom_up."


@pytest.fixture
def no_export(monkeypatch):
    monkeypatch.setattr(training, "export_onnx", lambda *arguments: None)


def copy_weights(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def get_module_name(name):
    return name.removeprefix(RESNET).split(".")[0]


class Killed(Exception):
    pass


def train_recording(cfg, resume=False, kill_step=None):
    """Returns the trainer, and the weights and learning rate after each step."""
    trainer, history = Trainer(cfg, resume), {}
    history[trainer.progress.step] = copy_weights(trainer.model), None
    step = trainer.run_step

    def run_and_record(*arguments):
        if trainer.progress.step == kill_step:
            raise Killed
        losses = step(*arguments)
        rate = trainer.optimizer.param_groups[0]["lr"]
        history[trainer.progress.step + 1] = copy_weights(trainer.model), rate
        return losses

    trainer.run_step = run_and_record
    trainer.train()
    return trainer, history


def test_each_stage_changes_exactly_its_weights(tmp_path, eyes, no_export):
    trainer, history = train_recording(small_config("paper", eyes, tmp_path))
    heads = {"backbone", "proposal_generator", "roi_heads"}
    stages = {2: heads, 4: heads | {"res4", "res5"}}
    stages[6] = stages[4] | {"stem", "res2", "res3"}
    matrices = [name for name, value in trainer.model.named_parameters() if value.ndim > 1]
    for end, parts in stages.items():
        before, after = history[end - 2][0], history[end][0]
        changed = {name for name in after if not torch.equal(before[name], after[name])}
        assert {get_module_name(name) for name in changed} == parts
        assert changed >= {name for name in matrices if get_module_name(name) in parts}
        torch.testing.assert_close(torch.load(tmp_path / f"stage{end // 2}.pth")["model"], after)
    curve = json.loads((tmp_path / "validation.json").read_text())
    assert [point["stage"] for point in curve] == ["heads", "res4+", "all"]


REPLAY = {"DATALOADER.REPLAY.DRAWS_PER_FRAME": 2, "DATALOADER.REPLAY.CAPACITY": 6}


@pytest.mark.parametrize(
    ("kind", "kill_steps", "replay"),
    [("paper", (1, 3, 4, 5), {}), ("compact", (3,), {}), ("compact", (3, 4), REPLAY)],
)
def test_a_killed_run_resumes_exactly(tmp_path, eyes, no_export, kind, kill_steps, replay):
    settings = {"SOLVER.CHECKPOINT_PERIOD": 1, "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR"}
    settings |= replay
    uninterrupted, expected = train_recording(
        small_config(kind, eyes, tmp_path / "uninterrupted", settings)
    )
    cfg = small_config(kind, eyes, tmp_path / "broken", settings)
    for step in kill_steps:
        with pytest.raises(Killed):
            train_recording(cfg, resume=True, kill_step=step)
    resumed, history = train_recording(cfg, resume=True)
    assert min(history) == kill_steps[-1] and history[6][1] == expected[6][1]
    torch.testing.assert_close(history[6][0], expected[6][0], rtol=0, atol=0)
    states = [trainer.optimizer.state_dict()["state"] for trainer in (resumed, uninterrupted)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    if uninterrupted.average:
        torch.testing.assert_close(resumed.average.state_dict(), uninterrupted.average.state_dict())


@pytest.mark.parametrize("kind", ["paper", "compact", "fcn"])
def test_mixed_precision_keeps_the_loss_and_needs_the_hardware(tmp_path, eyes, monkeypatch, kind):
    def compute_first_loss(enabled, supported):
        monkeypatch.setattr(precision, "_has_bfloat16", lambda device: supported)
        trainer = Trainer(small_config(kind, eyes, tmp_path, {"SOLVER.AMP.ENABLED": enabled}))
        with EventStorage():
            losses = trainer.run_step(trainer.start_stage("all"), next(trainer.iterate_batches()))
            return sum(losses.values()).item()

    full, mixed = compute_first_loss(False, True), compute_first_loss(True, True)
    assert compute_first_loss(True, False) == pytest.approx(full, rel=1e-5)
    # Rounding reorders an untrained RPN's proposals, so other ROIs are drawn.
    tolerance = 0.2 if kind == "paper" else 0.02
    assert mixed == pytest.approx(full, rel=tolerance) and mixed != compute_first_loss(True, False)


def test_the_best_checkpoint_is_kept_and_patience_stops_the_run(tmp_path, eyes, monkeypatch):
    scores = iter([50, 70, 60, 70, 65, 99])
    monkeypatch.setattr(training, "compute_validation_scores", lambda *arguments: [next(scores)])
    settings = {"TEST.EVAL_PERIOD": 1, "SOLVER.PATIENCE": 3}
    _, history = train_recording(small_config("fcn", eyes, tmp_path, settings))
    assert max(history) == 5
    torch.testing.assert_close(torch.load(tmp_path / "best.pth")["model"], history[2][0])


def test_a_run_is_never_overwritten_or_resumed_as_another(tmp_path, eyes):
    command = ("train", "--config-file=fcn", *overrides("fcn", eyes, tmp_path))
    run_cli(*command)
    before = read_directory(tmp_path)
    assert "--resume" in run_cli(*command, ok=False).output
    assert "SOLVER.BASE_LR" in run_cli(*command, "SOLVER.BASE_LR", 1, "--resume", ok=False).output
    assert read_directory(tmp_path) == before


def test_samples_are_flipped_upright_grey_rgb_with_holes_and_empty_images(tmp_path, eye, eyes):
    for number in range(5):
        save_with_orientation(tmp_path / f"set/images/{number}.png", eye.image, 6)
        save_image(tmp_path / f"set/masks/{number}.png", eye.mask & (number % 2 == 0))
    cfg = small_config("paper", f"{tmp_path / 'set'}:all", tmp_path / "run")
    cfg.DATASETS.VAL = (str(eyes),)
    samples = Trainer(cfg).samples
    assert len(samples.datasets[0].samples) == 5
    flips, empty = 0, 0
    for item in (samples[number] for number in range(60)):
        image, instances = item["image"].numpy(), item["instances"]
        flipped = not np.array_equal(image[0], eye.image)
        side = np.s_[:, ::-1] if flipped else np.s_[:]
        assert image.shape == (3, 240, 320) and (image == eye.image[side]).all()
        assert all(np.array_equal(mask, eye.mask[side]) for mask in instances.gt_masks.tensor)
        flips, empty = flips + flipped, empty + (len(instances) == 0)
    assert 20 < flips < 40 and 10 < empty < 40


def test_off_axis_boxes_come_from_the_transformed_mask(tmp_path, eyes):
    settings = {"INPUT.OFF_AXIS.RECIPE": "visible", "INPUT.SIZE": (128, 96)}
    samples, boxes = Trainer(small_config("paper", eyes, tmp_path, settings)).samples, set()
    for item in (samples[index] for index in range(60)):
        y, x = np.nonzero(item["instances"].gt_masks.tensor[0].numpy())
        expected = np.clip([x.min() - 2, y.min() - 2, x.max() + 3, y.max() + 3], 0, [128, 96] * 2)
        assert item["instances"].gt_boxes.tensor[0].tolist() == expected.tolist()
        boxes.add(tuple(expected))
    assert len(boxes) > 40


def train_and_dump(cfg):
    trainer = Trainer(cfg, resume=True)
    trainer.train()
    dataset = load_dataset(cfg.DATASETS.TRAIN[0])
    scores = training.compute_validation_scores(
        TorchNetwork(trainer.model, trainer.info), dataset, 5
    )
    parameters = dict(trainer.model.named_parameters())
    torch.save((parameters, scores), Path(cfg.OUTPUT_DIR, f"{comm.get_rank()}.dump"))


@pytest.mark.parametrize(
    ("kind", "replay", "trained_weight"),
    [("paper", {}, f"{RESNET}stem.conv1.weight"), ("compact", REPLAY, "roi_heads.fine.weight")],
)
def test_two_processes_keep_equal_weights_across_stages_and_resume(
    tmp_path, eyes, kind, replay, trained_weight
):
    cfg = small_config(kind, eyes, tmp_path, {"SOLVER.CHECKPOINT_PERIOD": 1} | replay)
    with pytest.raises(Killed):
        train_recording(cfg, kill_step=1)
    start = torch.load(tmp_path / "last.pth")["model"]
    launch_processes(partial(train_and_dump, cfg), "cpu", process_count=2)
    (first, scores), (second, _) = (torch.load(tmp_path / f"{rank}.dump") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not torch.equal(first[trained_weight], start[trained_weight])
    assert len(scores) == 5 and (tmp_path / "model.onnx").exists()


def test_train_net_runs_under_torchrun_without_noise(tmp_path, eyes):
    script = Path(__file__).parents[2] / "tools/train_net.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, script, "--config-file=fcn", *overrides("fcn", eyes, tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.count("best validation F1") == 1, done.stderr
    assert "Traceback" not in done.stderr and done.stderr.count("step 6") == 1
