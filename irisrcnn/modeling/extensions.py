"""Importing a user's module, which registers detectron2 components and adds config keys.

Only `--import` and `import_extension` run such code. A config or checkpoint never names a module.
"""

import importlib
import importlib.util
import inspect
import sys
from functools import reduce
from operator import getitem
from pathlib import Path
from types import ModuleType
from typing import Any

from detectron2 import modeling
from detectron2.config import CfgNode

from irisrcnn.core.errors import IrisError

IMPORT_HINT = "if a module of yours defines it, pass that module with --import"
# The config keys that name a registered component.
_REGISTRIES = {
    "MODEL.META_ARCHITECTURE": modeling.META_ARCH_REGISTRY,
    "MODEL.BACKBONE.NAME": modeling.BACKBONE_REGISTRY,
    "MODEL.PROPOSAL_GENERATOR.NAME": modeling.PROPOSAL_GENERATOR_REGISTRY,
    "MODEL.ANCHOR_GENERATOR.NAME": modeling.ANCHOR_GENERATOR_REGISTRY,
    "MODEL.RPN.HEAD_NAME": modeling.RPN_HEAD_REGISTRY,
    "MODEL.ROI_HEADS.NAME": modeling.ROI_HEADS_REGISTRY,
    "MODEL.ROI_BOX_HEAD.NAME": modeling.ROI_BOX_HEAD_REGISTRY,
    "MODEL.ROI_MASK_HEAD.NAME": modeling.ROI_MASK_HEAD_REGISTRY,
}

# By module name, in the order of their import.
_extensions: dict[str, ModuleType] = {}


def import_extension(source: str | Path) -> ModuleType:
    """Import a module, and call its `add_config(cfg)`, if any, on every config loaded afterwards.

    Args:
        source: A `.py` file, a package directory, or the name of a module that is installed or
            in the working directory. Importing the same module again has no effect.

    Returns:
        The module.
    """
    path = Path(source).expanduser()
    if path.suffix == ".py" or (path / "__init__.py").is_file():
        name = _make_importable(path)
    else:
        name = str(source)
        _extend_search_path(Path.cwd())
        if not all(part.isidentifier() for part in name.split(".")):
            raise IrisError(f"--import {source}: expected a .py file, a package or a module name")
    try:
        _extensions[name] = importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise IrisError(f"--import {source}: {error}") from error
    return _extensions[name]


def add_extension_keys(cfg: CfgNode) -> None:
    """Call `add_config(cfg)` of each imported extension that defines it."""
    for module in _extensions.values():
        if hasattr(module, "add_config"):
            module.add_config(cfg)


def get_components(cfg: CfgNode) -> list[Any]:
    """Return the registered classes and builders that `cfg` names; refuse an unregistered name."""
    components = []
    for key, registry in _REGISTRIES.items():
        name = reduce(getitem, key.split("."), cfg)
        if name in registry:
            components.append(registry.get(name))
        elif name:
            raise IrisError(f"{key} is {name}, which is not registered; {IMPORT_HINT}")
    return components


def find_component_sources(cfg: CfgNode) -> list[Path]:
    """Return the source files that define the user's own components in `cfg`."""
    files = set()
    for component in get_components(cfg):
        if component.__module__.partition(".")[0] not in ("detectron2", "irisrcnn"):
            files.add(Path(inspect.getfile(component)))
    return sorted(files)


def _make_importable(path: Path) -> str:
    """Put the parent directory of `path` on `sys.path`, and return the module's name."""
    if not path.exists():
        raise IrisError(f"--import {path}: no such file")
    location = path.resolve()
    name = location.name.removesuffix(".py")
    expected = location / "__init__.py" if location.is_dir() else location
    _extend_search_path(location.parent)
    spec = None if "." in name else importlib.util.find_spec(name)
    if spec is None or Path(spec.origin or "").resolve() != expected:
        raise IrisError(
            f"--import {path}: the module name '{name}' is invalid or belongs to another module; "
            "rename the file"
        )
    return name


def _extend_search_path(directory: Path) -> None:
    # Appended, so that a user's file never shadows an installed package.
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()
