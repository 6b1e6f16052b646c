"""The learned iris encoder, and a differentiable form of the comparison of codes.

The input is a texture: the iris in polar coordinates, with radius along the rows and angle along
the columns. Its two channels are local contrast and validity. A ring is one row of the output. See
`encoding.comparison` for codes, sectors, shifts, evidence and redundancy.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import replace_atomically
from irisrcnn.encoding import comparison
from irisrcnn.encoding.encoders import (
    FRAGILE_FRACTION,
    METADATA_KEY,
    Encoder,
    EncoderInfo,
    LearnedEncoder,
)
from irisrcnn.encoding.normalization import SHAPE
from irisrcnn.modeling.export import trace_module

_CHANNEL_COUNT, _FILTER_COUNT, _RING_COUNT = 32, 8, 8
# The radius of the receptive field in texture columns, rounded up.
_PADDING = 16


def _build_block(
    in_channels: int,
    out_channels: int,
    kernel: tuple[int, int] = (3, 3),
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
) -> nn.Module:
    layer = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class EncoderNetwork(nn.Module):
    """Five convolutions that are equivariant to the rotation of the eye.

    The receptive field spans a tenth of the circumference, too little to memorize whole irises.
    """

    def __init__(self) -> None:
        super().__init__()
        radial_position = torch.linspace(-1, 1, SHAPE[0])[:, None]
        self.register_buffer("radial_position", radial_position, persistent=False)
        self.stem = nn.Sequential(
            _build_block(3, 16, kernel=(4, 6), stride=(2, 2), padding=(1, 2)),
            _build_block(16, _CHANNEL_COUNT, kernel=(4, 3), stride=(2, 1)),
        )
        self.dense = _build_block(_CHANNEL_COUNT, _CHANNEL_COUNT)
        self.dilated = _build_block(_CHANNEL_COUNT, _CHANNEL_COUNT, padding=(1, 2), dilation=(1, 2))
        self.head = nn.Conv2d(_CHANNEL_COUNT, _FILTER_COUNT, 3, padding=1, bias=False)

    def forward(self, texture: Tensor) -> Tensor:
        """Map N x 2 x 32 x 256 textures to responses, N x 8 filters x 8 rings x 128 columns."""
        x = torch.cat([texture, texture[:, 1:] * self.radial_position], dim=1)
        # Circular padding, because the angle is periodic.
        x = torch.cat([x[..., -_PADDING:], x, x[..., :_PADDING]], dim=3)
        x = self.stem(x.contiguous(memory_format=torch.channels_last) if self.training else x)
        x = x + self.dense(x)
        x = x + self.dilated(x)
        return self.head(x)[..., _PADDING // 2 : -_PADDING // 2]


def compute_soft_bits(responses: Tensor, validity: Tensor) -> Tensor:
    """Binarize as `Encoder.compute_words` does, but with smooth steps between -1, 0 and 1.

    Args:
        responses: The network's output.
        validity: N x 1 x 32 x 256, the second channel of its input.

    Returns:
        N x 128 columns x 64 bits. A bit is near 0 if it is invalid, or fragile: its normalized
        response is smaller in magnitude than FRAGILE_FRACTION.
    """
    coverage = F.adaptive_avg_pool2d(validity, (_RING_COUNT, comparison.COLUMN_COUNT))
    visible = (coverage > 0.5).float()
    ring_counts = visible.sum(dim=3, keepdim=True)
    ring_means = (responses * visible).sum(dim=3, keepdim=True) / ring_counts.clamp(min=1)
    x = (responses - ring_means) * visible
    value_count = _FILTER_COUNT * ring_counts.sum(2, keepdim=True).clamp(min=1)
    x = x * torch.rsqrt(x.square().sum((1, 2, 3), keepdim=True) / value_count + 1e-8)
    bits = ((3 * (x - FRAGILE_FRACTION)).tanh() + (3 * (x + FRAGILE_FRACTION)).tanh()) / 2
    return bits.permute(0, 3, 2, 1).flatten(2)


def compute_soft_evidence(first: Tensor, second: Tensor) -> Tensor:
    """Return N x M evidence between N and M results of `compute_soft_bits`.

    It approximates `comparison.compute_evidence` for small correlations.
    """
    sector_count, max_shift = comparison.SECTOR_COUNT, int(comparison.SHIFTS.max())
    width = comparison.COLUMN_COUNT // sector_count
    first_columns = first.reshape(len(first), sector_count, -1).transpose(0, 1)
    wrapped = torch.cat([second[:, -max_shift:], second, second[:, :max_shift]], dim=1)
    # Each column of a sector is multiplied with all columns within `max_shift` of the sector.
    windows = wrapped.unfold(1, width + 2 * max_shift, width).permute(1, 2, 0, 3).flatten(2)
    products = first_columns.reshape(sector_count, -1, 64) @ windows
    products = products.view(sector_count, len(first), width, len(second), -1)
    # A shift is a diagonal of those products.
    diagonals = [
        column_products[..., column : column + 2 * max_shift + 1]
        for column, column_products in enumerate(products.unbind(2))
    ]
    paths, *sector_scores = sum(diagonals[1:], diagonals[0]).float().unbind()
    # Viterbi's algorithm: the shift may change by one column between sectors, at a cost.
    for scores in sector_scores:
        changed = F.max_pool1d(paths, 3, 1, 1) - comparison.SHIFT_CHANGE_COST
        paths = torch.maximum(paths, changed) + scores
    bit_counts = first.square().flatten(1) @ second.square().flatten(1).T
    redundancy = torch.outer(_compute_soft_redundancy(first), _compute_soft_redundancy(second))
    variance = comparison.REFERENCE_BIT_COUNT * redundancy * (bit_counts.float() + 50)
    return paths.amax(dim=2) * torch.rsqrt(variance)


def _compute_soft_redundancy(bits: Tensor) -> Tensor:
    """The differentiable form of `comparison.compute_redundancy`: one value per code."""
    bit_counts = bits.square().sum(dim=(1, 2)) + 1

    def square_autocorrelation(first: Tensor, second: Tensor) -> Tensor:
        return ((first * second).sum(dim=(1, 2)) / bit_counts) ** 2

    angular = sum(square_autocorrelation(bits, bits.roll(lag, 1)) for lag in comparison.COLUMN_LAGS)
    offsets = [_FILTER_COUNT * lag for lag in comparison.RING_LAGS]
    radial = sum(square_autocorrelation(bits[..., step:], bits[..., :-step]) for step in offsets)
    return (1 + 2 * angular) * (1 + 2 * radial)


class TorchEncoder(Encoder):
    """An `EncoderNetwork` on the CPU as an encoder without `info`, to calibrate before export."""

    def __init__(self, network: EncoderNetwork):
        self.network = network.eval()

    def compute_responses(self, texture: np.ndarray) -> np.ndarray:
        """See `Encoder.compute_responses`."""
        with torch.no_grad():
            return self.network(torch.tensor(texture[None]))[0].numpy()


def export_encoder(network: EncoderNetwork, info: EncoderInfo, path: Path) -> None:
    """Write a `network` on the CPU as ONNX, with `info` under a name derived from its weights.

    Raises:
        IrisError: ONNX Runtime and torch disagree. Nothing is written.
    """
    example = np.random.default_rng(0).random((2, *SHAPE), np.float32)
    graph = trace_module(network.eval(), {"texture": example[None]}, ("responses",), {})
    scale = replace(info.scale, encoder=f"learned-{hashlib.sha256(graph).hexdigest()[:12]}")
    with replace_atomically(path) as partial:
        partial.write_bytes(attach_encoder_info(graph, replace(info, scale=scale)))
        expected = TorchEncoder(network).compute_responses(example)
        actual = LearnedEncoder(partial).compute_responses(example)
        if not np.allclose(actual, expected, rtol=0.01, atol=0.01):
            raise IrisError(f"{path}: not written, as ONNX and torch disagree")


def attach_encoder_info(graph: bytes, info: EncoderInfo) -> bytes:
    """Return the serialized ONNX model `graph` with `info` as its metadata."""
    model = onnx.load_from_string(graph)
    onnx.helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    return model.SerializeToString()
