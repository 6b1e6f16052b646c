"""The compact model's region proposals: one square anchor per cell, on one pyramid level."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.modeling.compact.layers import build_conv_block

# Thumbnail pixels per cell, where a cell is one position of the feature map.
STRIDE = 8
# The side of the anchor box, in thumbnail pixels.
_ANCHOR_SIZE = 48.0


class CentreRPN(nn.Module):
    """Predicts objectness as a heatmap with a Gaussian at each iris's centre.

    Irises rarely overlap, so the heatmap's local maxima are the proposals. That needs no anchor
    matching, and one pyramid level serves all sizes.
    """

    def __init__(self, channels: int):
        super().__init__()
        self.conv = build_conv_block(channels, channels)
        # The channels: objectness, the centre's dx and dy, and the log scales of width and height.
        self.predictor = nn.Conv2d(channels, 5, 1)
        nn.init.normal_(self.predictor.weight, std=0.01)
        self.predictor.bias.data = torch.tensor([-4.0, 0, 0, 0, 0])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Predict one proposal for each of the C = h * w cells of N x channels x h x w `features`.

        Returns:
            logits: N x C objectness logits.
            peaks: The same, minus 100 at each cell that is not a 3 x 3 local maximum.
            boxes: N x C x 4, as x0, y0, x1, y1 in thumbnail pixels.
            cells: C x 2, the cell centres as x, y in thumbnail pixels.
        """
        output = self.predictor(self.conv(features)).float()
        logits = output[:, :1]
        peaks = logits - 100 * (F.max_pool2d(logits, 3, 1, 1) > logits)
        rows, columns = (torch.arange(n, device=output.device) for n in features.shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        cells = (torch.stack([x, y], dim=2).reshape(-1, 2) + 0.5) * STRIDE
        deltas = output.flatten(2).transpose(1, 2)
        centres = cells + 2 * STRIDE * deltas[..., 1:3]
        half_sizes = _ANCHOR_SIZE / 2 * deltas[..., 3:].clamp(-4, 3).exp()
        boxes = torch.cat([centres - half_sizes, centres + half_sizes], dim=2)
        return logits.flatten(1), peaks.flatten(1), boxes, cells
