"""The position of each iris in its face, which pairs eyes and distinguishes left from right."""

from torch import Tensor, nn

from irisrcnn.modeling.compact.layers import build_conv_block


class FaceHead(nn.Module):
    """Predicts two (dx, dy) offsets per cell, from the iris at that cell.

    The first points to the other eye. The second has the same length and points down the face.
    Their unit is FACE_UNIT times the iris's diameter, measured on its box. Both tend to zero where
    no face is visible or the head is uncertain.
    """

    def __init__(self, channels: int):
        super().__init__()
        self.layers = nn.Sequential(build_conv_block(channels, 32, dilation=2), nn.Conv2d(32, 4, 1))

    def forward(self, features: Tensor) -> Tensor:
        """N x channels x h x w features to N x (h * w) x 4 offsets."""
        return self.layers(features).float().flatten(2).transpose(1, 2)
