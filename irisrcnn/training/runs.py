"""A run's output directory: refusing to overwrite it, and resuming it only with the same config."""

from pathlib import Path

from detectron2.config import CfgNode

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_bytes
from irisrcnn.modeling.checkpoints import BEST_CHECKPOINT, LAST_CHECKPOINT
from irisrcnn.modeling.config import dump_config, get_active_settings, parse_config
from irisrcnn.modeling.config_files import flatten_settings
from irisrcnn.models import RUN_MODEL

CONFIG_FILE = "config.yaml"
_CHANGEABLE_ON_RESUME = {
    "CUDNN_BENCHMARK",
    "DATALOADER.AUTO_WORKERS",
    "DATALOADER.NUM_WORKERS",
    "MODEL.DEVICE",
    "OUTPUT_DIR",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.MAX_ITER",
    "SOLVER.MAX_MINUTES",
    "SOLVER.PATIENCE",
    "TEST.EVAL_PERIOD",
}


def check_output_directory(cfg: CfgNode, resume: bool) -> None:
    """Raise IrisError unless OUTPUT_DIR holds no run or, with `resume`, a run of this config."""
    directory = Path(cfg.OUTPUT_DIR)
    run_files = (CONFIG_FILE, BEST_CHECKPOINT, LAST_CHECKPOINT, RUN_MODEL)
    existing = {name for name in run_files if (directory / name).exists()}
    if not existing:
        return
    if not resume:
        raise IrisError(f"{directory} holds a run already; add --resume, or set another OUTPUT_DIR")
    if LAST_CHECKPOINT not in existing and existing != {CONFIG_FILE}:
        raise IrisError(f"{directory}: no {LAST_CHECKPOINT} to resume from; set another OUTPUT_DIR")
    if CONFIG_FILE not in existing:
        return
    stored_cfg = parse_config((directory / CONFIG_FILE).read_text(encoding="utf-8"))
    # The round trip gives both configs the same container types.
    current = flatten_settings(parse_config(dump_config(cfg)))
    for key, stored in get_active_settings(stored_cfg).items():
        if key not in _CHANGEABLE_ON_RESUME and current.get(key) != stored:
            raise IrisError(
                f"{directory} was trained with {key} {stored}, not {current.get(key)}; resume with "
                f"--config-file {directory / CONFIG_FILE}, or set another OUTPUT_DIR"
            )


def write_run_config(cfg: CfgNode) -> None:
    """Write OUTPUT_DIR/config.yaml, which also marks the directory as holding a run."""
    write_bytes(Path(cfg.OUTPUT_DIR, CONFIG_FILE), dump_config(cfg).encode())
