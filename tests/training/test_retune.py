import copy
import json
import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from irisrcnn import Segmenter
from irisrcnn.core.regions import find_pupil_hole
from irisrcnn.data.datasets import load_dataset
from irisrcnn.inference.streaming import segment_images
from irisrcnn.modeling import checkpoints
from irisrcnn.modeling.compact.replay_losses import ReplayLoss
from irisrcnn.modeling.config import parse_config
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.models import find_model
from irisrcnn.synthesis.rendering import render_eye
from irisrcnn.training import replay_trainer, retune
from irisrcnn.training.model_files import extract_checkpoint
from irisrcnn.training.replay_data import ReplayData
from irisrcnn.training.replay_trainer import ReplayTrainer, get_replay_overrides
from irisrcnn.training.weight_interpolation import RenderedEyes, interpolate_weights
from tests.configs import small_config
from tests.helpers import compute_f1, load_image, run_cli, save_image

UNSEEN_EYES = [render_eye(seed, (128, 96)) for seed in range(6)]
SUBJECT_IDS = {"000": "Ann Lee", "001": "O'Neil", "002": "p.04"}


def shift_down(mask):
    return np.roll(mask, 2, axis=0)


def copy_with_masks(eyes, directory, transform):
    sensor = shutil.copytree(eyes, directory)
    for path in (sensor / "masks").iterdir():
        save_image(path, transform(load_image(path) > 0))
    return sensor


def make_data(weights, sensor, step_count, directory):
    text = checkpoints.read_run_checkpoint(weights)[0]["config"]
    overrides = {"SEED": 0, "MODEL.WEIGHTS": weights, "MODEL.DEVICE": "cpu"}
    overrides |= get_replay_overrides(parse_config(text), step_count) | {"OUTPUT_DIR": directory}
    return ReplayData(parse_config(text, overrides), load_dataset(sensor))


def train_model(data, held_out=()):
    """Without weight interpolation, which has its own test."""
    trainer = ReplayTrainer(data, None, held_out)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay_trainer, "interpolate_weights", lambda *arguments: None)
        trainer.run_loop()
    return trainer.model


