"""Subject ids: how they are compared, and how they are inferred from paths.

A sample without a subject id has its image's name as its subject.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from irisrcnn.core.image_files import get_image_suffixes
from irisrcnn.labelling.draft_names import parse_draft_subjects

EYE_SIDE = re.compile(r"(l|r|left|right)(.?eyes?)?", re.IGNORECASE)
# Directories that group images by split, side or file type.
_GENERIC_DIRECTORY = re.compile(
    rf"(train(ing)?|val(id(ation)?)?|test(ing)?)\d*|{EYE_SIDE.pattern}|images?|imgs?|default|\.\.|/",
    re.IGNORECASE,
)
# Directories that group images by occasion or device. One subject may occur in several.
_SESSION_DIRECTORY = re.compile(
    r"(day|week|month|ses(sion)?|visit|batch|trial|take|clip|video|recording|camera|sensor)"
    r"[-_ .]?\d+|(mon|tues|wednes|thurs|fri|satur|sun)day|(19|20)\d\d[-_.][01]\d[-_.][0-3]\d",
    re.IGNORECASE,
)
# Word processors and phones replace apostrophes and hyphens with these.
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u2010\u2013\u2014", "''---")


def normalize_number(subject: str) -> str:
    """Return "7" for "007" and "7.0", as spreadsheets save that id. Other ids are unchanged."""
    number = re.fullmatch(r"(\d{1,99})(\.0)?", subject)
    return str(int(number[1])) if number else subject


def normalize_id(text: str) -> str:
    """Return a key that ignores letter case, spacing, typography and number format."""
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION)
    return normalize_number(" ".join(text.casefold().split()).rstrip("."))


def unify_spellings(ids: Iterable[str]) -> dict[str, str]:
    """Map each id to one spelling of it, so that "Ann" and "ann" cannot be in two splits."""
    spellings: dict[str, str] = {}
    return {text: spellings.setdefault(normalize_id(text), text) for text in sorted(set(ids))}


def is_subject_id(subject: str) -> bool:
    """Whether `subject` identifies a person, and not just an image or a session."""
    is_image_name = PurePosixPath(subject).suffix.lower() in get_image_suffixes()
    return not is_image_name and not _SESSION_DIRECTORY.fullmatch(subject)


def list_subject_directories(name: str) -> list[str]:
    """Return the directories of the POSIX path `name`, without those such as train/ and left/."""
    directories = PurePosixPath(name).parts[:-1]
    return [directory for directory in directories if not _GENERIC_DIRECTORY.fullmatch(directory)]


def list_subject_candidates(name: str, common_depth: int = 0) -> list[str]:
    """Return the subject that an image's path implies, and then other names that it may have.

    The subject is the first directory that is not a session's, or else the first session. A path
    cannot tell ann/glasses/ from patients/ann/, so later directories are returned too, unless they
    are sessions or numbers. A draft image has its candidates in its file name.

    Args:
        name: The image's POSIX path.
        common_depth: How many of `list_subject_directories(name)` to skip.
    """
    if drafted := parse_draft_subjects(name):
        return drafted
    directories = list_subject_directories(name)[common_depth:]
    candidates = [part for part in directories if not _SESSION_DIRECTORY.fullmatch(part)]
    if not candidates:
        return directories[:1]
    return candidates[:1] + [part for part in candidates[1:] if any(map(str.isalpha, part))]


def infer_subject_candidates(names: Sequence[str]) -> list[list[str]]:
    """Return `list_subject_candidates` of each path, below the directories that all paths have."""
    common_depth = count_common_parts([list_subject_directories(name) for name in names])
    return [list_subject_candidates(name, common_depth) for name in names]


def infer_subjects(names: Sequence[str]) -> list[str]:
    """Return the subject of each POSIX path in `names`, or the path itself if it implies none."""
    pairs = zip(names, infer_subject_candidates(names), strict=True)
    return [candidates[0] if candidates else name for name, candidates in pairs]


def count_common_parts(paths: Sequence[Sequence[str]]) -> int:
    """Return the length of the common prefix of `paths`, each a sequence of parts."""
    count = 0
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        count += 1
    return count
