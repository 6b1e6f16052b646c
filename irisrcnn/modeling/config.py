"""The package's config keys, and loading a config so that each key takes effect or is refused."""

import ast
import difflib
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import NativePathHandler

from irisrcnn.core.errors import IrisError
from irisrcnn.modeling import keys
from irisrcnn.modeling.config_files import (
    Layer,
    Settings,
    find_config,
    flatten_settings,
    nest_settings,
    read_layers,
)
from irisrcnn.modeling.extensions import IMPORT_HINT, add_extension_keys
from irisrcnn.models import find_checkpoint

# Either KEY, VALUE, KEY, VALUE, ... as on the command line, or a mapping of dotted keys.
Overrides = Sequence[object] | Mapping[str, object]

DEFAULT_CONFIG = "paper_r101.yaml"
# Keys that describe hard-coded behaviour, where it differs from detectron2's default value.
_FIXED = {
    "DATALOADER.ASPECT_RATIO_GROUPING": False,
    "DATALOADER.FILTER_EMPTY_ANNOTATIONS": False,
    "INPUT.MIN_SIZE_TEST": 0,
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "full_model",
    "SOLVER.WEIGHT_DECAY_BIAS": 0.0,
}
# Tuples of names, for which a single bare name is accepted too.
_NAME_LISTS = (
    *("DATASETS.TRAIN", "DATASETS.VAL", "DATASETS.TEST"),
    *("SOLVER.STAGES", "MODEL.REINITIALIZE"),
)
# Inherited values of these keys are cleared when DATASETS.TRAIN changes.
_TRAIN_DEPENDENT_KEYS = frozenset({"DATASETS.TRAIN_SHARES", "DATASETS.VAL", "DATASETS.TEST"})
# This key identifies a full dump: the output of `cfg.dump()`, which has all of detectron2's keys.
# Release 0.1.0 stored its configs that way.
_FULL_DUMP_KEY = "GLOBAL.HACK"
_CONFIG_ERRORS = (yaml.YAMLError, AssertionError, KeyError, TypeError, ValueError, RecursionError)

logger = logging.getLogger(__name__)


class _BundledWeightsHandler(NativePathHandler):
    """Lets detectron2's checkpointer resolve MODEL.WEIGHTS "compact" to the bundled file."""

    def _get_supported_prefixes(self) -> list[str]:
        return ["compact"]

    def _get_local_path(self, path: str, **options: Any) -> str:
        if path == "compact":
            return str(find_checkpoint(path))
        return super()._get_local_path(path, **options)


