"""Reading a column of times from a table, as spreadsheets and recording programs save it."""

import csv
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.pupillometry.series import get_median_interval

# Patterns of unit names, with the number of units per second.
_UNITS = {
    r"ns|nsecs?|nano\w*": 1e9,
    r"[uµμ]s|usecs?|micro\w*": 1e6,
    # Matroska's tools and Raspberry Pi cameras write "# timecode format v2" above milliseconds.
    r"ms|msecs?|milli\w*|format v2": 1e3,
    r"s|secs?|seconds": 1.0,
    r"mins?|minutes": 1 / 60,
    r"h|hrs?|hours?": 1 / 3600,
    r"d|days?": 1 / 86400,
}
_ANY_UNIT = "|".join(_UNITS)
_TIME_VALUE = re.compile(r"[-+]?[.,]?\d[\d\s.,:'\u2019+\-eETZ]*")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DELIMITERS = ";\t,|"
_PADDING = _DELIMITERS + '" '
_MAX_PREAMBLE_LINES = 50
# Seconds. Just under the interval at 1000 frames a second.
_MIN_FRAME_INTERVAL = 0.00099


class TimeColumn(NamedTuple):
    """A table's column of times.

    Attributes:
        name: Its header, in lower-case words.
        cells: Its text in each non-empty row.
        header: The names of all columns, likewise. Empty for a table of one column.
        rows: The cells of all columns. Empty for a table of one column.
    """

    name: str
    cells: list[str]
    header: list[str]
    rows: list[list[str]]

    @property
    def units_per_second(self) -> float | None:
        """The number of units per second for the unit in `name` (1000 for "ms"), or None."""
        for pattern, count in _UNITS.items():
            if re.search(rf"\b({pattern})\b", self.name):
                return count
        return None


def read_time_column(path: Path) -> tuple[np.ndarray, bool]:
    """Read the frame times in a table.

    Returns:
        The times, and whether the table states their unit. If it does, they are in seconds.
    """
    column = find_time_column(path, r"time ?(stamp|code)?s?|t", "time")
    if column is None:
        raise IrisError(f"{path}: needs times in one column, alone or the only one called 'time'")

    def is_plausible(times: np.ndarray) -> bool:
        is_increasing = np.mean(np.diff(times, prepend=-np.inf) >= 0) > 0.95
        has_jump = np.diff(times, prepend=times[0]).min() < -abs(times[0]) / 2
        return is_increasing and not has_jump and get_median_interval(times) > _MIN_FRAME_INTERVAL

    seconds = parse_times(path, "frame", column.cells, column.units_per_second, is_plausible)
    return seconds, bool(column.units_per_second) or _is_clock_time(column.cells[0])


