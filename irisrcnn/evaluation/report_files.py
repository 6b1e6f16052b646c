"""The files of a report: the CSV tables of scores, and the replacement of a previous report."""

import filecmp
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from irisrcnn.core.guard import OverwriteGuard
from irisrcnn.core.tables import write_table
from irisrcnn.evaluation.localization import BOUNDARIES, BOUNDARY_METRICS
from irisrcnn.evaluation.metrics import METRICS, summarize_metrics
from irisrcnn.evaluation.scoring import Score, ScoresByModel

_IMAGE_COLUMNS = (
    *("image", "subject", "subset", "group", "known_by", "outline_only", "error"),
    *METRICS,
    *BOUNDARY_METRICS,
    *(f"missed_{side}" for side in BOUNDARIES),
)
_SUBJECT_COLUMNS = ("subject", "group", "images", "failed", *METRICS, *BOUNDARY_METRICS)

logger = logging.getLogger(__name__)


@contextmanager
def stage_report(output_directory: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty directory whose files move to `output_directory` if the block succeeds.

    If that would change or remove a file, the previous report first moves to `earlier/N/`.

    Args:
        output_directory: Created if it does not exist.
        outdated: Names of files that belong to the previous report even if nothing replaces them.
    """
    with OverwriteGuard(output_directory) as guard, guard.stage_files() as staging_directory:
        yield staging_directory
        names = {path.name for path in staging_directory.iterdir()} | set(outdated)
        existing = [path.name for path in output_directory.iterdir() if path.name in names]
        identical = filecmp.cmpfiles(output_directory, staging_directory, existing, False)[0]
        if identical == existing:
            guard.commit_files()
            return
        candidates = (f"earlier/{number}" for number in count(1))
        backup = next(name for name in candidates if not (output_directory / name).exists())
        guard.commit_files(existing, backup_directory=backup)
        logger.warning(
            "%s held a different report, which is now in %s",
            output_directory,
            output_directory / backup,
        )


def write_score_tables(scores: ScoresByModel, output_directory: Path) -> None:
    """Write per_image.csv and per_subject.csv. With several models, the first column is `model`."""
    for name, columns, build_rows in (
        ("per_image.csv", _IMAGE_COLUMNS, _build_image_rows),
        ("per_subject.csv", _SUBJECT_COLUMNS, _build_subject_rows),
    ):
        rows = []
        for model, model_scores in scores.items():
            defaults: dict[str, object] = dict.fromkeys(columns, "")
            if len(scores) > 1:
                defaults = {"model": model, **defaults}
            rows += [defaults | row for row in build_rows(model_scores)]
        # Only some rows have the F1 of each layer.
        header = dict.fromkeys(column for row in rows for column in row)
        write_table(output_directory / name, list(header), rows)


def _build_image_rows(scores: Sequence[Score]) -> Iterator[dict[str, object]]:
    for score in scores:
        yield {
            "image": score.sample.name,
            "subject": score.sample.subject,
            "subset": score.sample.subset,
            "group": score.overlap.group,
            "known_by": score.overlap.known_by,
            "outline_only": int(score.outline_only),
            "error": score.error,
            **score.metrics,
            **{f"{layer}_f1": metrics["f1"] for layer, metrics in score.layers.items()},
        }


def _build_subject_rows(scores: Sequence[Score]) -> Iterator[dict[str, object]]:
    scores_by_subject = defaultdict(list)
    for score in scores:
        scores_by_subject[score.sample.subject_key].append(score)
    for subject_scores in scores_by_subject.values():
        rows = [score.metrics for score in subject_scores]
        summary = summarize_metrics(rows, (*METRICS, *BOUNDARY_METRICS))
        yield {
            "subject": subject_scores[0].sample.subject,
            "group": subject_scores[0].overlap.group,
            "images": len(subject_scores),
            "failed": sum(bool(score.error) for score in subject_scores),
            **{metric: statistics["mean"] for metric, statistics in summary.items()},
        }
