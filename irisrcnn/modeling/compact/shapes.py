"""The amodal pupil and limbus: ellipses from their maps, and the probability that each is correct.

A crop has three maps: the visible disc (iris and pupil), the amodal pupil and the amodal limbus.
The iris is the disc without the pupil, so an invisible pupil leaves no hole.

The limbus is the outer boundary of the iris. An amodal shape includes its occluded parts.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.modeling.compact.heads import DEEP, SHALLOW, Decoded

MAPS = 3
# The number of unit directions in which the losses compare ellipses and rasterize outlines.
_DIRECTION_COUNT = 48
# The scalar inputs of the confidence head per ellipse: its area, edge blur, moment scale (see
# `fit_ellipses`) and visible fraction.
_CUE_COUNT = 4


@dataclass(frozen=True)
class EllipseTolerances:
    """The definition of a correct ellipse, which the confidences predict.

    Attributes:
        center: The largest centre error, as a fraction of the iris's diameter.
        pupil_radius: The largest relative error of the pupil's radius.
        limbus_radius: The largest relative error of the limbus's radius.
        min_visible_pupil: A pupil with a smaller visible fraction is never counted as correct.
    """

    center: float = 0.05
    pupil_radius: float = 0.1
    limbus_radius: float = 0.05
    min_visible_pupil: float = 0.3


ELLIPSE_TOLERANCES = EllipseTolerances()


class Shapes(NamedTuple):
    """The pupil and the limbus of N crops.

    Attributes:
        ellipses: N x 2 x 5 in fractions of the window: the centre x, y, then xx, xy, yy of the
            symmetric matrix whose eigenvalues are the squared semi-axes.
        logits: N x 2, the uncalibrated logits of being correct.
    """

    ellipses: Tensor
    logits: Tensor


class ShapeHead(nn.Module):
    """Fits ellipses to maps of `size` x `size` cells, and predicts their confidences."""

    def __init__(self, size: int):
        super().__init__()
        steps = (torch.arange(size) + 0.5) / size - 0.5
        y, x = (grid.flatten() for grid in torch.meshgrid(steps, steps, indexing="ij"))
        # size**2 x 6 monomials. A flattened map times `powers` gives its moments up to order 2.
        powers = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y], dim=1) / size**2
        self.register_buffer("powers", powers, persistent=False)
        angles = torch.arange(_DIRECTION_COUNT) * (2 * math.pi / _DIRECTION_COUNT)
        directions = torch.stack([angles.cos(), angles.sin()])
        self.register_buffer("directions", directions, persistent=False)
        self.register_buffer("projections", torch.stack([x, y], 1) @ directions, persistent=False)
        # The confidence head. Released checkpoints store its tensors under this name.
        self.judge = nn.Sequential(
            nn.Linear(DEEP + 2 * (SHALLOW + _CUE_COUNT), 64), nn.ReLU(), nn.Linear(64, 2)
        )
        # A slope and an offset for each logit, fitted on validation subjects after training.
        self.register_buffer("calibration", torch.tensor([[1.0, 1.0], [0.0, 0.0]]))

    def forward(self, decoded: Decoded) -> Shapes:
        """The ellipses and logits of the crops in `decoded`; differentiable through its maps."""
        with torch.autocast(decoded.maps.device.type, enabled=False):
            maps = decoded.maps
            # A hard sigmoid is exactly 0 far from the shape, where a sigmoid's small values would
            # bias the moments.
            disc, amodal = F.hardsigmoid(3 * maps).flatten(2).split([1, 2], dim=1)
            ellipses, area, scale = self.fit_ellipses(amodal)

            probabilities = maps[:, 1:].sigmoid()
            # p * (1 - p) peaks on a shape's boundary, so it weights the features along it.
            edges = F.avg_pool2d(probabilities - probabilities * probabilities, 2).flatten(2)
            blur = edges.sum(dim=2, keepdim=True) + 1e-2
            edge_features = edges @ decoded.shallow.float().flatten(2).transpose(1, 2) / blur
            visible_fraction = (amodal * disc).mean(dim=2, keepdim=True) / area
            cues = torch.cat([area, blur, (scale / 4).clamp(min=0.01) ** 4], dim=2).log()
            evidence = torch.cat([edge_features, cues, visible_fraction], dim=2).flatten(1)
            return Shapes(ellipses, self.judge(torch.cat([decoded.summary.float(), evidence], 1)))

    def fit_ellipses(
        self, coverage: Tensor, min_area: float = 1e-5, min_variance: float = 1e-6
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The ellipse with each map's centroid, area and proportions.

        Args:
            coverage: N x 2 x size**2 in 0..1.
            min_area: Added to each area, in window areas.
            min_variance: Added to each variance, in window areas.

        Returns:
            The N x 2 x 5 ellipses, their N x 2 x 1 areas, and the N x 2 x 1 factors from the
            second moments to the squared semi-axes, which are 4 for a sharp ellipse.
        """
        area, moments = (coverage @ self.powers).split([1, 5], dim=2)
        area = area + min_area
        x, y, xx, xy, yy = (moments / area).split(1, dim=2)
        xx, xy, yy = xx - x * x + min_variance, xy - x * y, yy - y * y + min_variance
        # The area gives the size, because a soft edge inflates the second moments.
        scale = area / math.pi * torch.rsqrt((xx * yy - xy * xy).clamp(min=min_variance**2))
        return torch.cat([x + 0.5, y + 0.5, scale * xx, scale * xy, scale * yy], dim=2), area, scale

    def compute_confidences(self, shapes: Shapes) -> Tensor:
        """N x 2 calibrated probabilities that the ellipses are correct."""
        return (shapes.logits * self.calibration[0] + self.calibration[1]).sigmoid()
