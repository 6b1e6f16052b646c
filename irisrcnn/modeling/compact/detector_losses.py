"""Losses of the compact model's detector, and the choice of one ROI per frame.

Every function has static shapes and reads no tensor on the host. Boxes are in thumbnail pixels:
`boxes` are N x C x 4, one per cell; `gt_boxes` are N x K x 4, with the N x K mask `valid`; and
`cells` are the C x 2 cell centres.

A cell is one position of the stride-8 feature map. The thumbnail is the downscaled frame that the
detector receives.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from irisrcnn.modeling.compact.rpn import STRIDE

# The face loss weight of an iris without a face label. Such irises are frequent, and their all-zero
# target offsets are easy to predict.
_WEIGHT_WITHOUT_FACE = 0.1
# The face loss applies to this many cells, those nearest to each ground-truth box's centre.
_FACE_CELL_COUNT = 4
# Subtracted from a logit to exclude its cell from a maximum.
_EXCLUDED = 1000


def compute_iou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU and the generalized IoU of two ... x 4 box tensors that broadcast."""
    starts, ends = (first[..., :2], second[..., :2]), (first[..., 2:], second[..., 2:])
    intersection = _get_area((torch.minimum(*ends) - torch.maximum(*starts)).clamp(min=0))
    enclosing = _get_area(torch.maximum(*ends) - torch.minimum(*starts)) + 1e-6
    union = _get_area(ends[0] - starts[0]) + _get_area(ends[1] - starts[1]) - intersection + 1e-6
    iou = intersection / union
    return iou, iou - (enclosing - union) / enclosing


def compute_proposal_losses(
    logits: Tensor, boxes: Tensor, cells: Tensor, gt_boxes: Tensor, valid: Tensor
) -> dict[str, Tensor]:
    """Objectness and box losses per frame (N each), for N x C objectness `logits`.

    The objectness target is a heatmap with one Gaussian per iris, scaled to 1 at the cell nearest
    its centre. The losses are a focal cross-entropy on that heatmap, and a generalized IoU loss on
    the cells where it exceeds 0.15.
    """
    sigmas = (0.13 * (gt_boxes[..., 2:] - gt_boxes[..., :2])).clamp(min=0.45 * STRIDE)
    exponents = -0.5 * (_get_cell_offsets(cells, gt_boxes) / sigmas[:, :, None]).square().sum(3)
    gaussians = (exponents - exponents.amax(dim=2, keepdim=True)).exp() * valid[..., None]
    heatmap, box_indices = gaussians.max(dim=1)
    # Dividing by each Gaussian's mass gives a small iris the weight of a large one.
    masses = gaussians.sum(dim=2).clamp(min=1).gather(1, box_indices)

    entropy = F.binary_cross_entropy_with_logits(logits, heatmap, reduction="none")
    focal_weights = (logits.sigmoid() - heatmap).square()
    cell_weights = torch.where(heatmap > 0.02, (3 / masses).clamp(max=1), 1.0)
    _, giou = compute_iou(boxes, gt_boxes.take_along_dim(box_indices[..., None], dim=1))
    box_weights = heatmap / masses * (heatmap > 0.15)
    return {
        "loss_rpn_cls": 0.5 * (entropy * focal_weights * cell_weights).sum(dim=1),
        "loss_rpn_loc": ((1 - giou) * box_weights).sum(dim=1),
    }


def compute_face_loss(
    offsets: Tensor, cells: Tensor, gt_boxes: Tensor, valid: Tensor, gt_offsets: Tensor
) -> Tensor:
    """Return the scalar smooth L1 loss of the face offsets.

    The N x C x 4 `offsets` at the `_FACE_CELL_COUNT` cells nearest each ground-truth box's centre
    are compared with that box's row of the N x K x 4 `gt_offsets`.
    """
    distances = _get_cell_offsets(cells, gt_boxes).square().sum(dim=3)
    nearest = distances.topk(_FACE_CELL_COUNT, largest=False).indices
    predicted = offsets.take_along_dim(nearest.flatten(1)[..., None], dim=1)
    targets = gt_offsets.repeat_interleave(_FACE_CELL_COUNT, dim=1)
    errors = F.smooth_l1_loss(predicted, targets, reduction="none", beta=0.3)
    errors_per_box = errors.sum(dim=2).view_as(nearest).mean(dim=2)
    weights = torch.where((gt_offsets != 0).any(dim=2), 1.0, _WEIGHT_WITHOUT_FACE) * valid
    return (errors_per_box * weights).sum(dim=1).mean()


def sample_rois(
    peaks: Tensor, boxes: Tensor, gt_boxes: Tensor, valid: Tensor, with_negatives: bool = True
) -> tuple[Tensor, Tensor]:
    """Choose one ROI per frame: the iris in slot 0, or the most confident false proposal.

    Args:
        peaks: N x C objectness logits, with all but the local maxima suppressed.
        with_negatives: If False, only a frame without an iris gives a false proposal.

    Returns:
        The N x 4 ROIs, and N bools that are True where the ROI is an iris.
    """
    overlaps = compute_iou(gt_boxes[:, :, None], boxes[:, None])[0] * valid[..., None]
    negative_logits, negative_boxes = _get_best_box(peaks, boxes, overlaps.amax(dim=1) <= 0.2)
    is_positive = valid[:, 0]
    if with_negatives:
        # Hard negative mining: 52% if the false proposal's objectness exceeds 0.18, else 2%.
        negative_probability = 0.02 + 0.5 * (negative_logits > -1.5)
        is_positive = is_positive & (torch.rand_like(negative_logits) > negative_probability)

    # The detector is more accurate on its training subjects than on others, so most ROIs are the
    # ground truth with simulated errors: usually small, and sometimes large.
    gt_box = gt_boxes[:, 0]
    sizes = (gt_box[:, 2:] - gt_box[:, :2]).repeat(1, 2)
    relative_sigma = torch.where(torch.rand_like(gt_box[:, :1]) < 0.3, 0.09, 0.03)
    jitter = torch.randn_like(gt_box).clamp(-2.2, 2.2) * (relative_sigma * sizes + 0.4)
    proposal_logits, proposals = _get_best_box(peaks, boxes, overlaps[:, 0] >= 0.3)
    # A logit below -50 means that no local maximum overlaps the iris with an IoU of 0.3.
    use_proposal = (proposal_logits > -50) & (torch.rand_like(proposal_logits) < 0.4)
    positive_boxes = torch.where(use_proposal[:, None], proposals, gt_box + jitter)

    starts, ends = torch.where(is_positive[:, None], positive_boxes, negative_boxes).split(2, dim=1)
    return torch.cat([starts, torch.maximum(ends, starts + 0.1)], dim=1), is_positive


def _get_best_box(peaks: Tensor, boxes: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Return per frame the highest logit among the N x C `allowed` cells, and that cell's box."""
    logits, indices = (peaks - _EXCLUDED * ~allowed).max(dim=1)
    return logits, boxes.take_along_dim(indices[:, None, None], dim=1)[:, 0]


def _get_cell_offsets(cells: Tensor, gt_boxes: Tensor) -> Tensor:
    """N x K x C x 2, from each box's centre to each cell."""
    return cells - (gt_boxes[:, :, None, :2] + gt_boxes[:, :, None, 2:]) / 2


def _get_area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]
