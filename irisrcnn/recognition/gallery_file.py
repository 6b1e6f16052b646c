"""A gallery's file: an uncompressed ZIP of `gallery.json` and `codes.bin`.

`codes.bin` holds one `codes.TEMPLATE` per entry. In format 1 it held the words alone.
"""

import json
import os
import zipfile
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import attribute_errors_to, hash_name, replace_atomically
from irisrcnn.encoding.artifacts import ArtifactLevels
from irisrcnn.encoding.codes import TEMPLATE, DistanceScale, build_templates

FORMAT_VERSION = 2
_HEADER_NAME, _CODES_NAME = "gallery.json", "codes.bin"
_OWNER_ONLY = 0o600
_CHUNK_BYTES = 2**19


def lock_gallery(path: Path) -> AbstractContextManager:
    """Return the writers' lock of the gallery at `path`. Readers need none: writes are atomic."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".lock-{hash_name(path.name)}"), mode=_OWNER_ONLY)


def write_gallery(
    path: Path, scale: DistanceScale | None, names: list[str], templates: bytearray
) -> None:
    """Replace `path` atomically with a file that only its owner may read."""
    header = {"format_version": FORMAT_VERSION, "scale": scale and asdict(scale), "names": names}
    with replace_atomically(path) as partial:
        partial.unlink(missing_ok=True)
        with open(partial, "xb", opener=_open_private_file) as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_HEADER_NAME, json.dumps(header))
                archive.writestr(_CODES_NAME, templates)
            file.flush()
            os.fsync(file.fileno())


def read_gallery(path: Path) -> tuple[DistanceScale | None, list[str], bytearray]:
    """Return the arguments of `write_gallery` from a file of any released format.

    Raises:
        IrisError: The file is missing, damaged, or of a newer format.
    """
    if not path.is_file():
        raise IrisError(f"{path}: no such gallery; make one with `irisrcnn enroll`")
    try:
        with attribute_errors_to(path), zipfile.ZipFile(path) as archive:
            # A compressed member could expand to far more memory than the file's size.
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError
            header = json.loads(archive.read(_HEADER_NAME))
            if header["format_version"] <= FORMAT_VERSION:
                names, templates = header["names"], _read_templates(archive, header)
                are_names = isinstance(names, list) and set(map(type, names)) <= {str}
                if not are_names or len(templates) != len(names) * TEMPLATE.itemsize:
                    raise ValueError
                return DistanceScale(**header["scale"]) if names else None, names, templates
    except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError):
        raise IrisError(f"{path}: not a gallery, or a damaged one") from None
    raise IrisError(f"{path}: written by a newer irisrcnn; upgrade the package")


def _read_templates(archive: zipfile.ZipFile, header: dict) -> bytearray:
    templates = bytearray()
    with archive.open(_CODES_NAME) as file:
        while chunk := file.read(_CHUNK_BYTES):
            if header["format_version"] == 1:
                words = np.frombuffer(chunk, TEMPLATE["words"])
                chunk = build_templates(words, ArtifactLevels()).tobytes()
            templates += chunk
    return templates


def _open_private_file(name: str, flags: int) -> int:
    return os.open(name, flags, _OWNER_ONLY)
