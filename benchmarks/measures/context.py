"""The model under test, the held-back images that it is tested on, and a cache of inputs."""

import hashlib
import pickle
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import unseen
from irisrcnn import Segmenter
from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_bytes
from irisrcnn.core.images import read_image
from irisrcnn.data.datasets import load_dataset, load_unlabelled
from irisrcnn.data.samples import Sample
from irisrcnn.data.splits import SplitRule
from irisrcnn.eye.results import IRIS

SEEN_DATASETS = ("iitd", "inp", "melihoz", "mrgaze")
_SPLIT_RULE = SplitRule("80-10-10")
_load_dataset = cache(load_dataset)


class LabelledImage(NamedTuple):
    """An image and the H x W boolean mask of its visible iris, which may include the pupil."""

    name: str
    image: np.ndarray
    mask: np.ndarray
    includes_pupil: bool = False


@dataclass(eq=False)
class Context:
    """What every row group needs.

    Attributes:
        segmenter: The model under test.
        split: "val" or "test", of the 80-10-10 split that the bundled model was trained with.
        max_images: Maximum number of images that one dataset or subset contributes to a row.
        label_directory: Output of `python -m benchmarks label-unseen`.
        cache_directory: Where generated inputs are stored between runs.
        calibration_plot: PNG file for the calibration curves, if they are to be drawn.
    """

    segmenter: Segmenter
    split: str
    max_images: int = 500
    label_directory: Path = unseen.DEFAULT_LABEL_DIRECTORY
    cache_directory: Path = Path("output/benchmarks/cache")
    calibration_plot: Path | None = None

    def select_samples(self, dataset_name: str, subset: str = "") -> list[Sample]:
        """Return the split's samples of a dataset that have ground truth."""
        dataset = _SPLIT_RULE.select_samples(_load_dataset(dataset_name), self.split, subset)
        return sample_evenly(dataset.samples, self.max_images)

    def select_unlabelled(self, dataset_name: str, subset: str) -> dict[str, Path]:
        """Return the split's images of a dataset that have no ground truth, by sample name."""
        samples = load_unlabelled(dataset_name, _SPLIT_RULE, self.split, subset).samples
        return {sample.name: sample.image for sample in sample_evenly(samples, self.max_images)}


def sample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` evenly spaced `items`."""
    positions = np.linspace(0, len(items) - 1, min(max_count, len(items)))
    return [items[round(position)] for position in positions]


def cache_on_disk[T](generate: Callable[..., T]) -> Callable[..., T]:
    """Cache `generate(context, *arguments)`, which must not depend on the model.

    The key includes the source of this package. After a change to the datasets, the labels or
    irisrcnn's off-axis warp, delete the cache directory.
    """

    @cache
    @wraps(generate)
    def load(context: Context, *arguments: Any) -> T:
        settings = context.split, context.max_images, unseen.get_path("").resolve(), arguments
        digest = hashlib.sha256(repr((_read_package_source(), settings)).encode()).hexdigest()
        path = context.cache_directory / f"{generate.__name__}-{digest[:16]}.pickle.z"
        if path.exists():
            return pickle.loads(zlib.decompress(path.read_bytes()))
        inputs = generate(context, *arguments)
        write_bytes(path, zlib.compress(pickle.dumps(inputs), level=1))
        return inputs

    return load


@cache
def _read_package_source() -> list[bytes]:
    return [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]


@cache
def load_seen_images(context: Context, dataset_name: str) -> list[LabelledImage]:
    """Read the split's images of a dataset whose other subjects the model was trained on."""
    samples = context.select_samples(dataset_name, "pupil" if dataset_name == "melihoz" else "")
    return [
        LabelledImage(sample.name, read_image(sample.image), sample.read_mask())
        for sample in samples
    ]


@cache_on_disk
def load_unseen_images(context: Context, source: str) -> list[LabelledImage]:
    """Read the model-labelled images of `source`, one of `unseen.SOURCES`."""
    if not context.label_directory.is_dir():
        raise IrisError(
            f"--labels {context.label_directory} is not a directory; "
            "run `python -m benchmarks label-unseen`"
        )
    images = []
    for item in unseen.read_prompted_images(source):
        mask = read_image(context.label_directory / item.name) == IRIS
        images.append(LabelledImage(item.name, item.image, mask, not item.pupil_boxes))
    return images


@cache_on_disk
def load_video_frames(context: Context, video: str, state: str) -> dict[int, np.ndarray]:
    """Read the frames of an unseen video whose eye is annotated as "open" or "closed"."""
    return unseen.read_video_frames(video, unseen.get_frame_numbers(video, state))
