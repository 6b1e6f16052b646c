"""Migration of the output directories of release 0.1.0."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from irisrcnn.batch.store import (
    COCO_FILE,
    CSV_FILE,
    MASKS,
    NORMALIZED,
    OVERLAYS,
    Store,
    read_checksum,
)
from irisrcnn.core.tables import normalize_cell, read_table
from irisrcnn.data.coco import CATEGORIES
from irisrcnn.eye.table import COLUMNS

Line = dict[str, Any]
_KINDS = {"overlay": OVERLAYS, "normalize": NORMALIZED, "coco": "coco"}
_COLUMNS = COLUMNS[: COLUMNS.index("message") + 1]
_VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")


def upgrade_record(header: Line, lines: Iterable[Line], file: Path) -> Iterator[Line]:
    """Convert the `header` and `lines` of the version 1 record `file` to the current format."""
    source, stem, options = header["source"], header["stem"], header["outputs"]
    is_video = isinstance(source, int) or source.lower().endswith(_VIDEO_SUFFIXES)
    if isinstance(source, str):
        source = str(Path(os.path.realpath(Path(source).parent), Path(source).name))
    yield header | {
        "source": source,
        "is_video": is_video,
        "signature": None,
        "package": "0.1.0",
        "outputs": [MASKS, *(kind for option, kind in _KINDS.items() if options[option])],
        "max_frames": options["max_frames"] if is_video else None,
    }
    footer: Line = {"end": True, "files": {}}
    for line in lines:
        if "images" in line:
            files = {n.replace(f"/{stem}", "/*", 1): stamp for n, stamp in line["images"].items()}
            rows = [{k: v for k, v in row.items() if k != "mask"} for row in line["rows"]]
            coco = {"coco": line["coco"]} if "coco" in line else {}
            yield {"frame": rows[0].get("frame"), "files": files, "rows": rows} | coco
        elif "video" in line:
            # Version 1 stored no checksum of the overlay video, but wrote it before the record. So
            # it is unedited if its mtime is at most 2 s after the record's.
            key, video = f"{OVERLAYS}/*.mp4", file.parent.parent / OVERLAYS / f"{stem}.mp4"
            is_unedited = video.is_file() and video.stat().st_mtime <= file.stat().st_mtime + 2
            footer["files"][key] = read_checksum(video) if is_unedited else "edited"
        else:
            footer["error"] = line["rows"][0]["message"]
    yield footer


def find_unedited_tables(store: Store) -> list[str]:
    """Return the names of the tables that agree with the records. 0.1.0 kept no checksums."""
    names = []
    for name, is_unedited in ((CSV_FILE, _is_table_unedited), (COCO_FILE, _is_coco_unedited)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if is_unedited(store):
                names.append(name)
    return names


def _read_records(store: Store) -> Iterator[tuple[Line, list[Line]]]:
    for file in store.records.glob("[!.]*.jsonl"):
        header, *lines = map(json.loads, file.read_text("ascii").splitlines())
        yield header, lines


def _normalize_row(row: Line) -> tuple[str, ...]:
    return tuple(normalize_cell(str(row.get(column, ""))) for column in _COLUMNS)


def _is_table_unedited(store: Store) -> bool:
    rows = list(read_table(store.directory / CSV_FILE, _COLUMNS).values())
    stale = {row["input"] for row in rows if row["status"] == "stale"}
    expected = Counter(
        _normalize_row({"input": header["name"], "model": header["model"]} | row)
        for header, lines in _read_records(store)
        if header["name"] not in stale
        for line in lines
        for row in line.get("rows", ())
    )
    actual = Counter(_normalize_row(row) for row in rows if not _is_stale_row(row))
    return actual == expected and all(len(row) == len(_COLUMNS) for row in rows)


def _is_stale_row(row: Line) -> bool:
    filled = {column for column, cell in row.items() if cell}
    is_placeholder = filled == {"input", "model", "status", "message"} and row["status"] == "stale"
    return is_placeholder and row["message"].endswith("; segment it again")


def _is_coco_unedited(store: Store) -> bool:
    """Whether coco.json is as release 0.1.0 wrote it.

    It must have the original JSON formatting, only content from the records, and consecutive image
    ids.
    """
    text = (store.directory / COCO_FILE).read_text("ascii")
    document = json.loads(text)
    images = {image["id"]: image | {"annotations": []} for image in document["images"]}
    for annotation in document["annotations"]:
        fields = {key: value for key, value in annotation.items() if key not in ("id", "image_id")}
        images[annotation["image_id"]]["annotations"].append(fields)
    recorded = {
        _get_image_key(line["coco"])
        for _, lines in _read_records(store)
        for line in lines
        if "coco" in line
    }
    other_fields = {
        key: value for key, value in document.items() if key not in ("images", "annotations")
    }
    return (
        text == json.dumps(document) + "\n"
        and other_fields == {"info": {}, "categories": CATEGORIES}
        and list(images) == list(range(1, len(images) + 1))
        and all(_get_image_key(image) in recorded for image in images.values())
    )


def _get_image_key(image: Line) -> str:
    name = PurePosixPath(image["file_name"].replace("\\", "/")).name
    return json.dumps(image | {"id": 0, "file_name": name}, sort_keys=True)
