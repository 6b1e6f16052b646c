"""Resolving the dataset specs of a config, `DATASET[:SPLIT[:SUBSET]]`.

A dataset's role is the list that names it: "train", "val" or "test".
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_name
from irisrcnn.core.tables import read_table
from irisrcnn.data.catalog import CATALOG
from irisrcnn.data.datasets import IrisValueNotFoundError, load_dataset
from irisrcnn.data.samples import Dataset
from irisrcnn.data.splits import SPLITS, SplitRule
from irisrcnn.training.catalog import load_registered_dataset, register_dataset

_SPEC_PATTERN = re.compile(r"(.+?)(?::(train|val|test|all)(?::([^:/\\]+))?)?")


class DatasetSpec(NamedTuple):
    """The parts of `DATASET[:SPLIT[:SUBSET]]`; an omitted part is empty."""

    source: str
    split: str = ""
    subset: str = ""


def parse_spec(spec: str) -> DatasetSpec:
    """Split `DATASET[:SPLIT[:SUBSET]]`. A path may itself contain colons."""
    match = _SPEC_PATTERN.fullmatch(spec)
    return DatasetSpec(*match.groups(default="")) if match else DatasetSpec(spec)


def load_spec(spec: str, cfg: CfgNode, role: str, unsplit: bool = False) -> Dataset:
    """Load the images that `spec` selects.

    Args:
        spec: `DATASET[:SPLIT[:SUBSET]]`.
        cfg: Gives the split rule and the iris values.
        role: The split to take if `spec` names none.
        unsplit: Take all images instead, unless the dataset has fixed splits.
    """
    source, split, subset = parse_spec(spec)
    settings = cfg.DATASETS
    rule = SplitRule(
        settings.PROPORTIONS,
        settings.FOLD,
        settings.SPLIT_SEED,
        settings.SPLIT_BY_IMAGE,
        Path(settings.SPLIT_FILE) if settings.SPLIT_FILE else None,
    )
    dataset = load_source(source, cfg)
    default_split = "all" if unsplit and not _has_fixed_splits(dataset, rule) else role
    return rule.select_samples(dataset, split or default_split, subset)


def load_source(source: str, cfg: CfgNode) -> Dataset:
    """Load all images of a dataset: a name in DatasetCatalog, a catalog name or a path."""
    if source in DatasetCatalog:
        dataset = load_registered_dataset(source)
    else:
        dataset = _load_with_iris_value(source, cfg.DATASETS)
    return replace(dataset, shares_subject_ids=cfg.DATASETS.SHARED_SUBJECT_IDS)


def load_role(cfg: CfgNode, role: str) -> dict[str, Dataset]:
    """Load the "train", "val" or "test" datasets of `cfg`, keyed by their specs.

    An empty DATASETS.VAL or DATASETS.TEST means that split of each training dataset.
    """
    specs = cfg.DATASETS[role.upper()]
    if not specs:
        training_specs = cfg.DATASETS.TRAIN
        if role == "test":
            training_specs = [s for s in training_specs if not is_unsplit(s, cfg, "train")]
        if cfg.DATASETS.TRAIN and not training_specs:
            raise IrisError(
                f"all images of DATASETS.TRAIN {cfg.DATASETS.TRAIN} are used for training; name "
                "another dataset in DATASETS.TEST"
            )
        specs = [parse_spec(spec).source for spec in training_specs]
    return {spec: load_spec(spec, cfg, role, is_unsplit(spec, cfg, role)) for spec in specs}


def is_unsplit(spec: str, cfg: CfgNode, role: str) -> bool:
    """Return whether `spec` stands for all images of its dataset in this role.

    That holds for `:all`, for a dataset that only DATASETS.TEST names and, as in detectron2, for a
    name in DatasetCatalog that has a single role.
    """
    source, split, _ = parse_spec(spec)
    if split:
        return split == "all"
    roles = set()
    for other_role in SPLITS:
        for other_spec in cfg.DATASETS[other_role.upper()]:
            if _resolve_path(parse_spec(other_spec).source) == _resolve_path(source):
                roles.add(other_role)
    return roles == {role} and (role == "test" or source in DatasetCatalog)


def register_role(cfg: CfgNode, role: str = "test") -> list[str]:
    """Put the "train", "val" or "test" datasets of `cfg` into DatasetCatalog; return the names."""
    names = []
    for spec, dataset in load_role(cfg, role).items():
        names.append(f"{get_file_stem(spec, dataset)}_{role}")
        register_dataset(names[-1], dataset)
    return names


def get_file_stem(spec: str, dataset: Dataset) -> str:
    """Return a name that is unique to `spec` and valid in a file name."""
    return spec if spec.isidentifier() else f"{Path(dataset.name).stem}-{hash_name(spec)[:6]}"


def _load_with_iris_value(source: str, settings: CfgNode) -> Dataset:
    """With several datasets, DATASETS.IRIS_VALUE applies only to those that need a value."""
    iris_values = {name: str(value) for name, value in settings.IRIS_VALUES}
    if source in iris_values or settings.IRIS_VALUE is None:
        return load_dataset(source, iris_values.get(source, ""))
    specs = (*settings.TRAIN, *settings.VAL, *settings.TEST)
    other_sources = {parse_spec(spec).source for spec in specs} - {source}
    sources_with_value = {name for name, layout in CATALOG.items() if layout.values.iris}
    if source in sources_with_value and not other_sources <= sources_with_value:
        return load_dataset(source)
    try:
        return load_dataset(source, str(settings.IRIS_VALUE))
    except IrisValueNotFoundError:
        if not other_sources:
            raise
        return load_dataset(source)


def _resolve_path(source: str) -> Path:
    return Path(source).expanduser().resolve()


def _has_fixed_splits(dataset: Dataset, rule: SplitRule) -> bool:
    """Return whether the dataset itself or the rule's split file assigns its images to splits."""
    if rule.file is None:
        return all(sample.split for sample in dataset.samples)
    rows = read_table(rule.file, ("image",)).values()
    listed_names = {row["image"].replace("\\", "/") for row in rows}
    return any(sample.name in listed_names for sample in dataset.samples)
