"""Reading stimulus events, and aligning their onsets with a trace's timestamps."""

import math
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.pupillometry.series import get_median_interval
from irisrcnn.pupillometry.time_tables import TimeColumn, find_time_column, parse_times

type EventsLike = str | os.PathLike[str] | Iterable[Any]

# How BIDS (Brain Imaging Data Structure), R and spreadsheets write a missing value.
_MISSING_VALUES = {"", "n/a", "na", "nan", "#n/a"}
# Seconds. A smaller median spacing of onsets indicates a misread thousands separator.
_MIN_SPACING = 0.05


class Event(NamedTuple):
    """A stimulus. `onset` is in seconds, or NaN if unknown, and `trial_type` may be empty."""

    onset: float
    trial_type: str = ""


def read_events(source: EventsLike) -> list[Event]:
    """Read events from a table's path, a DataFrame, onsets, or (onset, trial_type) pairs."""
    if isinstance(source, str | os.PathLike):
        return _read_event_file(Path(source).expanduser())
    items: Any = source
    if hasattr(items, "columns"):
        if "onset" not in items.columns:
            raise IrisError(f"events needs a column 'onset', but has {list(items.columns)}")
        items = items.reindex(columns=["onset", "trial_type"]).itertuples(index=False)
    events = []
    for index, item in enumerate(items):
        try:
            onset, trial_type = item if isinstance(item, tuple | list) else (item, "")
            events.append(Event(float(onset), _clean_trial_type(trial_type)))
        except (TypeError, ValueError):
            message = f"events[{index}] must be seconds or (seconds, trial_type), not {item!r}"
            raise IrisError(message) from None
    return events


def get_onset_offset(events: list[Event], times: np.ndarray) -> float:
    """Return the seconds to add to the onsets to put them on the clock of `times`.

    That is 0, unless no onset falls inside the recording. Then the onsets count from the first
    frame, as BIDS defines them, while the frames have timestamps on a device's clock.
    """
    if not len(times) or any(times[0] <= event.onset <= times[-1] for event in events):
        return 0.0
    return float(times[0])


def _read_event_file(path: Path) -> list[Event]:
    column = find_time_column(path, "onsets?", "onset")
    if column is None or "onset" not in column.name:
        raise IrisError(f"{path}: needs a header with one column 'onset', and at least one event")
    trial_types = _read_trial_types(path, column)
    is_known = np.array([cell.lower() not in _MISSING_VALUES for cell in column.cells])
    if not is_known.any():
        raise IrisError(f"{path}: the column 'onset' holds no times")

    def is_plausible(onsets: np.ndarray) -> bool:
        if (column.units_per_second or 1) <= 1 and "." in "".join(cells):
            return True  # BIDS writes seconds with a decimal point
        # Misread as a decimal mark, a thousands separator turns 999 and 1,001 into 999 and 1.001.
        known_onsets = onsets[is_known]
        has_drop = (known_onsets[1:] < known_onsets[:-1] / 100).any()
        return not has_drop and not 0 < get_median_interval(np.unique(known_onsets)) < _MIN_SPACING

    # Missing cells are parsed as a copy of the first known cell, and then set to NaN.
    placeholder = column.cells[is_known.argmax()]
    cells = [
        cell if known else placeholder for cell, known in zip(column.cells, is_known, strict=True)
    ]
    onsets = parse_times(path, "event", cells, column.units_per_second, is_plausible)
    onsets[~is_known] = math.nan
    return list(map(Event, onsets.tolist(), trial_types))


def _read_trial_types(path: Path, column: TimeColumn) -> list[str]:
    for index, row in enumerate(column.rows):
        if any(cell.strip() for cell in row[len(column.header) :]):
            raise IrisError(
                f"{path}: event {index} has more cells than the header has columns ({row}); "
                "quote values that contain a comma"
            )
    if "trial type" not in column.header:
        return [""] * len(column.cells)
    index = column.header.index("trial type")
    return [_clean_trial_type(row[index] if index < len(row) else "") for row in column.rows]


def _clean_trial_type(value: object) -> str:
    text = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    return "" if text.lower() in ("n/a", "nan") else text
