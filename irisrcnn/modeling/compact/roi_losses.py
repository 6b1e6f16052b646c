"""Losses of the compact model's ROI heads and eye-opening network.

Every function has static shapes and reads no tensor on the host. A weight of 0 marks an ROI, or
a part of its label, that is not supervised.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from irisrcnn.modeling.compact.batches import FrameBatch, crop_frames
from irisrcnn.modeling.compact.heads import Decoded
from irisrcnn.modeling.compact.opening import OpeningNet
from irisrcnn.modeling.compact.shapes import ELLIPSE_TOLERANCES, ShapeHead

# The opening network trains on one crop per this many frames of a batch.
_FRAMES_PER_OPENING_CROP = 4
# The cap on an ellipse's support function error, as a fraction of the window's side. A larger error
# is left to the map losses, whose gradient is better there.
_MAX_SUPPORT_ERROR = 0.08


class RoiTargets(NamedTuple):
    """The labels of N ROIs, in each ROI's window.

    Attributes:
        layers: N x 2 x S x S in 0..1: the visible iris, and the same with its pupil.
        outlines: N x 2 x P x 2, the amodal pupil and limbus in fractions of the window.
        outline_known: bool, N x 2; whether the label has the pupil's and the limbus's outline.
        covers_pupil: bool, N; True if the label has no hole for the pupil.
        pupil_visible: bool, N; False if the pupil is known to be indistinguishable.
        weights: N; 1 for an iris, and 0 for a false proposal, which has no maps to learn.
    """

    layers: Tensor
    outlines: Tensor
    outline_known: Tensor
    covers_pupil: Tensor
    pupil_visible: Tensor
    weights: Tensor


def crop_targets(batch: FrameBatch, windows: Tensor, weights: Tensor, size: int) -> RoiTargets:
    """The labels of `batch` in N x 4 `windows`, with layers of `size` x `size` pixels."""
    layer_starts, layer_ends = batch.layer_boxes[:, None].split(2, dim=2)
    layer_windows = (windows.view(-1, 2, 2) - layer_starts) / (layer_ends - layer_starts)
    layers = crop_frames(batch.layers, layer_windows.flatten(1), size, "zeros") / 255
    starts, ends = windows[:, None, None].split(2, dim=3)
    outlines = ((batch.outlines - starts) / (ends - starts)).clamp(-20, 20)
    flags = batch.outline_known, batch.covers_pupil, batch.pupil_visible
    return RoiTargets(layers, outlines, *flags, weights)


def compute_map_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy plus Dice between N x 1 x h x w logits and soft targets, as a mean over N.

    `weights` are N x 1 x h x w, or N for whole maps.
    """
    if weights.ndim == 1:
        weights = weights[:, None, None, None]
    weights = weights.expand_as(targets)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, weights)
    predicted, targets = logits.sigmoid() * weights, targets * weights
    overlap = (predicted * targets).sum(dim=(1, 2, 3))
    total = (predicted + targets).sum(dim=(1, 2, 3))
    return entropy + (1 - (2 * overlap + 1) / (total + 1)).mean()


def compute_mask_losses(maps: Tensor, targets: RoiTargets) -> dict[str, Tensor]:
    """The loss of a model that has one map. If a label includes its pupil, the loss uses only the
    background and a band inside the label's outer boundary."""
    visible = targets.layers[:, :1]
    radius = visible.shape[-1] // 16
    band = F.max_pool2d(1 - visible, (2 * radius + 1, 1), 1, (radius, 0))
    band = F.max_pool2d(band, (1, 2 * radius + 1), 1, (0, radius))
    weights = torch.where(targets.covers_pupil[:, None, None, None], band, 1.0)
    weights = weights * targets.weights[:, None, None, None]
    return {"loss_mask": 3 * compute_map_loss(_upsample_maps(maps), visible, weights)}


def compute_shape_losses(
    head: ShapeHead, decoded: Decoded, targets: RoiTargets
) -> dict[str, Tensor]:
    """The losses of a model that has disc, pupil and limbus maps."""
    maps = decoded.maps
    # Detached, so that the confidence loss does not change the maps to simplify its own task.
    shapes = head(decoded._replace(maps=maps.detach()))
    with torch.autocast(maps.device.type, enabled=False):
        disc, pupil = _upsample_maps(maps[:, :2]).split(1, dim=1)
        gt_visible, gt_disc = targets.layers.split(1, dim=1)
        # A label that includes its pupil does not locate it, so it is compared with the disc map.
        covers_pupil = targets.covers_pupil[:, None, None, None]
        iris = torch.where(covers_pupil, disc, torch.minimum(disc, -pupil))
        disc_weights = targets.weights * ~targets.covers_pupil
        gt_amodal = _rasterize_outlines(head, targets).view_as(maps[:, 1:])
        correct, supervised = check_ellipses(shapes.ellipses, targets)
        confidence_loss = F.binary_cross_entropy_with_logits(shapes.logits, correct, supervised)
        return {
            "loss_mask": 3 * compute_map_loss(iris, gt_visible, targets.weights),
            "loss_disc": compute_map_loss(maps[:, :1], F.avg_pool2d(gt_disc, 2), disc_weights) / 2,
            "loss_pupil": 1.5 * compute_map_loss(maps[:, 1:2], gt_amodal[:, :1], supervised[:, 0]),
            "loss_limbus": 2 * compute_map_loss(maps[:, 2:], gt_amodal[:, 1:], supervised[:, 1]),
            "loss_ellipse": 12 * _compute_ellipse_loss(head, maps[:, 1:], gt_amodal, targets),
            "loss_confidence": 0.5 * confidence_loss,
        }


