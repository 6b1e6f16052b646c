"""The seen cameras' images, transformed in the ways that users' images differ from them."""

from collections.abc import Iterator

import numpy as np

from benchmarks.measures.context import SEEN_DATASETS, Context, load_seen_images, sample_evenly
from benchmarks.rows import Row
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.evaluation import robustness
from irisrcnn.evaluation.boundaries import get_first_ellipse

_IMAGES_PER_DATASET = 12
_NOISY_FRAME_COUNT, _NOISE_DEVIATION = 10, 4


def measure_transforms(context: Context) -> Iterator[Row]:
    """Mean F1 per image after each transform, on 12 evenly spaced images of each dataset. Compare
    each row with `original`, which has the same images."""
    for dataset_name in SEEN_DATASETS:
        items = sample_evenly(load_seen_images(context, dataset_name), _IMAGES_PER_DATASET)
        pairs = [(item.image, mask_to_uint8(item.mask)) for item in items]
        for name, transform in robustness.TRANSFORMS.items():
            f1 = robustness.score_transform(context.segmenter, pairs, transform)
            yield Row(f"{dataset_name}: {name}", f1, len(pairs))
        f1, pair_rate = robustness.score_joined(context.segmenter, pairs)
        yield Row(f"{dataset_name}: two eyes joined", f1, len(pairs))
        yield Row(
            f"{dataset_name}: two eyes joined, exactly two detected, %", pair_rate, len(pairs)
        )


def measure_jitter(context: Context) -> Iterator[Row]:
    """Median standard deviation of the pupil center in pixels, over 10 copies of a still image with
    independent noise of 4 grey levels. The sample size counts the images that are given a pupil."""
    rng = np.random.default_rng(0)
    for dataset_name in SEEN_DATASETS:
        deviations = []
        for item in sample_evenly(load_seen_images(context, dataset_name), _IMAGES_PER_DATASET):
            noise = rng.standard_normal((_NOISY_FRAME_COUNT, *item.image.shape), np.float32)
            frames = np.rint(item.image + _NOISE_DEVIATION * noise).clip(0, 255).astype(np.uint8)
            results = context.segmenter.segment_many(list(frames))
            pupils = [get_first_ellipse(result, "pupil") for result in results]
            centers = [pupil.center for pupil in pupils if pupil]
            if len(centers) > 1:
                deviations.append(np.sqrt(np.var(centers, axis=0).sum()))
        yield Row.from_median(dataset_name, deviations)