def find_time_column(path: Path, name_pattern: str, keyword: str) -> TimeColumn | None:
    """Find a table's one column of times. Titles and notes may precede the header.

    Args:
        path: A UTF-8 table.
        name_pattern: Matches the column's whole name, without its unit.
        keyword: If no name matches, the column is the one whose name contains this.

    Returns:
        That column, or the only column of the table, or None.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        lines = [line for line in text.splitlines() if line.strip(_PADDING)]
        non_numeric_column = None
        for start, delimiter in product(
            range(min(len(lines) - 1, _MAX_PREAMBLE_LINES)), _DELIMITERS
        ):
            header = [_split_words(name) for name in next(_parse_rows([lines[start]], delimiter))]
            indices = _match_columns(header, name_pattern, keyword)
            if len(header) > 1 and len(indices) == 1:
                rows = list(_parse_rows(lines[start + 1 :], delimiter))
                column = _extract_column(header, rows, indices[0])
                if _TIME_VALUE.fullmatch(column.cells[0]):
                    return column
                non_numeric_column = column
    except (UnicodeDecodeError, csv.Error):
        raise IrisError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    return _find_single_column(lines, name_pattern) or non_numeric_column


def parse_times(
    path: Path,
    row_noun: str,
    cells: list[str],
    units_per_second: float | None,
    is_plausible: Callable[[np.ndarray], bool],
) -> np.ndarray:
    """Convert numbers in any locale, clock times such as 12:30:01.5, or ISO dates to seconds.

    Args:
        path, row_noun: The file, and what a row is called, for error messages.
        cells: At least one cell.
        units_per_second: The divisor that converts numbers to seconds. None means 1.
        is_plausible: 1,500 and 1.500 each have two readings. The separator is read as a decimal
            mark if this accepts the resulting seconds, and otherwise as a thousands separator.
    """
    try:
        if _ISO_DATE.match(cells[0]):
            return np.array([_parse_iso_date(cell) for cell in cells])
        if _is_clock_time(cells[0]):
            return np.array([_parse_clock_time(cell) for cell in cells])
        readings = [
            numbers / (units_per_second or 1) for numbers in _parse_numbers(cells, row_noun)
        ]
    except ValueError as error:
        message = f"{path}: every time must be a number, or as 12:30:01.5 ({error})"
        raise IrisError(message) from None
    readings.sort(key=lambda times: np.abs(times).sum())
    return readings[0] if is_plausible(readings[0]) else readings[-1]


def _extract_column(header: list[str], rows: list[list[str]], index: int) -> TimeColumn:
    name = header[index]
    cells = [row[index].strip() if index < len(row) else "" for row in rows]
    # A second header row may hold the units.
    if len(cells) > 1 and re.fullmatch(_ANY_UNIT, _split_words(cells[0])):
        return TimeColumn(f"{name} {_split_words(cells[0])}", cells[1:], header, rows[1:])
    return TimeColumn(name, cells, header, rows)


def _find_single_column(lines: list[str], name_pattern: str) -> TimeColumn | None:
    """Read `lines` as one column, in which a comma belongs to the number."""
    cells = [line.strip(_PADDING) for line in lines]
    start = next((row for row, cell in enumerate(cells) if _TIME_VALUE.fullmatch(cell)), None)
    if start is None:
        return None
    name = cells[start - 1] if start else ""
    # An invalid first cell must not be read as the header, which would shift every time by a row.
    is_header = re.search(rf"\b({name_pattern}|{_ANY_UNIT})\b", _split_words(name))
    if (
        start > 1
        and not is_header
        and re.match(rf"({name_pattern})\b", _split_words(cells[start - 2]))
    ):
        start -= 1
        name = cells[start - 1]
    cells = cells[start:]
    if re.search(f"[{_DELIMITERS}]", name) or "\t" in cells[0]:
        return None
    if not name and _has_frame_number_column(cells):
        return None
    return TimeColumn(_split_words(name), cells, [], [])


def _has_frame_number_column(lines: list[str]) -> bool:
    """Detect consecutive integers before a comma, which would otherwise be read as seconds."""
    prefixes = [line.partition(",")[0] for line in lines if "," in line]
    if len(prefixes) < len(lines) or not all(map(str.isdecimal, prefixes)):
        return False
    return set(np.diff(list(map(int, prefixes)))) == {1}


def _parse_rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _split_words(name: str) -> str:
    """Return "time stamp ms" for "TimeStampMs". A unit such as "mS" stays one word."""
    spaced = re.sub(r"(?<=[a-z])(?<![\W_][mnu])(?=[A-Z])", " ", f" {name}")
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _match_columns(header: list[str], name_pattern: str, keyword: str) -> list[int]:
    names = [re.sub(rf" ({_ANY_UNIT})$", "", name) for name in header]
    exact_matches = [index for index, name in enumerate(names) if re.fullmatch(name_pattern, name)]
    return exact_matches or [index for index, name in enumerate(names) if keyword in name]


def _is_clock_time(cell: str) -> bool:
    return ":" in cell or bool(_ISO_DATE.match(cell))


def _parse_iso_date(cell: str) -> float:
    moment = datetime.fromisoformat(cell)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _parse_clock_time(cell: str) -> float:
    parts = cell.replace(",", ".").split(":")
    if len(parts) > 3:
        raise ValueError(f"'{cell}' counts frames; give --fps instead")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))


def _parse_numbers(cells: list[str], row_noun: str) -> list[np.ndarray]:
    """Return the readings of `cells` that are valid: with a decimal point, or a decimal comma."""
    from babel import Locale
    from babel.numbers import parse_decimal

    # Spaces and apostrophes only ever separate thousands.
    cells = [re.sub(r"[\s'\u2019]", "", cell) for cell in cells]
    readings, first_invalid = [], 0
    for locale, decimal_mark, separator in ((Locale("en"), ".", ","), (Locale("de"), ",", ".")):
        numbers: list[float] = []
        try:
            for cell in cells:
                if cell.lstrip("+-").isalpha():  # float() accepts "nan" and "inf"
                    raise ValueError(cell)
                if separator in cell:
                    numbers.append(float(parse_decimal(cell, locale, strict=True)))
                else:
                    numbers.append(float(cell.replace(decimal_mark, ".")))
        except (ValueError, ArithmeticError):
            first_invalid = max(first_invalid, len(numbers))
        else:
            readings.append(np.array(numbers))
    if not readings:
        raise ValueError(f"{row_noun} {first_invalid} has '{cells[first_invalid]}'")
    return readings
