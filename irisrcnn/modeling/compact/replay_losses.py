"""The replay loss, which retunes the compact model's heads and limits their drift on other eyes.

The encoders, the pyramid, all batch statistics and the networks for the eye opening and for faces
stay frozen. Each frame therefore passes through them once, and a step runs only the heads. The loss
has static shapes and reads no tensor on the host.

Retuning is fine-tuning on a new sensor, and the base model is the model before it. A row is one
frame of a batch. Replayed rows are frames of other eyes, on which the base model's outputs are the
targets (distillation). Drift is the difference from those outputs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.modeling.compact.batches import FrameBatch, shrink_frames
from irisrcnn.modeling.compact.detector_losses import (
    compute_iou,
    compute_proposal_losses,
    sample_rois,
)
from irisrcnn.modeling.compact.heads import Decoded
from irisrcnn.modeling.compact.model import CompactRCNN
from irisrcnn.modeling.compact.roi_losses import (
    RoiTargets,
    check_ellipses,
    compute_mask_losses,
    compute_shape_losses,
    crop_targets,
)


@dataclass(frozen=True)
class ReplayLossSettings:
    """Which outputs of the base model are preserved, and how strongly.

    Attributes:
        min_objectness: A proposal above this probability counts as a detection.
        min_iou: A detection is correct above this IoU with a ground-truth box.
        min_dice: A mask is correct above this Dice coefficient.
        map_weight: The weight of the maps' drift loss. Higher means less forgetting and adaptation.
        feature_weight: The same for the features that the confidences are computed from.
        proposal_weight: The same for the proposals.
    """

    min_objectness: float = 0.5
    min_iou: float = 0.7
    min_dice: float = 0.7
    map_weight: float = 25.0
    feature_weight: float = 0.1
    proposal_weight: float = 0.2


_SETTINGS = ReplayLossSettings()


class ReplayBatch(NamedTuple):
    """N frames with one ROI each: the heads' inputs, the base model's outputs and the labels."""

    # Outputs of the frozen modules, in float16: the pyramid, its ROI crop, and the ROI encoder.
    pyramid: Tensor
    pooled: Tensor
    stride2: Tensor
    stride4: Tensor
    stride8: Tensor
    stride16: Tensor
    # The base model's `_HeadOutputs`.
    objectness: Tensor
    boxes: Tensor
    classes: Tensor
    maps: Tensor
    summary: Tensor
    shallow: Tensor
    confidences: Tensor
    # The `RoiTargets`. `weights` is 1 for an iris and 0 for a false proposal.
    layers: Tensor
    outlines: Tensor
    outline_known: Tensor
    covers_pupil: Tensor
    pupil_visible: Tensor
    weights: Tensor
    # Padded boxes in thumbnail pixels, and their validity mask.
    gt_boxes: Tensor
    box_valid: Tensor
    # N bools each: whether the base model's detections and mask agree with the label.
    detections_correct: Tensor
    mask_correct: Tensor

    def select_fields[T](self, group: type[T], row_count: int | None = None) -> T:
        """Return the first `row_count` rows of the fields that the named tuple `group` has."""
        names = group._fields  # type: ignore[attr-defined]
        return group(*(getattr(self, name)[:row_count] for name in names))


class _HeadInputs(NamedTuple):
    pyramid: Tensor
    pooled: Tensor
    stride2: Tensor
    stride4: Tensor
    stride8: Tensor
    stride16: Tensor


class _HeadOutputs(NamedTuple):
    """Objectness logits and boxes per cell, the fields of `Decoded`, and N x 2 confidences."""

    objectness: Tensor
    boxes: Tensor
    classes: Tensor
    maps: Tensor
    summary: Tensor
    shallow: Tensor
    confidences: Tensor


@torch.no_grad()
def encode_frames(base: CompactRCNN, batch: FrameBatch) -> ReplayBatch:
    """Run the `base` model, in evaluation mode, on `batch` with one sampled ROI per frame."""
    pyramid = base.backbone(shrink_frames(batch.frames.float(), base.thumbnail_size))
    _, peaks, boxes, cells = base.proposal_generator(pyramid)
    gt_boxes = base.scale_boxes(batch.boxes, cells)
    rois, is_iris = sample_rois(peaks, boxes, gt_boxes, batch.box_valid)
    windows = base.compute_windows(rois, cells)
    targets = crop_targets(batch, windows, is_iris.float(), base.crop_size)
    pixels, pooled = base.crop_inputs(batch.frames, pyramid, windows)
    features = (pyramid, pooled, *base.roi_heads.encoder(pixels))
    # The base outputs come from the rounded features too, so the initial drift is zero.
    inputs = _HeadInputs._make(tensor.half() for tensor in features)
    outputs, _ = _run_heads(base, inputs)
    return ReplayBatch(
        **inputs._asdict(),
        **outputs._asdict(),
        **targets._asdict(),
        gt_boxes=gt_boxes,
        box_valid=batch.box_valid,
        detections_correct=_check_detections(peaks, boxes, gt_boxes, batch.box_valid),
        mask_correct=is_iris & (_compute_dice(outputs.maps, targets) > _SETTINGS.min_dice),
    )


def unfreeze_heads(model: CompactRCNN, with_detector: bool) -> None:
    """Train only the ROI heads and, if `with_detector`, the RPN. Batch statistics stay fixed."""
    model.eval().requires_grad_(False)
    model.roi_heads.requires_grad_(True)
    model.roi_heads.encoder.requires_grad_(False)
    model.proposal_generator.requires_grad_(with_detector)
    if model.has_amodal_shapes:
        model.shapes.requires_grad_(True)


class ReplayLoss(nn.Module):
    """Supervised losses on the new sensor's rows, and drift losses on the replayed rows.

    An incorrect output of the base model is not preserved, because the new sensor may need exactly
    that output to change.

    Args:
        model: The model being retuned.
        supervised_count: The number of leading rows in each batch that are from the new sensor.
        drift_factor: Multiplies the drift losses of the maps and the proposals.
    """

    def __init__(self, model: CompactRCNN, supervised_count: int, drift_factor: float = 1):
        super().__init__()
        self.model = model
        self.supervised_count = supervised_count
        self.drift_factor = drift_factor

    def forward(self, batch: ReplayBatch) -> dict[str, Tensor]:
        """Return the scalar losses by name."""
        outputs, cells = _run_heads(self.model, batch.select_fields(_HeadInputs))
        rows = torch.arange(len(batch.weights), device=cells.device)
        is_supervised = rows < self.supervised_count
        losses = self._compute_detector_losses(outputs, cells, batch, is_supervised)

        is_class_correct = (batch.weights > 0) == (batch.classes > 0)
        class_targets = torch.where(is_supervised, batch.weights, batch.classes.sigmoid())
        class_weights = (is_supervised | is_class_correct).float()
        losses["loss_cls"] = F.binary_cross_entropy_with_logits(
            outputs.classes, class_targets, class_weights
        )

        is_replayed = batch.mask_correct & ~is_supervised
        feature_drift = _compute_relative_error(outputs.summary, batch.summary)
        feature_drift = feature_drift + _compute_relative_error(outputs.shallow, batch.shallow)
        losses["drift_features"] = _SETTINGS.feature_weight * (feature_drift * is_replayed).mean()
        return losses | self._compute_roi_losses(outputs, batch, is_replayed)

    def _compute_detector_losses(
        self, outputs: _HeadOutputs, cells: Tensor, batch: ReplayBatch, is_supervised: Tensor
    ) -> dict[str, Tensor]:
        """Only the new sensor's frames that the base detector gets wrong are supervised."""
        is_missed = is_supervised & ~batch.detections_correct
        frame_losses = compute_proposal_losses(
            outputs.objectness, outputs.boxes, cells, batch.gt_boxes, batch.box_valid
        )
        losses = {name: (loss * is_missed).mean() for name, loss in frame_losses.items()}
        sizes = (batch.boxes[..., 2:] - batch.boxes[..., :2]).repeat(1, 1, 2)
        box_drift = ((outputs.boxes - batch.boxes) / sizes).square().sum(dim=2)
        cell_drift = _compute_cross_entropy(outputs.objectness, batch.objectness)
        cell_drift = cell_drift + 4 * box_drift * batch.objectness.sigmoid()
        drift = (cell_drift.sum(dim=1) * ~is_missed).mean()
        return losses | {"drift_proposals": self.drift_factor * _SETTINGS.proposal_weight * drift}

    def _compute_roi_losses(
        self, outputs: _HeadOutputs, batch: ReplayBatch, is_replayed: Tensor
    ) -> dict[str, Tensor]:
        count = self.supervised_count
        targets = batch.select_fields(RoiTargets, count)
        decoded = Decoded._make(getattr(outputs, name)[:count] for name in Decoded._fields)
        # N x M: for each row, the maps whose drift is penalized.
        is_preserved = is_replayed[:, None].repeat(1, outputs.maps.shape[1])
        if self.model.has_amodal_shapes:
            losses = compute_shape_losses(self.model.shapes, decoded, targets)
        else:
            losses = compute_mask_losses(decoded.maps, targets)
        # Converts the mean over ROIs to the mean over irises.
        iris_factor = count / targets.weights.sum().clamp(min=1)
        losses = {name: iris_factor * loss for name, loss in losses.items()}

        if self.model.has_amodal_shapes:
            is_iris = targets.weights[:, None] > 0
            with torch.no_grad():
                base_shapes = self.model.shapes(batch.select_fields(Decoded, count))
                base_correct, has_label = check_ellipses(base_shapes.ellipses, targets)
                correct, _ = check_ellipses(self.model.shapes(decoded).ellipses, targets)
            # An ellipse that the label does not determine keeps the base model's map.
            is_preserved[:count, 1:] = is_iris & (has_label == 0)
            # The ellipses of training irises are correct too often to calibrate on. A confidence's
            # target is therefore its base value, unless its ellipse has changed between correct and
            # incorrect.
            has_changed = is_iris & (correct != base_correct)
            confidences = batch.confidences.clone()
            confidences[:count] = torch.where(has_changed, correct, confidences[:count])
            losses["loss_confidence"] = F.binary_cross_entropy(outputs.confidences, confidences)

        map_drift = _compute_cross_entropy(outputs.maps, batch.maps).mean(dim=(2, 3))
        drift = (map_drift * is_preserved).sum(dim=1).mean()
        return losses | {"drift_maps": self.drift_factor * _SETTINGS.map_weight * drift}


