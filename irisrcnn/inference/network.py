"""Running a model file in ONNX Runtime."""

import base64
import logging
import math
import os
import threading
import time
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import get_file_signature
from irisrcnn.core.parallel import count_usable_cores
from irisrcnn.models import NAMES, ModelLike, find_model
from irisrcnn.models.info import METADATA_KEY, OPENING_KEY, ModelInfo
from irisrcnn.models.sessions import (
    DEVICES,
    DeviceError,
    Session,
    list_accelerators,
    open_session,
    read_metadata,
)
from irisrcnn.models.stages import CONTEXT_STRIDE, STAGES_KEY, Stages, compute_intensities

# The purpose of a network call. The detector runs on the whole frame in "frame" (the first pass),
# "face" (a higher zoom, once a face is detected) and "zoomed" (the full search zoom), and on a view
# of one eye in "eye". "heads" runs the heads on crops.
Stage = Literal["frame", "face", "zoomed", "eye", "heads"]
# The maximum batch size per stage. On an accelerator, batches are zero-padded to this size.
STAGE_BATCH_SIZES: dict[Stage, int] = {"frame": 16, "face": 4, "zoomed": 4, "eye": 16, "heads": 16}
ACCELERATOR_BATCH_SIZE = STAGE_BATCH_SIZES["frame"]
_MAX_DEFAULT_THREADS = 4
# The relative and absolute tolerance between an accelerator's trial outputs, which are mostly
# logits, and the CPU's.
_TRIAL_TOLERANCE = 0.05

_logger = logging.getLogger(__name__)


class Network(Protocol):
    """A model of any architecture (compact, FCN or R101), in ONNX Runtime or in PyTorch.

    Attributes:
        info: The model's inputs, outputs and thresholds.
        device: Where it runs.
        crop_size: The side of the heads' input in pixels, or 0 if the model has no batched stages.
        batch_size: The default number of images that are segmented together.
        worker_count: The number of batches in progress at once, each on its own thread.
        threads: The number of CPU threads that one image may use.
    """

    info: ModelInfo
    device: str
    crop_size: int
    batch_size: int
    worker_count: int
    threads: int

    def run(self, inputs: dict[str, np.ndarray], stage: Stage = "frame") -> list[np.ndarray]:
        """Run the whole model on one image. Inputs and outputs are those of `info.interface`."""

    def run_batch(self, inputs: dict[str, np.ndarray], stage: Stage) -> list[np.ndarray]:
        """Run the heads or, for any other `stage`, the detector; see docs/onnx.md."""

    def run_opening(self, eye: np.ndarray) -> np.ndarray:
        """Map a square uint8 grey crop to the logits of its eye opening."""


