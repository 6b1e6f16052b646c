"""The `draft` command."""

import logging
from pathlib import Path

import click

from irisrcnn.cli.common import DIRECTORY, device_option, model_option, workers_option
from irisrcnn.core.errors import IrisError

logger = logging.getLogger(__name__)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", type=DIRECTORY, required=True, help="A new or empty directory.")
@click.option("--top", type=click.IntRange(1), help="How many images to write.  [default: all]")
@model_option
@device_option
@workers_option
def draft(
    inputs: tuple[str, ...],
    output: Path,
    top: int | None,
    model: str | None,
    device: str,
    workers: int,
) -> None:
    """Draft labels to correct in CVAT, Label Studio or labelme.

    The images on which the model is least certain come first. The tool's export is a DATASET.
    """
    from irisrcnn.batch.jobs import plan_jobs
    from irisrcnn.data.subjects import infer_subject_candidates
    from irisrcnn.inference.segmenter import Segmenter
    from irisrcnn.labelling.draft_names import is_draft_name
    from irisrcnn.labelling.drafts import DraftInput, write_draft

    plan = plan_jobs(inputs)
    if any(isinstance(job.source, int) for job in plan.jobs):
        raise IrisError("a draft needs files, but INPUT names a camera; record a video first")
    for _, message in plan.problems:
        logger.error("%s", message)
    # An earlier draft may lie among the inputs.
    jobs = [job for job in plan.jobs if not is_draft_name(job.name)] or plan.jobs
    paths = [Path(str(job.source)) for job in jobs]
    candidates = infer_subject_candidates([path.as_posix() for path in paths])
    draft_inputs = [
        DraftInput(path, job.name, tuple(subjects), job.is_video)
        for path, job, subjects in zip(paths, jobs, candidates, strict=True)
    ]
    segmenter = Segmenter(model, device, threads=1)
    summary = write_draft(segmenter.segment, draft_inputs, output, top, workers)
    click.echo(
        f"{summary.written_count} of {summary.ranked_count} images drafted in "
        f"{click.format_filename(output)}, the most uncertain first; docs/labelling.md says how "
        "to open them"
    )
    if plan.problems or summary.failed_count:
        raise SystemExit(1)