def check_ellipses(ellipses: Tensor, targets: RoiTargets) -> tuple[Tensor, Tensor]:
    """Compare N x 2 x 5 `ellipses` with their labels, by ELLIPSE_TOLERANCES.

    Returns:
        Two N x 2 floats: whether each ellipse is correct, and whether its label can decide that.
    """
    tolerances, known = ELLIPSE_TOLERANCES, targets.outline_known
    gt_centers, gt_areas = _measure_polygons(targets.outlines)
    xx, xy, yy = ellipses[..., 2:].unbind(dim=2)
    # The geometric mean of the semi-axes.
    radii = (xx * yy - xy * xy).clamp(min=0) ** 0.25
    pupil_error, limbus_error = (radii / (gt_areas / math.pi).sqrt() - 1).abs().unbind(dim=1)
    visible_area, disc_area = targets.layers.mean(dim=(2, 3)).unbind(dim=1)
    diameter = 2 * (torch.where(known[:, 1], gt_areas[:, 1], disc_area) / math.pi).sqrt()
    center_errors = (ellipses[..., :2] - gt_centers).norm(dim=2)

    is_uncovered = disc_area - visible_area > tolerances.min_visible_pupil * gt_areas[:, 0]
    pupil_fits = (pupil_error < tolerances.pupil_radius) & is_uncovered
    correct = torch.stack([pupil_fits, limbus_error < tolerances.limbus_radius], dim=1)
    correct = correct & known & (center_errors < tolerances.center * diameter[:, None])
    supervised = torch.stack([known[:, 0] | ~targets.pupil_visible, known[:, 1]], dim=1)
    return correct.float(), supervised * targets.weights[:, None]


def compute_opening_losses(network: OpeningNet, batch: FrameBatch) -> dict[str, Tensor]:
    """The losses on a quarter of the frames, drawn by `opening_weight` without replacement."""
    frame_count = len(batch.opening)
    crop_count = min(max(frame_count // _FRAMES_PER_OPENING_CROP, 2), frame_count)
    # The top k of weight / Exp(1) are a weighted sample without replacement.
    priorities = batch.opening_weight / torch.empty_like(batch.opening_weight).exponential_()
    indices = priorities.topk(crop_count).indices
    eyes, targets, known = batch.opening[indices].float().split(1, dim=1)
    decoded = network.heads(eyes, None)
    is_eye = batch.is_eye[indices].float()
    return {
        "loss_opening": compute_map_loss(_upsample_maps(decoded.maps), targets / 255, known / 255),
        # An auxiliary task: distinguishing an eye from clutter.
        "loss_eye": 0.1 * F.binary_cross_entropy_with_logits(decoded.classes, is_eye),
    }


def _compute_ellipse_loss(
    head: ShapeHead, maps: Tensor, gt_amodal: Tensor, targets: RoiTargets
) -> Tensor:
    """The L1 distance between the support functions of the predicted and the labelled ellipses."""
    predicted = _compute_support(head, F.hardsigmoid(3 * maps))
    expected = _compute_support(head, gt_amodal)
    errors = (predicted - expected).abs().clamp(max=_MAX_SUPPORT_ERROR).mean(dim=2)
    # The tolerance is relative to the radius, so a small ellipse gets more weight.
    gt_radii = (gt_amodal.mean(dim=(2, 3)) / math.pi).sqrt().clamp(min=0.03)
    weights = (0.3 / gt_radii).sqrt() * targets.outline_known * targets.weights[:, None]
    return (errors * weights).mean()


def _compute_support(head: ShapeHead, coverage: Tensor) -> Tensor:
    """Return the support function of each map's ellipse, N x 2 x D.

    For each of the head's D unit directions, it is the largest projection of an ellipse point.
    """
    # These floors bound the gradient of a map that is almost empty.
    ellipses, _, _ = head.fit_ellipses(coverage.flatten(2), min_area=2e-4, min_variance=1e-4)
    x, y, xx, xy, yy = ellipses.split(1, dim=2)
    cos, sin = head.directions
    squared_radii = xx * cos * cos + 2 * xy * cos * sin + yy * sin * sin
    return x * cos + y * sin + squared_radii.clamp(min=1e-6).sqrt()


def _rasterize_outlines(head: ShapeHead, targets: RoiTargets) -> Tensor:
    """The outlines' convex hulls as antialiased, flattened maps; empty where unknown."""
    extents = ((targets.outlines - 0.5) @ head.directions).amax(dim=2)
    depth = (extents[:, :, None] - head.projections).amin(dim=3)
    side = math.sqrt(len(head.projections))
    return (depth * side + 0.5).clamp(0, 1) * targets.outline_known[..., None]


def _measure_polygons(outlines: Tensor) -> tuple[Tensor, Tensor]:
    """The centroids and areas of N x 2 x P x 2 polygons."""
    following = outlines.roll(1, dims=2)
    crosses = outlines[..., 0] * following[..., 1] - outlines[..., 1] * following[..., 0]
    doubled_areas = crosses.sum(dim=2) + 1e-9
    moments = ((outlines + following) * crosses[..., None]).sum(dim=2)
    return moments / (3 * doubled_areas[..., None]), doubled_areas.abs() / 2


def _upsample_maps(maps: Tensor) -> Tensor:
    """Upsample `maps` to the crop's size, bilinearly as inference does when it pastes masks."""
    return F.interpolate(maps.contiguous(), scale_factor=2.0, mode="bilinear")
