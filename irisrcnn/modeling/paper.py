"""Ahmad and Fuller's model: detectron2's Mask R-CNN, with an inference path that can be traced."""

import warnings
from functools import partial
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    BaseMaskRCNNHead,
    GeneralizedRCNN,
    StandardROIHeads,
)
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.modeling.roi_heads.mask_head import mask_rcnn_loss
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from irisrcnn.core.errors import IrisError
from irisrcnn.modeling.keys import MASK_RCNN
from irisrcnn.modeling.prediction import Predictor
from irisrcnn.models.info import MASK_INTERFACES, Interface

# The modules that the training stage "res4+" freezes in the trunk (the backbone without its FPN).
_EARLY_RESNET_STAGES = ("stem", "res2", "res3")
# A logit whose sigmoid rounds to 1 in float32.
_SATURATED_LOGIT = 30
# bfloat16 represents every integer coordinate up to this value.
_MAX_BFLOAT16_COORDINATE = 256

# Raised inside the anchor generator of detectron2 0.6.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


@META_ARCH_REGISTRY.register()
class PaperRCNN(GeneralizedRCNN):
    """Mask R-CNN with any registered backbone, RPN head, box head and mask head.

    Tracing detectron2's inference would fix the number of proposals, because it splits tensors by
    Python lengths. `infer` computes the same result for one image with tensor operations only.

    Attributes:
        trunk_name: The backbone without its FPN, which the stage "heads" freezes.
    """

    kind = "paper"
    config_keys = MASK_RCNN
    config_choices: ClassVar = {
        "MODEL.MASK_ON": (True,),
        "MODEL.BACKBONE.FREEZE_AT": range(6),
        "INPUT.FORMAT": ("BGR", "RGB"),
    }

    @classmethod
    def interface(cls, cfg: CfgNode) -> Interface:
        """Return the model's inputs and outputs."""
        return MASK_INTERFACES[cls.kind]

    def __init__(self, cfg: CfgNode):
        super().__init__(cfg)
        _check_heads(self.roi_heads, cfg)
        mask_head = self.roi_heads.mask_head
        if type(mask_head).forward is BaseMaskRCNNHead.forward:
            mask_head.forward = partial(_run_mask_head, mask_head)
        if max(cfg.INPUT.SIZE) > _MAX_BFLOAT16_COORDINATE:
            self.backbone.register_forward_hook(_cast_to_float32)
        self.predict = Predictor(cfg)
        has_fpn = hasattr(self.backbone, "bottom_up")
        self.trunk_name = "backbone.bottom_up" if has_fpn else "backbone"
        trunk = self.get_submodule(self.trunk_name)
        self.activation_layer = (
            f"{self.trunk_name}.res4" if hasattr(trunk, "res4") else self.trunk_name
        )
        self.frozen_modules = self._define_stages(cfg)

    def forward(self, batch: list[dict[str, Any]]) -> Any:
        """Return the losses in training mode, and detectron2's instances in evaluation mode."""
        return super().forward(batch) if self.training else self.predict(self, batch)

    def infer(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Detect and segment the irises of one image.

        Args:
            image: H x W x 3 RGB, 0..255.

        Returns:
            For K >= 1 detections: K x 4 boxes (x0, y0, x1, y1) as fractions of the image, K
            scores, and K x S x S mask logits within the boxes.
        """
        height, width = image.shape[0], image.shape[1]
        limits = torch.stack([torch.as_tensor(side) for side in (width, height, width, height)])
        limits = limits.to(self.device, torch.float32)
        pixels = image.permute(2, 0, 1).float()
        if self.input_format == "BGR":
            pixels = pixels[[2, 1, 0]]
        pixels = (pixels - self.pixel_mean) / self.pixel_std
        stride = max(self.backbone.size_divisibility, 1)
        padding = (0, (stride - width % stride) % stride, 0, (stride - height % stride) % stride)
        features = self.backbone(F.pad(pixels, padding)[None])

        heads = self.roi_heads
        levels = [features[name] for name in heads.box_in_features]
        proposals = self._propose_boxes(features, limits)
        pooled, order = _pool_features(heads.box_pooler, levels, proposals)
        predictor = heads.box_predictor
        class_logits, deltas = predictor(heads.box_head(pooled))
        boxes = predictor.box2box_transform.apply_deltas(deltas, proposals[order])
        boxes = _clip_boxes(boxes, limits)
        scores = class_logits.float().softmax(dim=1)[:, 0]
        keep = nms(boxes, scores, predictor.test_nms_thresh)[: predictor.test_topk_per_image]
        keep = filter_by_score(keep, scores, predictor.test_score_thresh)
        pooled, order = _pool_features(heads.mask_pooler, levels, boxes[keep])
        keep = keep[order]
        return boxes[keep] / limits, scores[keep], heads.mask_head.layers(pooled)[:, 0]

    def predict_batch(self, images: Tensor, max_irises: int | None = None) -> dict[str, Tensor]:
        """The ONNX outputs for N x 1 or 3 x H x W images; see `Predictor.predict_batch`."""
        return self.predict.predict_batch(self, images, max_irises)

    def _define_stages(self, cfg: CfgNode) -> dict[str, list[str]]:
        """Return the frozen modules of each training stage that this backbone supports."""
        # What a component has frozen itself, as the ResNet does for FREEZE_AT, stays frozen.
        always_frozen = [name for name, module in self.named_modules() if _is_frozen(module)]
        freeze_at = cfg.MODEL.BACKBONE.FREEZE_AT
        if freeze_at and not always_frozen:
            raise IrisError(
                f"MODEL.BACKBONE.FREEZE_AT is {freeze_at}, but {cfg.MODEL.BACKBONE.NAME} freezes "
                "nothing; set it to 0"
            )
        stages = {"heads": [*always_frozen, self.trunk_name]}
        trunk = self.get_submodule(self.trunk_name)
        if all(hasattr(trunk, name) for name in _EARLY_RESNET_STAGES):
            early_stages = [f"{self.trunk_name}.{name}" for name in _EARLY_RESNET_STAGES]
            stages["res4+"] = always_frozen + early_stages
        return stages | {"all": always_frozen}

    def _propose_boxes(self, features: dict[str, Tensor], limits: Tensor) -> Tensor:
        rpn = self.proposal_generator
        levels = [features[name] for name in rpn.in_features]
        level_boxes, level_scores = [], []
        for anchors, logits, deltas in zip(
            rpn.anchor_generator(levels), *rpn.rpn_head(levels), strict=True
        ):
            scores = logits.permute(0, 2, 3, 1).flatten().float()
            best = scores.argsort(descending=True)[: rpn.pre_nms_topk[False]]
            deltas = deltas.permute(0, 2, 3, 1).reshape(-1, 4)[best]
            boxes = rpn.box2box_transform.apply_deltas(deltas, anchors.tensor[best])
            boxes = _clip_boxes(boxes, limits)
            keep = nms(boxes, scores[best], rpn.nms_thresh)
            level_boxes.append(boxes[keep])
            level_scores.append(scores[best][keep])
        best = torch.cat(level_scores).argsort(descending=True)[: rpn.post_nms_topk[False]]
        return torch.cat(level_boxes)[best]


def filter_by_score(ranked: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Keep the `ranked` indices whose score reaches `threshold`, and always the first.

    The heads of an exported graph cannot run on an empty batch.
    """
    ranked_scores = scores[ranked]
    return ranked[ranked_scores >= ranked_scores[:1].clamp(max=threshold)]


def _check_heads(heads: nn.Module, cfg: CfgNode) -> None:
    """Refuse heads that `PaperRCNN.infer` cannot run."""
    if not isinstance(heads, StandardROIHeads) or isinstance(heads, CascadeROIHeads):
        raise IrisError(
            "MODEL.ROI_HEADS.NAME must be StandardROIHeads or a subclass with one box head, not "
            f"{cfg.MODEL.ROI_HEADS.NAME}"
        )
    if getattr(type(heads.mask_head), "layers", BaseMaskRCNNHead.layers) is BaseMaskRCNNHead.layers:
        raise IrisError(
            f"MODEL.ROI_MASK_HEAD.NAME is {cfg.MODEL.ROI_MASK_HEAD.NAME}, which has no method "
            "layers(features) that returns the mask logits"
        )


def _run_mask_head(head: BaseMaskRCNNHead, features: Tensor, instances: list[Instances]) -> Any:
    """Replace `BaseMaskRCNNHead.forward`, to ignore the pixels of `gt_unknown` in the loss.

    Those are the inner pixels of a ground-truth mask that includes the pupil.
    """
    nonempty = [targets for targets in instances if len(targets)]
    if not (head.training and nonempty and nonempty[0].has("gt_unknown")):
        return BaseMaskRCNNHead.forward(head, features, instances)
    logits = head.layers(features)
    unknown = [
        targets.gt_unknown.crop_and_resize(targets.proposal_boxes.tensor, logits.shape[-1])
        for targets in nonempty
    ]
    # The target is 1 there, so a saturated logit has neither loss nor gradient.
    logits = logits.masked_fill(torch.cat(unknown)[:, None], _SATURATED_LOGIT)
    return {"loss_mask": head.loss_weight * mask_rcnn_loss(logits, instances, head.vis_period)}


def _is_frozen(module: nn.Module) -> bool:
    trainable = [parameter.requires_grad for parameter in module.parameters()]
    return bool(trainable) and not any(trainable)


def _cast_to_float32(backbone: nn.Module, inputs: object, levels: dict[str, Tensor]) -> dict:
    """A forward hook that casts the backbone's feature maps to float32.

    detectron2's ROIAlign casts the boxes to the features' dtype, so bfloat16 would round them.
    """
    return {name: level.float() for name, level in levels.items()}


def _clip_boxes(boxes: Tensor, limits: Tensor) -> Tensor:
    return torch.minimum(boxes.clamp(min=0), limits)


def _pool_features(pooler: ROIPooler, levels: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pooled features, grouped by pyramid level, and the box index of each."""
    assigned_levels = assign_boxes_to_levels(
        [Boxes(boxes)],
        pooler.min_level,
        pooler.max_level,
        pooler.canonical_box_size,
        pooler.canonical_level,
    )
    rois = F.pad(boxes, (1, 0))
    pooled, box_indices = [], []
    for index, (align, level) in enumerate(zip(pooler.level_poolers, levels, strict=True)):
        indices = (assigned_levels == index).nonzero()[:, 0]
        pooled.append(align(level, rois[indices]))
        box_indices.append(indices)
    return torch.cat(pooled), torch.cat(box_indices)
