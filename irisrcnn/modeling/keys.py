"""Which config keys take effect. A key that is set but ignored would invalidate an ablation.

A name in these tables stands for a key or a whole section. A key of detectron2 counts as inactive
unless it is listed here or in a model's `config_keys`, so a later detectron2's keys are refused.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from detectron2.config import get_cfg
from detectron2.modeling import META_ARCH_REGISTRY

from irisrcnn.core.errors import IrisError
from irisrcnn.modeling.config_files import Settings, flatten_settings
from irisrcnn.modeling.extensions import IMPORT_HINT

ARCHITECTURE_KEY = "MODEL.META_ARCHITECTURE"
DETECTRON2_DEFAULTS = flatten_settings(get_cfg())


def _join_keys(section: str, names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names.split())


# The keys of detectron2 that are read for every model.
_READ_FOR_ALL = (
    *("VERSION", "SEED", "OUTPUT_DIR", "CUDNN_BENCHMARK", "DATALOADER.NUM_WORKERS"),
    *_join_keys("MODEL", "DEVICE META_ARCHITECTURE WEIGHTS"),
    *_join_keys("MODEL.ROI_HEADS", "NUM_CLASSES SCORE_THRESH_TEST"),
    *_join_keys("DATASETS", "TRAIN TEST"),
    *_join_keys("INPUT", "CROP RANDOM_FLIP"),
    *_join_keys("SOLVER", "MAX_ITER IMS_PER_BATCH CHECKPOINT_PERIOD AMP.ENABLED"),
    *_join_keys("SOLVER", "BASE_LR LR_SCHEDULER_NAME WARMUP_ITERS GAMMA STEPS"),
    *_join_keys("SOLVER", "MOMENTUM NESTEROV WEIGHT_DECAY"),
    *_join_keys("SOLVER.CLIP_GRADIENTS", "ENABLED CLIP_VALUE NORM_TYPE"),
    "TEST.EVAL_PERIOD",
)
# The package's own keys that only some models read.
_OPTIONAL = (
    *_join_keys("MODEL", "COMPACT FCN ELLIPSE_THRESHOLD"),
    *_join_keys("INPUT", "DETAIL_SIDE WHOLE_IMAGE_BOX"),
    "TEST.CALIBRATION_FRAMES",
    "DATALOADER.REPLAY",
)
# The additional keys that PaperRCNN reads.
MASK_RCNN = (
    *_join_keys(
        "MODEL", "MASK_ON PIXEL_MEAN PIXEL_STD BACKBONE RESNETS FPN PROPOSAL_GENERATOR RPN"
    ),
    *_join_keys("MODEL.ANCHOR_GENERATOR", "NAME SIZES ASPECT_RATIOS OFFSET"),
    "MODEL.ROI_HEADS",
    *_join_keys(
        "MODEL.ROI_BOX_HEAD", "NAME NUM_FC FC_DIM NUM_CONV CONV_DIM NORM TRAIN_ON_PRED_BOXES"
    ),
    *_join_keys("MODEL.ROI_BOX_HEAD", "POOLER_RESOLUTION POOLER_SAMPLING_RATIO POOLER_TYPE"),
    *_join_keys("MODEL.ROI_BOX_HEAD", "BBOX_REG_LOSS_TYPE BBOX_REG_LOSS_WEIGHT BBOX_REG_WEIGHTS"),
    "MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA",
    *_join_keys("MODEL.ROI_MASK_HEAD", "NAME NUM_CONV CONV_DIM NORM"),
    *_join_keys("MODEL.ROI_MASK_HEAD", "POOLER_RESOLUTION POOLER_SAMPLING_RATIO POOLER_TYPE"),
    *("INPUT.FORMAT", "INPUT.WHOLE_IMAGE_BOX", "TEST.DETECTIONS_PER_IMAGE"),
)


def _is_one_of(*values: object) -> Callable[[Any], bool]:
    return lambda value: value in values


# Each entry: a switch key, the test of whether it is on, and the keys that need it to be on.
_SWITCHES: tuple[tuple[str, Callable[[Any], bool], tuple[str, ...]], ...] = (
    ("SOLVER.OPTIMIZER", _is_one_of("SGD"), _join_keys("SOLVER", "MOMENTUM NESTEROV")),
    ("MODEL.WEIGHTS", bool, ("MODEL.REINITIALIZE",)),
    ("SOLVER.STEPS", bool, ("SOLVER.GAMMA",)),
    (
        "SOLVER.LR_SCHEDULER_NAME",
        _is_one_of("WarmupMultiStepLR"),
        _join_keys("SOLVER", "GAMMA STEPS"),
    ),
    ("SOLVER.CLIP_GRADIENTS.ENABLED", bool, ("SOLVER.CLIP_GRADIENTS",)),
    ("DATALOADER.REPLAY.DRAWS_PER_FRAME", lambda count: count > 1, ("DATALOADER.REPLAY",)),
    ("INPUT.CROP.ENABLED", bool, ("INPUT.CROP",)),
    ("INPUT.SCENES.ENABLED", bool, ("INPUT.SCENES",)),
    ("INPUT.OFF_AXIS.RECIPE", lambda recipe: recipe != "none", ("INPUT.OFF_AXIS",)),
    ("DATASETS.SPLIT_FILE", _is_one_of(""), _join_keys("DATASETS", "PROPORTIONS FOLD SPLIT_SEED")),
    ("MODEL.COMPACT.WHOLE_SHAPES", bool, _join_keys("MODEL.COMPACT", "FACES OPENING_SIZE")),
    ("MODEL.COMPACT.WHOLE_SHAPES", bool, ("MODEL.ELLIPSE_THRESHOLD", "TEST.CALIBRATION_FRAMES")),
    (
        "MODEL.RESNETS.DEFORM_ON_PER_STAGE",
        any,
        _join_keys("MODEL.RESNETS", "DEFORM_MODULATED DEFORM_NUM_GROUPS"),
    ),
    ("MODEL.RPN.BBOX_REG_LOSS_TYPE", _is_one_of("smooth_l1"), ("MODEL.RPN.SMOOTH_L1_BETA",)),
    (
        "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE",
        _is_one_of("smooth_l1"),
        ("MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA",),
    ),
    ("MODEL.ROI_BOX_HEAD.NUM_FC", bool, ("MODEL.ROI_BOX_HEAD.FC_DIM",)),
    ("MODEL.ROI_BOX_HEAD.NUM_CONV", bool, _join_keys("MODEL.ROI_BOX_HEAD", "CONV_DIM NORM")),
    ("MODEL.ROI_MASK_HEAD.NUM_CONV", bool, ("MODEL.ROI_MASK_HEAD.NORM",)),
)
# Maps a hint to the unread keys whose error messages include it.
_ALTERNATIVES = {
    "use INPUT.SIZE": _join_keys(
        "INPUT", "MIN_SIZE_TRAIN MAX_SIZE_TRAIN MIN_SIZE_TEST MAX_SIZE_TEST"
    ),
    "use SOLVER.STAGES": ("MODEL.BACKBONE.FREEZE_AT",),
    "use MODEL.COMPACT.ENCODER with CompactRCNN": ("MODEL.BACKBONE.NAME",),
    "use DATASETS.TRAIN_SHARES": _join_keys("DATALOADER", "SAMPLER_TRAIN REPEAT_THRESHOLD"),
    "clipping is by the norm over all weights": ("SOLVER.CLIP_GRADIENTS.CLIP_TYPE",),
    "images without an iris are always trained on": ("DATALOADER.FILTER_EMPTY_ANNOTATIONS",),
}
# By key, the values that every model accepts.
CHOICES = {
    "VERSION": (2,),
    "MODEL.ROI_HEADS.NUM_CLASSES": (1,),
    "INPUT.RANDOM_FLIP": ("horizontal", "vertical", "none"),
    "INPUT.CROP.TYPE": ("relative", "relative_range", "absolute", "absolute_range"),
}


class Inactive(NamedTuple):
    """Why a key has no effect: a `reason` for messages, and the `switches` (keys) that cause it."""

    reason: str
    switches: tuple[str, ...]


def get_architecture(name: str) -> Any:
    """Return the registered meta-architecture `name`, which must be or extend one of the three."""
    architecture = META_ARCH_REGISTRY.get(name) if name in META_ARCH_REGISTRY else None
    if not hasattr(architecture, "kind"):
        raise IrisError(
            f"{ARCHITECTURE_KEY} must be PaperRCNN, CompactRCNN, IrisFCN or a subclass, not "
            f"{name}; {IMPORT_HINT}"
        )
    return architecture


def is_read(key: str, architecture: Any) -> bool:
    """Return whether the model or its training can read `key`. An extension's keys count."""
    if has_prefix(key, (*_READ_FOR_ALL, *architecture.config_keys)):
        return True
    return key not in DETECTRON2_DEFAULTS and not has_prefix(key, _OPTIONAL)


def find_inactive_keys(settings: Settings) -> dict[str, Inactive]:
    """Return the keys that have no effect in `settings`, which must hold a complete config."""
    architecture = get_architecture(settings[ARCHITECTURE_KEY])
    disabled = [(switch, keys) for switch, is_on, keys in _SWITCHES if not is_on(settings[switch])]
    inactive = {}
    for key in settings:
        switches = [switch for switch, keys in disabled if key != switch and has_prefix(key, keys)]
        if not is_read(key, architecture):
            hints = "".join(f" ({hint})" for hint, keys in _ALTERNATIVES.items() if key in keys)
            reason = f"on {architecture.__name__}{hints}"
            inactive[key] = Inactive(reason, (*switches, ARCHITECTURE_KEY))
        elif switches:
            reason = f"while {switches[-1]} is {settings[switches[-1]]!r}"
            inactive[key] = Inactive(reason, tuple(switches))
    return inactive


def has_prefix(name: str, prefixes: Iterable[str]) -> bool:
    """Return whether the dotted `name` equals one of `prefixes` or lies below one."""
    return f"{name}.".startswith(tuple(f"{prefix}." for prefix in prefixes))
