"""Loading MODEL.WEIGHTS. Tensor names and shapes must match, except under MODEL.REINITIALIZE."""

import logging
import re
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d
from torch import Tensor, nn

from irisrcnn.core.errors import IrisError
from irisrcnn.modeling import zoo
from irisrcnn.modeling.checkpoints import read_checkpoint
from irisrcnn.modeling.compact.layers import Encoder
from irisrcnn.modeling.compact.model import CompactRCNN
from irisrcnn.modeling.config import parse_config
from irisrcnn.modeling.config_files import flatten_settings
from irisrcnn.modeling.keys import has_prefix
from irisrcnn.modeling.paper import PaperRCNN
from irisrcnn.models import find_checkpoint
from irisrcnn.models.info import ModelInfo

StateDict = dict[str, Tensor]

# Layers with an output per class. They keep their random weights if the class count differs.
_CLASS_LAYERS = (
    "roi_heads.box_predictor.cls_score",
    "roi_heads.box_predictor.bbox_pred",
    "roi_heads.mask_head.predictor",
)
# Layers with an output per anchor shape.
_ANCHOR_LAYERS = (
    "proposal_generator.rpn_head.objectness_logits",
    "proposal_generator.rpn_head.anchor_deltas",
)
# Some zoo files store these buffers, although the config determines them.
_DERIVED_BUFFERS = ("pixel_mean", "pixel_std", "proposal_generator.anchor_generator")
# These keys change what the weights compute without changing a tensor's shape.
_PREPROCESSING_KEYS = (
    *("INPUT.FORMAT", "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD"),
    "MODEL.RESNETS.STRIDE_IN_1X1",
)

logger = logging.getLogger(__name__)


def load_initial_weights(model: nn.Module, cfg: CfgNode) -> ModelInfo | None:
    """Load MODEL.WEIGHTS into a newly built `model`.

    Returns:
        The weights' metadata, with their training subjects, if this package trained them.
    """
    source = cfg.MODEL.WEIGHTS
    if not source:
        return None
    if source.startswith("timm://"):
        _load_strictly(model, model.state_dict() | _fetch_timm_weights(model, cfg), cfg)
        return None
    is_zoo_file = source.partition("?")[0].endswith(".pkl")
    read_file = zoo.read_pickle if is_zoo_file else read_checkpoint
    path = find_local_weights(source) or zoo.download_file(source, read_file)
    content = read_file(path)
    weights = _convert_to_tensors(content.get("model", content), source)
    if isinstance(model, CompactRCNN):
        weights = model.adapt_weights(weights)
    elif isinstance(model, PaperRCNN):
        if content.get("__author__") == zoo.CAFFE2 and cfg.INPUT.FORMAT != "BGR":
            raise IrisError(
                f"{source}: Caffe2 weights need INPUT.FORMAT BGR, not {cfg.INPUT.FORMAT}; start "
                "from the config paper_r101, which has their preprocessing"
            )
        weights = _complete_trunk_weights(model, weights)
    _load_strictly(model, weights, cfg)
    if "info" not in content:
        return None
    _check_preprocessing(parse_config(content["config"]), cfg)
    return ModelInfo.from_json(content["info"], path)


def find_local_weights(source: str) -> Path | None:
    """Return the file that MODEL.WEIGHTS `source` names; None for random weights and URLs."""
    if not source or source.startswith(("timm://", "detectron2://", "https://", "http://")):
        return None
    detr = re.fullmatch(r"output/detr_r(50|101)\.pth", source)
    if detr and not Path(source).exists():
        raise IrisError(
            f"{source}: no such file; run python tools/convert_detr.py --depth {detr[1]}"
        )
    return find_checkpoint(source)


def _convert_to_tensors(arrays: dict, source: str) -> StateDict:
    try:
        return {name: torch.as_tensor(array) for name, array in arrays.items()}
    except (AttributeError, RuntimeError, TypeError, ValueError):
        raise IrisError(
            f'{source}: expected a state dict of tensors, alone or under the key "model"'
        ) from None


def _check_preprocessing(stored_cfg: CfgNode, cfg: CfgNode) -> None:
    if has_prefix("backbone.bottom_up", cfg.MODEL.REINITIALIZE):
        return
    stored, current = flatten_settings(stored_cfg), flatten_settings(cfg)
    for key in _PREPROCESSING_KEYS:
        if stored[key] != current[key]:
            raise IrisError(
                f"{cfg.MODEL.WEIGHTS}: trained with {key} {stored[key]}, not {current[key]}; use "
                "the config that it was trained with"
            )


