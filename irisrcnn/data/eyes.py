"""Identifies the iris in a sample, for recognition. Splits use the subject ids as they are."""

from pathlib import PurePosixPath

from irisrcnn.core.errors import IrisError
from irisrcnn.data.catalog import CATALOG, Layout
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.subjects import EYE_SIDE, normalize_id


def get_canonical_subject(sample: Sample, dataset: Dataset) -> str:
    """Return the sample's subject key, or the first id of a subject that is enrolled twice."""
    return _get_layout(dataset).duplicate_subjects.get(sample.subject_key, sample.subject_key)


def get_duplicate_subjects(sample: Sample, dataset: Dataset) -> set[str]:
    """Return the other ids under which a catalog dataset holds the sample's subject."""
    pairs = _get_layout(dataset).duplicate_subjects.items()
    ids = {subject for pair in pairs if sample.subject_key in pair for subject in pair}
    return ids - {sample.subject_key}


def get_iris_key(sample: Sample, dataset: Dataset) -> tuple[str, str]:
    """Return (subject, eye), which is equal for all samples of one iris.

    Raises:
        IrisError: The subject or the eye is unknown.
    """
    eye = get_eye(sample, dataset)
    if not sample.has_subject_id or not eye:
        raise IrisError(
            f"{dataset.name}: which eye is {sample.name}? Give a CSV with `subject` and `eye` on "
            "every row, or directories as in images/PERSON/left"
        )
    return get_canonical_subject(sample, dataset), eye


def get_eye(sample: Sample, dataset: Dataset) -> str:
    """Return the stated eye, or else the side that a directory names ("l" or "r"), or else "".

    A layout with `has_one_eye_per_subject` gives "only" if the sample states no eye.
    """
    if eye := normalize_id(sample.eye):
        return eye[0] if EYE_SIDE.fullmatch(eye) else eye
    if _get_layout(dataset).has_one_eye_per_subject:
        return "only"
    for directory in PurePosixPath(sample.name.lower()).parts[:-1]:
        if EYE_SIDE.fullmatch(directory):
            return directory[0]
    return ""


def _get_layout(dataset: Dataset) -> Layout:
    return CATALOG.get(dataset.origin, Layout())
