"""The bundled models, and finding a model that a user names."""

import os
from pathlib import Path

from irisrcnn.core.errors import IrisError

ModelLike = str | os.PathLike[str] | None
MODEL_DIRECTORY = Path(__file__).parent
NAMES = ("compact", "fcn")
# The file names of the exported model and the best weights in a training run's directory.
RUN_MODEL, RUN_CHECKPOINT = "model.onnx", "best.pth"


def find_model(model: ModelLike) -> Path:
    """Resolve a bundled model's name, a training run's directory or a path to an ONNX file.

    None selects the bundled compact model.
    """
    fix = "give an ONNX file, a run, 'compact' or 'fcn', or `irisrcnn export` an unfinished run"
    return _find(NAMES[0] if model is None else model, RUN_MODEL, f"no such model; {fix}")


def find_checkpoint(source: str | Path) -> Path:
    """Resolve a bundled model's name, a training run's directory or a path to a .pth file."""
    return _find(source, RUN_CHECKPOINT, "no such checkpoint; give a training run or a .pth file")


def _find(source: str | os.PathLike[str], run_file: str, problem: str) -> Path:
    if source in NAMES:
        path = MODEL_DIRECTORY / f"{source}{Path(run_file).suffix}"
    else:
        path = Path(source).expanduser()
        path = path / run_file if path.is_dir() else path
    if not path.is_file():
        raise IrisError(f"{path}: {problem}")
    return path
