"""Adding captures to a gallery and removing names, with checks against confusing two subjects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from irisrcnn.encoding.codes import IrisCode
from irisrcnn.recognition.captures import Capture
from irisrcnn.recognition.gallery import Gallery, normalize_name


@dataclass(frozen=True)
class Enrollment:
    """The outcome for one capture. `message` says why it "failed", or warns of low quality."""

    status: Literal["enrolled", "already there", "failed"]
    message: str = ""


def enroll_captures(
    gallery: Gallery, captures: Sequence[Capture], name: str | None = None
) -> list[Enrollment]:
    """Add the codes of one input to `gallery`, and return the outcome for each of them.

    Args:
        gallery: The gallery to change.
        captures: The captures of one input. Those without a code are skipped.
        name: The subject's name. An eye that is enrolled as another subject is refused. If None,
            the input's stem is the name, and an eye that this name does not already have is
            refused, unless the name is new.
    """
    entry_name = captures[0].stem if name is None else name
    enrolled_codes = gallery.get_codes(entry_name)
    eye_counts = Counter(capture.iris for capture in captures if capture.code)
    enrollments = []
    for capture in captures:
        code = capture.code
        if code is None:
            continue
        if any(np.array_equal(code.words, enrolled.words) for enrolled in enrolled_codes):
            enrollments.append(Enrollment("already there"))
            continue
        if name is not None:
            conflict = _describe_other_subject(gallery, code, name)
        elif eye_counts[capture.iris] > 1:
            conflict = "different eyes follow each other; if they are one person's, give --name"
        else:
            conflict = _describe_other_eye(enrolled_codes, code, entry_name)
        if conflict:
            enrollments.append(Enrollment("failed", f"{capture.label}: {conflict}"))
        else:
            gallery.add(entry_name, code)
            enrollments.append(Enrollment("enrolled", _describe_low_quality(capture, code)))
    return enrollments


def forget_names(gallery: Gallery, names: Sequence[str]) -> dict[str, list[str]]:
    """Remove `names` as `Gallery.remove` does.

    Returns:
        For each removed name whose eye is still enrolled, the names that hold it.
    """
    remaining_names: dict[str, set[str]] = {}
    for removed_name, code in gallery.pop_entries(*names):
        for name in _find_matching_names(gallery, code):
            remaining_names.setdefault(removed_name, set()).add(name)
    return {removed_name: sorted(others) for removed_name, others in remaining_names.items()}


def _find_matching_names(gallery: Gallery, code: IrisCode) -> Iterator[str]:
    top = 10
    candidates = gallery.search(code, top)
    while len(candidates) == top and candidates[-1].is_match:
        top *= 10
        candidates = gallery.search(code, top)
    return (candidate.name for candidate in candidates if candidate.is_match)


def _describe_low_quality(capture: Capture, code: IrisCode) -> str:
    if not code.quality_issue:
        return ""
    return (
        f"{capture.label} has {code.quality_issue}. While it is enrolled, `identify` answers "
        "'inconclusive' instead of 'no match'; forget its name and enroll a better image"
    )


def _describe_other_subject(gallery: Gallery, code: IrisCode, name: str) -> str:
    """Return an error message if `code` matches a subject other than `name`, or else ""."""
    for other_name in _find_matching_names(gallery, code):
        # Equal names are one subject, and so are "ann" and "ann/left".
        shorter, longer = sorted(normalize_name(text) + "/" for text in (name, other_name))
        if not longer.startswith(shorter):
            return f"this eye is already enrolled as '{other_name}'; forget that name first"
    return ""


def _describe_other_eye(enrolled_codes: list[IrisCode], code: IrisCode, name: str) -> str:
    """Return an error message if `enrolled_codes` is not empty and none matches, or else ""."""
    verdicts = {code.compare(enrolled).verdict for enrolled in enrolled_codes}
    if not verdicts or "match" in verdicts:
        return ""
    relation = "may be" if "inconclusive" in verdicts else "is"
    return f"the gallery's '{name}' {relation} another eye; choose a name with --name"
