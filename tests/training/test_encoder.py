from contextlib import nullcontext

import numpy as np
import pytest
import torch

from irisrcnn import Gallery
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.splits import SplitRule
from irisrcnn.encoding.comparison import compute_evidence, compute_redundancy
from irisrcnn.encoding.encoders import load_encoder
from irisrcnn.modeling.encoder import EncoderNetwork, compute_soft_evidence
from irisrcnn.training.encoder import fit_network, split_subjects
from irisrcnn.training.encoder_views import View
from tests.helpers import run_cli
from tests.recognition.helpers import (
    build_ground_truth_iris,
    make_random_code,
    perturb_code,
    render_capture,
    write_captures,
)


def test_the_command_gives_an_encoder_with_a_new_name_and_its_provenance(tmp_path):
    data, path = (
        write_captures(tmp_path / "data", subject_count=8, images_per_subject=2),
        tmp_path / "encoder.onnx",
    )
    assert "needs 4 eyes" in run_cli("train-encoder", data, "-o", path, ok=False).stderr
    run_cli("train-encoder", data, "-o", path, "--proportions", "50-50-0", "--steps", 10)
    info = load_encoder(path).info
    assert [len(record.people["./data"]) for record in (info.trained_on, info.validated_on)] == [
        4,
        4,
    ]
    code, again, other = (
        build_ground_truth_iris(render_capture(*which)).encode(path)
        for which in ((20, 0), (20, 1), (21, 0))
    )
    assert code.encoder == info.scale.encoder != load_encoder(None).info.scale.encoder
    assert code.distance(again) < code.distance(other) - 0.1


def test_a_refit_changes_the_threshold_and_keeps_the_codes(tmp_path):
    data = write_captures(tmp_path / "data", subject_count=5, images_per_subject=2)
    options = "--refit", "learned", "--proportions", "20-80-0"
    run_cli("train-encoder", data, "-o", tmp_path / "refitted.onnx", *options)
    iris = build_ground_truth_iris(render_capture(0))
    original, refitted = iris.encode(), iris.encode(tmp_path / "refitted.onnx")
    assert refitted.scale.compute_threshold() != original.scale.compute_threshold()
    assert np.array_equal(refitted.words, original.words)
    assert Gallery({"ann": original}).search(refitted)[0].is_match


def test_a_training_step_reads_nothing_back_from_the_device(monkeypatch):
    # The meta device has no autocast.
    monkeypatch.setattr("irisrcnn.training.encoder.mixed_precision", lambda *_: nullcontext())
    texture = np.ones((2, 32, 256), np.float16)
    views = [View((str(index // 2), "l"), str(index), True, False, texture) for index in range(6)]
    network = fit_network(views, steps=1, seed=0, device="meta")
    assert {parameter.device.type for parameter in network.parameters()} == {"meta"}


def test_a_second_enrolment_does_not_cross_the_split():
    splits = {"008": "test", "042": "train", "074": "val", "134": "train", "001": "train"}
    samples = tuple(Sample(id, None, (), id, split=split) for id, split in splits.items())
    parts = split_subjects(Dataset("iitd", samples, "iitd"), SplitRule())
    assert [[sample.subject for sample in part.samples] for part in parts] == [["001"], ["074"]]


def test_the_network_is_equivariant_to_rotation():
    network, texture = EncoderNetwork().eval(), torch.rand(1, 2, 32, 256)
    assert torch.allclose(network(texture.roll(10, 3)), network(texture).roll(5, 3), atol=1e-5)


def test_training_optimises_the_comparison_that_users_get():
    code = make_random_code(0)
    blended = perturb_code(code, 4).words
    blended[0, 40:] = np.roll(make_random_code(1).words[0], 4)[40:]
    words = np.stack([code.words, blended])
    words[:, 1] = 2**64 - 1
    signs, valid = np.unpackbits(words.view(np.uint8), axis=2).reshape(2, 2, -1, 64).swapaxes(0, 1)
    bits = torch.tensor((2.0 * signs - 1) * valid).float()
    expected = compute_evidence(words[0], words[1:], compute_redundancy(words).prod())[0]
    assert compute_soft_evidence(bits[:1], bits[1:]).item() == pytest.approx(expected, rel=0.1)
