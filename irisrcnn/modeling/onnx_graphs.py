"""Editing the traced ONNX graphs of the batched stages: portable operators, and shared weights."""

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from irisrcnn.models.stages import Stages

# CoreML has no Log operator, so it is approximated with Pow. With k = _LOG_ROOT_DEGREE,
# log(x) is k/2 * (x**(1/k) - x**(-1/k)) with an error of log(x)**3 / (6 * k**2). In float32, this k
# keeps the error under 0.001 for x from 1e-8 to 1e8.
_LOG_ROOT_DEGREE = 1024


def make_portable(model: ModelProto) -> None:
    """Rewrite a traced stage in place, so that CUDA, CoreML, DirectML and WebGPU can all run it."""
    _bypass_intensity_computation(model.graph)
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Log":
            nodes += _approximate_log(model.graph, node.input[0], node.output[0])
        elif node.op_type == "Flatten":
            # Every Flatten here has axis 1, so it equals a Reshape to (batch size, -1).
            shape = _add_constant(model.graph, f"{node.output[0]}/shape", np.array([0, -1]))
            nodes.append(helper.make_node("Reshape", [node.input[0], shape], node.output))
        else:
            nodes.append(node)
    _keep_used_nodes(model.graph, nodes)


def _bypass_intensity_computation(graph: GraphProto) -> None:
    """Connect the input `intensities` to where the encoder has concatenated its two channels."""
    log_output = next(node.output[0] for node in graph.node if node.op_type == "Log")
    concatenated = next(node.output[0] for node in graph.node if log_output in node.input)
    _rename_inputs(graph, {concatenated: "intensities"})


def _approximate_log(graph: GraphProto, source: str, result: str) -> list[onnx.NodeProto]:
    values = {"up": 1 / _LOG_ROOT_DEGREE, "down": -1 / _LOG_ROOT_DEGREE, "k": _LOG_ROOT_DEGREE / 2}
    up, down, factor = (
        _add_constant(graph, f"{result}/{name}", np.array(value, np.float32))
        for name, value in values.items()
    )
    root, inverse_root, difference = (f"{result}/{name}" for name in ("root", "inverse", "sub"))
    return [
        helper.make_node("Pow", [source, up], [root]),
        helper.make_node("Pow", [source, down], [inverse_root]),
        helper.make_node("Sub", [root, inverse_root], [difference]),
        helper.make_node("Mul", [difference, factor], [result]),
    ]


def _add_constant(graph: GraphProto, name: str, value: np.ndarray) -> str:
    graph.initializer.append(numpy_helper.from_array(value, name))
    return name


def _rename_inputs(graph: GraphProto, new_names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]


def _keep_used_nodes(graph: GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Replace the nodes of `graph` by those of `nodes` that its outputs depend on."""
    used_names = {output.name for output in graph.output}
    used_nodes = []
    for node in reversed(nodes):
        if used_names.intersection(node.output):
            used_names.update(node.input)
            used_nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(reversed(used_nodes))


def serialize_stages(
    main: ModelProto, detector: ModelProto, heads: ModelProto, crop_size: int
) -> str:
    """Serialize the stages as a metadata entry of `main`, without the weights shared with `main`.

    This renames the initializers of all three models. Apart from its metadata, `main` must not
    change afterwards, because the entry holds byte offsets into it.
    """
    names = {tensor.name: f"weights/{index}" for index, tensor in enumerate(main.graph.initializer)}
    _rename_inputs(main.graph, names)
    for tensor in main.graph.initializer:
        tensor.name = names[tensor.name]
    content = main.SerializeToString()
    weights_graph = GraphProto(initializer=main.graph.initializer)
    weights = weights_graph.SerializeToString()
    start = content.index(weights)
    # The protobuf tag and length of a second `graph` field. The loader appends `weights` as its
    # content, and protobuf merges both fields into one graph.
    header = ModelProto(graph=weights_graph).SerializeToString().removesuffix(weights)
    shared_names = {_get_content(tensor): tensor.name for tensor in main.graph.initializer}
    for stage in (detector, heads):
        _remove_shared_weights(stage.graph, shared_names)
    stages = Stages(
        detector.SerializeToString() + header, heads.SerializeToString() + header, crop_size
    )
    return stages.to_json(content, slice(start, start + len(weights)))


def _remove_shared_weights(graph: GraphProto, shared_names: dict[tuple, str]) -> None:
    new_names, unshared = {}, []
    for tensor in graph.initializer:
        if _get_content(tensor) in shared_names:
            new_names[tensor.name] = shared_names[_get_content(tensor)]
        else:
            unshared.append(tensor)
    _rename_inputs(graph, new_names)
    graph.ClearField("initializer")
    graph.initializer.extend(unshared)


def _get_content(tensor: TensorProto) -> tuple:
    return tensor.data_type, tuple(tensor.dims), tensor.raw_data
