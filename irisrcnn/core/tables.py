"""Reading and writing CSV files that users also open and save in spreadsheets."""

import csv
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_file, replace_atomically

# The start of a cell that a spreadsheet evaluates as a formula, after any escaping apostrophes.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d{1,2})?")
_DELIMITERS = ",;\t|"


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a UTF-8 CSV file atomically, with the content of `write_rows`."""
    with (
        replace_atomically(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        write_rows(file, columns, rows)


def write_rows(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a header of `columns` and a line per row. A missing key or None is an empty cell.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    writer = csv.DictWriter(file, columns)
    writer.writeheader()
    writer.writerows({key: _escape_formula(cell) for key, cell in row.items()} for row in rows)


def read_table(path: Path, required: Sequence[str]) -> dict[int, dict[str, str]]:
    """Read a UTF-8 table that is delimited by commas, semicolons, tabs or bars.

    Args:
        path: The file.
        required: Lower-case column names. The header is the first line that has them all.

    Returns:
        The non-empty rows by line number, each a dict from lower-case column name to stripped text.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise IrisError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    for start in range(min(len(lines), 50)):
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            try:
                header = [cell.strip().lower() for cell in next(reader)]
                if set(required) <= set(header):
                    rows = dict(enumerate(reader, start + 2))
                    return _name_cells(path, header, rows)
            except csv.Error as error:
                raise IrisError(f"{path}: not a CSV file ({error})") from None
    raise IrisError(f"{path}: found no header row with the columns {','.join(required)}")


def hash_cells(path: Path) -> str:
    """Return a hash of a CSV file's cells, independent of delimiter, quoting and number format."""
    digest = hashlib.sha256()
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        delimiter = max(_DELIMITERS, key=file.readline().count)
        file.seek(0)
        try:
            for cells in csv.reader(file, delimiter=delimiter):
                text = "\0".join(map(normalize_cell, cells)).rstrip("\0")
                if text:
                    digest.update(text.encode(errors="surrogateescape") + b"\n")
        except csv.Error:
            return hash_file(path)
    return digest.hexdigest()[:12]


def normalize_cell(cell: str) -> str:
    """Return the canonical text of a cell: the same for 1, 1.0 and 1,00, and without escaping."""
    if _NUMBER.fullmatch(cell):
        return repr(float(cell.replace(",", ".")) + 0)  # adding 0 turns -0.0 into 0.0
    return _unescape_formula(cell)


def _name_cells(
    path: Path, header: list[str], rows: dict[int, list[str]]
) -> dict[int, dict[str, str]]:
    for name in filter(None, header):
        if header.count(name) > 1:
            raise IrisError(f"{path}: two columns are named '{name}'; rename one")
    table = {}
    for line, cells in rows.items():
        cells = [_unescape_formula(cell.strip()) for cell in cells] + [""] * len(header)
        if any(cells[len(header) :]):
            raise IrisError(
                f"{path}, line {line}: more cells than columns; quote names with commas"
            )
        if any(cells):
            table[line] = dict(zip(header, cells, strict=False))
    return table


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
