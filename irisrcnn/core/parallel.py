"""Ordered parallel maps with bounded read-ahead, which joblib and Executor.map lack."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

# The number of items per task that is sent to a forked worker.
_CHUNK_SIZE = 8
# In a forked worker: the function to apply, inherited rather than pickled.
_worker_function: Any = None


def count_usable_cores() -> int:
    """Return the number of cores that this process may use. A cluster job has only some."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, on `workers` threads.

    At most 2 * `workers` + 1 items are in progress.
    """
    return _map_in_order(ThreadPoolExecutor(workers), function, items, workers)


def map_forked[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Result]:
    """Like `map_ahead`, but on forked processes, for a function that mostly holds the GIL.

    Threads are used where forking is unsafe, or where there are too few items to offset its cost.
    `function` must not rely on an existing thread pool, and its results must pickle.
    """
    # A child would inherit the locks that other threads hold, and could deadlock.
    can_fork = sys.platform == "linux" and len(sys._current_frames()) == 1
    if not can_fork or workers == 1 or len(items) < 2 * _CHUNK_SIZE * workers:
        return map_ahead(function, items, workers)
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), _start_worker, (function,)
    )
    chunks = (items[start : start + _CHUNK_SIZE] for start in range(0, len(items), _CHUNK_SIZE))
    return (
        result for chunk in _map_in_order(pool, _run_chunk, chunks, workers) for result in chunk
    )


def _map_in_order[Item, Result](
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(function: Callable[..., Any]) -> None:
    global _worker_function
    _worker_function = function
    # The parent handles Ctrl-C. A thread exits this worker if the parent is killed, as by SIGKILL.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(
        target=_exit_with_parent, args=[multiprocessing.parent_process()], daemon=True
    ).start()


def _exit_with_parent(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os._exit(1)


def _run_chunk(items: Sequence[Any]) -> list[Any]:
    return [_worker_function(item) for item in items]
