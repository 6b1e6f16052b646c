"""Segmenting a stream of still images in batches."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Literal, get_args

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import ImageLike
from irisrcnn.eye.results import Segmentation
from irisrcnn.inference.batching import defer_input_error, map_threaded, run_tasks, split_batches
from irisrcnn.inference.network import Network
from irisrcnn.inference.search import Search

ErrorPolicy = Literal["raise", "yield"]
_Loaded = Search | IrisError


def segment_images(
    network: Network,
    images: Iterable[ImageLike],
    batch_size: int | None = None,
    on_error: ErrorPolicy = "raise",
    use_bundled_faces: bool = False,
) -> Iterator[Any]:
    """Segment `images` in batches, with bounded memory.

    On an accelerator, several batches are in progress on threads, so that reading and decoding
    overlap with the networks.

    Args:
        network: The model.
        images: Anything that `read_image` accepts. They are read ahead of the results.
        batch_size: The most images per batch; by default `network.batch_size`.
        on_error: For an unreadable image, "raise" its IrisError or "yield" it as its result.
        use_bundled_faces: Let the bundled model locate the eyes of faces, if `network` cannot.
            Leave it off to evaluate a model.

    Returns:
        An iterator over one Segmentation, or IrisError, per image, in order.
    """
    if on_error not in get_args(ErrorPolicy):
        raise IrisError(f"on_error must be 'raise' or 'yield', not {on_error!r}")
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size >= 1):
        raise IrisError(f"batch_size must be an integer of at least 1, not {batch_size!r}")
    if isinstance(images, str | bytes | os.PathLike):
        raise IrisError(f"images must be an iterable of images, not one {type(images).__name__}")

    def load_image(source: ImageLike | _Loaded) -> _Loaded:
        if isinstance(source, _Loaded):
            return source
        try:
            return Search(network, source, use_bundled_faces)
        except IrisError as error:
            return error

    def segment_batch(batch: list[_Loaded]) -> list[Segmentation | IrisError]:
        tasks = [item.segment_frame() for item in batch if isinstance(item, Search)]
        results = iter(run_tasks(network, tasks))
        return [next(results) if isinstance(item, Search) else item for item in batch]

    def run_pipeline(sources: Iterator[ImageLike]) -> Iterator[Segmentation | IrisError]:
        # Only a path may be read later: the caller may reuse an array or close a file object.
        pending = (source if _is_path(source) else load_image(source) for source in sources)
        loaded = map_threaded(load_image, pending, network.worker_count)
        batches = split_batches(loaded, batch_size or network.batch_size, _count_pixels)
        for result in chain.from_iterable(
            map_threaded(segment_batch, batches, network.worker_count)
        ):
            if on_error == "raise" and isinstance(result, IrisError):
                raise result
            yield result

    return defer_input_error(run_pipeline, images)


def _is_path(source: ImageLike) -> bool:
    return isinstance(source, str | os.PathLike)


def _count_pixels(item: _Loaded) -> int:
    return item.grey.size if isinstance(item, Search) else 0
