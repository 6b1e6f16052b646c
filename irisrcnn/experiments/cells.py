"""Training and scoring cells. A cell is one training run of an experiment's grid (`plan.Cell`).

A cell's directory is named by a hash of its config, data, starting weights, extension source files
and the package version. Any experiment reuses a finished cell, and a changed cell runs again.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from filelock import FileLock

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import get_file_signature, hash_file, hash_name, write_json
from irisrcnn.core.parallel import count_usable_cores
from irisrcnn.core.version import VERSION
from irisrcnn.data.pairs_file import PAIRS_FILE
from irisrcnn.data.samples import Dataset
from irisrcnn.evaluation.provenance import describe_leak, record_provenance
from irisrcnn.evaluation.scoring import score_model
from irisrcnn.experiments.plan import Cell, Experiment
from irisrcnn.modeling import checkpoints
from irisrcnn.modeling.checkpoints import BEST_CHECKPOINT
from irisrcnn.modeling.config import get_active_settings, load_config
from irisrcnn.modeling.config_files import Settings
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.modeling.extensions import find_component_sources
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.modeling.weights import find_local_weights
from irisrcnn.models import RUN_MODEL
from irisrcnn.models.info import ModelInfo
from irisrcnn.synthesis.augmented_set import Augmenter
from irisrcnn.training.registration import load_source, load_spec, parse_spec
from irisrcnn.training.replay_data import ReplayData
from irisrcnn.training.replay_trainer import (
    ReplayTrainer,
    get_heads_overrides,
    get_replay_overrides,
)
from irisrcnn.training.trainer import Trainer
from irisrcnn.training.weight_interpolation import RenderedEyes

# Keyed by dataset spec, a string of the form DATASET[:SPLIT[:SUBSET]].
Datasets = dict[str, Dataset]
# These keys do not change a cell's result.
_UNHASHED_KEYS = ("DATALOADER.AUTO_WORKERS", "DATALOADER.NUM_WORKERS", "MODEL.DEVICE", "OUTPUT_DIR")


class AugmentedSetMissingError(Exception):
    """A cell needs an augmented dataset that is not written yet. The argument is its name."""


@dataclass(frozen=True)
class Run:
    """A cell with its config, its datasets and the run of its parent resolved."""

    cell: Cell
    cfg: CfgNode
    train: Datasets
    val: Datasets
    test: Datasets
    score_stages: bool
    parent: "Run | None"

    @property
    def directory(self) -> Path:
        """The run's OUTPUT_DIR."""
        return Path(self.cfg.OUTPUT_DIR)

    @property
    def is_finished(self) -> bool:
        """Whether every checkpoint has been scored on every test dataset."""
        return all(self._get_score_file(*job).is_file() for job in self._list_scoring_jobs())

    @property
    def stage_checkpoints(self) -> dict[str, str]:
        """The checkpoint of each stage to score. A time limit may have skipped later stages."""
        files = {}
        for index, stage in enumerate(self.cfg.SOLVER.STAGES if self.score_stages else ()):
            name = checkpoints.get_stage_checkpoint_name(index)
            if (self.directory / name).is_file():
                files[stage] = name
        return files

    def finish(self) -> None:
        """Train and score whatever is still missing."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".lock"):
            if not (self.directory / RUN_MODEL).is_file():
                self._train_model()
            for checkpoint, dataset in self._list_scoring_jobs():
                if not self._get_score_file(checkpoint, dataset).is_file():
                    self._score_checkpoint(checkpoint, dataset)

    def read_scores(self, test: str, checkpoint: str = BEST_CHECKPOINT) -> list[dict[str, Any]]:
        """Return a row of metrics per image of the test dataset `test`, in the dataset's order."""
        return json.loads(self._get_score_file(checkpoint, self.test[test]).read_bytes())

    def check_test_subjects(self, info: ModelInfo | None = None) -> None:
        """Raise IrisError if the model is trained or validated on a test subject.

        Args:
            info: The trained model's metadata; by default, predicted from the config and the data.
        """
        if self.cfg.DATASETS.SPLIT_BY_IMAGE:
            return
        info = info or self._predict_provenance()
        for name, dataset in self.test.items():
            leak = describe_leak(dataset, info)
            if leak:
                raise IrisError(
                    f"{name}: {self.cell.model} would know {leak}, from its training datasets or "
                    "from MODEL.WEIGHTS. Use data and weights without these subjects or, if each "
                    "dataset numbers its own subjects, set DATASETS.SHARED_SUBJECT_IDS to false"
                )

    def _train_model(self) -> None:
        if self.cell.uses_replay:
            new, *old = self.train.values()
            data = ReplayData(self.cfg, new, old, self.cell.old_fraction)
            ReplayTrainer(data, RenderedEyes(data.base, data.info), val_sets=self.val).train()
        else:
            Trainer(self.cfg, True, (self.train, self.val)).train()

    def _score_checkpoint(self, checkpoint: str, dataset: Dataset) -> None:
        model, info = checkpoints.restore_model(self.directory / checkpoint, self.cfg.MODEL.DEVICE)
        # The training subjects of downloaded starting weights are known only after training.
        self.check_test_subjects(info)
        network = TorchNetwork(model, info, self.cfg.SOLVER.AMP.ENABLED)
        rows = [score.row for score in score_model(network, dataset)]
        write_json(self._get_score_file(checkpoint, dataset), rows, indent=None)

    def _list_scoring_jobs(self) -> Iterator[tuple[str, Dataset]]:
        return product((BEST_CHECKPOINT, *self.stage_checkpoints.values()), self.test.values())

    def _get_score_file(self, checkpoint: str, dataset: Dataset) -> Path:
        stage = "" if checkpoint == BEST_CHECKPOINT else Path(checkpoint).stem
        return self.directory / "scores" / stage / f"{_hash_dataset(dataset)}.json"

    def _predict_provenance(self) -> ModelInfo:
        """Return the metadata that the trained model will have, with all its training subjects."""
        if self.parent:
            info = self.parent._predict_provenance()
        else:
            info = build_model_info(self.cfg)
            weights = find_local_weights(self.cfg.MODEL.WEIGHTS)
            if weights and weights.suffix != ".pkl":
                content = checkpoints.read_checkpoint(weights)
                info = ModelInfo.from_json(content["info"], weights) if "info" in content else info
        info.trained_on |= record_provenance(self.train.values())
        info.validated_on |= record_provenance(self.val.values())
        return info


