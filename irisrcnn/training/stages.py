"""The stage, frozen modules and learning rate of each step.

All are functions of the step alone, so resuming needs no scheduler state.
"""

import math
from itertools import accumulate

import torch
from detectron2.config import CfgNode
from torch import nn

from irisrcnn.core.errors import IrisError

_SCHEDULER_NAMES = ("WarmupMultiStepLR", "WarmupCosineLR")


class Schedule:
    """The stages and learning rates in `cfg.SOLVER`. Refuses a stage that `model` does not have.

    Attributes:
        ends: For each stage, the number of steps that are complete at its end.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module):
        self.solver = solver = cfg.SOLVER
        stage_count = len(solver.STAGES)
        if not stage_count or not set(solver.STAGES) <= set(model.frozen_modules):
            raise IrisError(
                f"SOLVER.STAGES is {list(solver.STAGES)}, but this model has only the stages "
                f"{', '.join(model.frozen_modules)}"
            )
        for key in ("STAGE_SHARES", "STAGE_RATES"):
            if solver[key] and len(solver[key]) != stage_count:
                raise IrisError(
                    f"SOLVER.{key} needs one number per stage ({stage_count}), or (), not "
                    f"{solver[key]}"
                )
        if solver.LR_SCHEDULER_NAME not in _SCHEDULER_NAMES:
            raise IrisError(
                f"SOLVER.LR_SCHEDULER_NAME must be {' or '.join(_SCHEDULER_NAMES)}, not "
                f"{solver.LR_SCHEDULER_NAME}"
            )
        self.rate_factors = solver.STAGE_RATES or [1] * stage_count
        lengths = solver.STAGE_SHARES or [1] * stage_count
        self.ends = [round(solver.MAX_ITER * end / sum(lengths)) for end in accumulate(lengths)]

    def get_stage(self, step: int) -> str:
        """Return the name of the stage that contains `step`, counted from 0."""
        return self.solver.STAGES[self._get_stage_index(step)]

    def is_last_stage(self, step: int) -> bool:
        """Return whether `step` is in the last stage, or after it."""
        return self._get_stage_index(step) == len(self.ends) - 1

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate of `step`. Warm-up and cosine decay restart in each stage."""
        solver, index = self.solver, self._get_stage_index(step)
        start, end = [0, *self.ends][index : index + 2]
        if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
            decay = (1 + math.cos(math.pi * (step - start) / (end - start))) / 2
        else:
            decay = solver.GAMMA ** sum(step >= milestone for milestone in solver.STEPS)
        warm_up = min(1, (step - start + 1) / max(solver.WARMUP_ITERS, 1))
        return solver.BASE_LR * self.rate_factors[index] * decay * warm_up

    def _get_stage_index(self, step: int) -> int:
        return sum(step >= end for end in self.ends[:-1])


def enter_stage(model: nn.Module, stage: str) -> None:
    """Set training mode, and freeze the weights and batch statistics not trained in `stage`."""
    model.train().requires_grad_(True)
    for name in model.frozen_modules[stage]:
        model.get_submodule(name).eval().requires_grad_(False)


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Return an optimizer over all parameters. It skips those that are currently frozen."""
    solver, parameters = cfg.SOLVER, list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": solver.WEIGHT_DECAY},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if solver.OPTIMIZER == "SGD":
        return torch.optim.SGD(groups, solver.BASE_LR, solver.MOMENTUM, nesterov=solver.NESTEROV)
    if solver.OPTIMIZER in ("Adam", "AdamW"):
        return getattr(torch.optim, solver.OPTIMIZER)(groups, solver.BASE_LR, fused=True)
    raise IrisError(f"SOLVER.OPTIMIZER must be SGD, Adam or AdamW, not '{solver.OPTIMIZER}'")
