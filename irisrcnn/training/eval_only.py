"""`train --eval-only`: scoring a trained model on the test datasets of a config."""

import logging
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode

from irisrcnn.core.errors import IrisError
from irisrcnn.data.samples import Dataset
from irisrcnn.evaluation.provenance import find_overlaps
from irisrcnn.evaluation.report import report_model
from irisrcnn.evaluation.scoring import score_model
from irisrcnn.modeling.checkpoints import read_run_checkpoint, restore_model
from irisrcnn.modeling.config import get_active_settings, load_config, parse_config, parse_overrides
from irisrcnn.modeling.config_files import Settings, find_config, flatten_settings, read_layers
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.modeling.keys import has_prefix
from irisrcnn.models.info import ModelInfo
from irisrcnn.training.registration import get_file_stem, is_unsplit, load_role, parse_spec

# The model's keys that may differ from their values in training.
_INFERENCE_KEYS = (
    *("INPUT.SIZE", "INPUT.DETAIL_SIDE", "MODEL.MASK_THRESHOLD", "MODEL.ELLIPSE_THRESHOLD"),
    *("MODEL.RPN.PRE_NMS_TOPK_TEST", "MODEL.RPN.POST_NMS_TOPK_TEST", "MODEL.RPN.NMS_THRESH"),
    *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", "MODEL.ROI_HEADS.NMS_THRESH_TEST"),
    "TEST.DETECTIONS_PER_IMAGE",
)
# The keys that the command itself reads.
_COMMAND_KEYS = ("DATASETS", "OUTPUT_DIR", "MODEL.WEIGHTS", "MODEL.DEVICE")

logger = logging.getLogger(__name__)


def evaluate_run(config_file: str, overrides: Sequence[str]) -> str:
    """Score a checkpoint on each test dataset, and write reports to OUTPUT_DIR/evaluation.

    Args:
        config_file: A YAML file or a bundled config's name.
        overrides: KEY VALUE pairs. A MODEL.WEIGHTS among them replaces OUTPUT_DIR/best.pth.

    Returns:
        A text table of metrics for each dataset.
    """
    cfg = load_config(config_file, overrides)
    override_keys = set(parse_overrides(overrides))
    source = cfg.MODEL.WEIGHTS if "MODEL.WEIGHTS" in override_keys else cfg.OUTPUT_DIR
    trained_cfg = parse_config(read_run_checkpoint(source)[0]["config"])
    file_keys: set[str] = set()
    if cfg.MODEL.META_ARCHITECTURE == trained_cfg.MODEL.META_ARCHITECTURE:
        for layer in read_layers(find_config(config_file)):
            if not layer.is_bundled:
                file_keys.update(layer.settings)
    changes = _get_inference_changes(cfg, trained_cfg, override_keys, file_keys)
    network = TorchNetwork(*restore_model(source, cfg.MODEL.DEVICE, changes))
    logger.info("scoring %s on %s", source, network.device)
    tables = []
    for spec, dataset in load_role(cfg, "test").items():
        directory = Path(cfg.OUTPUT_DIR, "evaluation", get_file_stem(spec, dataset))
        if not parse_spec(spec).split and is_unsplit(spec, cfg, "test"):
            dataset = _exclude_training_subjects(dataset, network.info)
        table = report_model(score_model(network, dataset), directory, dataset=spec, model=source)
        tables.append(f"{spec} ({directory})\n{table}")
    return "\n\n".join(tables)


def _get_inference_changes(
    cfg: CfgNode, trained_cfg: CfgNode, override_keys: set[str], file_keys: set[str]
) -> Settings:
    """Return the inference keys that the user changed, and refuse other command-line changes."""
    current, trained = flatten_settings(cfg), flatten_settings(trained_cfg)
    active_keys = get_active_settings(trained_cfg).keys()
    changes = {}
    for key in sorted(current.keys() & (override_keys | file_keys)):
        if current[key] == trained[key]:
            continue
        if key in _INFERENCE_KEYS and key in active_keys:
            changes[key] = current[key]
        elif key in override_keys and not has_prefix(key, _COMMAND_KEYS):
            raise IrisError(f"{key} has no effect with --eval-only; the run had {trained[key]}")
    return changes


def _exclude_training_subjects(dataset: Dataset, info: ModelInfo) -> Dataset:
    """Drop the subjects that the weights were trained or validated on.

    A subject that matches by id alone may be a different one, so it is kept.
    The report lists such subjects separately.
    """
    excluded = {
        subject
        for subject, overlap in find_overlaps(dataset, info).items()
        if overlap.group != "unseen" and overlap.known_by != "id"
    }
    samples = [sample for sample in dataset.samples if sample.subject_key not in excluded]
    excluded_count = len(dataset.samples) - len(samples)
    if excluded_count:
        logger.info("%s: excluded %d images of training subjects", dataset.name, excluded_count)
    return dataset.replace_samples(
        samples, "it that are new to the model; add :all to score it anyway"
    )
