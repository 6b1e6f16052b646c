"""Per-image scores of a model, or of a directory of predicted masks, on a dataset."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.parallel import map_ahead
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.regions import find_pupil_hole, split_irises
from irisrcnn.data.annotations import Annotation
from irisrcnn.data.coco import Record, build_annotation
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.evaluation.localization import compute_boundary_metrics
from irisrcnn.evaluation.metrics import compute_pixel_metrics
from irisrcnn.evaluation.predictions import AmbiguousPredictionsError, create_prediction_reader
from irisrcnn.evaluation.provenance import Overlap, find_overlaps
from irisrcnn.eye.results import IRIS, PUPIL, SCLERA, Iris
from irisrcnn.inference.network import Network
from irisrcnn.inference.streaming import segment_images

# The label-map values of each scored layer. The opening is everything between the eyelids.
LAYERS = {"sclera": (SCLERA,), "iris": (IRIS,), "pupil": (PUPIL,), "opening": (SCLERA, IRIS, PUPIL)}
# The number of detections per image that COCO's average precision counts.
_MAX_DETECTIONS = 100
# Samples that one worker thread passes to the network as a stream, which the network batches.
_MAX_CHUNK_SIZE = 64

logger = logging.getLogger(__name__)


@dataclass
class Prediction:
    """One image's H x W boolean `mask`, its `irises` by descending score, and H x W `labels`."""

    mask: np.ndarray
    irises: Sequence[Iris] = ()
    labels: np.ndarray | None = None


@dataclass
class Score:
    """One image's result.

    Attributes:
        sample: The image with its ground truth.
        metrics: The pixel and boundary metrics, in percent.
        ground_truth: The image's size and labelled irises, as a COCO record.
        detections: The predicted irises, as COCO annotations with a score.
        error: Why the image counts as an empty mask; empty if it was scored normally.
        outline_only: Whether the label includes the pupil, so that only the outline is scored.
        layers: The pixel metrics of each of LAYERS that the image has a label for.
        overlap: Whether the model was trained or validated on the image's subject.
    """

    sample: Sample
    metrics: dict[str, float]
    ground_truth: Record = field(repr=False)
    detections: list[Record] = field(repr=False)
    error: str
    outline_only: bool
    layers: dict[str, dict[str, float]]
    overlap: Overlap

    @property
    def row(self) -> dict[str, Any]:
        """The metrics with the image's name and subject, as experiments store them."""
        return {"image": self.sample.name, "person": self.sample.subject_key} | self.metrics


ScoresByModel = Mapping[str, Sequence[Score]]
_Predictor = Callable[[Sequence[Sample]], Iterable[Prediction | IrisError]]


def score_model(network: Network, dataset: Dataset, workers: int = 1) -> list[Score]:
    """Segment `dataset` in batches with `network` alone, and return one score per sample.

    An unreadable image is scored as an empty mask. `workers` is the number of threads.
    """
    with_layers = network.info.gives_labels

    def predict_chunk(samples: Sequence[Sample]) -> Iterator[Prediction | IrisError]:
        results = segment_images(network, [sample.image for sample in samples], on_error="yield")
        for sample, result in zip(samples, results, strict=True):
            if isinstance(result, IrisError):
                yield result
            else:
                labels = result.labels if with_layers and sample.has_layers else None
                yield Prediction(result.mask, result.irises[:_MAX_DETECTIONS], labels)

    overlaps = find_overlaps(dataset, network.info, workers)
    return _score_dataset(dataset, predict_chunk, overlaps, with_layers, workers)


def score_predictions(
    directory: Path, dataset: Dataset, iris_value: str, workers: int = 1
) -> list[Score]:
    """Score the mask files in `directory`, and return one score per sample of `dataset`.

    A missing or unreadable mask is scored as an empty one. `iris_value` is the iris's number or
    colour in masks with several labels, or empty for binary masks.
    """
    read_prediction = create_prediction_reader(dataset, directory, iris_value)

    def predict_sample(sample: Sample) -> Prediction | IrisError:
        try:
            mask = read_prediction(sample)
        except AmbiguousPredictionsError:
            raise
        except IrisError as error:
            return error
        # Fitting ellipses needs only the frame's size, so the mask stands in for the image.
        iris_masks = map(np.ascontiguousarray, split_irises(mask))
        return Prediction(mask, [Iris.from_mask(1.0, 0, 0, part, mask) for part in iris_masks])

    overlaps = {
        sample.subject_key: Overlap("all", has_subject_id=sample.has_subject_id)
        for sample in dataset.samples
    }
    return _score_dataset(
        dataset, lambda samples: map(predict_sample, samples), overlaps, False, workers
    )


