"""Computing an iris code for each image (capture) of a dataset, to evaluate recognition.

The iris masks come from a model, another tool's mask files or the ground truth.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.parallel import map_ahead
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.regions import split_irises
from irisrcnn.data.eyes import get_iris_key
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.encoding.codes import IrisCode
from irisrcnn.encoding.encoders import Encoder
from irisrcnn.evaluation.predictions import AmbiguousPredictionsError, create_prediction_reader
from irisrcnn.evaluation.provenance import get_fingerprint
from irisrcnn.eye.results import Iris
from irisrcnn.inference.network import Network
from irisrcnn.inference.search import find_irises
from irisrcnn.models.info import ModelInfo

# The name of the ground-truth source in reports and in experiment files.
GROUND_TRUTH = "truth"


@dataclass(frozen=True)
class Source:
    """A way to segment the samples of a dataset.

    Attributes:
        find_irises: Returns a sample's irises, the preferred one first. Only that one is encoded.
        info: The model's description, or None for stored masks.
    """

    find_irises: Callable[[Sample], list[Iris]]
    info: ModelInfo | None = None

    @classmethod
    def from_model(cls, network: Network) -> Self:
        """Segment with `network`, without using the bundled model to locate the eyes of faces."""
        return cls(lambda sample: find_irises(network, sample.image).irises, network.info)

    @classmethod
    def from_directory(cls, directory: Path, dataset: Dataset, iris_value: str) -> Self:
        """Read another tool's masks of `dataset`, in which `iris_value` marks the iris."""
        read_mask = create_prediction_reader(dataset, directory, iris_value)
        return cls(lambda sample: _build_irises(sample, split_irises(read_mask(sample))))

    @classmethod
    def from_ground_truth(cls) -> Self:
        """Read each sample's own masks."""
        return cls(lambda sample: _build_irises(sample, sample.read_irises()))


@dataclass(frozen=True)
class EncodedSample:
    """A sample with the iris code of the first iris that its `Source` finds.

    Attributes:
        sample: The dataset's sample.
        eye: (subject, eye): equal for all images of one iris.
        fingerprint: Equal for an image, its duplicates and its augmented copies.
        code: None if encoding failed.
        reason: Why encoding failed, or "".
    """

    sample: Sample
    eye: tuple[str, str]
    fingerprint: str
    code: IrisCode | None
    reason: str = ""


def encode_dataset(
    dataset: Dataset, source: Source, encoder: Encoder, workers: int = 1
) -> list[EncodedSample]:
    """Encode every sample of `dataset` in order. An unreadable image is a sample without a code."""
    iris_keys = {sample.name: get_iris_key(sample, dataset) for sample in dataset.samples}

    def encode_sample(sample: Sample) -> EncodedSample:
        identity = sample, iris_keys[sample.name], get_fingerprint(sample) or sample.name
        try:
            irises = source.find_irises(sample)
        except AmbiguousPredictionsError:
            # An unknown iris value in the mask files affects all samples, so the evaluation stops.
            raise
        except IrisError as error:
            return EncodedSample(*identity, None, str(error))
        code = encoder.encode_iris(irises[0].to_iris_image()) if irises else "no iris found"
        # A string is the reason why there is no code.
        if isinstance(code, str):
            return EncodedSample(*identity, None, code)
        return EncodedSample(*identity, code)

    encoded_samples = map_ahead(encode_sample, dataset.samples, workers)
    return list(create_progress_bar(encoded_samples, "image", len(iris_keys)))


def _build_irises(sample: Sample, masks: list[np.ndarray]) -> list[Iris]:
    """Build an `Iris` with score 1 from each full-frame bool mask, whose corner is at (0, 0)."""
    grey = to_grey(read_image(sample.image))
    return [Iris.from_mask(1.0, 0, 0, np.ascontiguousarray(mask), grey) for mask in masks]
