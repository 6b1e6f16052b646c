"""The compact model's training input: fixed-size tensors, and operations on whole batches."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

# The boxes of a frame are padded to this length. A slot is an index along that axis.
MAX_LABELLED_IRISES = 64


class FrameBatch(NamedTuple):
    """N training frames, or one frame without the leading dimension.

    Coordinates are fractions of the frame, x before y. The detector learns every box. The ROI
    heads learn the iris in slot 0, to which the fields from `layers` to `pupil_visible` belong.

    The limbus is the outer boundary of the iris. An amodal outline includes its occluded parts. The
    opening is the region that is visible between the eyelids. S is MODEL.COMPACT.CROP_SIZE, O is
    the opening network's input size, and P is the number of points per outline.

    Attributes:
        frames: uint8, N x 1 x H x W, grey.
        boxes: N x MAX_LABELLED_IRISES x 4, as x0, y0, x1, y1.
        box_valid: bool, N x MAX_LABELLED_IRISES; False for padding.
        face_offsets: N x MAX_LABELLED_IRISES x 4, as `FaceHead` predicts them.
        layers: uint8 0..255, N x 2 x S x S: the visible iris, and the same with its pupil.
        layer_boxes: N x 4, the region that `layers` covers.
        outlines: N x 2 x P x 2, the amodal pupil and limbus.
        outline_known: bool, N x 2; whether the label has the pupil's and the limbus's outline.
        covers_pupil: bool, N; True if the label has no hole for the pupil.
        pupil_visible: bool, N; False if the pupil is known to be indistinguishable.
        opening: uint8, N x 3 x O x O: an eye crop, its opening, and where that label is known.
        opening_weight: N, the relative probability of training on that crop.
        is_eye: bool, N; whether that crop shows an eye, open or closed.
    """

    frames: Tensor
    boxes: Tensor
    box_valid: Tensor
    face_offsets: Tensor
    layers: Tensor
    layer_boxes: Tensor
    outlines: Tensor
    outline_known: Tensor
    covers_pupil: Tensor
    pupil_visible: Tensor
    opening: Tensor
    opening_weight: Tensor
    is_eye: Tensor


def crop_frames(frames: Tensor, windows: Tensor, size: int, padding: str = "border") -> Tensor:
    """One bilinear crop per frame.

    Args:
        frames: N x C x H x W.
        windows: N x 4, in fractions of the frame.
        size: The side of a crop in pixels.
        padding: "border" or "zeros", for the part of a window outside the frame.

    Returns:
        float32, N x C x size x size.
    """
    steps = (torch.arange(size, device=frames.device) + 0.5) / size
    positions = windows[:, :2, None] * (1 - steps) + windows[:, 2:, None] * steps
    x, y = (2 * positions - 1).unbind(dim=1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=3)
    return F.grid_sample(frames.float(), grid, padding_mode=padding, align_corners=False)


def shrink_frames(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize a float N x C x H x W batch to `size` (width, height), at most halving per step.

    This is the batched equivalent of `core.resampling.resize_image`.
    """
    while frames.shape[2:] != size[::-1]:
        sides = zip(size[::-1], frames.shape[2:], strict=True)
        next_size = [max(target, (current + 1) // 2) for target, current in sides]
        frames = F.interpolate(frames, next_size, mode="bilinear")
    return frames


def augment_batch(batch: FrameBatch) -> FrameBatch:
    """Random mirroring, gamma, gain and noise, so that a replayed frame differs on each draw.

    The returned `frames` are float32.
    """

    def draw_uniform() -> Tensor:
        return torch.rand(len(batch.frames), 1, 1, 1, device=batch.frames.device)

    is_mirrored = draw_uniform() < 0.5
    batch = FrameBatch._make(
        torch.where(is_mirrored.view(-1, *[1] * (original.ndim - 1)), mirrored, original)
        for mirrored, original in zip(mirror_batch(batch), batch, strict=True)
    )
    # 1 for the 70% of frames that get gamma, gain and noise, and 0 for the others.
    strength = (draw_uniform() < 0.7).float()
    gamma = (strength * 0.6 * (draw_uniform() - 0.5)).exp()
    gain = (strength * 0.4 * (draw_uniform() - 0.6)).exp()
    noise_sigma = strength * 2 * draw_uniform().square()
    frames = (batch.frames / 255).pow(gamma) * (255 * gain)
    frames = frames.addcmul(noise_sigma, torch.randn_like(frames))
    return batch._replace(frames=frames.clamp(0, 255))


def mirror_batch(batch: FrameBatch) -> FrameBatch:
    """The frames mirrored left to right, with their labels."""
    other_dx, other_dy, down_dx, down_dy = batch.face_offsets.unbind(dim=-1)
    x, y = batch.outlines.unbind(dim=-1)
    return batch._replace(
        frames=batch.frames.flip(-1),
        boxes=_mirror_boxes(batch.boxes),
        face_offsets=torch.stack([-other_dx, other_dy, -down_dx, down_dy], dim=-1),
        layers=batch.layers.flip(-1),
        layer_boxes=_mirror_boxes(batch.layer_boxes),
        outlines=torch.stack([1 - x, y], dim=-1),
        opening=batch.opening.flip(-1),
    )


def _mirror_boxes(boxes: Tensor) -> Tensor:
    x0, y0, x1, y1 = boxes.unbind(dim=-1)
    return torch.stack([1 - x1, y0, 1 - x0, y1], dim=-1)
