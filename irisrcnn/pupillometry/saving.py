"""Saving a trace's files together, under a stem (base name) that overwrites no other result."""

import json
import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypedDict

from irisrcnn.core.files import hash_file, hash_name, write_json
from irisrcnn.core.guard import OverwriteGuard
from irisrcnn.core.tables import write_table
from irisrcnn.pupillometry.blinks import Blink
from irisrcnn.pupillometry.options import IRIS_MM
from irisrcnn.pupillometry.recordings import ASSUMED_TIMES, SOURCE_TIMES
from irisrcnn.pupillometry.responses import EPOCH_COLUMNS, RESPONSE_COLUMNS, Responses
from irisrcnn.pupillometry.results import COLUMNS, PupilTrace

_TRACE_SUFFIXES = (".pupil.csv", ".blinks.csv", ".pupil.json", ".pupil.png")
_RESPONSE_SUFFIXES = (".responses.csv", ".epochs.csv", ".responses.png")
# Leaves room for a number and a suffix in a file name of 255 bytes.
_MAX_STEM_BYTES = 230
# Where version 0.2.0 kept the checksums of each stem.
_LEGACY_DIRECTORY = ".pupillometry"


class Provenance(TypedDict):
    """What a set of files was made from.

    Attributes:
        source: The recording's fingerprint.
        frames: The number of frames traced.
        settings: The options that were given, by name. Files are given by their hash.
    """

    source: str
    frames: int
    settings: dict[str, object]


def save_trace(
    directory: Path,
    preferred_stem: str,
    provenance: Provenance,
    trace: PupilTrace,
    summary: dict,
    responses: Responses | None,
) -> str:
    """Write all files of a trace, or none.

    Returns:
        The stem: `preferred_stem`, or the first of `preferred_stem~2` and so on that is available.
    """
    while len(os.fsencode(preferred_stem)) > _MAX_STEM_BYTES:
        preferred_stem = preferred_stem[:-1]
    stems = (f"{preferred_stem}~{number}" if number > 1 else preferred_stem for number in count(1))
    with OverwriteGuard(directory) as guard, guard.stage_files() as staging:
        stem = next(stem for stem in stems if _claim_stem(guard, stem, provenance))
        write_table(staging / f"{stem}.pupil.csv", COLUMNS, trace.rows())
        write_table(staging / f"{stem}.blinks.csv", Blink._fields, map(Blink._asdict, trace.blinks))
        write_json(staging / f"{stem}.pupil.json", summary)
        trace.plot().savefig(staging / f"{stem}.pupil.png")
        if responses is not None:
            write_table(staging / f"{stem}.responses.csv", RESPONSE_COLUMNS, responses.rows())
            write_table(staging / f"{stem}.epochs.csv", EPOCH_COLUMNS, responses.epoch_rows())
            responses.plot().savefig(staging / f"{stem}.responses.png")
        guard.commit_files(metadata={f"{stem}.pupil": provenance})
    return stem


def _claim_stem(guard: OverwriteGuard, stem: str, provenance: Provenance) -> bool:
    """Check that `stem` is unused, or holds an unedited trace that the new one supersedes.

    It supersedes a trace of the same recording if it has at least as many frames, and every setting
    of that trace with the same value.
    """
    names = [stem + suffix for suffix in _TRACE_SUFFIXES + _RESPONSE_SUFFIXES]
    existing_names = [name for name in names if os.path.lexists(guard.directory / name)]
    if not existing_names:
        return True
    previous = guard.metadata.get(f"{stem}.pupil") or _migrate_legacy_record(guard, stem)
    return (
        previous is not None
        and previous["source"] == provenance["source"]
        and previous["frames"] <= provenance["frames"]
        and previous["settings"].items() <= provenance["settings"].items()
        and all(map(guard.is_replaceable, existing_names))
    )


def _migrate_legacy_record(guard: OverwriteGuard, stem: str) -> Provenance | None:
    """Adopt an unedited trace of version 0.2.0, if it was made with default options.

    That version did not record its options, so a calibrated trace is never replaced.
    """
    record_path = guard.directory / _LEGACY_DIRECTORY / f"{hash_name(stem)}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(record_path.read_bytes())
        paths = {suffix: guard.directory / f"{stem}{suffix}" for suffix in _TRACE_SUFFIXES}
        if any(record[suffix] != hash_file(path) for suffix, path in paths.items()):
            return None
        summary = json.loads(paths[".pupil.json"].read_bytes())
        default_scales = (f"the median limbus taken as {IRIS_MM:g} mm", "no limbus")
        has_default_scale = all(
            eye["scale_source"].startswith(default_scales) for eye in summary["eyes"]
        )
        if has_default_scale and summary["time_source"] in (ASSUMED_TIMES, SOURCE_TIMES):
            guard.adopt_files(path.name for path in paths.values())
            return Provenance(source=record["source"], frames=record["frames"], settings={})
    return None
