"""A PyTorch model as a `Network`, and its export to ONNX, which is checked against PyTorch."""

import base64
import copy
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import replace_atomically
from irisrcnn.inference.batching import run_tasks
from irisrcnn.inference.network import ACCELERATOR_BATCH_SIZE, OnnxNetwork, Stage
from irisrcnn.inference.proposals import compute_outputs
from irisrcnn.modeling.onnx_graphs import make_portable, serialize_stages
from irisrcnn.modeling.precision import mixed_precision
from irisrcnn.models import stages
from irisrcnn.models.info import METADATA_KEY, OPENING_KEY, ModelInfo
from irisrcnn.synthesis.rendering import render_eye

# By output name, the absolute tolerance when comparing ONNX Runtime with PyTorch.
_TOLERANCES = {"windows": 0.002, "ellipses": 0.002, "logits": 0.05, "maps": 0.05}
_DEFAULT_TOLERANCE = 0.01


class TorchNetwork(nn.Module):
    """A PyTorch `model` as a `Network`, so that validation runs the code that users run.

    Args:
        model: It is put in evaluation mode. One with `build_stages` runs in batches.
        info: The model's metadata.
        use_amp: Compute in bfloat16 where the hardware supports it.
    """

    def __init__(self, model: nn.Module, info: ModelInfo, use_amp: bool = False):
        super().__init__()
        self.model, self.info, self.use_amp = model, info, use_amp
        self.device = str(next(model.parameters()).device)
        self.crop_size, self.batch_size, self.worker_count, self.threads = 0, 1, 1, 1
        if hasattr(model, "build_stages"):
            self.detector, self.heads = model.build_stages()
            self.crop_size, self.batch_size = model.crop_size, ACCELERATOR_BATCH_SIZE
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Run `model.infer` on one image. This is traced as the main graph of the ONNX file."""
        return self.model.infer(*inputs)

    def run(self, inputs: dict[str, np.ndarray], stage: Stage = "frame") -> list[np.ndarray]:
        """See `Network.run`."""
        return self._call_with_arrays(self, inputs)

    def run_batch(self, inputs: dict[str, np.ndarray], stage: Stage) -> list[np.ndarray]:
        """See `Network.run_batch`."""
        return self._call_with_arrays(self.heads if stage == "heads" else self.detector, inputs)

    def run_opening(self, eye: np.ndarray) -> np.ndarray:
        """See `Network.run_opening`."""
        return self._call_with_arrays(lambda eye: [self.model.opening(eye)], {"eye": eye})[0]

    def _call_with_arrays(
        self, function: Callable[..., Sequence[Tensor]], inputs: dict[str, np.ndarray]
    ) -> list[np.ndarray]:
        tensors = [torch.tensor(array, device=self.device) for array in inputs.values()]
        with torch.no_grad(), mixed_precision(self, self.use_amp):
            outputs = function(*tensors)
        return [output.float().contiguous().cpu().numpy() for output in outputs]


def export_onnx(model: nn.Module, info: ModelInfo, path: Path) -> None:
    """Write `model`, which `info` describes, to the ONNX file `path`; see docs/onnx.md.

    Raises:
        IrisError: ONNX Runtime disagrees with PyTorch on a frame with 0, 1 or 2 irises. Nothing is
            written then.
    """
    network = TorchNetwork(copy.deepcopy(model).cpu(), info)
    example = info.build_inputs(render_eye(0).image)
    axes = {name: {0: f"{name}_height", 1: f"{name}_width"} for name in example}
    axes |= {name: {0: "irises"} for name in info.interface.outputs}
    if info.interface.sizing == "exact":
        axes = {}
    main = onnx.load_from_string(trace_module(network, example, info.interface.outputs, axes))
    metadata = {METADATA_KEY: info.to_json()}
    if info.gives_labels:
        opening = trace_module(network.model.opening, {"eye": _render_crop(info)}, ("logits",), {})
        metadata[OPENING_KEY] = base64.b64encode(opening).decode()
    if network.crop_size:
        detector, heads = _trace_stages(network, example["image"])
        metadata[stages.STAGES_KEY] = serialize_stages(main, detector, heads, network.crop_size)
    onnx.helper.set_model_props(main, metadata)
    with replace_atomically(path) as partial_path:
        onnx.save(main, partial_path, format="protobuf")
        exported = OnnxNetwork(partial_path, "cpu", torch.get_num_threads())
        mismatch = next(_find_mismatches(network, exported), None)
        if mismatch is not None:
            raise IrisError(f"{path}: not written, as ONNX and torch disagree on {mismatch}")


def trace_module(
    module: nn.Module, example: dict[str, np.ndarray], outputs: Sequence[str], axes: dict
) -> bytes:
    """Trace `module` to a serialized ONNX model.

    Args:
        module: The module to trace.
        example: Its inputs by name, in order.
        outputs: The names of its outputs.
        axes: The dynamic axes, as `torch.onnx.export` takes them.
    """
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            tuple(torch.tensor(array) for array in example.values()),
            file,
            input_names=list(example),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()


def _trace_stages(network: TorchNetwork, thumbnail: np.ndarray) -> list[onnx.ModelProto]:
    inputs = {"intensities": stages.compute_intensities(thumbnail[None])}
    axes = {"intensities": {0: "images", 2: "height", 3: "width"}}
    axes |= {name: {0: "images", 2: "rows", 3: "columns"} for name in stages.DETECTOR_OUTPUTS}
    detector = trace_module(network.detector, inputs, stages.DETECTOR_OUTPUTS, axes)

    channel_count = network.run_batch(inputs, "frame")[0].shape[1]
    crop_size, context_size = network.crop_size, network.crop_size // stages.CONTEXT_STRIDE
    inputs = {
        "intensities": np.ones((2, 2, crop_size, crop_size), np.float32),
        "context": np.ones((2, channel_count, context_size, context_size), np.float32),
    }
    output_names = stages.HEADS_OUTPUTS[: len(network.run_batch(inputs, "heads"))]
    axes = {name: {0: "crops"} for name in (*inputs, *output_names)}
    heads = trace_module(network.heads, inputs, output_names, axes)

    models = [onnx.load_from_string(content) for content in (detector, heads)]
    for model in models:
        make_portable(model)
    return models


def _render_crop(info: ModelInfo) -> np.ndarray:
    return render_eye(0, (info.interface.opening_size,) * 2).image


def _find_mismatches(network: TorchNetwork, exported: OnnxNetwork) -> Iterator[str]:
    """Yield a description of each test input on which the two networks disagree."""
    info = network.info
    frames = {
        "a closed eye": render_eye(1, (200, 260), closed=True).image,
        "one eye": render_eye(2, (300, 220), colour=True).image,
        "two eyes": np.hstack([render_eye(seed, (240, 180)).image for seed in (3, 4)]),
    }
    for name, frame in frames.items():
        inputs = info.build_inputs(frame)
        expected, actual = network.run(inputs), exported.run(inputs)
        # Output 1 is `scores`.
        is_best_equal = abs(expected[1].max() - actual[1].max()) <= _DEFAULT_TOLERANCE
        if not (
            is_best_equal
            and _includes_irises(actual, expected, info)
            and _includes_irises(expected, actual, info)
        ):
            yield name
        if network.crop_size:
            # The stages have no limit of detections, so they may give more.
            (staged,) = run_tasks(exported, [compute_outputs(exported, inputs["detail"])])
            if not _includes_irises(staged, expected, info):
                yield f"{name}, in the batched stages"
    if info.gives_labels:
        eye = _render_crop(info)
        expected_logits, logits = network.run_opening(eye), exported.run_opening(eye)
        if not np.allclose(logits, expected_logits, rtol=0.01, atol=_TOLERANCES["logits"]):
            yield "an eye opening"


def _includes_irises(
    outputs: list[np.ndarray], expected: list[np.ndarray], info: ModelInfo
) -> bool:
    """Whether `outputs` has each detection of `expected` that would be reported.

    The others are ignored, because rounding may order their nearly equal scores differently.
    """
    for index in np.flatnonzero(expected[1] > info.score_threshold + _DEFAULT_TOLERANCE):
        if not outputs:
            return False
        # Output 0 is `windows`. A detection is matched to the one with the nearest window.
        match = np.abs(outputs[0] - expected[0][index]).max(axis=1).argmin()
        for name, values, expected_values in zip(
            info.interface.outputs, outputs, expected, strict=True
        ):
            tolerance = _TOLERANCES.get(name, _DEFAULT_TOLERANCE)
            if not np.allclose(values[match], expected_values[index], rtol=0.01, atol=tolerance):
                return False
    return True