def run_retune(*arguments, ok=True):
    """With 4 rendered eyes in each measurement."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retune, "_RENDERED_EYE_COUNT", 4)
        patch.setattr(RenderedEyes.__init__, "__defaults__", (range(1000, 1004),))
        return run_cli("retune", *arguments, ok=ok)


def parse_scores(line):
    """Return before, after, gain, low and high."""
    return [float(number) for number in re.findall(r"-?\d+\.\d+", line)]


@pytest.fixture(scope="module")
def retuned(tmp_path_factory, eyes):
    """The model file and the output for a sensor whose masks are 2 px lower than the irises."""
    directory = tmp_path_factory.mktemp("retuned")
    pairs = copy_with_masks(eyes, directory / "private", shift_down) / "pairs.csv"
    for number, subject in SUBJECT_IDS.items():
        pairs.write_text(pairs.read_text().replace(f",{number}\n", f",{subject}\n"))
    with pytest.MonkeyPatch.context() as patch:
        # Any code that ignores --device would now ask for a GPU.
        patch.setattr(torch.cuda, "is_available", lambda: True)
        result = run_retune(pairs.parent, "-o", directory / "my.onnx", "--steps=12", "--device=cpu")
    return directory / "my.onnx", result.stdout


@pytest.fixture(scope="module")
def shifted_data(tmp_path_factory, eyes):
    directory = tmp_path_factory.mktemp("shifted")
    sensor = copy_with_masks(eyes, directory / "sensor", shift_down)
    return make_data("compact", sensor, 16, directory / "run")


def test_model_is_better_on_other_subjects_of_the_new_sensor(retuned, segmenter):
    before, after = (
        np.mean([compute_f1(model.segment(e.image).mask, shift_down(e.mask)) for e in UNSEEN_EYES])
        for model in (segmenter, Segmenter(retuned[0], threads=1))
    )
    assert after > before + 0.5


def test_output_scores_every_image_and_gives_the_cost(retuned):
    sensor, *_, other_eyes, _ = retuned[1].splitlines()
    before, after, gain, low, high = parse_scores(sensor)
    assert 0 < low < gain < high and gain == pytest.approx(after - before, abs=0.011)
    assert "on 30 images cross-validated by person" in sensor
    assert "95% interval" in other_eyes and "on 4 rendered" in other_eyes


def test_only_the_heads_change_and_the_file_holds_no_path(retuned, tmp_path):
    base, base_info = checkpoints.read_run_checkpoint("compact")
    content, info = checkpoints.read_run_checkpoint(extract_checkpoint(str(retuned[0]), tmp_path))
    changed = [
        key for key, value in base["model"].items() if not value.equal(content["model"][key])
    ]
    assert {key.split(".")[0] for key in changed} <= {"proposal_generator", "roi_heads", "shapes"}
    assert changed and not any("encoder" in key or "running" in key for key in changed)
    assert info.interface == base_info.interface
    assert str(retuned[0].parent) not in content["config"] + content["info"]


def test_subjects_keep_their_ids_and_count_as_trained(retuned, tmp_path):
    lines = ["image,mask,subject"]
    for index, subject in enumerate([*SUBJECT_IDS.values(), "Bob"]):
        save_image(tmp_path / f"later/{index}.png", UNSEEN_EYES[index].image)
        save_image(tmp_path / f"later/{index}_mask.png", UNSEEN_EYES[index].mask)
        lines.append(f"{index}.png,{index}_mask.png,{subject}")
    (tmp_path / "later/pairs.csv").write_text("\n".join(lines))
    run_cli("evaluate", tmp_path / "later", "--model", retuned[0], "-o", tmp_path / "report")
    groups = json.loads((tmp_path / "report/metrics.json").read_text())["groups"]
    assert {name: group["people"] for name, group in groups.items()} == {"trained": 3, "unseen": 1}


def test_second_retuning_is_measured_against_the_original_model(retuned, eyes, tmp_path):
    sensor = copy_with_masks(eyes, tmp_path / "second", lambda mask: np.roll(mask, -2, axis=0))
    result = run_retune(sensor, "--model", retuned[0], "-o", tmp_path / "2.onnx", "--steps=6")
    assert "of the labelled people" in result.stderr and "inflates both scores" in result.stderr
    first, second = (parse_scores(text.splitlines()[-2]) for text in (retuned[1], result.stdout))
    assert second[0] == first[0] != first[1]

    checkpoint = extract_checkpoint(str(tmp_path / "2.onnx"), tmp_path)
    content, info = checkpoints.read_run_checkpoint(checkpoint)
    assert {"./private", "./second"} <= info.trained_on.people.keys()
    bundled = checkpoints.read_run_checkpoint("compact")[0]["model"]
    torch.testing.assert_close(content["model"] | content["original"], bundled, rtol=0, atol=0)


def test_retuned_model_without_a_recorded_original_is_measured_against_the_bundled(shifted_data):
    original = retune._restore_original(shifted_data, {}, is_retuned=True)
    assert retune._encode_original(original, shifted_data.base) == "compact"
    again = retune._restore_original(shifted_data, {"original": "compact"}, is_retuned=True)
    assert original.description == again.description == "the bundled model"


def test_model_without_a_gain_is_not_written(eyes, tmp_path, segmenter):
    sensor = shutil.copytree(eyes, tmp_path / "sensor")
    for sample in load_dataset(sensor).samples:
        save_image(sample.mask, segmenter.segment(sample.image).mask)
    result = run_retune(sensor, "-o", tmp_path / "my.onnx", "--steps=2", ok=False)
    assert "did not help" in result.output and not (tmp_path / "my.onnx").exists()


def test_bad_input_is_refused(eyes, tmp_path):
    output = tmp_path / "my.onnx"
    run_cli("render", "-o", tmp_path / "few", "-n", 2, "--size=64x48")
    assert "label 20 or more" in run_retune(tmp_path / "few", "-o", output, ok=False).output
    for model in (find_model(None), eyes / "pairs.csv"):
        result = run_retune(eyes, "-o", output, "--model", model, ok=False)
        assert "holds no weights to train" in result.output
    if not torch.cuda.is_available():
        assert "no CUDA" in run_retune(eyes, "-o", output, "--device=cuda", ok=False).output
    output.write_text("mine")
    assert "exists already" in run_retune(eyes, "-o", output, ok=False).output
    assert output.read_text() == "mine"


def test_masks_that_include_the_pupil_leave_it_unchanged(eyes, tmp_path):
    sensor = copy_with_masks(eyes, tmp_path / "sensor", lambda mask: mask | find_pupil_hole(mask))
    data, images = make_data("compact", sensor, 16, tmp_path), [eye.image for eye in UNSEEN_EYES]
    base_results, results = (
        segment_images(TorchNetwork(model, data.info), images)
        for model in (data.base, train_model(data))
    )
    for before, after in zip(base_results, results, strict=True):
        assert compute_f1(after.mask, before.mask) > 96
        expected, actual = (result.irises[0].shapes.pupil.ellipse for result in (before, after))
        assert actual.center == pytest.approx(expected.center, abs=0.5)
        assert actual.radius == pytest.approx(expected.radius, rel=0.05)


def test_replay_limits_the_drift_on_other_eyes(shifted_data, monkeypatch):
    batch = shifted_data.get_batch(np.r_[0, shifted_data.rows["rendered"]])

    def measure_drift():
        models = shifted_data.base, train_model(shifted_data)
        with torch.no_grad():
            before, after = (ReplayLoss(model, 1)(batch)["drift_maps"] for model in models)
        return after - before

    with_replay = measure_drift()
    monkeypatch.setitem(shifted_data.batch_counts, "rendered", 0)
    assert 0 <= with_replay < measure_drift() / 2


def test_replay_loss_has_static_shapes_and_no_host_reads(shifted_data):
    batch = shifted_data.get_batch(np.arange(4))
    model = copy.deepcopy(shifted_data.base)
    # A fake tensor has no values, so a host read or a data-dependent shape raises an error.
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        losses = ReplayLoss(model, 2)(batch._make(map(mode.from_tensor, batch)))
        sum(losses.values()).backward()
    assert isinstance(model.roi_heads.fine.weight.grad, FakeTensor)


@pytest.mark.parametrize(("logit_change", "kept_fraction"), [(0.01, 1), (20, 0.5)])
def test_cheap_change_is_kept_and_costly_one_is_halved(shifted_data, logit_change, kept_fraction):
    base, info = shifted_data.base, shifted_data.info
    model = copy.deepcopy(base)
    with torch.no_grad():
        model.roi_heads.fine.bias[0] -= logit_change
    interpolate_weights(model, base, info, RenderedEyes(base, info, range(1000, 1009)))
    change = base.roi_heads.fine.bias[0] - model.roi_heads.fine.bias[0]
    assert change.item() == pytest.approx(kept_fraction * logit_change, rel=0.01)


def test_detector_is_trained_only_if_it_fails(eyes, tmp_path):
    sensor = shutil.copytree(eyes, tmp_path / "sensor")
    missed = load_dataset(sensor).samples[0]
    save_image(missed.mask, np.roll(load_image(missed.mask), 60, axis=1))
    data = make_data("compact", sensor, 2, tmp_path)

    def trains_detector(detections_correct, held_out):
        data._encoded.detections_correct.fill_(detections_correct)
        return next(train_model(data, held_out).proposal_generator.parameters()).requires_grad

    assert trains_detector(True, ()) and trains_detector(False, [missed.name])
    assert not trains_detector(True, [missed.name])


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("paper", {}), ("fcn", {}), ("compact", {"MODEL.COMPACT.WHOLE_SHAPES": False})],
)
def test_other_architectures_are_retuned_too(kind, changes, eyes, tmp_path):
    cfg, weights = small_config(kind, eyes, tmp_path, changes), tmp_path / "base.pth"
    checkpoints.save_checkpoint(weights, checkpoints.create_model(cfg), cfg, build_model_info(cfg))
    data = make_data(weights, eyes, 2, tmp_path)
    before, after = data.base.state_dict(), train_model(data).state_dict()
    changed = [key for key in before if not before[key].equal(after[key])]
    frozen = tuple(data.base.frozen_modules["heads"])
    assert changed and not any(key.startswith(frozen) for key in changed)


@pytest.mark.parametrize("by_subject", [True, False])
def test_no_image_is_scored_by_a_model_that_was_trained_on_it(
    by_subject, shifted_data, monkeypatch
):
    samples, drawn_names, scored_names = shifted_data.new.samples, set(), []

    def record_rows(rows):
        drawn_names.update(shifted_data.image_names[np.intersect1d(rows, shifted_data.rows["new"])])

    def draw_batches(trainer):
        drawn_names.clear()
        list(trainer.iterate_batches())

    def check_images(network, dataset):
        names = [sample.name for sample in dataset.samples]
        assert drawn_names and drawn_names.isdisjoint(names)
        drawn_subjects = {sample.subject for sample in samples if sample.name in drawn_names}
        assert not by_subject or drawn_subjects.isdisjoint(s.subject for s in dataset.samples)
        scored_names.extend(names)
        return [0] * len(names)

    monkeypatch.setattr(shifted_data, "get_batch", record_rows)
    monkeypatch.setattr(ReplayTrainer, "run_loop", draw_batches)
    monkeypatch.setattr(retune, "compute_validation_scores", check_images)
    retune._cross_validate(shifted_data, None, by_subject)
    # Once by the base model, and once by the retuned one.
    assert sorted(scored_names) == sorted([sample.name for sample in samples] * 2)


@given(st.sets(st.text(max_size=3), min_size=2))
def test_folds_contain_every_name_once(names):
    folds = retune.split_into_folds(names)
    assert len(folds) > 1 and all(folds)
    assert sorted(name for fold in folds for name in fold) == sorted(names)
