"""An exponential moving average of a model's weights."""

import copy

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage(nn.Module):
    """Keeps the average in `module`, a copy of `model`, with a `decay` in 0..1.

    The state dict has the format of torch's AveragedModel. That class is not used, because its
    update reads a device tensor, which synchronizes with the host.
    """

    def __init__(self, model: nn.Module, decay: float):
        super().__init__()
        self.module, self.decay = copy.deepcopy(model), decay
        self.register_buffer("n_averaged", torch.tensor(0))
        self._averages, self._weights = _list_float_tensors(self.module), _list_float_tensors(model)

    def update_weights(self) -> None:
        """Add the model's current parameters and batch statistics to the average."""
        count = int(self.n_averaged)
        # A lower decay at first, so that the initial weights do not persist.
        decay = min(self.decay, 1 - 9 / (10 + count)) if count else 0.0
        get_ema_multi_avg_fn(decay)(self._averages, self._weights, count)
        self.n_averaged += 1


def _list_float_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
