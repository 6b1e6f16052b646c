"""Seeded train, validation and test splits that are disjoint by subject."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from irisrcnn.core.errors import IrisError
from irisrcnn.core.tables import read_table, write_table
from irisrcnn.data.samples import Dataset
from irisrcnn.data.subjects import normalize_id

logger = logging.getLogger(__name__)
SPLITS = ("train", "val", "test")
FOLDS = 4


@dataclass(frozen=True)
class SplitRule:
    """How to split a dataset. The result does not depend on the order of its samples.

    Attributes:
        proportions: The percentages of subjects, as "TRAIN-VAL-TEST".
        fold: 0 to FOLDS - 1. Each fold shuffles the subjects anew.
        seed: The seed of that shuffle.
        by_image: Split images instead of subjects, as in Ahmad and Fuller's paper.
        file: A CSV file from `save_splits`, which overrides all other attributes.
    """

    proportions: str = "40-30-30"
    fold: int = 0
    seed: int = 0
    by_image: bool = False
    file: Path | None = None

    def assign_splits(self, dataset: Dataset) -> dict[str, str]:
        """Return "train", "val" or "test" for each sample name of `dataset`."""
        if self.file is not None:
            return _read_splits(self.file, dataset)
        if all(sample.split for sample in dataset.samples):
            if self.fold or self.seed or self.by_image:
                logger.warning(
                    "%s has fixed splits: the fold, split seed and split by image do not apply",
                    dataset.name,
                )
            return {sample.name: sample.split for sample in dataset.samples}
        if not 0 <= self.fold < FOLDS:
            raise IrisError(f"the fold must be 0 to {FOLDS - 1}, not {self.fold}")
        sample_groups = {
            sample.name: sample.name if self.by_image else sample.subject_key
            for sample in dataset.samples
        }
        groups = sorted(set(sample_groups.values()), key=self._hash_group)
        val_count, test_count = self._count_held_out(len(groups), dataset.name)
        train_count = len(groups) - val_count - test_count
        # Test subjects come first, so a smaller test split is a subset of a larger one.
        splits = ["test"] * test_count + ["val"] * val_count + ["train"] * train_count
        group_splits = dict(zip(groups, splits, strict=True))
        return {name: group_splits[group] for name, group in sample_groups.items()}

    def select_samples(self, dataset: Dataset, split: str = "all", subset: str = "") -> Dataset:
        """Return the part of `dataset` in a `split` and in one of the comma-separated `subset`s.

        Raises:
            IrisError: That part is empty, or a subset does not exist.
        """
        if split != "all":
            splits = self.assign_splits(dataset)
            samples = [sample for sample in dataset.samples if splits[sample.name] == split]
            dataset = dataset.replace_samples(samples, f"the split '{split}'")
        if subset:
            available = sorted({sample.subset for sample in dataset.samples} - {""})
            requested = set(map(normalize_id, subset.split(",")))
            if unknown := requested - set(map(normalize_id, available)):
                raise IrisError(
                    f"{dataset.name}: no images in the subset '{min(unknown)}' "
                    f"(it has: {', '.join(available)})"
                )
            samples = [item for item in dataset.samples if normalize_id(item.subset) in requested]
            dataset = dataset.replace_samples(samples, subset)
        return dataset

    def save_splits(self, dataset: Dataset, path: Path) -> None:
        """Write the splits of `dataset` to the CSV file `path`, as image,subject,split."""
        splits = self.assign_splits(dataset)
        rows = [
            {"image": sample.name, "subject": sample.subject, "split": splits[sample.name]}
            for sample in dataset.samples
        ]
        write_table(path, ("image", "subject", "split"), rows)

    def _hash_group(self, group: str) -> bytes:
        return hashlib.sha256(f"{self.seed}/{self.fold}/{group}".encode(errors="replace")).digest()

    def _count_held_out(self, total: int, dataset_name: str) -> tuple[int, int]:
        """Return the validation and test counts. A split above 0% gets at least one subject."""
        match = re.fullmatch(r"(\d+)[-/:](\d+)[-/:](\d+)", self.proportions)
        percentages = list(map(int, match.groups())) if match else []
        if sum(percentages) != 100:
            raise IrisError(f"proportions '{self.proportions}' must add up to 100, as in 40-30-30")
        val_count, test_count = (
            max(1, round(total * percent / 100)) if percent else 0 for percent in percentages[1:]
        )
        if percentages[0] and val_count + test_count >= total:
            raise IrisError(
                f"{dataset_name}: {total} subjects are too few to split {self.proportions}; add "
                "more, or use --split-by-image (DATASETS.SPLIT_BY_IMAGE in a config)"
            )
        return min(val_count, total - test_count), test_count


def _read_splits(path: Path, dataset: Dataset) -> dict[str, str]:
    splits: dict[str, str] = {}
    for line, row in read_table(path, ("image", "split")).items():
        split = row["split"].lower().replace("validation", "val")
        if split not in SPLITS:
            raise IrisError(
                f"{path}, line {line}: split '{row['split']}' is not train, val or test"
            )
        if splits.setdefault(row["image"].replace("\\", "/"), split) != split:
            raise IrisError(f"{path}, line {line}: {row['image']} is in two splits; keep one row")
    for sample in dataset.samples:
        if sample.name not in splits:
            raise IrisError(f"{path}: no row for {sample.name}; add one or save the splits again")
    return splits
