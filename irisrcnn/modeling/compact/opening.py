"""Segmenting the eye opening, the region that is visible between the eyelids.

It needs a wider field of view than an iris's crop, so it has its own network.
"""

from torch import Tensor, nn

from irisrcnn.modeling.compact.heads import ZoomHeads


class OpeningNet(nn.Module):
    """Segments everything that is visible between the lids, on the timm network `encoder`."""

    def __init__(self, encoder: str):
        super().__init__()
        self.heads = ZoomHeads(encoder, 0)

    def forward(self, eye: Tensor) -> Tensor:
        """One S x S grey crop in 0..255 to S/2 x S/2 logits."""
        return self.heads(eye[None, None].float(), None).maps[0, 0]
