"""The teacher: the compact model with ROI heads on DINOv2-small. It labels eyes for the student."""

import timm
import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.modeling import CompactRCNN
from irisrcnn.modeling.compact.heads import DEEP, SHALLOW, Decoded
from irisrcnn.modeling.compact.layers import build_conv_block, standardize_grey
from irisrcnn.modeling.compact.shapes import MAPS

_TRANSFORMER = "vit_small_patch14_dinov2.lvd142m"
_TRANSFORMER_SIDE, _TAPPED_BLOCKS = 224, (3, 7, 11)
# The last block learns at this fraction of SOLVER.BASE_LR, and each earlier one more slowly.
_TRANSFORMER_LR_FACTOR, _LAYER_LR_DECAY = 0.05, 0.85


class TransformerHeads(nn.Module):
    """Replaces `ZoomHeads` for 128 x 128 crops. Convolutions add the fine detail."""

    def __init__(self) -> None:
        super().__init__()
        self.transformer = timm.create_model(_TRANSFORMER, True, img_size=_TRANSFORMER_SIDE)
        width = self.transformer.embed_dim
        self.encode2 = nn.Sequential(nn.Conv2d(2, 24, 3, 2, 1), nn.ReLU(), build_conv_block(24, 24))
        self.encode4 = nn.Sequential(
            nn.Conv2d(24, 48, 3, 2, 1), nn.ReLU(), build_conv_block(48, 48)
        )
        self.decode8 = nn.Sequential(
            build_conv_block(len(_TAPPED_BLOCKS) * width, 256, 1), build_conv_block(256, 256)
        )
        self.decode4 = nn.Sequential(build_conv_block(64 + 48, 96), build_conv_block(96, 96))
        self.decode2 = nn.Sequential(
            build_conv_block(24 + 24, 32), nn.Conv2d(32, MAPS, 3, padding=1)
        )
        self.edge_features = build_conv_block(96, SHALLOW, 1)
        self.summary = nn.Sequential(nn.Linear(width, DEEP), nn.ReLU())
        self.classifier = nn.Linear(DEEP, 1)
        statistics = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])
        self.register_buffer("pixel_statistics", statistics[..., None, None], persistent=False)

    def forward(self, crops: Tensor, pooled: Tensor | None = None) -> Decoded:
        """N x 1 x 128 x 128 grey `crops` in 0..255. The detector's `pooled` features are unused."""
        intensities = standardize_grey(crops)
        photo = 0.45 + 0.22 * intensities.mean(dim=1, keepdim=True)
        photo = F.interpolate(photo, _TRANSFORMER_SIDE, mode="bilinear")
        mean, deviation = self.pixel_statistics
        tokens, levels = self.transformer.forward_intermediates(
            (photo - mean) / deviation, list(_TAPPED_BLOCKS), norm=True
        )
        stride2 = self.encode2(intensities)
        stride4 = F.pixel_shuffle(self.decode8(torch.cat(levels, dim=1)), 2)
        stride4 = self.decode4(torch.cat([stride4, self.encode4(stride2)], dim=1))
        maps = self.decode2(torch.cat([F.pixel_shuffle(stride4, 2), stride2], dim=1))
        summary = self.summary(tokens[:, 0])
        classes = self.classifier(summary).flatten().float()
        # The factor lets a short schedule reach the large logits of a sharp edge.
        return Decoded(classes, 4 * maps.float(), summary, self.edge_features(stride4))


@META_ARCH_REGISTRY.register()
class TeacherRCNN(CompactRCNN):
    """Too large and slow to bundle, but it generalizes better to new kinds of eye."""

    def __init__(self, cfg: CfgNode):
        super().__init__(cfg)
        self.roi_heads = TransformerHeads()

    def adapt_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The teacher has no optional parts to convert."""
        return weights


def build_teacher_optimizer(model: TeacherRCNN, cfg: CfgNode) -> torch.optim.Optimizer:
    """AdamW with lower learning rates for the pretrained transformer."""
    transformer = model.roi_heads.transformer
    factors: dict[Tensor, float] = {}
    for depth, module in enumerate([*transformer.blocks[::-1], transformer]):
        for parameter in module.parameters():
            factors.setdefault(parameter, _TRANSFORMER_LR_FACTOR * _LAYER_LR_DECAY**depth)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in model.parameters():
        weight_decay = cfg.SOLVER.WEIGHT_DECAY * (parameter.ndim > 1)
        groups.setdefault((factors.get(parameter, 1), weight_decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "lr_factor": factor, "weight_decay": weight_decay}
            for (factor, weight_decay), parameters in groups.items()
        ],
        betas=(0.9, 0.98),
        fused=True,
    )
