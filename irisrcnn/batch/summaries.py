"""irises.csv and coco.json, assembled from the records of all runs into a directory."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, takewhile
from pathlib import Path

from irisrcnn.batch import version1
from irisrcnn.batch.catalog import Catalog
from irisrcnn.batch.records import (
    INPUT_CHANGED,
    Entry,
    Line,
    Record,
    explain_stale_model,
    read_record,
)
from irisrcnn.batch.store import COCO_FILE, COCO_FRAMES, CSV_FILE, Store, format_frame_suffix
from irisrcnn.core.files import write_json
from irisrcnn.core.guard import OverwriteGuard
from irisrcnn.core.tables import write_table
from irisrcnn.core.text import format_count
from irisrcnn.data.coco import build_document
from irisrcnn.data.subjects import infer_subjects
from irisrcnn.eye.table import COLUMNS, IRIS_LIMIT_MESSAGE

logger = logging.getLogger(__name__)


def write_summaries(
    store: Store,
    planned_ids: Sequence[str],
    problems: Sequence[tuple[str, str]],
    model_digest: str,
    include_coco: bool,
) -> None:
    """Write the tables. A table that the user has edited stays, and the new one goes beside it.

    Args:
        store: The output directory.
        planned_ids: The ids of this run's inputs. Their rows precede those of earlier runs.
        problems: The name and the error message of each inaccessible input.
        model_digest: This run's model. The rows of any other model are marked stale.
        include_coco: Whether to create coco.json. An existing one is always updated.
    """
    # Shards finish in any order, and the last to take the lock must also be the last to write.
    with store.get_lock(), _create_guard(store) as guard, guard.stage_files() as staging_directory:
        summary = _Summary(store, model_digest)
        error_rows = (
            {"input": name, "status": "error", "message": message} for name, message in problems
        )
        name, outdated = _select_table_name(guard, CSV_FILE)
        rows = chain(summary.read_rows(planned_ids), error_rows)
        write_table(staging_directory / name, COLUMNS, rows)
        if (store.directory / COCO_FILE).exists():
            # If every input is inaccessible, as on an unplugged drive, the file stays as it is.
            include_coco = bool(summary.images) or summary.has_invalid_images
        if include_coco:
            name, outdated_coco = _select_table_name(guard, COCO_FILE)
            write_json(staging_directory / name, summary.build_coco(), indent=None)
            outdated += outdated_coco
        guard.commit_files(outdated)
    if summary.truncated_count:
        images = format_count(summary.truncated_count, "image or frame", "images or frames")
        logger.warning("in %s, %s; see `message` in %s", images, IRIS_LIMIT_MESSAGE, CSV_FILE)


def adopt_legacy_tables(store: Store) -> None:
    """Record the unedited tables of releases 0.1.0 and 0.2.0 in the overwrite guard.

    Call it under the directory's lock, before any record changes.
    """
    checksum_file = store.records / "tables.json"
    with _create_guard(store) as guard:
        if checksum_file.exists():
            with suppress(ValueError):
                checksums = json.loads(checksum_file.read_bytes())
                known = set().union(*checksums.values())
                guard.adopt_files(name for name in checksums if guard.get_checksum(name) in known)
            checksum_file.unlink()
        elif not guard.checksums:
            guard.adopt_files(version1.find_unedited_tables(store))


def _create_guard(store: Store) -> OverwriteGuard:
    return OverwriteGuard(store.directory, store.records / "guard")


def _select_table_name(guard: OverwriteGuard, name: str) -> tuple[str, list[str]]:
    """Return the file name to write the table `name` to, and the names of its outdated copies.

    For irises.csv, the candidates are irises.csv, irises.new.csv, irises.new2.csv and so on. The
    first that the user has not edited is selected. The outdated copies are the candidates after it
    that earlier runs wrote.
    """
    path = Path(name)
    infixes = chain(["", ".new"], (f".new{number}" for number in count(2)))
    candidates = (f"{path.stem}{infix}{path.suffix}" for infix in infixes)
    for selected in candidates:
        # The user may have renamed NAME.new to NAME.
        is_known = guard.get_checksum(selected) in guard.checksums.values()
        if is_known and not guard.is_replaceable(selected):
            guard.adopt_files([selected])
        if guard.is_replaceable(selected):
            break
    if selected != name:
        message = "%s was edited, so it stays; the current one is %s"
        logger.warning(message, guard.directory / name, guard.directory / selected)
    return selected, list(takewhile(lambda later: later in guard.checksums, candidates))


class _Summary:
    """Reads the records. The COCO images and the counts accumulate while the rows are read."""

    def __init__(self, store: Store, model_digest: str):
        self.store, self.model_digest = store, model_digest
        self.images: dict[str, Line] = {}
        self.has_invalid_images = False
        self.truncated_count = 0
        self._set_aside: list[Line] = []
        self._image_entries: list[Entry] = []

    def read_rows(self, planned_ids: Sequence[str]) -> Iterator[Line]:
        entries, planned = Catalog(self.store).entries, set(planned_ids)
        for entry_id in dict.fromkeys([*planned_ids, *entries]):
            if entry_id in entries:
                record = Record(self.store, entries[entry_id])
                yield from self._read_record_rows(record, entry_id in planned)

    def build_coco(self) -> Line:
        pairs = zip(self.images.values(), _find_subjects(self._image_entries), strict=True)
        images = (image | {"subject": subject} for image, subject in pairs)
        document = build_document(images, self.store.directory)
        if self._set_aside:
            logger.warning(
                "%d images are missing, changed or have an unusable mask; %s has them in set_aside",
                len(self._set_aside),
                COCO_FILE,
            )
            document["set_aside"] = self._set_aside
        return document

    def _read_record_rows(self, record: Record, is_planned: bool) -> Iterator[Line]:
        """Yield the rows of irises.csv for `record`.

        A row is stale if its input, mask, model or release has changed, and it keeps its values. If
        `is_planned`, the input belongs to this run, which has already checked its masks.
        """
        lines = read_record(record.file)
        header = next(lines, None) or {"model": self.model_digest}
        common_cells = {"input": record.entry.name, "model": header["model"]}
        stale_input = record.explain_stale_input(header) if "digest" in header else ""
        error_message = None
        for line in lines:
            if "end" in line:
                error_message = line.get("error")
                continue
            stale_reason = stale_input
            if not stale_reason and not is_planned:
                stale_reason = record.explain_stale_mask(line)
            if not stale_reason and "edited" not in line:
                stale_reason = explain_stale_model(header, self.model_digest)
            status_cells = _get_status_cells(record, line, stale_reason)
            yield from (common_cells | row | status_cells for row in line["rows"])
            self.truncated_count += is_planned and "is_truncated" in line
            if "coco" in line:
                self._add_image(record, line, stale_reason)
        with suppress(FileNotFoundError):
            error_message = record.failure_file.read_text("utf-8")
        if error_message:
            yield common_cells | {"status": "error", "message": error_message}

    def _add_image(self, record: Record, line: Line, stale_reason: str) -> None:
        """Add the image of `line` to the COCO images, or to the `set_aside` list of coco.json.

        Missing, changed and duplicate images, and those with an unusable mask, go to `set_aside`,
        so that every entry of `images` can be loaded.
        """
        image = line["coco"] | {"file_name": str(record.entry.source)}
        is_invalid = "problem" in line
        if line["frame"] is None:
            is_present = record.entry.hash_source() is not None
            is_invalid |= stale_reason == INPUT_CHANGED
        else:
            path = record.get_path(f"{COCO_FRAMES}/*{format_frame_suffix(line['frame'])}.png")
            image |= {"file_name": str(path.absolute()), "frame": line["frame"]}
            is_present = path.is_file()
        if stale_reason:
            image["stale"] = stale_reason
        if is_present and not is_invalid and image["file_name"] not in self.images:
            self.images[image["file_name"]] = image
            self._image_entries.append(record.entry)
        else:
            self._set_aside.append(image)
            self.has_invalid_images |= is_invalid


def _find_subjects(entries: Sequence[Entry]) -> list[str]:
    """Return the subject of each entry, inferred from the directories of its source path.

    The path of an exported video frame does not contain those directories. Without a subject
    directory, the subject is "STEM.png", which all frames of that input share.
    """
    paths = [Path(str(entry.source)).as_posix() for entry in entries]
    triples = zip(entries, paths, infer_subjects(paths), strict=True)
    return [f"{entry.stem}.png" if subject == path else subject for entry, path, subject in triples]


def _get_status_cells(record: Record, line: Line, stale_reason: str) -> Line:
    cells = record.get_mask_column(line)
    if "problem" in line:
        return cells | {"status": "error", "message": line["problem"]}
    if "edited" in line:
        cells["model"] = "corrected"
    if stale_reason:
        cells |= {"status": "stale", "message": f"{stale_reason}; segment it again"}
    return cells
