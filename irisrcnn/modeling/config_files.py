"""Finding and reading YAML files. detectron2's own reader fetches URLs, and can run code."""

import importlib.resources
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from irisrcnn.core.errors import IrisError

# Config values by dotted key, such as {"SOLVER.MAX_ITER": 100}.
Settings = dict[str, Any]
_BUNDLED_DIRECTORY = Path(str(importlib.resources.files("irisrcnn.configs")))


class Layer(NamedTuple):
    """The settings of one file in a `_BASE_` chain, and whether the package ships that file."""

    settings: Settings
    is_bundled: bool = False


def find_config(file: str | Path, section: str = "", relative_to: Path = Path()) -> Path:
    """Return the path of a config file, or else of the bundled config with that name.

    Args:
        file: A path, or a bundled name such as "compact" or "configs/compact.yaml".
        section: The subdirectory of configs/ that holds the bundled files.
        relative_to: The directory against which a relative `file` is resolved.
    """
    name = Path(file).expanduser()
    if (relative_to / name).is_file():
        return relative_to / name
    bundled = {path.stem: path for path in sorted((_BUNDLED_DIRECTORY / section).glob("*.yaml"))}
    if name.stem not in bundled or name.parent not in (Path(), Path("configs", section)):
        raise IrisError(f"{file}: no such config; the bundled ones are {', '.join(bundled)}")
    return bundled[name.stem]


def read_layers(path: Path) -> list[Layer]:
    """Read the `_BASE_` files of `path` recursively, then `path` itself."""
    settings = flatten_settings(read_yaml(path) or {})
    base_names = settings.pop("_BASE_", [])
    layers = []
    for name in base_names if isinstance(base_names, list) else [base_names]:
        base = find_config(name, relative_to=path.parent)
        if base.samefile(path):
            # A user's compact.yaml may extend the bundled compact.yaml.
            base = find_config(name, relative_to=_BUNDLED_DIRECTORY)
        layers += read_layers(base)
    return [*layers, Layer(settings, path.parent.samefile(_BUNDLED_DIRECTORY))]


def read_yaml(path: Path) -> Any:
    """Parse a YAML file without running code, and refuse duplicate keys."""
    with path.open("rb") as file:
        return yaml.load(file, _UniqueKeyLoader)


def flatten_settings(sections: Mapping[str, Any], prefix: str = "") -> Settings:
    """Convert a mapping whose keys are nested, dotted or both to dotted keys."""
    if not isinstance(sections, Mapping):
        raise ValueError(f"expected KEY: VALUE pairs, not {str(sections)[:40]}")
    settings: Settings = {}
    for name, value in sections.items():
        key = f"{prefix}{name}"
        entries = flatten_settings(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
        duplicates = settings.keys() & entries.keys()
        if duplicates:
            raise ValueError(f"`{min(duplicates)}` is given twice")
        settings |= entries
    return settings


def nest_settings(settings: Settings) -> dict[str, Any]:
    """Convert dotted keys to nested dictionaries; the inverse of `flatten_settings`."""
    root: dict[str, Any] = {}
    for key, value in settings.items():
        *section_names, name = key.split(".")
        section = root
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[name] = value
    return root


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would silently drop a section."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, count in counts.items():
            if count > 1:
                raise yaml.YAMLError(f"`{key}` is given twice {node.start_mark}")
        return node