def add_iris_config(cfg: CfgNode) -> None:
    """Add the keys that docs/training.md describes to a detectron2 config, in place."""
    # Otherwise iopath's telemetry prints a traceback whenever detectron2 opens a file.
    PathManager.set_logging(False)
    PathManager.register_handler(_BundledWeightsHandler(), allow_override=True)
    cfg.merge_from_list([item for pair in _FIXED.items() for item in pair])
    # The "polygon" format cannot represent the pupil's hole in an iris mask.
    cfg.INPUT.MASK_FORMAT = "bitmask"
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = 1
    cfg.TEST.DETECTIONS_PER_IMAGE = 8

    cfg.MODEL.DEVICE = resolve_device("auto")
    cfg.MODEL.REINITIALIZE = ()
    cfg.MODEL.MASK_THRESHOLD = 0.5
    cfg.MODEL.ELLIPSE_THRESHOLD = 0.6
    cfg.MODEL.FCN = CfgNode({"LOSS": "mse"})
    cfg.MODEL.COMPACT = CfgNode({"ENCODER": "mobilenetv4_conv_small", "CROP_SIZE": 128})
    cfg.MODEL.COMPACT.WHOLE_SHAPES = False
    cfg.MODEL.COMPACT.FACES = False
    cfg.MODEL.COMPACT.OPENING_SIZE = 112

    cfg.DATASETS.VAL = ()
    cfg.DATASETS.TRAIN_SHARES = ()
    cfg.DATASETS.IRIS_VALUE = None
    cfg.DATASETS.IRIS_VALUES = ()
    cfg.DATASETS.PROPORTIONS = "40-30-30"
    cfg.DATASETS.FOLD = 0
    cfg.DATASETS.SPLIT_SEED = 0
    cfg.DATASETS.SPLIT_BY_IMAGE = False
    cfg.DATASETS.SPLIT_FILE = ""
    cfg.DATASETS.SHARED_SUBJECT_IDS = True

    cfg.DATALOADER.AUTO_WORKERS = False
    cfg.DATALOADER.REPLAY = CfgNode({"DRAWS_PER_FRAME": 1, "CAPACITY": 4096})

    cfg.INPUT.SIZE = (1333, 1333)
    cfg.INPUT.DETAIL_SIDE = 1280
    cfg.INPUT.WHOLE_IMAGE_BOX = False
    cfg.INPUT.OFF_AXIS = CfgNode({"RECIPE": "none", "CONTRAST": True})
    cfg.INPUT.SCENES = CfgNode({"ENABLED": False, "SIZE": (480, 384)})
    cfg.INPUT.SCENES.RENDERED_SHARE = 0.1
    cfg.INPUT.SCENES.NEGATIVE_SHARE = 0.16
    cfg.INPUT.SCENES.OFF_AXIS_SHARE = 0.42
    cfg.INPUT.SCENES.LAST_STAGE_PLAIN_SHARE = 0.0

    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.STAGES = ("all",)
    cfg.SOLVER.STAGE_SHARES = ()
    cfg.SOLVER.STAGE_RATES = ()
    cfg.SOLVER.AVERAGE_DECAY = 0.0
    cfg.SOLVER.PATIENCE = 0
    cfg.SOLVER.MAX_MINUTES = 0.0
    cfg.TEST.MAX_VAL_IMAGES = 0
    cfg.TEST.CALIBRATION_FRAMES = 0


def load_config(file: str | Path = DEFAULT_CONFIG, overrides: Overrides = ()) -> CfgNode:
    """Load a config, and refuse keys that are unknown or would have no effect.

    Args:
        file: A YAML file, or the name of a bundled config such as "compact".
        overrides: `["SOLVER.MAX_ITER", 100, ...]` or `{"SOLVER.MAX_ITER": 100}`, applied last.

    Returns:
        A mutable detectron2 config, including the keys of imported extensions.
    """
    path = find_config(file)
    try:
        return _merge_layers(read_layers(path), parse_overrides(overrides))
    except _CONFIG_ERRORS as error:
        raise IrisError(f"{file}: bad config or override: {' '.join(str(error).split())}") from None


def parse_config(text: str, overrides: Overrides = ()) -> CfgNode:
    """Parse the YAML `text` that a run or checkpoint of any release stores, without key checks."""
    cfg = _create_default_config()
    stored = _migrate_settings(flatten_settings(yaml.safe_load(text)))
    architecture = keys.get_architecture(stored[keys.ARCHITECTURE_KEY])
    known_keys = flatten_settings(cfg).keys()
    settings = {key: stored[key] for key in stored if keys.is_read(key, architecture)}
    if _FULL_DUMP_KEY not in stored:
        # An extension's keys survive even if its `add_config` was not called.
        _define_keys(cfg, {key: settings[key] for key in settings.keys() - known_keys})
    _apply_settings(cfg, {key: settings[key] for key in settings.keys() & known_keys})
    _apply_settings(cfg, parse_overrides(overrides), _TRAIN_DEPENDENT_KEYS)
    return cfg


