"""The iris encoder trains on CUDA, and its export runs on the CPU."""

import pytest
import torch

from tests.helpers import run_cli
from tests.recognition.helpers import build_ground_truth_iris, render_capture, write_captures

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_the_encoder_trains_on_cuda_and_tells_new_eyes_apart(tmp_path):
    dataset = write_captures(tmp_path / "data", subject_count=8, images_per_subject=2)
    path = tmp_path / "encoder.onnx"
    torch.cuda.reset_peak_memory_stats()
    options = "--proportions", "50-50-0", "--steps", 50, "--device", "cuda"
    run_cli("train-encoder", dataset, "-o", path, *options)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated() + 10**6
    code, genuine, impostor = (
        build_ground_truth_iris(render_capture(subject, index)).encode(path)
        for subject, index in ((20, 0), (20, 1), (21, 0))
    )
    assert code.distance(genuine) < code.distance(impostor) - 0.1
