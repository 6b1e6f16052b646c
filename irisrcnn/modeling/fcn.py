"""The fully convolutional network of Varkarakis et al."""

from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.modeling.prediction import Predictor
from irisrcnn.models.info import MASK_INTERFACES, Interface


class MaskBatch(NamedTuple):
    """N training images, or one image without the leading dimension.

    Attributes:
        images: uint8, N x 1 x H x W, grey.
        masks: bool, N x H x W, the visible irises.
        ignored: bool, N x H x W; True where a label that includes its pupil may be wrong.
    """

    images: Tensor
    masks: Tensor
    ignored: Tensor


@META_ARCH_REGISTRY.register()
class IrisFCN(nn.Module):
    """Ten 3x3 convolutions of 32 channels without pooling: 74,593 parameters."""

    kind = "fcn"
    frozen_modules: ClassVar = {"heads": ("body",), "all": ()}
    activation_layer = "body"
    config_keys = ("MODEL.FCN",)
    config_choices: ClassVar = {"MODEL.FCN.LOSS": ("mse", "bce")}

    @classmethod
    def interface(cls, cfg: CfgNode) -> Interface:
        """Return the model's inputs and outputs."""
        return MASK_INTERFACES[cls.kind]

    def __init__(self, cfg: CfgNode):
        super().__init__()
        self.loss_name, self.predict = cfg.MODEL.FCN.LOSS, Predictor(cfg)
        self.body = nn.Sequential()
        for inputs, outputs in pairwise([1] + [32] * 9):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1)
            # torch's default shrinks the signal at every layer, which stalls a plain stack.
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            nn.init.zeros_(conv.bias)
            self.body.extend([conv, nn.ReLU(inplace=True)])
        self.head = nn.Conv2d(32, 1, 3, padding=1)

    def forward(self, batch: MaskBatch | list[dict[str, Any]]) -> Any:
        """In training, the losses of a `MaskBatch`; otherwise detectron2's instances."""
        if not isinstance(batch, MaskBatch):
            return self.predict(self, batch)
        logits, targets = self._compute_logits(batch.images), batch.masks.float()
        if self.loss_name == "mse":
            losses = F.mse_loss(logits.sigmoid(), targets, reduction="none")
        else:
            losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return {"loss_mask": losses.masked_fill(batch.ignored, 0).mean()}

    def infer(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For an H x W grey `image`, return a full-frame window, score 1 and 1 x H x W logits."""
        logits = self._compute_logits(image[None, None])
        return logits.new_tensor([[0, 0, 1, 1]]), logits.new_tensor([1]), logits

    def predict_batch(self, images: Tensor, max_irises: int | None = None) -> dict[str, Tensor]:
        """The ONNX outputs for N x 1 or 3 x H x W images; see `Predictor.predict_batch`."""
        return self.predict.predict_batch(self, images, max_irises)

    def _compute_logits(self, images: Tensor) -> Tensor:
        return self.head(self.body(images.float() / 127.5 - 1))[:, 0].float()