def parse_overrides(overrides: Overrides) -> Settings:
    """Return `overrides` as a dictionary of dotted keys."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    if len(overrides) % 2:
        raise ValueError(f"{overrides[-1]} has no value")
    return dict(zip(map(str, overrides[::2]), overrides[1::2], strict=True))


def dump_config(cfg: CfgNode) -> str:
    """Return the active keys as YAML that is portable between detectron2 versions and machines."""
    settings = get_active_settings(cfg)
    if resolve_device("auto") == cfg.MODEL.DEVICE:
        del settings["MODEL.DEVICE"]
    return yaml.safe_dump(nest_settings(settings))


def get_active_settings(cfg: CfgNode) -> Settings:
    """Return the keys of `cfg` that take effect, with their values."""
    settings = flatten_settings(cfg)
    inactive = keys.find_inactive_keys(settings)
    return {key: value for key, value in settings.items() if key not in inactive}


def get_architecture(cfg: CfgNode) -> Any:
    """Return the model class that MODEL.META_ARCHITECTURE names."""
    return keys.get_architecture(cfg.MODEL.META_ARCHITECTURE)


def resolve_device(name: str) -> str:
    """Replace "auto" by "cuda" or "cpu", and refuse a device that PyTorch does not have."""
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise IrisError(f"MODEL.DEVICE must be auto, cpu, cuda or cuda:N, not '{name}'") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise IrisError(
            f"PyTorch finds {torch.cuda.device_count() or 'no'} CUDA devices, so not {name}; see "
            "docs/install.md for the CUDA build"
        )
    return name


def _create_default_config() -> CfgNode:
    cfg = get_cfg()
    add_iris_config(cfg)
    add_extension_keys(cfg)
    return cfg


def _merge_layers(files: list[Layer], overrides: Settings) -> CfgNode:
    """Apply the files and then the overrides to the defaults, and check the final config."""
    cfg = _create_default_config()
    defaults = flatten_settings(cfg)
    # Per key, the index of the last layer that changed its value.
    changed_in: dict[str, int] = {}
    bundled_keys: set[str] = set()
    for index, (settings, is_bundled) in enumerate(files):
        if _FULL_DUMP_KEY in settings:
            settings = _drop_inactive_keys(_migrate_settings(settings))
        cleared_keys = set() if is_bundled else bundled_keys & _TRAIN_DEPENDENT_KEYS
        changed_in |= dict.fromkeys(_apply_settings(cfg, settings, cleared_keys), index)
        if is_bundled:
            bundled_keys.update(settings)
        else:
            bundled_keys.difference_update(settings)
    changed_in |= dict.fromkeys(_apply_settings(cfg, overrides, _TRAIN_DEPENDENT_KEYS), len(files))
    # A base file that names no model yet cannot be checked.
    if keys.ARCHITECTURE_KEY in changed_in:
        _check_keys(flatten_settings(cfg), defaults, changed_in)
    return cfg


def _check_keys(settings: Settings, defaults: Settings, changed_in: dict[str, int]) -> None:
    """Refuse invalid values, and keys that were set but have no effect.

    A layer is one config file or the overrides. A switch is a key that enables other keys. An
    inactive key is accepted if a later layer than the one that set it turned off its switches.

    Args:
        settings: The merged config.
        defaults: The config before any layer.
        changed_in: By key, the index of the last layer that changed its value.
    """
    inactive = keys.find_inactive_keys(settings)
    problems = []
    for key, (reason, switches) in inactive.items():
        if settings[key] == defaults[key]:
            continue
        if any(changed_in.get(switch, -1) <= changed_in[key] for switch in switches):
            problems.append(f"{key} has no effect {reason}")
    architecture = keys.get_architecture(settings[keys.ARCHITECTURE_KEY])
    for key, choices in (keys.CHOICES | architecture.config_choices).items():
        if key not in inactive and settings[key] not in choices:
            problems.append(f"{key} must be {_format_choices(choices)}, not {settings[key]}")
    if problems:
        raise ValueError("; ".join(problems))


def _format_choices(choices: Sequence[object]) -> str:
    if isinstance(choices, range):
        return f"{choices[0]} to {choices[-1]}"
    return " or ".join(map(str, choices))


def _migrate_settings(settings: Settings) -> Settings:
    """Make a full dump valid. It holds detectron2's defaults, and values that 0.1.0 accepted."""
    if _FULL_DUMP_KEY not in settings:
        return settings
    settings = dict(settings)
    for key in _FIXED:
        if settings.get(key) == keys.DETECTRON2_DEFAULTS[key]:
            del settings[key]
    if settings["INPUT.RANDOM_FLIP"] not in keys.CHOICES["INPUT.RANDOM_FLIP"]:
        settings["INPUT.RANDOM_FLIP"] = "none"
    if settings[keys.ARCHITECTURE_KEY] == "CompactRCNN":
        settings["TEST.DETECTIONS_PER_IMAGE"] = min(settings["TEST.DETECTIONS_PER_IMAGE"], 16)
    return settings


