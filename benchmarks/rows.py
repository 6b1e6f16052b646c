"""The rows of a benchmark's table, and contact sheets of the cases that score worst."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import cv2
import numpy as np
from tabulate import tabulate

from irisrcnn.eye.results import Segmentation

_TILE_SIZE, _COLUMN_COUNT, _ROW_COUNT = 256, 5, 4
_GROUND_TRUTH_COLOR, _CAPTION_COLOR = (255, 0, 255), (255, 120, 0)


class Case(NamedTuple):
    """One image's score in percent.

    A contact sheet outlines the H x W boolean mask `ground_truth`, and shows only `crop_box`
    (x0, y0, x1, y1 in pixels) if there is one.
    """

    name: str
    score: float
    result: Segmentation
    ground_truth: np.ndarray | None = None
    crop_box: tuple[int, int, int, int] | None = None


@dataclass
class Row:
    """A measured value with its sample size. `value` is None if there was nothing to measure."""

    name: str
    value: float | None
    sample_size: int
    worst_cases: Sequence[Case] = field(default=(), repr=False)

    @classmethod
    def from_cases(cls, name: str, cases: Iterable[Case], best_score: float = 100) -> Self:
        """Average the scores of `cases`. `best_score` is 0 for an error rate."""
        cases = list(cases)
        imperfect_cases = [case for case in cases if case.score != best_score]
        imperfect_cases.sort(key=lambda case: -abs(case.score - best_score))
        mean = float(np.mean([case.score for case in cases])) if cases else None
        return cls(name, mean, len(cases), imperfect_cases)

    @classmethod
    def from_median(cls, name: str, values: Sequence[float]) -> Self:
        """Take the median of `values`."""
        return cls(name, float(np.median(values)) if len(values) else None, len(values))

    @classmethod
    def from_minimum(cls, name: str, rows: Iterable["Row"]) -> Self:
        """Take the value and sample size of the lowest of `rows`."""
        lowest = min(rows, key=lambda row: row.value or 0)
        return cls(name, lowest.value, lowest.sample_size)


def format_rows(rows: Iterable[Row], baseline: Mapping[str, float | None] | None = None) -> str:
    """Format `rows` as a Markdown table, with a column for `baseline` values by row name."""
    header = ["", "Value", "n"]
    if baseline:
        header.append("Baseline")
    lines = []
    for row in rows:
        lines.append([row.name, row.value, row.sample_size])
        if baseline:
            lines[-1].append(baseline.get(row.name))
    return tabulate(lines, header, "github", floatfmt=".2f", missingval="none")


def draw_contact_sheet(cases: Sequence[Case]) -> np.ndarray:
    """Tile the overlays of the first `cases` into one RGB image.

    If more cases tie with the first than fit on the sheet, it shows an even sample of those.
    """
    capacity = _COLUMN_COUNT * _ROW_COUNT
    tie_count = sum(case.score == cases[0].score for case in cases)
    step = max(tie_count // capacity, 1)
    selected_cases = cases[::step][:capacity]
    row_count = -(-len(selected_cases) // _COLUMN_COUNT)
    contact_sheet = np.zeros((row_count * _TILE_SIZE, _COLUMN_COUNT * _TILE_SIZE, 3), np.uint8)
    for index, case in enumerate(selected_cases):
        tile = _draw_tile(case)
        top, left = np.multiply(divmod(index, _COLUMN_COUNT), _TILE_SIZE)
        contact_sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return contact_sheet


def _draw_tile(case: Case) -> np.ndarray:
    overlay = case.result.draw_overlay()
    x0, y0, x1, y1 = case.crop_box or (0, 0, *overlay.shape[1::-1])
    x0, y0 = max(x0, 0), max(y0, 0)
    crop = overlay[y0:y1, x0:x1]
    scale = _TILE_SIZE / max(crop.shape[:2])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    tile = cv2.resize(crop, None, fx=scale, fy=scale, interpolation=interpolation)
    if case.ground_truth is not None:
        mask = cv2.resize(case.ground_truth[y0:y1, x0:x1] * np.uint8(255), tile.shape[1::-1])
        contours = cv2.findContours(mask // 128, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        cv2.drawContours(tile, contours, -1, _GROUND_TRUTH_COLOR)
    caption = f"{case.name[-24:]} {case.score:.0f}"
    cv2.putText(tile, caption, (3, 13), 0, 0.45, _CAPTION_COLOR, 1, cv2.LINE_AA)
    return tile
