"""Building blocks of the compact model."""

import re

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.core.errors import IrisError

# Maps the encoder tensor names of release 0.1.0 to those of the wrapped timm network.
_RENAMED = {
    "stem.0": "net.model.conv_stem",
    "stem.1": "net.model.bn1",
    "blocks": "net.model.blocks",
}
_OLD_NAME = re.compile(r"(?<=encoder\.)(stem\.[01]|blocks)")


def rename_old_tensors(tensors: dict[str, Tensor]) -> None:
    """Give the encoder tensors of a release 0.1.0 state dict their current names, in place."""
    for name in filter(_OLD_NAME.search, list(tensors)):
        tensors[_OLD_NAME.sub(lambda old: _RENAMED[old[0]], name)] = tensors.pop(name)


def build_conv_block(
    inputs: int, outputs: int, kernel: int = 3, dilation: int = 1
) -> nn.Sequential:
    """A convolution from `inputs` to `outputs` channels, batch norm and ReLU; it keeps the size."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def upsample_features(features: Tensor) -> Tensor:
    """Double the height and width of N x C x H x W `features` by repetition."""
    return F.interpolate(features, scale_factor=2.0, mode="nearest")


class _Float32Conv(nn.Conv2d):
    """A convolution that ignores autocast on a CPU, and runs in float32.

    On a CPU, a depthwise convolution's gradient takes ten times as long in bfloat16.
    """

    def forward(self, features: Tensor) -> Tensor:
        if features.is_cuda:
            return super().forward(features)
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float())


class Encoder(nn.Module):
    """A network from timm down to stride 16, on grey levels 0..255. Returns strides 2 to 16."""

    def __init__(self, name: str, pretrained: bool = False):
        super().__init__()
        try:
            # feature_cls="getter" removes the layers after stride 16, which the default would run.
            self.net = timm.create_model(
                name,
                pretrained,
                in_chans=2,
                features_only=True,
                feature_cls="getter",
                out_indices=(0, 1, 2, 3),
            )
        except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError) as error:
            raise IrisError(f"timm cannot make an encoder of {name} ({error})") from None
        if self.net.feature_info.reduction() != [2, 4, 8, 16]:
            raise IrisError(f"the encoder {name} lacks one of the strides 2, 4, 8 and 16")
        self.channels = self.net.feature_info.channels()
        for layer in self.net.modules():
            if type(layer) is nn.Conv2d and layer.groups > 1:
                layer.__class__ = _Float32Conv

    def _load_from_state_dict(self, tensors: dict[str, Tensor], *others: object) -> None:
        # detectron2's checkpointer would only warn about the tensor names of release 0.1.0, and
        # leave the encoder's weights random.
        rename_old_tensors(tensors)
        super()._load_from_state_dict(tensors, *others)

    def forward(self, grey: Tensor) -> list[Tensor]:
        """N x 1 x H x W grey levels to the features at strides 2, 4, 8 and 16."""
        return self.net(standardize_grey(grey))


def standardize_grey(grey: Tensor) -> Tensor:
    """N x 1 x H x W levels in 0..255 to two channels, linear and logarithmic, of unit variance."""
    # The logarithm expands dark irises and shadows. Standardizing removes the exposure.
    intensities = torch.cat([grey / 64, torch.log(grey + 6)], dim=1)
    intensities = intensities - intensities.mean(dim=(2, 3), keepdim=True)
    variance = (intensities * intensities).mean(dim=(2, 3), keepdim=True)
    intensities = intensities * torch.rsqrt(variance + 1e-3)
    if torch.jit.is_tracing():
        return intensities
    return intensities.contiguous(memory_format=torch.channels_last)


def crop_windows(source: Tensor, windows: Tensor, size: int) -> Tensor:
    """Return bilinear N x C x size x size crops of a C x H x W `source` of any dtype.

    `windows` are N x 4, as x0, y0, x1, y1 in fractions of the frame.

    This is ROIAlign with one sample per bin. Gathering rows, then columns, reads only the required
    pixels, and in ONNX Runtime takes a third of the time of RoiAlign or GridSample.
    """
    channels, height, width = int(source.shape[0]), source.shape[1], source.shape[2]
    frame = torch.stack([torch.as_tensor(width), torch.as_tensor(height)]).to(windows)[:, None]
    steps = (torch.arange(size, device=windows.device) + 0.5) / size
    positions = windows[:, :2, None] * (1 - steps) + windows[:, 2:, None] * steps
    positions = torch.minimum((positions * frame - 0.5).clamp(min=0), frame - 1)
    before = positions.floor()
    columns, rows = torch.cat([before, positions.ceil()], dim=2).long().unbind(dim=1)
    dx, dy = (positions - before).unbind(dim=1)
    lines = source.index_select(1, rows.flatten()).reshape(channels, -1, 2 * size, width)
    corners = lines.gather(3, columns[None, :, None].expand(channels, -1, 2 * size, -1)).float()
    upper, lower = corners.split(size, dim=2)
    left, right = (upper + (lower - upper) * dy[:, :, None]).split(size, dim=3)
    return (left + (right - left) * dx[:, None]).transpose(0, 1)
