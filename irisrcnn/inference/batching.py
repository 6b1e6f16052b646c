"""Running the per-image logic of many images so that their network calls form batches.

The logic of one image is a `Task`: a generator that yields the network calls that it needs next,
receives their outputs, and finally returns its result. `run_tasks` advances several tasks in
lockstep, and merges their calls.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import batched, islice
from typing import Any, NamedTuple

import numpy as np

from irisrcnn.core.parallel import map_ahead
from irisrcnn.inference.network import STAGE_BATCH_SIZES, Network, Stage
from irisrcnn.models.stages import compute_intensities

# A batch ends early at this many pixels, so that large images do not multiply the memory in use.
_MAX_BATCH_PIXELS = 16_000_000


class Request(NamedTuple):
    """A network call for one image or crop.

    `inputs` have no batch axis. They are those of `ModelInfo.build_inputs` or, for the heads, the
    crop as "image" and its pooled features as "context".
    """

    stage: Stage
    inputs: dict[str, np.ndarray]


type Outputs = Sequence[np.ndarray]
type Task[Result] = Generator[list[Request], list[Outputs], Result]


def run_tasks[Result](network: Network, tasks: Sequence[Task[Result]]) -> list[Result]:
    """Run `tasks` to completion on `network`, and return their results in order."""
    results: list[Any] = [None] * len(tasks)
    replies: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while replies:
        requests, request_counts = [], {}
        for index, reply in replies.items():
            try:
                task_requests = tasks[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
            else:
                requests += task_requests
                request_counts[index] = len(task_requests)
        outputs = iter(_run_requests(network, requests))
        replies = {index: list(islice(outputs, count)) for index, count in request_counts.items()}
    return results


def _run_requests(network: Network, requests: list[Request]) -> list[Outputs]:
    if not network.crop_size:
        return [network.run(request.inputs, request.stage) for request in requests]
    groups = defaultdict(list)
    for index, request in enumerate(requests):
        groups[request.stage, request.inputs["image"].shape].append(index)
    outputs: dict[int, Outputs] = {}
    for (stage, _), group in groups.items():
        for indices in batched(group, STAGE_BATCH_SIZES[stage]):
            samples = [requests[index].inputs for index in indices]
            images = np.array([sample["image"] for sample in samples])
            inputs = {"intensities": compute_intensities(images)}
            if stage == "heads":
                inputs["context"] = np.array([sample["context"] for sample in samples])
            sample_outputs = zip(*network.run_batch(inputs, stage), strict=True)
            outputs.update(zip(indices, sample_outputs, strict=True))
    return [outputs[index] for index in range(len(requests))]


def split_batches[Item](
    items: Iterable[Item], batch_size: int, count_pixels: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Group `items` into lists of at most `batch_size`, and of fewer if their images are large."""
    batch, pixel_count = [], 0
    for item in items:
        batch.append(item)
        pixel_count += count_pixels(item)
        if len(batch) == batch_size or pixel_count >= _MAX_BATCH_PIXELS:
            yield batch
            batch, pixel_count = [], 0
    if batch:
        yield batch


def map_threaded[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Map `function` over `items` in order. With one worker, no item is read ahead."""
    if worker_count == 1:
        return map(function, items)
    return map_ahead(function, items, worker_count)


def defer_input_error[Item, Result](
    pipeline: Callable[[Iterator[Item]], Iterable[Result]], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield from `pipeline(items)`, which may read ahead.

    An exception from the iterator `items` is raised only after the results of all earlier items.
    """
    errors: list[Exception] = []

    def read_items() -> Iterator[Item]:
        try:
            # `yield from` would close the caller's generator along with this one.
            for item in items:  # noqa: UP028
                yield item
        except Exception as error:
            errors.append(error)

    yield from pipeline(read_items())
    if errors:
        raise errors[0]
