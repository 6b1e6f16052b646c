"""The forward and backward pass of a training step, run directly or as a CUDA graph."""

from collections.abc import Callable

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from irisrcnn.modeling.precision import mixed_precision
from irisrcnn.training.loading import Batch

GradientFunction = Callable[[Batch], dict[str, Tensor]]
# cuDNN and the CUDA allocator need this many eager steps before a CUDA graph is captured.
_WARMUP_STEPS = 3


def build_gradient_function(model: nn.Module, cfg: CfgNode) -> GradientFunction:
    """A function that sets `model`'s gradients for a batch, and returns the losses by name.

    Build it again whenever the set of frozen parameters changes. The losses are on the model's
    device, and the next call may overwrite them.
    """
    is_distributed = comm.get_world_size() > 1
    module = DistributedDataParallel(model) if is_distributed else model
    clipping = cfg.SOLVER.CLIP_GRADIENTS

    def compute_gradients(batch: Batch) -> dict[str, Tensor]:
        model.zero_grad()
        with mixed_precision(model, cfg.SOLVER.AMP.ENABLED):
            losses = module(batch)
        torch.stack(list(losses.values())).sum().backward()
        if clipping.ENABLED:
            parameters = model.parameters()
            nn.utils.clip_grad_norm_(
                parameters, clipping.CLIP_VALUE, clipping.NORM_TYPE, foreach=True
            )
        return {name: loss.detach() for name, loss in losses.items()}

    if next(model.parameters()).is_cuda and not is_distributed:
        return _CudaGraphFunction(compute_gradients)
    return compute_gradients


class _CudaGraphFunction:
    """Replays `function` as one CUDA graph. The small networks' thousands of kernels take longer
    to launch one by one than to run. A list of variable-size samples cannot be captured."""

    def __init__(self, function: GradientFunction):
        self._function, self._call_count = function, 0
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        if isinstance(batch, list):
            return self._function(batch)
        self._call_count += 1
        if self._call_count <= _WARMUP_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                losses = self._function(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return losses
        if self._call_count == _WARMUP_STEPS + 1:
            self._inputs = batch._make(tensor.clone() for tensor in batch)
            # The loader's thread keeps pinning memory during the capture.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._losses = self._function(self._inputs)
        for graph_input, tensor in zip(self._inputs, batch, strict=True):
            graph_input.copy_(tensor)
        self._graph.replay()
        return self._losses
