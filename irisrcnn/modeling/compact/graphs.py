"""The compact model's inference in PyTorch.

`DetectorStage` and `HeadsStage` are exported as separate batched networks. `infer_image` (one
image, traceable) and `predict_batch` (a batch, differentiable) each run the detector and then the
heads. A window is a proposal's enlarged box, as x0, y0, x1, y1 in fractions of the frame.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from irisrcnn.core.resampling import limit_size
from irisrcnn.inference.proposals import NMS_THRESHOLD
from irisrcnn.modeling.compact.batches import crop_frames, shrink_frames
from irisrcnn.modeling.compact.layers import crop_windows
from irisrcnn.modeling.paper import filter_by_score
from irisrcnn.models.stages import CONTEXT_STRIDE

if TYPE_CHECKING:
    from irisrcnn.modeling.compact.model import CompactRCNN

# A proposal below this probability is dropped, unless it is the best one of its image.
_MIN_OBJECTNESS = 0.2


class DetectorStage(nn.Module):
    """The batched detector; see docs/onnx.md for its inputs and outputs."""

    def __init__(self, model: "CompactRCNN"):
        super().__init__()
        self.model = model

    def forward(self, intensities: Tensor) -> tuple[Tensor, Tensor]:
        """Map N x 2 x H x W `intensities` to features and raw proposals, both at stride 8."""
        features = self.model.backbone(_recover_grey(intensities))
        rpn = self.model.proposal_generator
        proposals = rpn.predictor(rpn.conv(features))
        if self.model.finds_faces:
            proposals = torch.cat([proposals, self.model.faces.layers(features)], dim=1)
        return features, proposals


class HeadsStage(nn.Module):
    """The batched ROI heads; see docs/onnx.md for their inputs and outputs."""

    def __init__(self, model: "CompactRCNN"):
        super().__init__()
        self.model = model

    def forward(self, intensities: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        """Map M crops and their pooled features to the outputs of `run_heads`."""
        return run_heads(self.model, _recover_grey(intensities), context)


def _recover_grey(intensities: Tensor) -> Tensor:
    """Invert channel 0 of `intensities`, which is grey / 64, because `Encoder` takes grey levels.

    `Encoder` then computes both channels again. `make_portable` removes both steps from the export.
    """
    return 64 * intensities[:, :1]


def run_heads(model: "CompactRCNN", crops: Tensor, context: Tensor) -> tuple[Tensor, ...]:
    """Compute class logits and maps and, if the model has them, ellipses and their confidences."""
    decoded = model.roi_heads(crops, context)
    if not model.has_amodal_shapes:
        return decoded.classes, decoded.maps
    shapes = model.shapes(decoded)
    return decoded.classes, decoded.maps, shapes.ellipses, model.shapes.compute_confidences(shapes)


def infer_image(model: "CompactRCNN", image: Tensor, detail: Tensor) -> tuple[Tensor, ...]:
    """Run the single-image graph of docs/onnx.md on a grey thumbnail and its full-size frame."""
    features = model.backbone(image[None, None])
    _, peaks, boxes, cells = model.proposal_generator(features)
    objectness, cell_indices = peaks[0].sigmoid().topk(model.max_irises)
    boxes = boxes[0][cell_indices]
    kept = filter_by_score(nms(boxes, objectness, NMS_THRESHOLD), objectness, _MIN_OBJECTNESS)
    windows = model.compute_windows(boxes[kept], cells)

    def crop_detail(size: int) -> Tensor:
        return crop_windows(detail[None], windows, size)

    def crop_features(size: int) -> Tensor:
        return crop_windows(features[0], windows, size)

    outputs = _segment_windows(model, objectness[kept], crop_detail, crop_features)
    if model.finds_faces:
        outputs.append(model.faces(features)[0][cell_indices][kept])
    return windows, *outputs


def predict_batch(model: "CompactRCNN", grey: Tensor, max_irises: int) -> dict[str, Tensor]:
    """Run `infer_image` on float N x 1 x H x W frames, with static shapes.

    Returns:
        Its outputs by name, each N x `max_irises` x ..., with a score of 0 in unused slots.
    """
    info, frame_size = model.predict.info, (grey.shape[3], grey.shape[2])
    detail = shrink_frames(grey, limit_size(frame_size, info.detail_side))
    thumbnail_size = info.compute_input_size(frame_size, info.interface.first_zoom)
    features = model.backbone(shrink_frames(detail, thumbnail_size))
    _, peaks, boxes, cells = model.proposal_generator(features)
    objectness, cell_indices = peaks.sigmoid().topk(min(max_irises, peaks.shape[1]))
    boxes = boxes.take_along_dim(cell_indices[..., None], dim=1)
    windows = model.compute_windows(boxes.flatten(0, 1), cells).view_as(boxes)

    def crop_slots(source: Tensor, size: int) -> Tensor:
        crops = [crop_frames(source, slot, size) for slot in windows.unbind(dim=1)]
        return torch.stack(crops, dim=1).flatten(0, 1)

    flat_outputs = _segment_windows(
        model,
        objectness.flatten(),
        lambda size: crop_slots(detail, size),
        lambda size: crop_slots(features, size),
    )
    scores, *outputs = (output.unflatten(0, objectness.shape) for output in flat_outputs)
    outputs = [windows, scores * _select_proposals(boxes, objectness), *outputs]
    if model.finds_faces:
        outputs.append(model.faces(features).take_along_dim(cell_indices[..., None], dim=1))
    return dict(zip(info.interface.outputs, outputs, strict=True))


def _segment_windows(
    model: "CompactRCNN",
    objectness: Tensor,
    crop_detail: Callable[[int], Tensor],
    crop_features: Callable[[int], Tensor],
) -> list[Tensor]:
    """Compute the outputs from `scores` to `confidences`. The callables crop at a given size."""
    crops, context = crop_detail(model.crop_size), crop_features(model.crop_size // CONTEXT_STRIDE)
    class_logits, maps, *shapes = run_heads(model, crops, context)
    scores = (objectness * class_logits.sigmoid()).sqrt()
    if not shapes:
        return [scores, maps[:, 0]]
    # The iris mask is the visible disc (map 0) without the pupil (map 1).
    return [scores, torch.minimum(maps[:, 0], -maps[:, 1]), maps, *shapes]


def _select_proposals(boxes: Tensor, objectness: Tensor) -> Tensor:
    """Apply NMS to N x K x 4 `boxes` in order of descending `objectness`, as an N x K bool mask."""
    starts = torch.maximum(boxes[:, :, None, :2], boxes[:, None, :, :2])
    ends = torch.minimum(boxes[:, :, None, 2:], boxes[:, None, :, 2:])
    intersections = (ends - starts).clamp(min=0).prod(dim=3)
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(dim=2)
    unions = areas[:, :, None] + areas[:, None, :] - intersections
    suppresses = (intersections > NMS_THRESHOLD * unions).triu(diagonal=1)
    is_kept = objectness >= objectness[:, :1].clamp(max=_MIN_OBJECTNESS)
    for slot in range(boxes.shape[1]):
        is_kept = is_kept & ~(suppresses[:, slot] & is_kept[:, slot, None])
    return is_kept
