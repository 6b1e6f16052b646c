"""A trained model as an ordinary PyTorch module."""

from pathlib import Path

from torch import nn

from irisrcnn.modeling.checkpoints import restore_model


def load_model(source: str | Path = "compact", device: str = "cpu") -> nn.Module:
    """Load a model in evaluation mode. Its `predict_batch` is batched and differentiable.

    Args:
        source: "compact" for the bundled weights, a training run's directory, or a .pth file.
        device: "cpu", "cuda", "cuda:N" or "auto". The module's `to` moves it to any other.
    """
    return restore_model(source, device)[0]
