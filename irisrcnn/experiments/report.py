"""An experiment's HTML report, including activation maps, which need the PyTorch model."""

from pathlib import Path

import numpy as np
from torch import Tensor, nn

from irisrcnn.data.samples import Sample
from irisrcnn.evaluation.captures import Source
from irisrcnn.evaluation.publishing.overlays import ScoredModel
from irisrcnn.evaluation.publishing.page import write_page
from irisrcnn.evaluation.publishing.results import Results
from irisrcnn.experiments.cells import Run
from irisrcnn.modeling.checkpoints import restore_model
from irisrcnn.modeling.export import TorchNetwork


def write_report(results: Results, runs: list[Run], directory: Path) -> None:
    """Write the tables, plots and report.html, with overlays for the runs of the first fold."""
    first_fold = (run for run in runs if run.cell.fold == runs[0].cell.fold)
    write_page(results, map(_load_scored_model, first_fold), directory)


def _load_scored_model(run: Run) -> ScoredModel:
    model, info = restore_model(run.directory)
    source = Source.from_model(TorchNetwork(model, info, run.cfg.SOLVER.AMP.ENABLED))

    def compute_activations(sample: Sample) -> np.ndarray:
        """Return the H x W mean absolute activation of the model's `activation_layer`."""
        outputs = []

        def record_output(module: nn.Module, inputs: object, output: Tensor | dict) -> None:
            # A backbone returns its levels by name, the deepest last.
            outputs.append(list(output.values())[-1] if isinstance(output, dict) else output)

        with model.get_submodule(model.activation_layer).register_forward_hook(record_output):
            source.find_irises(sample)
        return outputs[0][0].float().abs().mean(dim=0).numpy()

    tests = {
        test: list(zip(dataset.samples, run.read_scores(test), strict=True))
        for test, dataset in run.test.items()
    }
    return ScoredModel(f"{run.cell.model}: {run.cell.label}", source, tests, compute_activations)
