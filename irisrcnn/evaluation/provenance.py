"""Records the subjects and images that a model was trained on, and finds them in a dataset.

An image is identified by its fingerprint, a hash of its grey pixels. A subject is identified by its
id.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import get_file_signature
from irisrcnn.core.parallel import map_ahead
from irisrcnn.data.samples import Dataset, Sample, compute_image_fingerprint
from irisrcnn.data.subjects import (
    infer_subjects,
    is_subject_id,
    list_subject_candidates,
    list_subject_directories,
    normalize_id,
)
from irisrcnn.encoding.encoders import EncoderInfo
from irisrcnn.labelling.draft_names import sanitize_name
from irisrcnn.models.info import ModelInfo, Provenance

logger = logging.getLogger(__name__)
# A model file lists a user's dataset under one of these prefixes: the first if its subject ids are
# valid across datasets, and the second if it numbers its own subjects.
_SHARED_IDS_PREFIX = "./"
_LOCAL_IDS_PREFIX = "local/"


@dataclass(frozen=True)
class Overlap:
    """How a subject of a dataset relates to a model's training data.

    Attributes:
        group: "unseen", "validated" or "trained".
        known_by: The evidence: an identical "image", a "catalog id", or just an "id" in a user's
            dataset, which may belong to another person. Empty for "unseen".
        has_subject_id: False if subject ids are missing, so `group` holds for the image alone.
    """

    group: str
    known_by: str = ""
    has_subject_id: bool = True


def record_provenance(datasets: Iterable[Dataset]) -> Provenance:
    """Return the subjects and the image fingerprints of `datasets`, to store in a model file."""
    provenance = Provenance()
    for dataset in datasets:
        shared_name, local_name = _get_record_names(dataset)
        name = dataset.origin or (shared_name if dataset.shares_subject_ids else local_name)
        subjects = ["/".join(_list_candidates(sample, dataset)) for sample in dataset.samples]
        fingerprints = list(filter(None, map(get_fingerprint, dataset.samples)))
        provenance |= Provenance({name: subjects}, fingerprints)
    return provenance


def find_overlaps(
    dataset: Dataset, info: ModelInfo | EncoderInfo, workers: int = 1
) -> dict[str, Overlap]:
    """Return the overlap of each `Sample.subject_key` of `dataset` with a model's training data.

    One identical image marks its subject, whatever the dataset is called.

    Args:
        dataset: The data to be scored.
        info: The model's metadata.
        workers: The number of threads that read images.
    """
    fingerprints = list(map_ahead(get_fingerprint, dataset.samples, workers))
    provenances = {"validated": info.validated_on, "trained": info.trained_on}
    records = {group: _select_records(dataset, value) for group, value in provenances.items()}
    # A model that was trained on images without subject ids may have seen any subject.
    is_complete = all(
        all(map(is_subject_id, infer_subjects(subjects)))
        for subjects in (*records["validated"], *records["trained"])
    )
    overlaps = {
        sample.subject_key: Overlap("unseen", "", is_complete and sample.has_subject_id)
        for sample in dataset.samples
    }
    id_evidence = "catalog id" if dataset.origin else "id"
    for group, provenance in provenances.items():
        index = _SubjectIndex(records[group], dataset)
        for sample in filter(index.contains_sample, dataset.samples):
            overlaps[sample.subject_key] = Overlap(group, id_evidence, sample.has_subject_id)
        known_fingerprints = set(provenance.images)
        for sample, fingerprint in zip(dataset.samples, fingerprints, strict=True):
            if fingerprint in known_fingerprints:
                overlaps[sample.subject_key] = Overlap(group, "image", sample.has_subject_id)
    return overlaps


def describe_leak(dataset: Dataset, info: ModelInfo, role: str = "test") -> str:
    """Describe the subjects of a held-out `dataset` that a model was trained or validated on.

    The result is "" if there are none.

    `role` names the dataset in the text, as in "2 of the test people, such as 004".
    """
    overlaps = find_overlaps(dataset, info)
    leaks = {key: overlap for key, overlap in overlaps.items() if overlap.group != "unseen"}
    if not leaks:
        return ""
    unit = "people" if all(overlap.has_subject_id for overlap in leaks.values()) else "images"
    example = min(sample.subject for sample in dataset.samples if sample.subject_key in leaks)
    description = f"{len(leaks)} of the {role} {unit}, such as {example}"
    if all(overlap.known_by == "id" for overlap in leaks.values()):
        description += " (by their ids alone; if these are other people, give them other ids)"
    return description


def exclude_held_out_images(
    training_sets: Mapping[str, Dataset], held_out_sets: Iterable[Dataset]
) -> dict[str, Dataset]:
    """Return `training_sets` without any copy of an image in `held_out_sets`."""
    held_out = set(record_provenance(held_out_sets).images)
    filtered_sets = {}
    for name, dataset in training_sets.items():
        samples = [sample for sample in dataset.samples if get_fingerprint(sample) not in held_out]
        filtered_sets[name] = dataset.replace_samples(
            samples, "training that are not also in validation; change DATASETS.VAL"
        )
        if count := len(dataset.samples) - len(samples):
            logger.info("%s: %d images are kept for validation, and not trained on", name, count)
    return filtered_sets


def get_fingerprint(sample: Sample) -> str:
    """Return `sample.compute_fingerprint()` from a cache, or "" if the image is unreadable."""
    with suppress(IrisError, OSError):
        path = sample.image.absolute()
        signature = str(get_file_signature(str(path)))
        return sample.original_fingerprint or _compute_cached_fingerprint(path, signature)
    return ""


# Cached because every training run of an experiment fingerprints the same files. `signature` is
# only part of the cache key, so that an edited file is hashed again.
@lru_cache(2**17)
def _compute_cached_fingerprint(image: Path, signature: str) -> str:
    return compute_image_fingerprint(image)


class _SubjectIndex:
    """The recorded subjects whose ids are comparable with those of `dataset`.

    A record is an id, a path of candidates such as "patients/ann", or, from release 0.1.0, an
    image's path such as "ann/1.png".
    """

    def __init__(self, records: list[list[str]], dataset: Dataset):
        self._dataset = dataset
        self._ids: set[str] = set()
        self._parents_by_candidate: dict[str, set[str]] = defaultdict(set)
        for record in set().union(*records):
            self._ids |= self._get_keys(record)
            if dataset.origin:
                continue
            if not is_subject_id(record):
                self._ids.update(*map(self._get_keys, list_subject_directories(record)))
                continue
            subject, *candidates = record.split("/")
            self._ids |= self._get_keys(subject)
            for key in set().union(*map(self._get_keys, candidates)):
                self._parents_by_candidate[key].add(subject)

    def contains_sample(self, sample: Sample) -> bool:
        """Whether a recorded subject may be the subject of `sample`."""
        if not sample.has_subject_id and not self._dataset.origin:
            return False
        subject, *candidates = _list_candidates(sample, self._dataset)
        if any(
            key in self._ids or key in self._parents_by_candidate for key in self._get_keys(subject)
        ):
            return True
        # A directory name that occurs below several subjects is a condition, such as "glasses".
        return any(
            key in self._ids or len(self._parents_by_candidate.get(key, ())) == 1
            for candidate in candidates
            for key in self._get_keys(candidate)
        )

    def _get_keys(self, subject: str) -> set[str]:
        """Return the normalized forms under which `subject` is compared.

        Drafts of release 0.2.0 turned "Ann Lee" into "Ann-Lee", so both forms are included.
        """
        keys = {normalize_id(subject)}
        if any(map(str.isalnum, subject)):
            keys.add(normalize_id(sanitize_name(subject)))
        return keys


def _list_candidates(sample: Sample, dataset: Dataset) -> list[str]:
    """Return the sample's subject, and then the later directories of its path that may name it."""
    candidates = [] if dataset.origin else list_subject_candidates(sample.name)
    keys = list(map(normalize_id, candidates))
    if normalize_id(sample.subject) not in keys:
        return [sample.subject]
    return [sample.subject, *candidates[keys.index(normalize_id(sample.subject)) + 1 :]]


def _get_record_names(dataset: Dataset) -> tuple[str, str]:
    """Return a user's dataset's names with shared and local ids. They omit its private path."""
    return _SHARED_IDS_PREFIX + Path(dataset.name).name, _LOCAL_IDS_PREFIX + dataset.short_name


def _select_records(dataset: Dataset, provenance: Provenance) -> list[list[str]]:
    """Return the subject lists of the recorded datasets that may use the same ids as `dataset`."""
    names = (dataset.origin,) if dataset.origin else _get_record_names(dataset)
    # Users rename and extend their datasets, so shared ids are compared with all of them.
    is_shared = dataset.shares_subject_ids and not dataset.origin
    return [
        subjects
        for name, subjects in provenance.people.items()
        if name in names or (is_shared and name.startswith(_SHARED_IDS_PREFIX))
    ]
