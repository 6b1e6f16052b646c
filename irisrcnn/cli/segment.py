"""`irisrcnn segment`."""

from pathlib import Path

import click

from irisrcnn.cli.common import DIRECTORY, device_option, model_option, shard_option, workers_option


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=DIRECTORY, required=True, help="The directory for the results."
)
@model_option
@device_option
@click.option("--overlay", is_flag=True, help="Also draw the results on the images or video.")
@click.option("--normalize", is_flag=True, help="Also write normalized irises and their masks.")
@click.option("--labels", is_flag=True, help="Also write sclera, iris and pupil as palette PNGs.")
@click.option("--coco", is_flag=True, help="Also write coco.json, in RLE. To label, use `draft`.")
@click.option(
    "--export",
    type=click.Choice(("osiris", "usit")),
    multiple=True,
    help="Also write contours for this matcher.",
)
@click.option("--no-masks", is_flag=True, help="Write no masks, only the table.")
@click.option("--max-frames", type=click.IntRange(1), help="Stop a video after N frames.")
@shard_option
@workers_option
def segment(
    inputs: tuple[str, ...],
    output: Path,
    model: str | None,
    device: str,
    overlay: bool,
    normalize: bool,
    labels: bool,
    coco: bool,
    export: tuple[str, ...],
    no_masks: bool,
    max_frames: int | None,
    shard: slice,
    workers: int,
) -> None:
    """Segment images, directories, videos or a camera (camera:0).

    Writes OUTPUT/masks and OUTPUT/irises.csv. The same command finishes an interrupted job, and
    no run replaces a file that you have edited.
    """
    import cv2

    from irisrcnn.batch.jobs import plan_jobs
    from irisrcnn.batch.outputs import COCO, Outputs
    from irisrcnn.batch.runner import Batch
    from irisrcnn.batch.store import LABELS, MASKS, NORMALIZED, OVERLAYS
    from irisrcnn.inference.segmenter import Segmenter

    plan = plan_jobs(inputs)
    # An image per core is faster than all cores on each image.
    cv2.setNumThreads(1)
    segmenter = Segmenter(model, device, threads=1)
    kinds = {MASKS: not no_masks, OVERLAYS: overlay, NORMALIZED: normalize}
    kinds |= {LABELS: labels, COCO: coco} | dict.fromkeys(export, True)
    outputs = Outputs(
        frozenset(kind for kind, is_requested in kinds.items() if is_requested), max_frames
    )
    counts = Batch(segmenter, output, outputs, workers).run(plan, shard)
    counts["skipped"] = plan.skipped
    statuses = ["segmented", "reused", "failed", *filter(counts.get, ("corrected", "skipped"))]
    summary = ", ".join(f"{counts[status]} {status}" for status in statuses)
    click.echo(f"{summary} on {segmenter.device}; results in {click.format_filename(output)}")
    if counts["failed"]:
        raise SystemExit(1)
