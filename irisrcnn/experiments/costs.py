"""Each model's size, and its speed on this machine."""

from collections.abc import Iterable
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from irisrcnn.core.images import read_image
from irisrcnn.evaluation.benchmark import measure_latencies
from irisrcnn.experiments.cells import Datasets, Run
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.modeling.checkpoints import restore_model
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.models import RUN_MODEL
from irisrcnn.training.trainer import Trainer

_MAX_TIMED_IMAGES = 100


def measure_costs(runs: Iterable[Run]) -> dict[str, dict[str, float]]:
    """Measure one finished base run (a run that is not a retuning) of each model.

    Returns:
        By model name: "parameters", "megabytes" (the ONNX file), "million_macs" and "milliseconds"
        (inference on one image), and "training_milliseconds" (per training image).
    """
    one_per_model = {run.cell.model: run for run in runs if run.cell.parent is None}
    return {model: _measure_cost(run) for model, run in one_per_model.items()}


def _measure_cost(run: Run) -> dict[str, float]:
    """Return one model's entry of `measure_costs`. Inference uses one validation image.

    Multiply-accumulates (MACs) count convolutions and matrix products. One MAC is two FLOPs.
    """
    model, info = restore_model(run.directory)
    image = read_image(next(iter(run.val.values())).samples[0].image)
    with FlopCounterMode(display=False) as counter:
        TorchNetwork(model.requires_grad_(False), info).run(info.build_inputs(image))
    times = measure_latencies({"": Segmenter(run.directory).segment}, [image], 3)[""]
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "megabytes": (run.directory / RUN_MODEL).stat().st_size / 1e6,
        "million_macs": counter.get_total_flops() / 2e6,
        "milliseconds": float(np.median(times)),
        "training_milliseconds": 1000 * _time_training_step(run) / run.cfg.SOLVER.IMS_PER_BATCH,
    }


def _time_training_step(run: Run) -> float:
    """Return seconds per step, measured again because other shards may have slowed the run."""
    cfg = run.cfg.clone()
    datasets = _truncate_datasets(run.train), _truncate_datasets(run.val)
    with TemporaryDirectory() as directory:
        cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR = str(run.directory), directory
        return Trainer(cfg, False, datasets).measure_step_seconds()


def _truncate_datasets(datasets: Datasets) -> Datasets:
    """Keep the first `_MAX_TIMED_IMAGES` of each dataset: a Trainer reads all masks in advance."""
    return {
        spec: replace(dataset, samples=dataset.samples[:_MAX_TIMED_IMAGES])
        for spec, dataset in datasets.items()
    }
