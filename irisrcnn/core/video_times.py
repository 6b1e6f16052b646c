"""Converting a container's timestamps to times that start at 0 and strictly increase."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator

# Frames per second for a source without timestamps. FFmpeg uses the same default.
NOMINAL_RATE = 25
# The maximum number of consecutive B-frames that encoders write.
_MAX_REORDER_DEPTH = 16


def normalize_timestamps[Item](
    timed_items: Iterable[tuple[float | None, Item]], interval: float, is_reordered: bool
) -> Iterator[tuple[float, Item]]:
    """Yield each item with its time in seconds from the first.

    Args:
        timed_items: (timestamp or None, item) in display order.
        interval: The nominal seconds between items.
        is_reordered: Whether the stream has B-frames. An AVI, and any file copied from one, then
            has correct timestamps on the wrong frames, so they are reassigned in sorted order.
    """
    continuous_items = _unwrap_timestamps(timed_items, interval)
    window = _MAX_REORDER_DEPTH if is_reordered else 0
    start, previous, min_step = 0.0, None, interval
    for timestamp, item in _sort_timestamps(continuous_items, window):
        if previous is None:
            start = timestamp
        elif timestamp > previous + 1e-6:
            min_step = min(min_step, timestamp - previous)
        else:
            # A non-increasing timestamp advances by the smallest step so far, so that later valid
            # timestamps exceed it and stay unchanged.
            timestamp = previous + min_step
        previous = timestamp
        yield timestamp - start, item


def _unwrap_timestamps[Item](
    timed_items: Iterable[tuple[float | None, Item]], interval: float
) -> Iterator[tuple[float, Item]]:
    """Fill in missing timestamps, and continue where the clock restarts in concatenated files."""
    offset, latest = 0.0, None
    for timestamp, item in timed_items:
        expected = 0.0 if latest is None else latest + interval
        if timestamp is None:
            timestamp = expected - offset
        elif (
            latest is not None and timestamp + offset < latest - (_MAX_REORDER_DEPTH + 1) * interval
        ):
            offset = expected - timestamp
        timestamp += offset
        latest = timestamp if latest is None else max(latest, timestamp)
        yield timestamp, item


def _sort_timestamps[Item](
    timed_items: Iterable[tuple[float, Item]], window: int
) -> Iterator[tuple[float, Item]]:
    """Sort the timestamps within a sliding window, and leave the items in their order."""
    timestamps: list[float] = []
    items: deque[Item] = deque()
    for timestamp, item in timed_items:
        heapq.heappush(timestamps, timestamp)
        items.append(item)
        if len(items) > window:
            yield heapq.heappop(timestamps), items.popleft()
    yield from zip(sorted(timestamps), items, strict=True)
