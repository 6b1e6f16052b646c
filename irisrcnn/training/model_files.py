"""ONNX files with an embedded checkpoint, so that a retuned model can be retuned again."""

import base64
import zipfile
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from torch import nn

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import replace_atomically
from irisrcnn.modeling.checkpoints import BEST_CHECKPOINT, save_checkpoint
from irisrcnn.modeling.config import parse_config
from irisrcnn.modeling.export import export_onnx
from irisrcnn.models import RUN_MODEL, find_checkpoint
from irisrcnn.models.info import ModelInfo

_CHECKPOINT_KEY = "irisrcnn.checkpoint"
# Overrides that clear local paths from the embedded config, because users share model files.
_WITHOUT_PATHS = {
    "DATASETS.TRAIN": (),
    "DATASETS.IRIS_VALUES": (),
    "DATASETS.SPLIT_FILE": "",
    "MODEL.WEIGHTS": "",
    "OUTPUT_DIR": "",
}


def write_model_file(
    path: Path,
    model: nn.Module,
    config_text: str,
    info: ModelInfo,
    temporary_directory: Path,
    **extra: object,
) -> None:
    """Export `model` to `path`, and embed a checkpoint with `config_text`, `info` and `extra`."""
    checkpoint, exported = temporary_directory / BEST_CHECKPOINT, temporary_directory / RUN_MODEL
    save_checkpoint(checkpoint, model, parse_config(config_text, _WITHOUT_PATHS), info, **extra)
    export_onnx(model, info, exported)
    graph = onnx.load(exported)
    encoded = base64.b64encode(checkpoint.read_bytes()).decode()
    graph.metadata_props.add(key=_CHECKPOINT_KEY, value=encoded)
    with replace_atomically(path) as temporary_path:
        onnx.save(graph, temporary_path, format="protobuf")


def extract_checkpoint(source: str, temporary_directory: Path) -> Path:
    """Return the .pth file of `source`, unpacking an embedded one into `temporary_directory`.

    Args:
        source: "compact", a run directory, a .pth file, or a file from `write_model_file`.
    """
    path = find_checkpoint(source)
    if zipfile.is_zipfile(path):
        return path
    try:
        metadata = onnx.load(path, "protobuf", load_external_data=False).metadata_props
        encoded = {entry.key: entry.value for entry in metadata}[_CHECKPOINT_KEY]
        content = base64.b64decode(encoded)
    except (DecodeError, KeyError, ValueError):
        raise IrisError(
            f"{path}: holds no weights to train; give a run, a .pth file, or a model that "
            "`irisrcnn retune` 0.2.0 or later wrote"
        ) from None
    extracted = temporary_directory / f"{path.stem}.extracted.pth"
    extracted.write_bytes(content)
    return extracted
