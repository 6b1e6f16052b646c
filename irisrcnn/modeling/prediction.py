"""Running a model in PyTorch: for detectron2's tools, and as a batched, differentiable function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from irisrcnn.core.errors import IrisError
from irisrcnn.core.resampling import resize_image
from irisrcnn.eye.results import Segmentation
from irisrcnn.inference.streaming import segment_images
from irisrcnn.modeling.compact.batches import shrink_frames
from irisrcnn.modeling.config import get_architecture
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.models.info import ModelInfo

# ITU-R BT.601, as in OpenCV's conversion to grey.
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def build_model_info(cfg: CfgNode) -> ModelInfo:
    """Return the metadata of the model of `cfg`, with empty `trained_on` and `validated_on`."""
    architecture = get_architecture(cfg)
    return ModelInfo(
        architecture.kind,
        architecture.interface(cfg),
        tuple(cfg.INPUT.SIZE),
        cfg.INPUT.DETAIL_SIDE,
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
        cfg.MODEL.MASK_THRESHOLD,
        cfg.MODEL.ELLIPSE_THRESHOLD,
        max_detections=cfg.TEST.DETECTIONS_PER_IMAGE,
    )


class Predictor:
    """The inference entry points that the three models share. Each model holds one as `predict`."""

    def __init__(self, cfg: CfgNode):
        self.info, self.is_bgr = build_model_info(cfg), cfg.INPUT.FORMAT == "BGR"

    def __call__(self, model: nn.Module, batch: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        """Map detectron2's inputs to its outputs, through the same passes as `Segmenter`."""
        network = TorchNetwork(model, self.info)
        results = segment_images(network, map(self._convert_input, batch))
        return [{"instances": _convert_result(result).to(network.device)} for result in results]

    def predict_batch(
        self,
        model: nn.Module,
        images: Tensor,
        max_irises: int | None = None,
        run_batch: Callable[[nn.Module, Tensor, int], dict[str, Tensor]] | None = None,
    ) -> dict[str, Tensor]:
        """Compute the outputs of the model's ONNX graph for a batch, differentiably.

        Args:
            model: The model that holds this predictor.
            images: N x 1 x H x W grey or N x 3 x H x W RGB in 0..255, of any dtype and device.
            max_irises: K, the output rows (slots) per image; by default TEST.DETECTIONS_PER_IMAGE.
            run_batch: The model's batched inference. Without one, `model.infer` runs per image.

        Returns:
            The outputs of docs/onnx.md by name, each N x K x ..., on the model's device. The slots
            are in order of descending score, and unused ones have a score of 0.
        """
        if images.ndim != 4 or images.shape[1] not in (1, 3) or 0 in images.shape:
            raise IrisError(f"images must be N x 1 or 3 x H x W, not {tuple(images.shape)}")
        if max_irises is None:
            max_irises = self.info.max_detections if self.info.interface.per_iris else 1
        if max_irises < 1:
            raise IrisError(f"max_irises must be at least 1, not {max_irises}")
        images = images.to(next(model.parameters()).device, torch.float32)
        if self.info.interface.colour:
            images = images.expand(-1, 3, -1, -1)
        elif images.shape[1] == 3:
            channels = zip(_LUMA_WEIGHTS, images.split(1, dim=1), strict=True)
            images = sum(weight * channel for weight, channel in channels)
        outputs = (run_batch or self._infer_each_image)(model, images, max_irises)
        order = outputs["scores"].argsort(dim=1, descending=True, stable=True)[:, :max_irises]
        image_indices = torch.arange(len(order), device=order.device)[:, None]
        return {name: output[image_indices, order] for name, output in outputs.items()}

    def _infer_each_image(
        self, model: nn.Module, images: Tensor, max_irises: int
    ) -> dict[str, Tensor]:
        size = self.info.compute_input_size((images.shape[3], images.shape[2]))
        images = shrink_frames(images, size).permute(0, 2, 3, 1).squeeze(3)
        image_outputs = [model.infer(image) for image in images]
        slot_count = max(max_irises, *(len(outputs[0]) for outputs in image_outputs))
        return {
            name: torch.stack([_pad_slots(outputs[index], slot_count) for outputs in image_outputs])
            for index, name in enumerate(self.info.interface.outputs)
        }

    def _convert_input(self, item: dict[str, Any]) -> np.ndarray:
        pixels = item["image"].flip(0) if self.is_bgr else item["image"]
        pixels = pixels.float().round().clamp(0, 255).byte()
        image = pixels.permute(1, 2, 0).contiguous().cpu().numpy()
        size = item.get("width", image.shape[1]), item.get("height", image.shape[0])
        return resize_image(image, size)


def _pad_slots(output: Tensor, slot_count: int) -> Tensor:
    return F.pad(output, (0, 0) * (output.ndim - 1) + (0, slot_count - len(output)))


def _convert_result(result: Segmentation) -> Instances:
    shape, irises = result.image.shape[:2], result.irises
    masks = np.array([iris.mask for iris in irises], bool).reshape(-1, *shape)
    return Instances(
        shape,
        pred_boxes=Boxes(torch.tensor([iris.box for iris in irises])),
        scores=torch.tensor([iris.score for iris in irises]),
        pred_classes=torch.zeros(len(irises), dtype=torch.int64),
        pred_masks=torch.from_numpy(masks),
    )
