"""Regenerate the genuine and impostor histograms of the demo's Compare tab. Needs iitd.

Run it after a change of the bundled model or encoder.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from irisrcnn import Segmenter
from irisrcnn.core.files import write_json
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.splits import SplitRule
from irisrcnn.demo.app import SCORES_PATH
from irisrcnn.encoding.encoders import load_encoder
from irisrcnn.evaluation.captures import Source
from irisrcnn.evaluation.recognition import run_trials
from irisrcnn.synthesis.augmented_set import Augmenter

_BIN_WIDTH, _BIN_COUNT = 0.01, 60


@click.command(help=__doc__)
def main() -> None:
    encoder = load_encoder(None)
    source = Source.from_model(Segmenter(threads=1).network)
    originals = SplitRule("80-10-10").select_samples(load_dataset("iitd"), "test")
    with TemporaryDirectory() as directory:
        Augmenter("visible").write_set(originals, Path(directory), 1)
        trials = run_trials(load_dataset(Path(directory)), {"compact": source}, encoder)
    trials = [trial for trial in trials if trial.group == "unseen"]
    subjects = {probe.eye[0] for trial in trials for probe in trial.probes}
    scores = {"encoder": encoder.info.scale.encoder, "people": len(subjects), "step": _BIN_WIDTH}
    for name, is_genuine in (("genuine", True), ("impostor", False)):
        distances = np.concatenate([trial.pairs.get_distances(is_genuine) for trial in trials])
        bin_indices = (distances / _BIN_WIDTH).astype(int).clip(0, _BIN_COUNT - 1)
        scores[name] = np.bincount(bin_indices, minlength=_BIN_COUNT).tolist()
    write_json(SCORES_PATH, scores, indent=None)
    click.echo(SCORES_PATH.read_text())