def _run_heads(model: CompactRCNN, inputs: _HeadInputs) -> tuple[_HeadOutputs, Tensor]:
    """Return the heads' outputs, and the centres of the detector's cells."""
    pyramid, pooled, *roi_features = (
        tensor.to(torch.float32, memory_format=torch.channels_last) for tensor in inputs
    )
    objectness, _, boxes, cells = model.proposal_generator(pyramid)
    decoded = model.roi_heads.decode(roi_features, pooled)
    if model.has_amodal_shapes:
        shapes = model.shapes(decoded._replace(maps=decoded.maps.detach()))
        confidences = model.shapes.compute_confidences(shapes)
    else:
        confidences = boxes.new_zeros(len(boxes), 0)
    return _HeadOutputs(objectness, boxes, *decoded, confidences), cells


def _check_detections(peaks: Tensor, boxes: Tensor, gt_boxes: Tensor, valid: Tensor) -> Tensor:
    """Return N bools: whether every iris of a frame is detected, and nothing else."""
    is_detection = peaks.sigmoid() > _SETTINGS.min_objectness
    overlaps = compute_iou(gt_boxes[:, :, None], boxes[:, None])[0] * is_detection[:, None]
    is_matched = (overlaps > _SETTINGS.min_iou).any(dim=2)
    return (is_detection.sum(dim=1) == valid.sum(dim=1)) & (is_matched | ~valid).all(dim=1)


def _compute_dice(maps: Tensor, targets: RoiTargets) -> Tensor:
    """Return the Dice coefficient of each ROI's iris mask, which is its disc without its pupil."""
    predicted = ((maps[:, 0] > 0) & (maps[:, 1:2] < 0).all(dim=1)).flatten(1)
    visible = (F.avg_pool2d(targets.layers, 2)[:, 0] > 0.5).flatten(1)
    return 2 * (predicted & visible).sum(dim=1) / (predicted.sum(dim=1) + visible.sum(dim=1) + 1)


def _compute_cross_entropy(logits: Tensor, base_logits: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, base_logits.sigmoid(), reduction="none")


def _compute_relative_error(features: Tensor, base_features: Tensor) -> Tensor:
    """Return each row's mean squared error, divided by the batch's mean squared base feature."""
    errors = (features - base_features).square().flatten(1).mean(dim=1)
    return errors / (base_features.square().mean() + 1e-6)
