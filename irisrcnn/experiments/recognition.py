"""An experiment that trains nothing: recognition with each segmenter's masks, also off-axis."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from irisrcnn.core.errors import IrisError
from irisrcnn.core.parallel import count_usable_cores
from irisrcnn.core.text import format_count
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.samples import Dataset
from irisrcnn.data.splits import SplitRule
from irisrcnn.encoding.encoders import Encoder, load_encoder
from irisrcnn.evaluation.captures import GROUND_TRUTH, Source
from irisrcnn.evaluation.publishing.markup import write_tables
from irisrcnn.evaluation.recognition import run_trials
from irisrcnn.evaluation.recognition_report import report_trials
from irisrcnn.inference.network import OnnxNetwork
from irisrcnn.synthesis.augmented_set import Augmenter


@dataclass(frozen=True)
class RecognitionExperiment:
    """The `recognition` section of an experiment file.

    Attributes:
        name: The name of the report's directory.
        dataset: A dataset with masks, and with a subject and an eye label for each image.
        masks: The segmentation models to evaluate, or "truth" for the dataset's own masks.
        encoders: ONNX files, "learned" or "log-gabor".
        proportions: The train-val-test percentages of the subjects.
        split: The split to evaluate, or "all".
    """

    name: str
    dataset: str
    masks: list[str]
    encoders: list[str] = field(default_factory=lambda: ["learned"])
    proportions: str = "80-10-10"
    split: str = "test"

    def __post_init__(self) -> None:
        for key, names in (("masks", self.masks), ("encoders", self.encoders)):
            if not isinstance(names, list) or not names:
                raise TypeError(f"`{key}` must be a list in square brackets, not {names!r}")
        for value in (self.dataset, self.proportions, self.split, *self.masks, *self.encoders):
            if not isinstance(value, str):
                raise TypeError(f"{value!r} is not text; put it in quotes")

    def describe(self) -> Iterator[str]:
        """Yield a line for each combination, and then raise IrisError if they cannot run."""
        problem = None
        try:
            image_count = len(self._load_originals().samples)
            state = f"to run, on {format_count(image_count, 'image')} with copies"
            self._load_networks()
        except IrisError as error:
            problem, state = error, f"cannot run: {error}"
        for encoder, masks in product(self.encoders, self.masks):
            yield f"{masks} with {encoder}: {state}"
        if problem:
            raise IrisError("the experiment cannot run, for the reason above") from problem

    def run(self, output_directory: Path) -> Path:
        """Return the path of the tables. Each encoder's charts are in a directory beside it."""
        report_directory = output_directory / "reports" / self.name
        workers, tables = count_usable_cores(), []
        encoders, sources = self._load_networks()
        with TemporaryDirectory() as scratch:
            if Augmenter("visible").write_set(self._load_originals(), Path(scratch), workers):
                raise IrisError(f"{self.dataset}: repair or remove the images named above")
            augmented = load_dataset(Path(scratch))
            for encoder in encoders:
                name = encoder.info.scale.encoder
                trials = run_trials(augmented, sources, encoder, workers)
                directory = report_directory / Path(name).name
                for table in report_trials(trials, directory, dataset=self.dataset, encoder=name):
                    tables.append(replace(table, title=f"{name}: {table.title}"))
        write_tables(tables, report_directory / "tables")
        return report_directory / "tables.md"

    def _load_networks(self) -> tuple[list[Encoder], dict[str, Source]]:
        sources = {}
        for name in self.masks:
            if name == GROUND_TRUTH:
                sources[name] = Source.from_ground_truth()
            else:
                sources[name] = Source.from_model(OnnxNetwork(name, threads=1))
        return [load_encoder(name) for name in self.encoders], sources

    def _load_originals(self) -> Dataset:
        return SplitRule(self.proportions).select_samples(load_dataset(self.dataset), self.split)
