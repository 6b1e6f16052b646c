"""ONNX Runtime sessions on the CPU and on accelerators."""

import os
from pathlib import Path

from irisrcnn.core.errors import IrisError

# ONNX Runtime starts to send usage telemetry on import, unless this is set first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime
from onnxruntime import InferenceSession as Session

_CPU_PROVIDER = "CPUExecutionProvider"
# The execution provider and its options for each accelerator, in order of preference.
_PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    # TF32 has a 10-bit mantissa, which would make the masks differ from the CPU's.
    "cuda": ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}),
    # The older NeuralNetwork format lacks operators that the detector and the heads use.
    "coreml": ("CoreMLExecutionProvider", {"ModelFormat": "MLProgram"}),
    "directml": ("DmlExecutionProvider", {}),
}
DEVICES = ("auto", "cpu", *_PROVIDERS)
_INSTALL_ADVICE = {
    "cuda": (
        "Without an NVIDIA GPU, use the device cpu. With one, replace the package onnxruntime with "
        '"onnxruntime-gpu[cuda,cudnn]", which needs a driver for CUDA 13, or where nvidia-smi says '
        'CUDA 12, with "onnxruntime-gpu[cuda,cudnn]<1.27"; see docs/install.md'
    ),
    "coreml": "It needs macOS; on other systems, use the device cpu",
    "directml": (
        "On Windows, replace the package onnxruntime with onnxruntime-directml; on other systems, "
        "use the device cpu"
    ),
}


class DeviceError(IrisError):
    """An accelerator is missing, does not start, or fails to run a model."""

    @classmethod
    def from_reason(cls, device: str, reason: object) -> "DeviceError":
        """Create the error for `device`, with the first line of `reason` and installation help."""
        summary = str(reason).strip().partition("\n")[0]
        return cls(f"device={device} is not usable: {summary}. {_INSTALL_ADVICE[device]}")


def list_accelerators() -> list[str]:
    """List the accelerator devices that the installed ONNX Runtime has a provider for."""
    available_providers = onnxruntime.get_available_providers()
    return [device for device, (name, _) in _PROVIDERS.items() if name in available_providers]


def read_metadata(path: Path) -> dict[str, str]:
    """Read the metadata entries of the ONNX file at `path`, without optimizing its graph."""
    options = _create_options(threads=1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    return _open_cpu_session(path, path, options).get_modelmeta().custom_metadata_map


def open_session(graph: Path | bytes, path: Path, device: str, threads: int) -> Session:
    """Open a session that runs on `device` and never falls back to another.

    Args:
        graph: An ONNX file, or a serialized ONNX model.
        path: The file to name in error messages.
        device: One of DEVICES other than "auto".
        threads: The number of CPU threads of one run.

    Raises:
        DeviceError: The accelerator is missing or does not start.
        IrisError: `graph` is not a valid model.
    """
    if device == "cpu":
        return _open_cpu_session(graph, path, _create_options(threads))
    name, provider_options = _PROVIDERS[device]
    if device not in list_accelerators():
        raise DeviceError.from_reason(device, f"this ONNX Runtime has no {name}")
    options = _create_options(threads=1)
    if device == "cuda":
        onnxruntime.preload_dlls()
    if device == "directml":
        options.enable_mem_pattern = False  # required by this provider
    try:
        session = Session(graph, options, [(name, provider_options), _CPU_PROVIDER])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise DeviceError.from_reason(device, error) from None
    if name not in session.get_providers():
        raise DeviceError.from_reason(device, f"{name} did not start")
    session.disable_fallback()
    return session


def _create_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Each session has its own thread pool, which would otherwise spin while the next session runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    onnxruntime.disable_telemetry_events()
    return options


def _open_cpu_session(
    graph: Path | bytes, path: Path, options: onnxruntime.SessionOptions
) -> Session:
    try:
        return Session(graph, options, [_CPU_PROVIDER])
    except Exception as error:  # ONNX Runtime's errors share no base class
        reason = str(error).splitlines()[0]
        raise IrisError(
            f"{path}: not a usable ONNX model ({reason}); see `irisrcnn export`"
        ) from None