class Workspace:
    """The directory that holds the cells and augmented datasets of any number of experiments.

    Args:
        experiment: Names the test datasets and the augmented datasets.
        directory: The command's `--output`.
        read_only: Raise AugmentedSetMissingError instead of writing an augmented dataset.
    """

    def __init__(self, experiment: Experiment, directory: Path, read_only: bool = False):
        self.experiment = experiment
        self.directory = directory
        self.read_only = read_only
        self._dataset_cache: dict[str, Dataset] = {}

    def resolve_cell(self, cell: Cell) -> Run:
        """Load the config and datasets of `cell`, and compute its directory."""
        cfg = load_cell_config(cell)
        train = self._load_datasets(cell.train, cfg, "train")
        val = self._load_datasets(cell.train, cfg, "val")
        test = self._load_datasets(self.experiment.test, cfg, "test")
        parent = None
        if cell.parent is None:
            weights = find_local_weights(cfg.MODEL.WEIGHTS)
            weights_id = _hash_current_file(weights) if weights else cfg.MODEL.WEIGHTS
        else:
            parent = self.resolve_cell(cell.parent)
            cfg.MODEL.WEIGHTS, weights_id = str(parent.directory), parent.directory.name
            for spec, dataset in train.items():
                train[spec] = _sample_images(dataset, cell.image_count, cfg.SEED)
            if cell.old_fraction:
                train, val = train | parent.train, val | parent.val
        cell_hash = _hash_cell(cell, cfg, weights_id, [*train.values(), *val.values()])
        cfg.OUTPUT_DIR = str(self.directory / "cells" / f"{Path(cell.config).stem}-{cell_hash}")
        return Run(cell, cfg, train, val, test, self.experiment.score_stages, parent)

    def _load_datasets(self, specs: Sequence[str], cfg: CfgNode, role: str) -> Datasets:
        rule = {key: value for key, value in sorted(cfg.DATASETS.items()) if key != "TRAIN"}
        datasets = {}
        for spec in specs:
            cache_key = f"{spec} {role} {rule}"
            if cache_key not in self._dataset_cache:
                self._dataset_cache[cache_key] = load_spec(self._expand_spec(spec, cfg), cfg, role)
            datasets[spec] = self._dataset_cache[cache_key]
        return datasets

    def _expand_spec(self, spec: str, cfg: CfgNode) -> str:
        """Replace an augmented dataset's name in `spec` by its directory. Write it if missing."""
        name = parse_spec(spec).source
        if name not in self.experiment.augmented:
            return spec
        section = self.experiment.augmented[name]
        source = load_source(section.dataset, cfg)
        augmenter = Augmenter(section.recipe, contrast=section.contrast)
        content_hash = hash_name(f"{VERSION} {augmenter} {_hash_dataset(source)}")
        directory = self.directory / "sets" / content_hash[:12]
        if not (directory / PAIRS_FILE).is_file():
            if self.read_only:
                raise AugmentedSetMissingError(name)
            directory.mkdir(parents=True, exist_ok=True)
            with FileLock(directory / ".lock"):
                if not (directory / PAIRS_FILE).is_file():
                    augmenter.write_set(source, directory, count_usable_cores())
        return str(directory) + spec.removeprefix(name)


