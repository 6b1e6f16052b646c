"""ResNet weights in detectron2's names, from the ResNet-50 inside DETR."""

import re

import torch
from torch import Tensor

_DETR_PREFIX, _TRUNK_PREFIX = "model.backbone.conv_encoder.model.", "backbone.bottom_up."
_RENAMES = (
    (r"^(conv1|bn1)", r"stem.\1"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
    *((f"^layer{number}", f"res{number + 1}") for number in range(1, 5)),
)
# The number of bottleneck blocks in res4 of ResNet-50 and of ResNet-101.
_RES4_BLOCKS_50, _RES4_BLOCKS_101 = 6, 23


def convert_to_resnet50(detr: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the ResNet-50 of a Hugging Face DETR state dict, under PaperRCNN's names."""
    weights = {}
    for key, value in detr.items():
        if key.startswith(_DETR_PREFIX) and not key.endswith("num_batches_tracked"):
            name = key.removeprefix(_DETR_PREFIX)
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            weights[_TRUNK_PREFIX + name] = value
    return weights


def convert_to_resnet101(detr: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return DETR's ResNet-50 padded to ResNet-101, under PaperRCNN's names.

    The 17 extra blocks of res4 are copies whose last convolution is zero. They start as identities,
    so the features equal those of ResNet-50, and they remain trainable.
    """
    weights = convert_to_resnet50(detr)
    last_block = f"{_TRUNK_PREFIX}res4.{_RES4_BLOCKS_50 - 1}."
    template = {
        name.removeprefix(last_block): value
        for name, value in weights.items()
        if name.startswith(last_block)
    }
    for suffix in ("weight", "norm.bias", "norm.running_mean"):
        template[f"conv3.{suffix}"] = torch.zeros_like(template[f"conv3.{suffix}"])
    for suffix in ("norm.weight", "norm.running_var"):
        template[f"conv3.{suffix}"] = torch.ones_like(template[f"conv3.{suffix}"])
    for block in range(_RES4_BLOCKS_50, _RES4_BLOCKS_101):
        prefix = f"{_TRUNK_PREFIX}res4.{block}."
        weights |= {prefix + name: value.clone() for name, value in template.items()}
    return weights
