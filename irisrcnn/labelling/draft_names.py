"""The file names of a draft's images: `RANK__SUBJECT__STEM__MARK.png`.

The name is the only metadata that every labelling tool preserves. So it holds the rank, the subject
id, and a hash of the drafted vertices (the mark), which shows whether a shape was edited.

RANK is the image's position by descending uncertainty, and STEM is the input's file name without
its extension. SUBJECT is omitted if it is unknown.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_name

# A label, and its polygon as x, y, x, y, ... in pixels.
Outline = tuple[str, Sequence[float]]
# Drafted coordinates are multiples of this step in pixels, which an export with two decimals stores
# exactly.
VERTEX_STEP = 0.25
# With the other fields, a name then stays below the 255 bytes that file systems allow.
_MAX_SUBJECT_BYTES = 110
_MAX_STEM_LENGTH = 28
# The eight hex digits and separator that Label Studio prepends to a stored file, possibly repeated.
_UPLOAD_PREFIX = r"(?:[0-9a-f]{8}(?:-|__))+"
# The lookahead keeps an upload prefix of only decimal digits from being parsed as RANK.
_DRAFT_NAME = re.compile(
    rf"(?:{_UPLOAD_PREFIX}|(?!{_UPLOAD_PREFIX}\d{{3,}}__))\d{{3,}}__"
    r"(?:(?P<subject>[^_]+(?:_[^_]+)*)__)?"
    r"(?P<stem>[^_.]+(?:_[^_.]+)*)(?P<frame>\.f\d+)?"
    r"__(?P<mark>[0-9a-f]{8})(?:\.\w+)?"
)
# Characters that a tool may replace, and underscores that would look like a field separator.
_UNSAFE_CHARACTERS = re.compile(r"[^\w-]|__+|^_|_$")


def format_draft_name(
    rank: str, subjects: Sequence[str], stem: str, frame: int | None, outlines: Iterable[Outline]
) -> str:
    """Return the file name of a draft image.

    Args:
        rank: The position in the ranking, padded with zeros to three digits or more.
        subjects: As for `encode_subjects`.
        stem: The input's file name without its extension.
        frame: The frame number in a video, or None for a still image.
        outlines: The drafted polygons.
    """
    stem = sanitize_name(stem)
    if frame is not None:
        stem += f".f{frame}"
    fields = rank, encode_subjects(subjects), stem, _hash_outlines(outlines)
    return "__".join(filter(None, fields)) + ".png"


def encode_subjects(subjects: Sequence[str]) -> str:
    """Return the SUBJECT field of a name: a reversible percent-encoding, with "." for "%".

    Args:
        subjects: The subject id, and then the directories below it that may also name the subject.
            The latter are kept as far as they fit. Empty if the subject is unknown.

    Raises:
        IrisError: The subject id alone does not fit in a file name.
    """
    path = unicodedata.normalize("NFC", "/".join(subjects))
    field = _UNSAFE_CHARACTERS.sub(_escape_match, path)
    if len(field.encode()) <= _MAX_SUBJECT_BYTES:
        return field
    if len(subjects) > 1:
        return encode_subjects(subjects[:-1])
    raise IrisError(
        f"the subject id '{path}' needs more than {_MAX_SUBJECT_BYTES} bytes of a draft's file "
        "name; shorten the name of its directory"
    )


def parse_draft_subjects(name: str) -> list[str]:
    """Return the `subjects` that `format_draft_name` stored in `name`; empty for other names.

    Without a subject id, the result is an image name, which is shared by the frames of one video.
    """
    fields = _parse_name(name)
    if fields is None:
        return []
    if fields["subject"]:
        return unquote(fields["subject"].replace(".", "%"), errors="surrogateescape").split("/")
    return [f"{fields['stem']}.png" if fields["frame"] else name]


def is_draft_name(name: str) -> bool:
    """Whether the path `name` ends in the name of a draft image."""
    return _parse_name(name) is not None


def is_unchanged(name: str, outlines: Iterable[Outline]) -> bool:
    """Whether `name` is a draft image's, and `outlines` have exactly the drafted vertices."""
    fields = _parse_name(name)
    return fields is not None and fields["mark"] == _hash_outlines(outlines)


def strip_upload_prefix(file_name: str) -> str:
    """Remove the eight hex digits that Label Studio puts before the name of a stored file."""
    return re.sub(f"^{_UPLOAD_PREFIX}", "", file_name)


def sanitize_name(text: str) -> str:
    """Return a short, irreversible form of `text` that no tool renames.

    Drafts of release 0.2.0 stored subject ids in this form too.
    """
    name = re.sub(r"\W+|__+", "-", unicodedata.normalize("NFC", text)).strip("_") or "-"
    if len(name) <= _MAX_STEM_LENGTH:
        return name
    return f"{name[: _MAX_STEM_LENGTH - 7]}-{hash_name(text)[:6]}"


def _escape_match(match: re.Match[str]) -> str:
    return "".join(f".{byte:02x}" for byte in match[0].encode(errors="surrogateescape"))


def _parse_name(name: str) -> re.Match[str] | None:
    return _DRAFT_NAME.fullmatch(unicodedata.normalize("NFC", PurePosixPath(name).name))


def _hash_outlines(outlines: Iterable[Outline]) -> str:
    """Hash the set of vertices: tools reorder shapes, and may close or rotate a polygon."""
    vertices: set[tuple[str, float, float]] = set()
    for label, coordinates in outlines:
        # Adding 0 turns -0.0 into 0.0.
        steps = np.round(np.array(coordinates, float).reshape(-1, 2) / VERTEX_STEP) + 0
        vertices.update((label, x, y) for x, y in steps.tolist())
    return hash_name(repr(sorted(vertices)))[:8]
