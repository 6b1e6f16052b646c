"""The compact model's second stage: a class logit and mask logit maps per proposal."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.modeling.compact.layers import Encoder, build_conv_block, upsample_features

# The channel counts of the decoder's features at stride 16 and at stride 4.
DEEP, SHALLOW = 64, 24


class Decoded(NamedTuple):
    """The outputs for N crops of S x S pixels.

    Attributes:
        classes: N logits that the crop shows an iris.
        maps: N x M x S/2 x S/2 logits: the iris mask if M is 1, or the three maps of `shapes.py`.
        summary: N x DEEP features of the whole crop.
        shallow: N x SHALLOW x S/4 x S/4 features.
    """

    classes: Tensor
    maps: Tensor
    summary: Tensor
    shallow: Tensor


class ZoomHeads(nn.Module):
    """The ROI heads: a U-Net on an image crop of the proposal, fused with its pooled features.

    Because the heads have their own crop, the detector can run on a thumbnail, and every iris has
    the same size in the mask head. A number in a layer's name is the stride of its input.

    Args:
        encoder: The name of a timm network.
        pooled_channels: The channel count of the detector's pooled features; 0 without them.
        maps: The number of output maps.
        dilations: One dilation rate per residual block at stride 16.
    """

    def __init__(self, encoder: str, pooled_channels: int, maps: int = 1, dilations: tuple = ()):
        super().__init__()
        self.encoder = Encoder(encoder)
        stride2, stride4, stride8, stride16 = self.encoder.channels
        self.fuse = nn.Sequential(
            build_conv_block(stride16 + pooled_channels, DEEP, 1), build_conv_block(DEEP, DEEP)
        )
        self.summary = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(DEEP, DEEP, 1), nn.ReLU())
        self.classifier = nn.Conv2d(DEEP, 1, 1)
        self.context = build_conv_block(DEEP, 48)
        self.skip8, self.decode8 = nn.Conv2d(stride8, 48, 1), build_conv_block(48, 48)
        self.narrow8 = build_conv_block(48, SHALLOW)
        self.skip4, self.decode4 = (
            nn.Conv2d(stride4, SHALLOW, 1),
            build_conv_block(SHALLOW, SHALLOW),
        )
        self.coarse = nn.Conv2d(SHALLOW, 4 * maps, 3, padding=1)
        self.narrow4 = nn.Conv2d(SHALLOW, 8, 1)
        self.skip2, self.fine = nn.Conv2d(stride2, 8, 1), nn.Conv2d(8, maps, 3, padding=1)
        # The dilated blocks. Released checkpoints store their tensors under this name.
        self.reach = nn.Sequential(*map(_Dilated, dilations))

    def forward(self, crops: Tensor, pooled: Tensor | None) -> Decoded:
        """N x 1 x S x S grey `crops`, with the detector's N x C x S/16 x S/16 `pooled` features."""
        return self.decode(self.encoder(crops), pooled)

    def decode(self, features: list[Tensor], pooled: Tensor | None) -> Decoded:
        """`forward` from the encoder's features at strides 2, 4, 8 and 16."""
        stride2, stride4, stride8, stride16 = features
        deep = stride16 if pooled is None else torch.cat([stride16, pooled], dim=1)
        deep = self.reach(self.fuse(deep))
        summary = self.summary(deep)
        x = self.decode8(upsample_features(self.context(deep + summary)) + self.skip8(stride8))
        x = self.decode4(upsample_features(self.narrow8(x)) + self.skip4(stride4))
        detail = self.fine(F.relu(upsample_features(self.narrow4(x)) + self.skip2(stride2)))
        maps = F.pixel_shuffle(self.coarse(x), 2).float() + detail.float()
        return Decoded(self.classifier(summary).flatten().float(), maps, summary.flatten(1), x)


class _Dilated(nn.Module):
    """A residual block that widens the receptive field, to extrapolate occluded outlines."""

    def __init__(self, dilation: int):
        super().__init__()
        self.wide = build_conv_block(DEEP, DEEP, dilation=dilation)
        self.back = nn.Conv2d(DEEP, DEEP, 1)
        # Zero initialization makes the block an identity, so weights that were trained without it
        # give the same outputs.
        nn.init.zeros_(self.back.weight)
        nn.init.zeros_(self.back.bias)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.back(self.wide(features))