def _fetch_timm_weights(model: nn.Module, cfg: CfgNode) -> StateDict:
    """Return timm's ImageNet weights, once for each encoder of `model`."""
    name, encoder_name = cfg.MODEL.WEIGHTS.removeprefix("timm://"), cfg.MODEL.COMPACT.ENCODER
    prefixes = [prefix for prefix, module in model.named_modules() if isinstance(module, Encoder)]
    if not prefixes:
        raise IrisError(f"MODEL.WEIGHTS timm://{name} fits only the compact model")
    if name.partition(".")[0] != encoder_name.partition(".")[0]:
        raise IrisError(
            f"MODEL.WEIGHTS timm://{name} is not for MODEL.COMPACT.ENCODER {encoder_name}; name "
            "the same network in both"
        )
    try:
        pretrained = Encoder(name, pretrained=True)
    except Exception as error:  # The hub's client raises many exception types.
        raise IrisError(
            f"cannot fetch timm/{name} from Hugging Face ({type(error).__name__}). Start from the "
            'bundled model with MODEL.WEIGHTS compact, or from random weights with MODEL.WEIGHTS ""'
        ) from None
    weights: StateDict = {}
    for prefix in prefixes:
        weights |= pretrained.state_dict(prefix=f"{prefix}.")
    return weights


def _complete_trunk_weights(model: PaperRCNN, weights: StateDict) -> StateDict:
    """If `weights` hold only the trunk, add the model's random values of all other modules.

    The trunk's names may have the model's prefix, or none, as in an ImageNet classifier.
    """
    state, trunk = model.state_dict(), model.trunk_name
    if not any(has_prefix(name, dict(model.named_children())) for name in weights):
        weights = {f"{trunk}.{name}": value for name, value in weights.items()}
    if not all(has_prefix(name, [trunk]) for name in weights):
        return weights
    defaults = {name: value for name, value in state.items() if not has_prefix(name, [trunk])}
    for prefix, module in model.get_submodule(trunk).named_modules(prefix=trunk):
        if isinstance(module, FrozenBatchNorm2d):
            # MSRA's R-101 has no statistics: they are folded into the scale and the bias.
            defaults[f"{prefix}.running_mean"] = torch.zeros_like(module.running_mean)
            defaults[f"{prefix}.running_var"] = torch.ones_like(module.running_var)
    return defaults | weights


def _load_strictly(model: nn.Module, weights: StateDict, cfg: CfgNode) -> None:
    """Load `weights`, and refuse any mismatch. detectron2's checkpointer would only warn."""
    state, reinitialized = model.state_dict(), cfg.MODEL.REINITIALIZE
    for prefix in reinitialized:
        if not any(has_prefix(name, [prefix]) for name in state | weights):
            modules = sorted({".".join(name.split(".")[:-1][:2]) for name in state})
            raise IrisError(
                f"MODEL.REINITIALIZE: no tensor's name starts with '{prefix}.'; the model has "
                f"{', '.join(modules)}"
            )
        logger.info("%s starts from random weights", prefix)
    problems = {}
    for name in state | weights:
        if has_prefix(name, (*reinitialized, *_DERIVED_BUFFERS)):
            continue
        if name not in weights:
            if not name.endswith(".num_batches_tracked"):
                problems[name] = "is missing"
        elif name not in state:
            problems[name] = "is not in the model"
        elif weights[name].shape == state[name].shape:
            state[name] = weights[name]
        elif has_prefix(name, _ANCHOR_LAYERS) and _has_three_anchors(weights[name], state[name]):
            # The zoo's aspect ratios are 0.5, 1 and 2: keep the square.
            state[name] = weights[name].chunk(3)[1]
        elif not has_prefix(name, _CLASS_LAYERS):
            problems[name] = f"has shape {[*weights[name].shape]}, not {[*state[name].shape]}"
    if problems:
        name, problem = next(iter(problems.items()))
        raise IrisError(
            f"{cfg.MODEL.WEIGHTS}: {len(problems)} tensors do not fit the model; {name} {problem}. "
            "Use the config that these weights were made for, or list the changed modules in "
            "MODEL.REINITIALIZE"
        )
    model.load_state_dict(state)


def _has_three_anchors(stored: Tensor, expected: Tensor) -> bool:
    """Return whether `stored` has three times the output channels of `expected`."""
    return stored.shape == (3 * len(expected), *expected.shape[1:])
