"""Agreement of predicted masks with their labels."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from benchmarks import unseen
from benchmarks.measures.context import (
    SEEN_DATASETS,
    Context,
    LabelledImage,
    cache_on_disk,
    load_seen_images,
    load_unseen_images,
)
from benchmarks.rows import Case, Row
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.core.regions import find_pupil_hole
from irisrcnn.evaluation import robustness
from irisrcnn.evaluation.metrics import compute_pixel_metrics
from irisrcnn.evaluation.scoring import compute_opening_mask


def measure_masks(context: Context) -> Iterator[Row]:
    """Mean F1 per image. The masks of mrgaze and of the unseen cameras are model-labelled, and the
    unseen images are the same in both splits. An eye opening is sclera, iris and pupil together."""
    for name in SEEN_DATASETS:
        yield measure_f1(context, f"seen: {name}", load_seen_images(context, name))
    yield measure_f1(context, "seen: iitd off-axis", _warp_iitd(context))
    yield _measure_eye_openings(context)
    camera_rows = [
        measure_f1(context, f"unseen: {source}", load_unseen_images(context, source))
        for source in unseen.SOURCES
    ]
    yield from camera_rows
    image_count = sum(row.sample_size for row in camera_rows)
    yield Row("unseen: mean", fmean(row.value or 0 for row in camera_rows), image_count)
    yield Row.from_minimum("unseen: worst camera", camera_rows)


def measure_f1(context: Context, name: str, items: Sequence[LabelledImage]) -> Row:
    """Return a row `name` with the mean F1 of the model's masks on `items`."""
    cases = []
    results = context.segmenter.segment_many(item.image for item in items)
    for item, result in zip(items, results, strict=True):
        mask = result.mask.copy()
        if item.includes_pupil:
            for iris in result.irises:
                mask[iris.region] |= find_pupil_hole(iris.patch)
        f1 = compute_pixel_metrics(mask, item.mask)["f1"]
        cases.append(Case(item.name, f1, result, item.mask))
    return Row.from_cases(name, cases)


def _measure_eye_openings(context: Context) -> Row:
    cases = []
    if context.segmenter.network.info.gives_labels:
        for sample in context.select_samples("london"):
            result, opening = (
                context.segmenter.segment(sample.image),
                sample.read_annotation().labels > 0,
            )
            f1 = compute_pixel_metrics(compute_opening_mask(result.labels), opening)["f1"]
            cases.append(Case(sample.name, f1, result, opening))
    return Row.from_cases("seen: london eye openings", cases)


@cache_on_disk
def _warp_iitd(context: Context) -> list[LabelledImage]:
    rng = np.random.default_rng(0)
    warped_items = []
    for item in load_seen_images(context, "iitd"):
        image, mask = robustness.warp_off_axis(item.image, mask_to_uint8(item.mask), rng)
        warped_items.append(LabelledImage(item.name, image, mask > 127))
    return warped_items