def compute_iris_metrics(predicted: np.ndarray, ground_truth: Annotation) -> dict[str, float]:
    """Return the pixel metrics of the H x W boolean iris mask `predicted`.

    Where a label includes its pupil, the predicted pupil is filled before the comparison.
    """
    return compute_pixel_metrics(
        _fill_unlabelled_pupils(predicted, ground_truth), ground_truth.mask
    )


def compute_opening_mask(labels: np.ndarray) -> np.ndarray:
    """Return the boolean eye opening of a predicted H x W label map.

    It includes each iris's hole, which has the background label if the pupil is not visible.
    """
    opening = labels > 0
    for iris_mask in split_irises(labels == IRIS):
        opening |= find_pupil_hole(iris_mask)
    return opening


def _fill_unlabelled_pupils(predicted: np.ndarray, ground_truth: Annotation) -> np.ndarray:
    """Fill the pupil hole of each predicted iris that overlaps a label with `covers_pupil`."""
    filled_labels = [iris.visible > 127 for iris in ground_truth.irises if iris.covers_pupil]
    if not filled_labels:
        return predicted
    for iris_mask in split_irises(predicted):
        if any(label[iris_mask].any() for label in filled_labels):
            predicted = predicted | find_pupil_hole(iris_mask)
    return predicted


def _compute_layer_metrics(
    labels: np.ndarray | None, ground_truth: Annotation, sample: Sample
) -> dict[str, dict[str, float]]:
    """Score the layers that the sample has labels for. `labels=None` counts as all background."""
    expected = ground_truth.labels
    if labels is None:
        labels = np.zeros_like(expected)
    layers = ["sclera", "opening"] if ground_truth.opening is not None else []
    if sample.marks_pupil and not any(iris.covers_pupil for iris in ground_truth.irises):
        layers.append("pupil")
    metrics = {"iris": compute_iris_metrics(labels == IRIS, ground_truth)}
    for layer in layers:
        values = LAYERS[layer]
        mask = compute_opening_mask(labels) if layer == "opening" else np.isin(labels, values)
        metrics[layer] = compute_pixel_metrics(mask, np.isin(expected, values))
    return metrics


def _score_sample(
    sample: Sample, prediction: Prediction | IrisError, overlap: Overlap, with_layers: bool
) -> Score:
    ground_truth, error = sample.read_annotation(), ""
    if isinstance(prediction, IrisError):
        error = str(prediction)
        logger.warning("%s (scored as an empty mask)", error)
        prediction = Prediction(np.zeros(ground_truth.shape, bool))

    metrics = compute_iris_metrics(prediction.mask, ground_truth)
    metrics |= compute_boundary_metrics(prediction.irises, ground_truth)
    layers = {}
    if with_layers and sample.has_layers:
        layers = _compute_layer_metrics(prediction.labels, ground_truth, sample)

    height, width = ground_truth.shape
    annotations = [build_annotation(iris.visible > 127) for iris in ground_truth.irises]
    record = {"height": height, "width": width, "annotations": annotations}
    detections = []
    for iris in prediction.irises:
        mask = _fill_unlabelled_pupils(iris.mask, ground_truth)
        detections.append(build_annotation(mask) | {"score": iris.score})
    outline_only = any(iris.covers_pupil for iris in ground_truth.irises)
    return Score(sample, metrics, record, detections, error, outline_only, layers, overlap)


def _score_dataset(
    dataset: Dataset,
    predict_chunk: _Predictor,
    overlaps: Mapping[str, Overlap],
    with_layers: bool,
    workers: int,
) -> list[Score]:
    def score_chunk(samples: Sequence[Sample]) -> list[Score]:
        return [
            _score_sample(sample, prediction, overlaps[sample.subject_key], with_layers)
            for sample, prediction in zip(samples, predict_chunk(samples), strict=True)
        ]

    chunk_size = min(_MAX_CHUNK_SIZE, math.ceil(len(dataset.samples) / workers))
    chunks = batched(dataset.samples, chunk_size)
    scores = chain.from_iterable(map_ahead(score_chunk, chunks, workers))
    return list(create_progress_bar(scores, "image", len(dataset.samples)))
