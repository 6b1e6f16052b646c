"""Matches the mask files that another tool predicted with the samples of a dataset."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from irisrcnn.batch.store import MASKS, is_output_directory
from irisrcnn.core.errors import IrisError
from irisrcnn.data.mask_files import get_mask_suffixes, read_mask
from irisrcnn.data.mask_values import AmbiguousLabelsError
from irisrcnn.data.pairing import index_by_stem, normalize_path
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.labelling.draft_names import strip_upload_prefix


class AmbiguousPredictionsError(IrisError):
    """The iris's value in the predictions is unknown, which stops the whole evaluation."""


def create_prediction_reader(
    dataset: Dataset, directory: Path, iris_value: str
) -> Callable[[Sample], np.ndarray]:
    """Return a function that reads a sample's predicted mask, bool H x W.

    That function raises IrisError if the prediction is missing or unreadable.

    Args:
        dataset: The samples.
        directory: Holds the predictions.
        iris_value: The iris's number or colour in the predictions, or "" for binary masks.
    """
    files = match_predictions(dataset, directory)

    def read_prediction(sample: Sample) -> np.ndarray:
        if sample.name not in files:
            raise IrisError(f"{sample.name}: no prediction in {directory}")
        try:
            return read_mask(files[sample.name], iris_value, sample.image)
        except AmbiguousLabelsError as error:
            cause = str(error).partition("; ")[0]
            message = f"{cause}; name the iris with --prediction-value"
            raise AmbiguousPredictionsError(message) from None

    return read_prediction


def match_predictions(dataset: Dataset, directory: Path) -> dict[str, Path]:
    """Return the file below `directory` for each sample name that has one.

    The tool may have been run on a directory above or below the dataset's root, so one path need
    only end in the other. A file may also be named like the ground truth's mask.

    Raises:
        IrisError: No file matches, or a match is ambiguous.
    """
    if is_output_directory(directory / MASKS):
        directory = directory / MASKS
    by_stem = index_by_stem(directory, get_mask_suffixes())
    by_tail: dict[str, list[Path]] = defaultdict(list)
    for stem, paths in by_stem.items():
        for tail in _list_tails(stem):
            by_tail[tail] += paths

    def list_matches(sample: Sample) -> Iterator[list[Path] | None]:
        for stem in _list_stems(sample):
            yield by_stem.get(stem)
            yield by_tail.get(stem)
            yield from map(by_stem.get, _list_tails(stem))

    sample_names: dict[Path, str] = {}
    for sample in dataset.samples:
        paths = next(filter(None, list_matches(sample)), [])
        if len(paths) > 1:
            raise IrisError(f"{paths[0]} and {paths[1]} both fit {sample.name}; remove one")
        if paths and sample_names.setdefault(paths[0], sample.name) != sample.name:
            raise IrisError(
                f"{paths[0]} fits both {sample_names[paths[0]]} and {sample.name}; keep the "
                "dataset's directories in the predictions"
            )
    if not sample_names:
        raise IrisError(
            f"{directory}: no mask is named like an image, such as {dataset.samples[0].name}"
        )
    return {name: path for path, name in sample_names.items()}


def _list_stems(sample: Sample) -> list[str]:
    """Return the paths, without a mask's extension, that the sample's prediction may have."""
    name = Path(sample.name)
    stems = [name, name.with_suffix("")]
    if isinstance(sample.mask, Path):
        stems.append(sample.mask.with_suffix(""))
    else:
        # A labelling tool's name for an image may differ from that of the file that was uploaded.
        image = sample.image.absolute()
        original = image.parent / strip_upload_prefix(image.name)
        stems += [image, image.with_suffix(""), original, original.with_suffix("")]
    return [normalize_path(stem) for stem in stems]


def _list_tails(stem: str) -> list[str]:
    """Return "b/c" and "c" for "a/b/c"."""
    parts = stem.split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]
