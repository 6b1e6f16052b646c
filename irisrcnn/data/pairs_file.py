"""Reads a dataset from a CSV file that lists images and masks."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from irisrcnn.core.errors import IrisError
from irisrcnn.core.tables import read_table
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.subjects import infer_subjects, unify_spellings

PAIRS_FILE = "pairs.csv"
# Beside the pairs.csv of an augmented dataset: its source's name, splits and fingerprints.
ORIGIN_FILE = "origin.json"
# Names of the subject column. Ignoring such a column would put one subject into several splits.
_SUBJECT_COLUMN = re.compile(r"(subject|person|participant|patient)s?.?(id)?")


def read_pairs(path: Path, iris_value: str, needs_masks: bool = True) -> Dataset:
    """Return the dataset in the CSV file `path`, with the other arguments of `load_dataset`."""
    rows = read_table(path, ("image", "mask") if needs_masks else ("image",))
    names = [Path(row["image"].replace("\\", "/")).as_posix() for row in rows.values()]
    filled_columns = {column for row in rows.values() for column, cell in row.items() if cell}
    subject_column = _select_subject_column(path, filled_columns)
    has_masks = needs_masks or "mask" in filled_columns
    subsets = unify_spellings(row.get("subset", "") for row in rows.values())
    samples: dict[str, Sample] = {}
    for (line, row), name, subject in zip(rows.items(), names, infer_subjects(names), strict=True):
        image = _resolve_file(path, line, "image", row["image"])
        mask = _resolve_file(path, line, "mask", row["mask"]) if has_masks else ()
        if name in samples:
            raise IrisError(f"{path}, line {line}: {name} is listed twice; remove one row")
        if subject_column:
            subject = row[subject_column]
        if not subject:
            raise IrisError(f"{path}, line {line}: no subject; fill it in on every row or on none")
        subset, eye = subsets[row.get("subset", "")], row.get("eye", "")
        samples[name] = Sample(name, image, mask, subject, iris_value, subset, eye=eye)
    dataset = Dataset(str(path), tuple(samples.values()))
    origin_file = path.with_name(ORIGIN_FILE)
    return _apply_origin(dataset, origin_file) if origin_file.is_file() else dataset


def _select_subject_column(path: Path, columns: Iterable[str]) -> str:
    candidates = sorted(filter(_SUBJECT_COLUMN.fullmatch, columns))
    if "subject" in candidates:
        return "subject"
    if len(candidates) > 1:
        raise IrisError(f"{path}: is {' or '.join(candidates)} the subject? Name it 'subject'")
    return candidates[0] if candidates else ""


def _resolve_file(table: Path, line: int, column: str, cell: str) -> Path:
    file = table.parent / cell.replace("\\", "/")
    if not file.is_file():
        raise IrisError(f"{table}, line {line}: no {column} '{cell}'; paths start at the CSV")
    return file


def _apply_origin(dataset: Dataset, origin_file: Path) -> Dataset:
    """Give an augmented dataset the subjects, fixed splits and fingerprints of its source."""
    try:
        origin = json.loads(origin_file.read_bytes())
        name, splits, fingerprints = origin["dataset"], origin["splits"], origin["fingerprints"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise IrisError(f"{origin_file}: not as `irisrcnn augment` wrote it; remove it") from None
    samples = []
    for sample in dataset.samples:
        fingerprint = fingerprints.get(sample.name.rpartition("_")[0], "")
        split = splits.get(sample.subject, "")
        samples.append(replace(sample, split=split, original_fingerprint=fingerprint))
    return replace(dataset, origin=name, samples=tuple(samples))
