"""Training on CUDA: every model trains, resumes and exports, and a CUDA graph changes nothing."""

import pytest
import torch

from irisrcnn import Segmenter
from irisrcnn.training import gradients
from irisrcnn.training.trainer import Trainer
from tests.configs import small_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = {"MODEL.DEVICE": "cuda", "DATALOADER.NUM_WORKERS": 2, "SOLVER.MAX_ITER": 30}
REPLAY = {"DATALOADER.REPLAY.DRAWS_PER_FRAME": 2, "DATALOADER.REPLAY.CAPACITY": 8}


@pytest.mark.parametrize("kind", ["paper", "compact", "fcn"])
def test_a_model_trains_resumes_and_exports(tmp_path, eyes, eye, kind):
    settings = CUDA | {"SOLVER.AMP.ENABLED": True} | (REPLAY if kind == "compact" else {})
    first = Trainer(small_config(kind, eyes, tmp_path, settings))
    first.run_steps()
    resumed = Trainer(small_config(kind, eyes, tmp_path, settings | {"SOLVER.MAX_ITER": 40}), True)
    torch.testing.assert_close(resumed.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)
    assert resumed.device.type == "cuda" and resumed.train().step == 40
    assert Segmenter(tmp_path, "cpu").segment(eye.image).mask.shape == eye.mask.shape


@pytest.mark.parametrize("kind", ["compact", "fcn"])
def test_a_cuda_graph_gives_the_gradients_of_a_direct_step(tmp_path, eyes, monkeypatch, kind):
    trainer = Trainer(small_config(kind, eyes, tmp_path, CUDA))
    batches = [batch for batch, _ in zip(trainer.iterate_batches(), range(7), strict=False)]

    def collect_gradients():
        compute_gradients, collected = trainer.start_stage("all"), []
        for seed, batch in enumerate(batches):
            torch.manual_seed(seed)
            compute_gradients(batch)
            collected.append(torch.cat([p.grad.flatten() for p in trainer.model.parameters()]))
        return collected

    replayed = collect_gradients()
    monkeypatch.setattr(gradients, "_CudaGraphFunction", lambda function: function)
    for actual, expected in zip(replayed, collect_gradients(), strict=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()


def test_a_step_does_not_wait_for_the_device(tmp_path, eyes):
    trainer = Trainer(small_config("compact", eyes, tmp_path, CUDA | REPLAY))
    batches, compute_gradients = trainer.iterate_batches(), trainer.start_stage("all")
    for _ in range(5):
        trainer.run_step(compute_gradients, next(batches))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.run_step(compute_gradients, next(batches))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())
