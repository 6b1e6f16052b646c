"""Results as rows of irises.csv. docs/segmenting.md describes the columns."""

from typing import TYPE_CHECKING, Any

import numpy as np

from irisrcnn.eye.iso_quality import Quality

if TYPE_CHECKING:
    from irisrcnn.eye.results import Iris, Segmentation

_BOX_COLUMNS = ("x0", "y0", "x1", "y1")
_PUPIL_COLUMNS = ("pupil_x", "pupil_y", "pupil_major", "pupil_minor", "pupil_angle")
_LIMBUS_COLUMNS = ("limbus_x", "limbus_y", "limbus_major", "limbus_minor", "limbus_angle")
COLUMNS = (
    *("input", "frame", "time", "status", "iris", "score", *_BOX_COLUMNS, "area"),
    *_PUPIL_COLUMNS,
    *_LIMBUS_COLUMNS,
    *("usable_area", "pupil_ratio", "sharpness", "mask", "model", "message"),
    *("pupil_confidence", "limbus_confidence"),
    *vars(Quality()),
)
IRIS_LIMIT_MESSAGE = "the limit of irises per image was reached, so some may be missing"


def build_rows(result: "Segmentation") -> list[dict[str, Any]]:
    """Return a row per iris, or a single row with the status "no_iris".

    Floats are rounded to four decimals. Empty cells are omitted, as are `input`, `mask` and
    `model`, which a result does not know.
    """
    rows = [_measure_iris(iris) for iris in result.irises] or [{"status": "no_iris"}]
    if result.is_truncated:
        for row in rows:
            row["message"] = "; ".join(filter(None, [row.get("message"), IRIS_LIMIT_MESSAGE]))
    return [_round_cells({"frame": result.frame, "time": result.time} | row) for row in rows]


def _round_cells(row: dict[str, Any]) -> dict[str, Any]:
    return {
        column: round(float(value), 4) if isinstance(value, float) else value
        for column, value in row.items()
        if value is not None
    }


def _measure_iris(iris: "Iris") -> dict[str, Any]:
    row: dict[str, Any] = {
        "status": "ok",
        "iris": iris.id,
        "score": iris.score,
        "area": int(np.count_nonzero(iris.patch)),
        "usable_area": iris.usable_area,
        "pupil_ratio": iris.pupil_ratio,
        "sharpness": iris.sharpness,
        "message": iris.why_missing or None,
        "pupil_confidence": iris.pupil_confidence,
        "limbus_confidence": iris.limbus_confidence,
        **vars(iris.quality),
    }
    row.update(zip(_BOX_COLUMNS, iris.box, strict=True))
    for columns, ellipse in ((_PUPIL_COLUMNS, iris.pupil), (_LIMBUS_COLUMNS, iris.limbus)):
        if ellipse is not None:
            row.update(zip(columns, (*ellipse.center, *ellipse.axes, ellipse.angle), strict=True))
    return row
