"""Downloading weights, and reading the pickles of detectron2's model zoo without running code."""

import logging
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pooch
import torch
from detectron2.checkpoint.c2_model_loading import convert_basic_c2_names

from irisrcnn.core.errors import IrisError
from irisrcnn.modeling.keys import has_prefix

CAFFE2 = "Caffe2"
_ZOO_URL = "https://dl.fbaipublicfiles.com/detectron2/"
_ALTERNATIVES = (
    "Set MODEL.WEIGHTS to a copy of that file, start from configs/paper_r101_detr.yaml, train "
    'configs/compact.yaml instead, or ask for random weights with MODEL.WEIGHTS ""'
)
# Tensors of the zoo's ImageNet classifiers that detectron2's ResNet does not have.
_CLASSIFIER_TENSORS = ("fc1000", "linear", "stem.fc", "stem.conv1.bias")
# The only (module, name) globals that a pickle may reference.
_ARRAY_CONSTRUCTORS = frozenset(
    {
        ("_codecs", "encode"),
        ("collections", "OrderedDict"),
        ("numpy", "dtype"),
        ("numpy", "ndarray"),
        ("numpy._core.multiarray", "_reconstruct"),
        ("numpy._core.numeric", "_frombuffer"),
    }
)

logger = logging.getLogger(__name__)


def download_file(source: str, read_file: Callable[[Path], object]) -> Path:
    """Return the cached copy of a URL. Only a complete, readable file enters the cache.

    Args:
        source: An HTTP(S) or `detectron2://` URL.
        read_file: Validates the download, and raises IrisError if it is damaged.
    """
    url = source.replace("detectron2://", _ZOO_URL)
    # The zoo publishes no full hashes, but a model's file name ends with the start of its MD5.
    checksum = re.fullmatch(r"detectron2://.*/model_final_([0-9a-f]{6})\.pkl", source)

    def fetch_and_validate(url: str, file: str, _: object) -> None:
        logger.info("downloading %s", url)
        pooch.HTTPDownloader(chunk_size=2**20)(url, file, None)
        if checksum and not pooch.file_hash(file, "md5").startswith(checksum[1]):
            raise IrisError(f"{url}: the download does not match its checksum; try again")
        # A server may omit Content-Length, and a proxy may answer with an error page.
        try:
            read_file(Path(file))
        except IrisError as error:
            raise IrisError(str(error).replace(file, url)) from None

    pooch.get_logger().setLevel(logging.WARNING)
    cache_directory = Path(torch.hub.get_dir(), "irisrcnn")
    try:
        return Path(pooch.retrieve(url, None, path=cache_directory, downloader=fetch_and_validate))
    except OSError as error:
        raise IrisError(f"cannot download {url} ({error}). {_ALTERNATIVES}") from None


def read_pickle(path: Path) -> dict[str, Any]:
    """Read a zoo `.pkl` file in detectron2's or Caffe2's format.

    Returns:
        "model": NumPy arrays under detectron2's names, without an ImageNet classifier's layers.
        "__author__": `CAFFE2` if the file was in that format.
    """
    try:
        with path.open("rb") as file:
            content = _ArrayUnpickler(file, encoding="latin1").load()
        if "model" in content:
            arrays, author = content["model"], content.get("__author__")
        elif any("." in name for name in content):
            arrays, author = content, None
        else:
            arrays, author = _rename_caffe2_blobs(content.get("blobs", content)), CAFFE2
        names = [name for name in arrays if not has_prefix(name, _CLASSIFIER_TENSORS)]
    except (pickle.UnpicklingError, AttributeError, EOFError, TypeError, ValueError) as error:
        raise IrisError(f"{path}: not a model zoo file of plain arrays ({error})") from None
    return {"model": {name: arrays[name] for name in names}, "__author__": author}


def _rename_caffe2_blobs(blobs: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in blobs if not name.endswith("_momentum")]
    renamed = zip(names, convert_basic_c2_names(names), strict=True)
    return {new_name: blobs[name] for name, new_name in renamed}


class _ArrayUnpickler(pickle.Unpickler):
    """Constructs NumPy arrays and dictionaries, and refuses every other class."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ARRAY_CONSTRUCTORS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)