def _drop_inactive_keys(dump: Settings) -> Settings:
    """Return the active keys of a full dump.

    An inactive key with a non-default value logs a warning and not an error, so that old runs load.
    """
    cfg = _create_default_config()
    defaults = flatten_settings(cfg)
    _apply_settings(cfg, {key: value for key, value in dump.items() if key in defaults})
    active = get_active_settings(cfg)
    ignored = []
    for key in sorted(dump.keys() - active.keys()):
        # Compared as JSON, because YAML stores tuples as lists.
        is_default = key in defaults and json.dumps(dump[key]) == json.dumps(defaults[key])
        if not is_default and dump[key] != []:
            ignored.append(key)
    if ignored:
        logger.warning("these keys of the config have no effect: %s", ", ".join(ignored))
    return active


def _define_keys(cfg: CfgNode, settings: Settings) -> None:
    for key, value in settings.items():
        *section_names, name = key.split(".")
        section = cfg
        for section_name in section_names:
            section = section.setdefault(section_name, CfgNode())
        section[name] = value


def _apply_settings(
    cfg: CfgNode, settings: Settings, cleared_keys: Collection[str] = ()
) -> list[str]:
    """Merge `settings` into `cfg`, and return the keys whose values changed.

    If `settings` has DATASETS.TRAIN, `cleared_keys` are first reset to empty tuples.
    """
    previous = flatten_settings(cfg)
    if "DATASETS.TRAIN" in settings:
        settings = dict.fromkeys(cleared_keys, ()) | settings
    for key, value in settings.items():
        if key not in previous:
            similar = difflib.get_close_matches(key, previous, n=1, cutoff=0.8)
            suggestions = "".join(f"try {name}, or " for name in similar)
            raise ValueError(f"there is no key {key}; {suggestions}{IMPORT_HINT}")
        cfg.merge_from_list([key, _convert_value(key, value, previous[key])])
    if cfg.MODEL.DEVICE == "auto":
        cfg.MODEL.DEVICE = resolve_device("auto")
    if "DATALOADER.NUM_WORKERS" in settings and "DATALOADER.AUTO_WORKERS" not in settings:
        # detectron2's own loaders refuse a negative count, so -1 is stored as 0 and a flag.
        cfg.DATALOADER.AUTO_WORKERS = cfg.DATALOADER.NUM_WORKERS < 0
        cfg.DATALOADER.NUM_WORKERS = max(cfg.DATALOADER.NUM_WORKERS, 0)
    encoder = cfg.MODEL.COMPACT.ENCODER
    is_new_encoder = encoder != previous["MODEL.COMPACT.ENCODER"]
    has_timm_weights = cfg.MODEL.WEIGHTS.startswith("timm://")
    if is_new_encoder and has_timm_weights and "MODEL.WEIGHTS" not in settings:
        cfg.MODEL.WEIGHTS = f"timm://{encoder}"
    return [key for key, value in flatten_settings(cfg).items() if value != previous[key]]


def _convert_value(key: str, value: object, current: object) -> object:
    """Convert `value` to the type of `current`. yacs would refuse 90 for a float key."""
    if isinstance(current, str):
        # Quoted, because yacs evaluates strings as Python literals.
        return repr("" if value is None else str(value))
    if key in _NAME_LISTS and isinstance(value, str) and not value.startswith(("(", "[")):
        return (value,)
    if isinstance(current, list | tuple) and isinstance(value, str) and value.startswith("["):
        return _parse_list(key, value)
    if type(current) in (int, float) and type(value) is not type(current):
        try:
            number = float(str(value))
        except ValueError:
            raise ValueError(f"{key} must be a number, not {value}") from None
        return int(number) if type(current) is int and number.is_integer() else number
    if value is None and isinstance(current, bool | list | tuple):
        raise ValueError(f"{key} has no value")
    return value


def _parse_list(key: str, text: str) -> object:
    """Parse a Python literal as yacs does, or else a YAML list such as `[heads, all]`."""
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        try:
            return yaml.safe_load(text)
        except yaml.YAMLError:
            raise ValueError(f"{key} must be a list such as [a, b], not {text}") from None
