"""Model construction and checkpoint I/O. Checkpoints hold plain data, so loading runs no code."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import replace_atomically
from irisrcnn.modeling.compact.layers import rename_old_tensors
from irisrcnn.modeling.config import dump_config, parse_config, resolve_device
from irisrcnn.modeling.config_files import Settings
from irisrcnn.modeling.extensions import get_components
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.models import RUN_CHECKPOINT, find_checkpoint
from irisrcnn.models.info import ModelInfo

BEST_CHECKPOINT = RUN_CHECKPOINT
LAST_CHECKPOINT = "last.pth"


def get_stage_checkpoint_name(stage_index: int) -> str:
    """Return the name of the file with the weights at the end of a stage, counted from 0."""
    return f"stage{stage_index + 1}.pth"


def create_model(cfg: CfgNode) -> nn.Module:
    """Build the model of `cfg` with random weights, on MODEL.DEVICE."""
    cfg = cfg.clone()
    cfg.MODEL.DEVICE = resolve_device(cfg.MODEL.DEVICE)
    # Names the key of an unregistered component, which detectron2's own error does not.
    get_components(cfg)
    try:
        model = build_model(cfg)
    except (AssertionError, KeyError, ValueError) as error:
        raise IrisError(f"detectron2 cannot build this config's model: {error!r}") from error
    # bfloat16 convolutions need channels_last; any other layout is converted at every layer.
    return model.to(memory_format=torch.channels_last) if cfg.SOLVER.AMP.ENABLED else model


def save_checkpoint(
    path: Path, model: nn.Module, cfg: CfgNode, info: ModelInfo, **extra: object
) -> None:
    """Atomically write the weights, config and metadata, with `extra` as further entries."""
    content = {"model": model.state_dict(), "config": dump_config(cfg), "info": info.to_json()}
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(content | extra, file)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read any PyTorch file of plain tensors onto the CPU, migrating tensor names of 0.1.0."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError):
        content = None
    if not isinstance(content, dict):
        raise IrisError(
            f"{path}: not a checkpoint of plain tensors (it is damaged, of another type, or would "
            "run code); give a training run or its best.pth"
        )
    if "info" in content:
        for entry in ("model", "average"):
            rename_old_tensors(content.get(entry) or {})
    return content


def read_run_checkpoint(source: str | Path) -> tuple[dict[str, Any], ModelInfo]:
    """Return the content and metadata of a bundled checkpoint, a run's best one or a .pth file."""
    path = find_checkpoint(source)
    content = read_checkpoint(path)
    return content, ModelInfo.from_json(content.get("info", ""), path)


def restore_model(
    source: str | Path, device: str = "cpu", overrides: Settings | None = None
) -> tuple[nn.Module, ModelInfo]:
    """Return a trained model in evaluation mode, and its metadata.

    Args:
        source: "compact", a run directory or a .pth file.
        device: "auto", "cpu", "cuda" or "cuda:N".
        overrides: Config keys, such as thresholds, that replace the stored values.
    """
    content, info = read_run_checkpoint(source)
    cfg = parse_config(content["config"], {"MODEL.DEVICE": device} | (overrides or {}))
    if overrides:
        info = replace(
            build_model_info(cfg), trained_on=info.trained_on, validated_on=info.validated_on
        )
    model = create_model(cfg)
    try:
        model.load_state_dict(content["model"])
    except RuntimeError as error:
        # An extension's code may have changed since the checkpoint was written.
        details = " ".join(str(error).split())[:300]
        raise IrisError(f"{source}: the weights do not fit the model: {details}") from error
    return model.eval(), info
