"""The compact model's batched stages, and `predict_batch`."""

import re
from importlib.resources import files

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torchvision.ops import nms

from irisrcnn import IrisError
from irisrcnn.inference.proposals import NMS_THRESHOLD, crop_features, crop_pixels
from irisrcnn.inference.streaming import segment_images
from irisrcnn.modeling import load_model
from irisrcnn.modeling.checkpoints import create_model, restore_model
from irisrcnn.modeling.compact.graphs import _select_proposals
from irisrcnn.modeling.compact.layers import crop_windows
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.models import find_model
from irisrcnn.models.sessions import read_metadata
from irisrcnn.models.stages import STAGES_KEY, Stages
from irisrcnn.synthesis.rendering import render_eye
from tests.configs import small_config
from tests.helpers import compute_f1, make_portrait

# Some of the operators that the CUDA, DirectML and WebGPU providers all implement. Before adding
# one, look it up in ONNX Runtime's docs/OperatorKernels.md and js/web/docs/webgpu-operators.md.
CUDA_DIRECTML_WEBGPU_OPERATORS = {
    *("Add", "AveragePool", "Cast", "Clip", "Concat", "Conv", "DepthToSpace", "Div", "Gemm"),
    *("GlobalAveragePool", "HardSigmoid", "MatMul", "Mul", "Pow", "ReduceMean", "ReduceSum"),
    *(
        "Relu",
        "Reshape",
        "Resize",
        "Shape",
        "Sigmoid",
        "Slice",
        "Split",
        "Sqrt",
        "Sub",
        "Transpose",
    ),
}


@pytest.fixture(scope="module")
def model():
    return load_model("compact")


@pytest.mark.parametrize("name", ["detector", "heads"])
def test_a_stage_holds_only_operators_that_every_provider_has(name):
    path = find_model("compact")
    stages = Stages.from_json(read_metadata(path)[STAGES_KEY], path.read_bytes())
    stage = onnx.load_from_string(getattr(stages, name))
    onnx.checker.check_model(stage)
    table = files("onnxruntime") / "tools/mobile_helpers/coreml_supported_mlprogram_ops.md"
    coreml_operators = set(re.findall(r"ai\.onnx:(\w+)", table.read_text()))
    # A Constant node becomes an initializer when the model is loaded.
    operators = {node.op_type for node in stage.graph.node} - {"Constant"}
    assert "Conv" in operators
    assert operators <= CUDA_DIRECTML_WEBGPU_OPERATORS & coreml_operators
    assert {entry.type.tensor_type.elem_type for entry in stage.graph.input} == {
        onnx.TensorProto.FLOAT
    }


def test_the_stages_store_no_second_copy_of_the_weights():
    assert len(read_metadata(find_model("compact"))[STAGES_KEY]) < 300_000


@given(st.tuples(*[st.floats(-0.5, 1.5)] * 2, *[st.floats(0.01, 1.5)] * 2))
def test_numpy_crops_equal_those_of_pytorch(box):
    x, y, width, height = box
    window = np.array([x, y, x + width, y + height])
    source = np.random.default_rng(0).integers(0, 256, (3, 14, 18)).astype(np.uint8)
    expected = crop_windows(torch.tensor(source), torch.tensor(window[None]).float(), 8)[0].numpy()
    assert crop_features(source.astype(np.float32), window, 8) == pytest.approx(expected, abs=0.01)
    assert crop_pixels(source[0], window, 8) == pytest.approx(expected[0], abs=0.01)


@given(st.integers(0, 1000))
def test_static_nms_equals_that_of_torchvision(seed):
    corners = torch.rand(8, 2, generator=torch.Generator().manual_seed(seed))
    boxes, objectness = torch.cat([corners, corners + 0.6], dim=1), torch.linspace(0.9, 0.3, 8)
    kept = _select_proposals(boxes[None], objectness[None])[0].nonzero().flatten()
    assert kept.tolist() == nms(boxes, objectness, NMS_THRESHOLD).tolist()


def test_validation_in_pytorch_gives_the_masks_of_the_onnx_file(segmenter, eye):
    images = [eye.image, make_portrait(0.04, (640, 360))[0]]
    results = segment_images(TorchNetwork(*restore_model("compact")), images)
    for image, result in zip(images, results, strict=True):
        assert result.irises and compute_f1(result.mask, segmenter.segment(image).mask) > 99.8


def test_predict_batch_gives_the_onnx_outputs_with_gradients(model, segmenter, colour_eye):
    frames = np.stack([colour_eye.image, render_eye(14, colour=True).image])
    images = torch.tensor(frames).permute(0, 3, 1, 2).float().requires_grad_()
    outputs, info = model.predict_batch(images, max_irises=2), segmenter.network.info
    assert tuple(outputs) == info.interface.outputs and outputs["maps"].shape == (2, 2, 3, 64, 64)
    assert (outputs["scores"] > info.score_threshold).tolist() == [[True, False]] * 2
    inputs = info.build_inputs(frames[1], info.interface.first_zoom)
    expected = dict(zip(info.interface.outputs, segmenter.network.run(inputs), strict=True))
    # The ONNX inputs are rounded to 8 bits, and those of `predict_batch` are not.
    for name in ("windows", "scores", "ellipses", "confidences", "faces"):
        assert outputs[name][1, 0].detach().numpy() == pytest.approx(expected[name][0], abs=0.03)
    assert compute_f1(outputs["logits"][1, 0].detach().numpy(), expected["logits"][0]) > 98
    for name in ("logits", "maps", "ellipses"):
        (gradient,) = torch.autograd.grad(outputs[name][0, 0].sum(), images, retain_graph=True)
        assert gradient.isfinite().all() and gradient[0].any() and not gradient[1].any()


def test_predict_batch_has_static_shapes_and_reads_no_value(model):
    """Fake tensors have shapes and no values."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        outputs = model.predict_batch(torch.zeros(3, 1, 90, 160, dtype=torch.uint8))
    assert outputs["logits"].shape == (3, 8, 64, 64)


@pytest.mark.parametrize("kind", ["paper", "fcn"])
def test_the_other_models_have_predict_batch(kind, eyes, tmp_path):
    other_model = create_model(small_config(kind, eyes, tmp_path, {})).eval()
    images = (255 * torch.rand(2, 3, 48, 64)).requires_grad_()
    outputs = other_model.predict_batch(images, max_irises=3)
    assert outputs["windows"].shape == (2, 3, 4) and outputs["scores"].shape == (2, 3)
    outputs["logits"].sum().backward()
    assert images.grad.any()


def test_predict_batch_refuses_channels_last(model):
    with pytest.raises(IrisError, match=r"N x 1 or 3 x H x W, not \(1, 48, 64, 3\)"):
        model.predict_batch(torch.zeros(1, 48, 64, 3))
