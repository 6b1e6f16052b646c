"""Options and error handling that the commands share."""

import logging
import re
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from irisrcnn.core.errors import IrisError
from irisrcnn.core.parallel import count_usable_cores
from irisrcnn.core.progress import print_above_bars
from irisrcnn.models.sessions import DEVICES

_FULL_ENVIRONMENT = (
    "in a clone of irisrcnn, run `make env` (or `conda env create -f environment.yml`) and use "
    "the irisrcnn in that environment; see docs/install.md"
)
# The error message for each optional top-level module, if importing it fails.
_INSTALL_HINTS = dict.fromkeys(
    ("detectron2", "torch", "torchvision", "timm", "onnx", "yaml", "tensorboard", "pooch"),
    f"this command needs detectron2 and PyTorch: {_FULL_ENVIRONMENT}",
) | dict.fromkeys(
    ("anyio", "pathvalidate", "starlette", "uvicorn", "websockets", "zipstream"),
    "the demo needs a web server: install irisrcnn with its [demo] extra; see docs/install.md",
)

DIRECTORY = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)

model_option = click.option(
    "--model", metavar="M", help="An ONNX file, a training run, or 'fcn'.  [default: compact]"
)
encoder_option = click.option(
    "--encoder", metavar="E", help="An encoder's ONNX file, or 'log-gabor'.  [default: learned]"
)
device_option = click.option(
    "--device", type=click.Choice(DEVICES), default="auto", show_default=True
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(1),
    default=lambda: min(count_usable_cores(), 8),
    help="Images processed in parallel.  [default: one per core, up to 8]",
)
seed_option = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
iris_value_option = click.option(
    "--iris-value",
    default="",
    help="The number or colour of the iris in multi-label masks, or its label in an export.",
)


def _parse_shard(ctx: click.Context, option: click.Parameter, text: str) -> slice:
    """Parse I/N to the slice that selects every Nth input, starting at index I."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 0 to N-1, as in 0/4")
    return slice(int(match[1]), None, int(match[2]))


shard_option = click.option(
    "--shard", default="0/1", callback=_parse_shard, help="I/N: part I of N, from 0."
)


def dataset_argument(
    command: Callable[..., None], needs_masks: Callable[[dict[str, Any]], bool] = lambda _: True
) -> Callable[..., None]:
    """Decorate a command with the DATASET argument and the options that select from it.

    Args:
        command: Receives the loaded selection as its `dataset` argument.
        needs_masks: Given the command's other options, whether the dataset must have masks.
    """

    @click.argument("source", metavar="DATASET")
    @iris_value_option
    @click.option("--split", type=click.Choice(("all", "train", "val", "test")), default="all")
    @click.option("--subset", default="", help="Only these subsets, such as off-axis.")
    @click.option("--proportions", default="40-30-30", show_default=True, help="Train-val-test.")
    @click.option("--fold", type=int, default=0, help="0 to 3: a reshuffle of the subjects.")
    @click.option("--split-seed", type=int, default=0)
    @click.option("--split-by-image", is_flag=True, help="Let a subject appear in several splits.")
    @click.option("--splits", type=FILE, help="Read the splits from this CSV.")
    @click.option("--save-splits", type=FILE, help="Write the splits to this new CSV.")
    @wraps(command)
    def run_with_dataset(
        source: str, iris_value: str, split: str, subset: str, **options: Any
    ) -> None:
        # Imported here, so that commands without a dataset start faster.
        from irisrcnn.data.datasets import load_dataset
        from irisrcnn.data.splits import SplitRule

        # In the order of SplitRule's fields.
        split_option_names = ("proportions", "fold", "split_seed", "split_by_image", "splits")
        rule = SplitRule(*(options.pop(name) for name in split_option_names))
        dataset = load_dataset(source, iris_value, needs_masks(options))
        splits_path = options.pop("save_splits")
        if splits_path:
            refuse_existing(splits_path)
            rule.save_splits(dataset, splits_path)
        command(dataset=rule.select_samples(dataset, split, subset), **options)

    return run_with_dataset


def parse_size(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple | None:
    """Parse an option's WIDTHxHEIGHT to (width, height). This is a click callback."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)x(\d+)", text.lower())
    if not match or not all(16 <= int(side) <= 8000 for side in match.groups()):
        raise click.BadParameter(f"{text!r} is not WIDTHxHEIGHT, each 16 to 8000, as in 160x120")
    return int(match[1]), int(match[2])


def refuse_existing(path: Path) -> None:
    """Raise IrisError if `path` exists."""
    if path.exists():
        raise IrisError(f"{path} exists already; remove it or choose another name")


class _ProgressBarSafeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_above_bars(self.format(record))


def configure_logging() -> None:
    """Print the package's log messages on stderr, from the level INFO."""
    logger = logging.getLogger("irisrcnn")
    logger.handlers, logger.propagate = [_ProgressBarSafeHandler()], False
    logger.setLevel(logging.INFO)


@contextmanager
def report_user_errors(debug: bool) -> Iterator[None]:
    """Report errors that a user can fix as one line and exit status 1, unless `debug` is set."""
    configure_logging()
    try:
        yield
    except (IrisError, OSError, ModuleNotFoundError, BrokenExecutor) as error:
        message = _format_error(error)
        if debug or message is None:
            raise
        raise click.ClickException(message) from None


def _format_error(error: Exception) -> str | None:
    """Return a one-line message for `error`, or None if the caller should re-raise it."""
    if isinstance(error, ModuleNotFoundError):
        return _INSTALL_HINTS.get((error.name or "").partition(".")[0])
    if isinstance(error, BrokenExecutor):
        return "a worker was killed, perhaps for lack of memory; run again with fewer --workers"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}; fix that, then run the same command again"
    return None if isinstance(error, BrokenPipeError) else str(error)
