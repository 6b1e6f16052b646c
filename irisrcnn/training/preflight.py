"""Checking that a config's model can be trained, without reading data or writing files."""

import torch
from detectron2.config import CfgNode
from torch import nn

from irisrcnn.core.errors import IrisError
from irisrcnn.modeling.checkpoints import create_model
from irisrcnn.modeling.weights import find_local_weights, load_initial_weights
from irisrcnn.training.stages import Schedule, build_optimizer

_TEST_IMAGE_SHAPE = (3, 96, 128)


def check_model(cfg: CfgNode) -> None:
    """Build the model, schedule and optimizer of `cfg` on the CPU, and run the model once.

    Local MODEL.WEIGHTS are loaded too; nothing is downloaded. Raises IrisError on any failure.
    """
    cfg = cfg.clone()
    cfg.MODEL.DEVICE = "cpu"
    model = create_model(cfg)
    Schedule(cfg, model)
    build_optimizer(cfg, model)
    if find_local_weights(cfg.MODEL.WEIGHTS):
        load_initial_weights(model, cfg)
    check_inference(model)


def check_inference(model: nn.Module) -> None:
    """Run `model` on a blank image, which exposes components whose shapes do not match.

    Leaves the model in evaluation mode.
    """
    try:
        with torch.no_grad():
            model.eval()([{"image": torch.zeros(_TEST_IMAGE_SHAPE)}])
    except (AssertionError, KeyError, RuntimeError) as error:
        raise IrisError(f"the model fails on a test image: {error!r}") from error