class OnnxNetwork:
    """A model file as a `Network`. It is thread-safe, and pickles as a reference to its file.

    The arguments are those of `Segmenter`.
    """

    def __init__(self, model: ModelLike = None, device: str = "auto", threads: int | None = None):
        if device not in DEVICES:
            raise IrisError(f"device must be one of {', '.join(DEVICES)}, not '{device}'")
        if threads is not None and threads < 1:
            raise IrisError(f"threads must be at least 1, not {threads}")
        self.path = find_model(model)
        self.threads = threads or min(count_usable_cores(), _MAX_DEFAULT_THREADS)
        # A bundled model pickles by name, as its path differs between machines.
        is_bundled = model is None or model in NAMES
        self._arguments = model if is_bundled else self.path.absolute(), device, threads
        self._load_graphs()
        self._lock = threading.Lock()
        self._use_device("cpu")
        if device == "auto":
            self._select_device()
        elif device != "cpu":
            self._use_device(device)
            self._run_trial()
        if self.device == "cpu":
            # Opened now, so that forked workers share them.
            for graph_name in ("detector", "heads") if self.crop_size else ("model",):
                self._get_session(graph_name, "frame")

    def run(self, inputs: dict[str, np.ndarray], stage: Stage = "frame") -> list[np.ndarray]:
        """See `Network.run`."""
        return self._run_graph("model", stage, inputs)

    def run_batch(self, inputs: dict[str, np.ndarray], stage: Stage) -> list[np.ndarray]:
        """See `Network.run_batch`."""
        graph_name = "heads" if stage == "heads" else "detector"
        if self.device == "cpu":
            return self._run_graph(graph_name, stage, inputs)
        padded = {
            name: _pad_batch(batch, STAGE_BATCH_SIZES[stage]) for name, batch in inputs.items()
        }
        input_count = len(inputs["intensities"])
        return [output[:input_count] for output in self._run_graph(graph_name, stage, padded)]

    def run_opening(self, eye: np.ndarray) -> np.ndarray:
        """See `Network.run_opening`."""
        return self._run_graph("opening", "eye", {"eye": eye})[0]

    def __reduce__(self) -> tuple:
        return get_shared_network, self._arguments

    def _load_graphs(self) -> None:
        metadata = read_metadata(self.path)
        self.info = ModelInfo.from_json(metadata.get(METADATA_KEY, ""), self.path)
        self._graphs: dict[str, Path | bytes] = {"model": self.path}
        self.crop_size = 0
        stages = None
        try:
            if self.info.gives_labels:
                self._graphs["opening"] = base64.b64decode(metadata[OPENING_KEY])
            if STAGES_KEY in metadata:
                stages = Stages.from_json(metadata[STAGES_KEY], self.path.read_bytes())
        except (KeyError, TypeError, ValueError) as error:
            raise IrisError(
                f"{self.path}: its metadata is damaged ({error!r}); use `irisrcnn export`"
            ) from None
        if stages is not None:
            self._graphs |= {"detector": stages.detector, "heads": stages.heads}
            self.crop_size = stages.crop_size

    def _use_device(self, device: str) -> None:
        self.device = device
        self._sessions: dict[tuple[str, Stage | None], Session] = {}
        if device == "cpu":
            # On one thread, a batch is no faster than separate calls, and it adds latency.
            self.batch_size = self.threads if self.crop_size else 1
            self.worker_count = 1
        else:
            self.batch_size = ACCELERATOR_BATCH_SIZE if self.crop_size else 1
            self.worker_count = min(count_usable_cores(), _MAX_DEFAULT_THREADS)

    def _select_device(self) -> None:
        """Use the first accelerator that works, agrees with the CPU, and is faster on one image."""
        accelerators = list_accelerators()
        if not accelerators:
            return
        cpu_outputs, cpu_seconds = self._time_trial()
        for device in accelerators:
            self._use_device(device)
            try:
                outputs, seconds = self._time_trial()
            except DeviceError as error:
                _logger.warning("%s", error)
                continue
            is_equal = np.allclose(outputs, cpu_outputs, _TRIAL_TOLERANCE, _TRIAL_TOLERANCE)
            if is_equal and seconds < cpu_seconds:
                return
        self._use_device("cpu")

    def _time_trial(self) -> tuple[np.ndarray, float]:
        """Return a trial's outputs and its best time in seconds. The first run is a warm-up."""
        outputs, best_seconds = self._run_trial(), math.inf
        for _ in range(2):
            start = time.perf_counter()
            self._run_trial()
            best_seconds = min(best_seconds, time.perf_counter() - start)
        return outputs, best_seconds

    def _run_trial(self) -> np.ndarray:
        """Run the model on concentric discs, and return outputs to compare, as one vector."""
        radii = np.hypot(*np.ogrid[-120:120, -160:160])
        image = np.select([radii < 20, radii < 55], [np.uint8(15), np.uint8(90)], np.uint8(200))
        inputs = self.info.build_inputs(image, self.info.interface.first_zoom)
        if not self.crop_size:
            return self.run(inputs)[1].max(keepdims=True)
        intensities = compute_intensities(inputs["image"][None])
        features, proposals = self.run_batch({"intensities": intensities}, "frame")
        context_size = self.crop_size // CONTEXT_STRIDE
        crop = np.resize(image, (1, self.crop_size, self.crop_size))
        context = np.resize(features, (1, features.shape[1], context_size, context_size))
        heads_inputs = {"intensities": compute_intensities(crop), "context": context}
        class_logits, maps = self.run_batch(heads_inputs, "heads")[:2]
        return np.concatenate([proposals, class_logits, maps], axis=None)

    def _run_graph(
        self, graph_name: str, stage: Stage, inputs: dict[str, np.ndarray]
    ) -> list[np.ndarray]:
        session = self._get_session(graph_name, stage)
        if self.device == "cpu":
            return session.run(None, inputs)
        try:
            # DirectML does not allow concurrent runs of a session.
            with self._lock if self.device == "directml" else nullcontext():
                return session.run(None, inputs)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise DeviceError.from_reason(self.device, error) from None

    def _get_session(self, graph_name: str, stage: Stage) -> Session:
        # An accelerator plans each convolution again when its input's shape changes. A stage has
        # one shape for all frames of an aspect ratio, so there each stage gets a session.
        key = graph_name, None if self.device == "cpu" else stage
        with self._lock:
            if key not in self._sessions:
                graph = self._graphs[graph_name]
                self._sessions[key] = open_session(graph, self.path, self.device, self.threads)
            return self._sessions[key]


def get_shared_network(model: ModelLike, device: str, threads: int | None) -> OnnxNetwork:
    """Get this process's `OnnxNetwork` for these arguments. A changed file is loaded again."""
    signature = str(get_file_signature(str(find_model(model))))
    return _load_network(None if model is None else os.fspath(model), device, threads, signature)


@lru_cache(maxsize=4)
def _load_network(
    model: ModelLike, device: str, threads: int | None, signature: str
) -> OnnxNetwork:
    return OnnxNetwork(model, device, threads)


def _pad_batch(batch: np.ndarray, batch_size: int) -> np.ndarray:
    if len(batch) >= batch_size:
        return batch
    padded = np.zeros((batch_size, *batch.shape[1:]), batch.dtype)
    padded[: len(batch)] = batch
    return padded