def get_cell_settings(cell: Cell) -> Settings:
    """Return the overrides of the cell's config, including a retuning cell's schedule."""
    if cell.parent is None:
        return cell.settings
    get_overrides = get_replay_overrides if cell.uses_replay else get_heads_overrides
    schedule = get_overrides(load_cell_config(cell.parent))
    settings = cell.settings | schedule | cell.retune_settings
    if cell.old_fraction and not cell.uses_replay:
        old_weights = [cell.old_fraction / len(cell.parent.train)] * len(cell.parent.train)
        settings["DATASETS.TRAIN_SHARES"] = (1 - cell.old_fraction, *old_weights)
    return settings


def load_cell_config(cell: Cell) -> CfgNode:
    """Load the config of `cell`. Its OUTPUT_DIR and a parent's weights are not set yet."""
    datasets = {"DATASETS.TRAIN": cell.train, "DATASETS.FOLD": cell.fold}
    return load_config(cell.config, datasets | get_cell_settings(cell))


def _sample_images(dataset: Dataset, count: int, seed: int) -> Dataset:
    """Return `count` random images. With one seed, a smaller sample is a subset of a larger one."""
    if count > len(dataset.samples):
        raise IrisError(
            f"{dataset.name}: retune.images is {count}, but the training split has only "
            f"{len(dataset.samples)} images"
        )
    indices = np.random.default_rng(seed).permutation(len(dataset.samples))[:count]
    return dataset.replace_samples((dataset.samples[i] for i in indices), "the retuning set")


def _hash_cell(cell: Cell, cfg: CfgNode, weights_id: str, datasets: list[Dataset]) -> str:
    settings = get_active_settings(cfg) | {"MODEL.WEIGHTS": weights_id}
    for key in _UNHASHED_KEYS:
        del settings[key]
    identity = [
        VERSION,
        settings,
        [_hash_dataset(dataset) for dataset in datasets],
        [_hash_current_file(file) for file in find_component_sources(cfg)],
        cell.uses_replay,
        cell.old_fraction,
    ]
    return hash_name(json.dumps(identity, sort_keys=True))[:12]


def _hash_dataset(dataset: Dataset) -> str:
    entries = []
    for sample in dataset.samples:
        entries.append(
            (
                sample.name,
                sample.subject_key,
                sample.iris_value,
                _hash_current_file(sample.image),
                _hash_current_file(sample.mask) if isinstance(sample.mask, Path) else sample.mask,
                sample.pupil_regions,
                sample.sclera_regions,
                *((name, _hash_current_file(file)) for name, file in sample.boundary_files),
            )
        )
    return hash_name(repr(entries))


def _hash_current_file(path: Path) -> str:
    return _hash_file_version(path, str(get_file_signature(str(path))))


@cache
def _hash_file_version(path: Path, signature: str) -> str:
    """`signature` only keys the cache, so that a changed file is hashed again."""
    return hash_file(path)
