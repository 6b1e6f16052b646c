"""Progress bars on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _TerminalProgress(tqdm):
    # No monitor thread, which would keep map_forked from forking. Each bar sets miniters=1 instead.
    monitor_interval = 0


class _LogProgress(_TerminalProgress):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=self.fp, flush=True)


def create_progress_bar(
    items: Iterable | None, unit: str, total: int | None = None, initial: int = 0, show: bool = True
) -> tqdm:
    """Return a progress bar, which appears after 1 s on a terminal.

    If stderr is not a terminal, it prints a line at most every 5 s, and nothing in the first 2 s.

    Args:
        items: The iterable to wrap, or None for a bar that is advanced with `update`.
        unit: The name of one item, such as "image".
        total: The number of items, where `items` has no length.
        initial: The number of items that are already done.
        show: False disables the bar.
    """
    options: dict[str, Any] = {
        "unit": unit,
        "total": total,
        "initial": initial,
        "disable": not show,
        "miniters": 1,
    }
    if sys.stderr.isatty():
        return _TerminalProgress(items, delay=1, **options)
    line_format = "{n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"
    return _LogProgress(items, delay=2, mininterval=5, bar_format=line_format, **options)


def print_above_bars(text: str) -> None:
    """Print a line on stderr without corrupting an active progress bar."""
    (tqdm.write if sys.stderr.isatty() else print)(text, file=sys.stderr)
