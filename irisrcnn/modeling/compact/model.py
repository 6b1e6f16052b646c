"""The compact Mask R-CNN: detect on a thumbnail, then classify and segment a close crop."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.modeling.compact import graphs
from irisrcnn.modeling.compact.batches import FrameBatch, augment_batch, crop_frames, shrink_frames
from irisrcnn.modeling.compact.detector_losses import (
    compute_face_loss,
    compute_proposal_losses,
    sample_rois,
)
from irisrcnn.modeling.compact.faces import FaceHead
from irisrcnn.modeling.compact.heads import ZoomHeads
from irisrcnn.modeling.compact.layers import Encoder, build_conv_block, upsample_features
from irisrcnn.modeling.compact.opening import OpeningNet
from irisrcnn.modeling.compact.roi_losses import (
    compute_mask_losses,
    compute_opening_losses,
    compute_shape_losses,
    crop_targets,
)
from irisrcnn.modeling.compact.rpn import CentreRPN
from irisrcnn.modeling.compact.shapes import MAPS, ShapeHead
from irisrcnn.modeling.prediction import Predictor
from irisrcnn.models.info import (
    FACE_OUTPUTS,
    MASK_INTERFACES,
    MASK_OUTPUTS,
    SHAPE_OUTPUTS,
    Interface,
)

_PYRAMID_CHANNELS = 48
# The cell count of the smallest thumbnail. `topk` cannot select more proposals than cells.
_MAX_DETECTIONS = 16


class Pyramid(nn.Module):
    """Strides 16 and 8 of the encoder, merged at stride 8."""

    def __init__(self, encoder: str):
        super().__init__()
        self.encoder = Encoder(encoder)
        stride8, stride16 = self.encoder.channels[2:]
        self.top = build_conv_block(stride16, _PYRAMID_CHANNELS)
        self.lateral = build_conv_block(stride8, _PYRAMID_CHANNELS, 1)

    def forward(self, images: Tensor) -> Tensor:
        """N x 1 x H x W grey levels to N x 48 x H/8 x W/8 features."""
        features = self.encoder(images.float())
        return upsample_features(self.top(features[3])) + self.lateral(features[2])


@META_ARCH_REGISTRY.register()
class CompactRCNN(nn.Module):
    """The compact model of docs/method.md.

    With MODEL.COMPACT.WHOLE_SHAPES, it predicts ellipses and the eye opening beside the mask. With
    MODEL.COMPACT.FACES as well, it predicts where each iris lies in its face.
    """

    kind = "compact"
    frozen_modules: ClassVar = {
        "heads": ("backbone.encoder", "roi_heads.encoder", "opening"),
        "masks": ("backbone", "proposal_generator", "faces"),
        "all": (),
    }
    activation_layer = "backbone.top"
    config_choices: ClassVar = {"TEST.DETECTIONS_PER_IMAGE": range(1, _MAX_DETECTIONS + 1)}
    config_keys = (
        *("MODEL.COMPACT", "MODEL.ELLIPSE_THRESHOLD", "INPUT.DETAIL_SIDE", "INPUT.WHOLE_IMAGE_BOX"),
        "DATALOADER.REPLAY",
        *("TEST.CALIBRATION_FRAMES", "TEST.DETECTIONS_PER_IMAGE"),
    )

    @classmethod
    def interface(cls, cfg: CfgNode) -> Interface:
        """The inputs and outputs of the model that `cfg` builds."""
        interface, settings = MASK_INTERFACES[cls.kind], cfg.MODEL.COMPACT
        if not settings.WHOLE_SHAPES:
            return interface
        return replace(
            interface,
            outputs=MASK_OUTPUTS + SHAPE_OUTPUTS + FACE_OUTPUTS * settings.FACES,
            finds_faces=settings.FACES,
            opening_size=settings.OPENING_SIZE,
        )

    def __init__(self, cfg: CfgNode):
        super().__init__()
        settings, self.predict = cfg.MODEL.COMPACT, Predictor(cfg)
        self.crop_size, self.has_amodal_shapes = settings.CROP_SIZE, settings.WHOLE_SHAPES
        self.thumbnail_size = tuple(cfg.INPUT.SIZE)
        self.augments_batches = cfg.DATALOADER.REPLAY.DRAWS_PER_FRAME > 1
        self.max_irises = cfg.TEST.DETECTIONS_PER_IMAGE
        self.backbone = Pyramid(settings.ENCODER)
        self.proposal_generator = CentreRPN(_PYRAMID_CHANNELS)
        if self.has_amodal_shapes:
            self.roi_heads = ZoomHeads(settings.ENCODER, _PYRAMID_CHANNELS, MAPS, (2, 3))
            self.shapes = ShapeHead(self.crop_size // 2)
            self.opening = OpeningNet(settings.ENCODER)
        else:
            self.roi_heads = ZoomHeads(settings.ENCODER, _PYRAMID_CHANNELS)
            self.opening = nn.Identity()
        self.finds_faces = self.interface(cfg).finds_faces
        self.faces = FaceHead(_PYRAMID_CHANNELS) if self.finds_faces else nn.Identity()
        self.to(memory_format=torch.channels_last)

    def infer(self, image: Tensor, detail: Tensor) -> tuple[Tensor, ...]:
        """The single-image graph of docs/onnx.md."""
        return graphs.infer_image(self, image, detail)

    def predict_batch(self, images: Tensor, max_irises: int | None = None) -> dict[str, Tensor]:
        """The ONNX outputs for N x 1 or 3 x H x W images; see `Predictor.predict_batch`."""
        return self.predict.predict_batch(self, images, max_irises, graphs.predict_batch)

    def build_stages(self) -> tuple[nn.Module, nn.Module]:
        """The batched detector and heads, which share this model's parameters."""
        return graphs.DetectorStage(self), graphs.HeadsStage(self)

    def forward(self, batch: FrameBatch | list[dict[str, Any]]) -> Any:
        """In training, the losses of a `FrameBatch`; otherwise detectron2's instances."""
        if not isinstance(batch, FrameBatch):
            return self.predict(self, batch)
        if self.augments_batches:
            batch = augment_batch(batch)
        batch = batch._replace(frames=batch.frames.float())
        features = self.backbone(shrink_frames(batch.frames, self.thumbnail_size))
        logits, peaks, boxes, cells = self.proposal_generator(features)
        gt_boxes, valid = self.scale_boxes(batch.boxes, cells), batch.box_valid
        frame_losses = compute_proposal_losses(logits, boxes, cells, gt_boxes, valid)
        losses = {name: loss.mean() for name, loss in frame_losses.items()}
        if self.finds_faces and self.faces.training:
            losses["loss_face"] = compute_face_loss(
                self.faces(features), cells, gt_boxes, valid, batch.face_offsets
            )

        rois, is_iris = sample_rois(peaks.detach(), boxes.detach(), gt_boxes, valid)
        windows = self.compute_windows(rois, cells)
        decoded = self.roi_heads(*self.crop_inputs(batch.frames, features, windows))
        targets = crop_targets(batch, windows, is_iris.float(), self.crop_size)
        class_loss = F.binary_cross_entropy_with_logits(decoded.classes, targets.weights)
        losses["loss_cls"] = 0.7 * class_loss
        if not self.has_amodal_shapes:
            return losses | compute_mask_losses(decoded.maps, targets)
        if self.opening.training:
            losses |= compute_opening_losses(self.opening, batch)
        return losses | compute_shape_losses(self.shapes, decoded, targets)

    def crop_inputs(
        self, frames: Tensor, features: Tensor, windows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The pixels and the pooled features for `roi_heads`, with one window per frame."""
        pixels = crop_frames(frames, windows, self.crop_size)
        return pixels, crop_frames(features, windows, self.crop_size // 16)

    def scale_boxes(self, boxes: Tensor, cells: Tensor) -> Tensor:
        """Convert `boxes` from fractions of the frame to thumbnail pixels.

        `cells` are the C x 2 cell centres. The first plus the last is the thumbnail's (width,
        height).
        """
        return boxes * (cells[0] + cells[-1]).repeat(2)

    def adapt_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Adapt a compact model's state dict to this model's WHOLE_SHAPES and FACES settings.

        Tensors of optional modules that this model lacks are dropped. Optional modules that
        `weights` lack get initial values. Any other state dict is returned unchanged.
        """
        if "roi_heads.fine.bias" not in weights:
            return weights
        state, adapted = self.state_dict(), dict(weights)
        for prefix in ("shapes.", "opening.", "roi_heads.reach.", "faces."):
            stored_keys = [key for key in weights if key.startswith(prefix)]
            required_keys = [key for key in state if key.startswith(prefix)]
            if not required_keys:
                adapted = {key: adapted[key] for key in adapted if key not in stored_keys}
            elif not stored_keys:
                for key in required_keys:
                    # The opening's network starts as a copy of the ROI heads, where shapes agree.
                    source = weights.get(key.replace("opening.heads.", "roi_heads."), state[key])
                    adapted[key] = source if source.shape == state[key].shape else state[key]
        # These layers have output channels for one map or for three.
        for key in state:
            if key.startswith(("roi_heads.coarse.", "roi_heads.fine.")):
                adapted[key] = torch.cat([weights[key]] * MAPS)[: len(state[key])]
        return adapted

    def compute_windows(self, boxes: Tensor, cells: Tensor) -> Tensor:
        """Enlarge N x 4 `boxes` in thumbnail pixels to ROI windows in fractions of the frame.

        The margin allows for the detector's error. A narrow box is widened to include the lids.
        """
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        # The window's half side per box side; 0.5 would add no margin. Ellipses need more, because
        # a limbus that extends outside the window cannot be measured.
        margin = 0.61 if self.has_amodal_shapes else 0.58
        half_sizes = margin * torch.maximum(sizes, 0.7 * sizes.amax(dim=1, keepdim=True)) + 1.5
        frame = cells[0] + cells[-1]
        return torch.cat([(centres - half_sizes) / frame, (centres + half_sizes) / frame], dim=1)
