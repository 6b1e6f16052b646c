"""All results as one ZIP file, laid out like the output directory of `irisrcnn segment`."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from pathvalidate import sanitize_filename
from zipstream import ZipStream

from irisrcnn.batch.store import COCO_FILE, CSV_FILE
from irisrcnn.data.coco import build_document
from irisrcnn.demo.files import InputFile
from irisrcnn.demo.jobs import encode_csv
from irisrcnn.demo.views import Json
from irisrcnn.eye.table import COLUMNS

_MAX_STEM_BYTES = 200
_MAX_SUFFIX_BYTES = 10


def build_archive(files: Sequence[InputFile]) -> ZipStream:
    """Return the current results of `files` as a stream that does not copy their contents."""
    archive = ZipStream(sized=True)
    stems = make_unique_stems(file.name for file in files)
    # A running job stores a frame's mask before its rows. The rows are read first here, so the mask
    # of every row is in the archive.
    entries = list(zip(files, stems, strict=True))
    rows = (row for file, stem in entries for row in _iterate_rows(file, stem))
    archive.add(encode_csv(COLUMNS, rows), CSV_FILE)
    coco_images = []
    for file, stem in entries:
        job = file.job
        for path, content in job.outputs.copy().items():
            archive.add(content, path.replace("*", stem))
        if job.coco_image and file.upload:
            suffix = _sanitize_name(PurePosixPath(file.name).suffix, _MAX_SUFFIX_BYTES)
            image_path = f"images/{stem}{suffix}"
            archive.add(file.upload.content, image_path)
            coco_images.append(job.coco_image | {"file_name": image_path})
    if coco_images:
        archive.add(json.dumps(build_document(coco_images)), COCO_FILE)
    return archive


def make_unique_stems(names: Iterable[str]) -> list[str]:
    """Return a stem for each file name that is valid everywhere and unique, ignoring case."""
    stems_by_key: dict[str, str] = {}
    for name in names:
        base = PurePosixPath(name.replace("/", "_")).stem.strip(". ")
        base = _sanitize_name(base, _MAX_STEM_BYTES).strip(". ") or "input"
        stem, number = base, 1
        while stem.casefold() in stems_by_key:
            number += 1
            stem = f"{base}~{number}"
        stems_by_key[stem.casefold()] = stem
    return list(stems_by_key.values())


def _sanitize_name(name: str, max_bytes: int) -> str:
    normalized_name = unicodedata.normalize("NFC", name)
    return sanitize_filename(normalized_name, "_", "universal", max_bytes, "utf-8")


def _iterate_rows(file: InputFile, stem: str) -> Iterator[Json]:
    # Read before the rows, so that a job which finishes in between is not taken as complete.
    status_row = file.build_status_row()
    for frame_rows in file.job.frame_rows.copy():
        for row in json.loads(frame_rows):
            yield row | {"input": file.name, "mask": row["mask"].replace("*", stem)}
    if status_row:
        yield status_row | {"input": file.name}
