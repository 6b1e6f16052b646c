"""Scoring a model during training, through the inference code that users run."""

import numpy as np
from detectron2.utils import comm

from irisrcnn.data.samples import Dataset
from irisrcnn.evaluation.scoring import compute_iris_metrics
from irisrcnn.inference.network import Network
from irisrcnn.inference.streaming import segment_images


def compute_validation_scores(
    network: Network, dataset: Dataset, max_images: int = 0
) -> list[float]:
    """F1 in percent per image. The processes of a distributed run share the images.

    Args:
        max_images: If positive, score at most this many evenly spaced images.
    """
    samples = dataset.samples
    if 0 < max_images < len(samples):
        indices = np.linspace(0, len(samples) - 1, max_images).astype(int)
        samples = tuple(samples[index] for index in indices)
    samples = samples[comm.get_rank() :: comm.get_world_size()]
    results = segment_images(network, (sample.image for sample in samples))
    scores = [
        compute_iris_metrics(result.mask, sample.read_annotation())["f1"]
        for sample, result in zip(samples, results, strict=True)
    ]
    return [score for process_scores in comm.all_gather(scores) for score in process_scores]
