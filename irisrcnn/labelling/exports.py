"""Reads a labelling tool's export, which may be a file, a directory or a ZIP archive."""

import json
import logging
import posixpath
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_file, walk_files
from irisrcnn.core.guard import create_directory_atomically
from irisrcnn.labelling.coco import read_coco
from irisrcnn.labelling.cvat import read_cvat
from irisrcnn.labelling.drawings import Drawing
from irisrcnn.labelling.label_studio import read_label_studio
from irisrcnn.labelling.labelme import read_labelme

logger = logging.getLogger(__name__)
LABEL_SUFFIXES = (".json", ".xml")
_UNKNOWN_FORMAT = "not a COCO file, nor an export of CVAT, Label Studio or labelme"
# What the readers raise for a malformed file.
_PARSE_ERRORS = (
    ValueError,
    TypeError,
    AttributeError,
    IndexError,
    ArithmeticError,
    RecursionError,
    ElementTree.ParseError,
)


def read_export_file(file: Path) -> list[Drawing]:
    """Return the drawings in a label file. Raises IrisError for a file of another format."""
    with translate_parse_errors(file):
        format_name, drawings = _parse_file(file)
        if not format_name:
            raise IrisError(_UNKNOWN_FORMAT)
        return drawings


def read_export_directory(directory: Path) -> list[Drawing]:
    """Return the drawings of the export below `directory`; empty if it has none.

    labelme's files take precedence, because they are the files of a draft that get edited in place.
    Otherwise there must be one label file, or CVAT's COCO files for the subsets of one project.
    """
    labelme_drawings, exports = [], {}
    for file in walk_files(directory):
        if file.suffix.lower() not in LABEL_SUFFIXES:
            continue
        with translate_parse_errors(file):
            format_name, drawings = _parse_file(file)
            if format_name == "labelme":
                labelme_drawings.append(_rebase_drawing(drawings[0], directory))
            elif format_name:
                exports[file] = drawings
    if labelme_drawings:
        return labelme_drawings
    subset_files = [file for file in exports if file.name.startswith("instances_")]
    files = subset_files or list(exports)
    is_one_project = len({file.parent for file in subset_files}) == 1
    if len(files) > 1 and not is_one_project:
        raise IrisError(f"{directory}: are the labels {files[0]} or {files[1]}? Give that file")
    return [drawing for file in files for drawing in exports[file]]


def extract_archive(archive: Path) -> Path:
    """Extract a ZIP beside itself, once per content, and return the directory with its files."""
    directory = archive.with_name(f"{archive.stem}-{hash_file(archive)[:8]}")
    if directory.is_dir():
        return directory
    try:
        with ZipFile(archive) as zip_file, create_directory_atomically(directory) as staging:
            byte_count = sum(member.file_size for member in zip_file.infolist())
            if byte_count > shutil.disk_usage(staging).free:
                raise IrisError(f"{archive}: unpacking needs {byte_count >> 20} MB of free disk")
            zip_file.extractall(staging)
    except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise IrisError(f"{archive}: cannot be unpacked ({error}); export it again") from None
    logger.info("%s is unpacked in %s", archive, directory)
    return directory


@contextmanager
def translate_parse_errors(path: Path) -> Iterator[None]:
    """Convert the errors of malformed labels in the block to an IrisError that names `path`."""
    try:
        yield
    except IrisError as error:
        raise type(error)(f"{path}: {error}") from None
    except KeyError as error:
        raise IrisError(f"{path}: no {error} field; export it again, with outlines") from None
    except _PARSE_ERRORS as error:
        raise IrisError(f"{path}: {_UNKNOWN_FORMAT} ({error})") from None


def _rebase_drawing(drawing: Drawing, root: Path) -> Drawing:
    """Make the name relative to `root`. labelme's omits the subject's directory."""
    prefix = drawing.directory.relative_to(root).as_posix()
    name = posixpath.normpath(posixpath.join(prefix, drawing.name.replace("\\", "/")))
    return replace(drawing, directory=root, name=name)


def _parse_file(file: Path) -> tuple[str, list[Drawing]]:
    """Return the name of the file's format, or "" if it is no label file, and its drawings."""
    if file.suffix.lower() == ".xml":
        root = ElementTree.fromstring(file.read_bytes())
        return ("cvat", read_cvat(root, file.parent)) if root.tag == "annotations" else ("", [])
    document = json.loads(file.read_bytes())
    if isinstance(document, dict) and "shapes" in document:
        return "labelme", [read_labelme(document, file.parent)]
    if isinstance(document, dict) and "images" in document:
        return "coco", read_coco(document, file)
    tasks = document if isinstance(document, list) else [document]
    if any(isinstance(task, dict) and task.keys() & {"data", "annotation_id"} for task in tasks):
        return "label_studio", read_label_studio(tasks, file)
    return "", []
