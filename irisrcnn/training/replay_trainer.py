"""Retuning: the Trainer, with batches from `ReplayData` and a loss that limits forgetting."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor, nn

from irisrcnn.core.errors import IrisError
from irisrcnn.data.samples import Dataset
from irisrcnn.modeling.compact.replay_losses import ReplayLoss, unfreeze_heads
from irisrcnn.modeling.config import get_architecture
from irisrcnn.modeling.config_files import Settings
from irisrcnn.training.gradients import GradientFunction
from irisrcnn.training.loading import Batch
from irisrcnn.training.replay_data import ReplayData
from irisrcnn.training.trainer import Trainer
from irisrcnn.training.weight_interpolation import RenderedEyes, interpolate_weights


class _RetuningSchedule(NamedTuple):
    step_count: int
    batch_size: int
    learning_rate: float
    validation_count: int


# The default schedule by model kind. Each takes about three minutes on two CPU cores.
_SCHEDULES = {
    "compact": _RetuningSchedule(400, 16, 5e-4, 8),
    "fcn": _RetuningSchedule(1000, 2, 1e-3, 5),
    "paper": _RetuningSchedule(80, 2, 1e-3, 2),
}
# With a ReplayTrainer, these steps and solver keys replace the compact model's schedule values.
_COMPACT_REPLAY_STEPS = 350
_COMPACT_REPLAY_SOLVER = {
    "SOLVER.OPTIMIZER": "AdamW",
    "SOLVER.BASE_LR": 1.5e-3,
    "SOLVER.WEIGHT_DECAY": 0.0,
    # bfloat16's rounding would exceed the drift that the loss measures.
    "SOLVER.AMP.ENABLED": False,
}
# `ReplayLoss.drift_factor` if batches include the base model's training images. The model
# distinguishes those from the new sensor's more easily, so their drift can have more weight.
_DRIFT_FACTOR_WITH_OLD_IMAGES = 4
# The config keys that an experiment may set for a ReplayTrainer.
REPLAY_KEYS = (
    *("SEED", "SOLVER.MAX_ITER", "SOLVER.IMS_PER_BATCH", "SOLVER.BASE_LR", "SOLVER.WARMUP_ITERS"),
    "TEST.MAX_VAL_IMAGES",
)


def get_heads_overrides(cfg: CfgNode, step_count: int | None = None) -> Settings:
    """Return the overrides of `cfg` with which a Trainer retunes the heads as in the paper."""
    schedule = _SCHEDULES[get_architecture(cfg).kind]
    step_count = step_count or schedule.step_count
    return {
        "DATALOADER.REPLAY.DRAWS_PER_FRAME": 1,
        "DATASETS.TRAIN_SHARES": (),
        "MODEL.REINITIALIZE": (),
        # Without faces in the new data, the face head would forget them.
        "MODEL.COMPACT.FACES": False,
        "SOLVER.STAGES": ("heads",),
        "SOLVER.STAGE_SHARES": (),
        "SOLVER.STAGE_RATES": (),
        "SOLVER.MAX_ITER": step_count,
        "SOLVER.MAX_MINUTES": 0,
        "SOLVER.PATIENCE": 0,
        "SOLVER.IMS_PER_BATCH": schedule.batch_size,
        "SOLVER.BASE_LR": schedule.learning_rate,
        "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
        "SOLVER.WARMUP_ITERS": step_count // 20,
        "SOLVER.CHECKPOINT_PERIOD": 0,
        "TEST.EVAL_PERIOD": max(step_count // schedule.validation_count, 1),
        "TEST.CALIBRATION_FRAMES": 0,
        "TEST.MAX_VAL_IMAGES": 40,
    }


def get_replay_overrides(cfg: CfgNode, step_count: int | None = None) -> Settings:
    """Return the overrides of `cfg` for a ReplayTrainer."""
    if get_architecture(cfg).kind == "compact":
        overrides = get_heads_overrides(cfg, step_count or _COMPACT_REPLAY_STEPS)
        overrides |= _COMPACT_REPLAY_SOLVER | {"MODEL.COMPACT.FACES": cfg.MODEL.COMPACT.FACES}
    else:
        overrides = get_heads_overrides(cfg, step_count)
    return overrides | {"SOLVER.AVERAGE_DECAY": 0.0, "TEST.EVAL_PERIOD": 0}


class ReplayTrainer(Trainer):
    """Retunes the heads of `data.base`, and interpolates the weights after the last step.

    Args:
        data: The frames and the config.
        eyes: Measures the F1 lost on other eyes.
        held_out: The names of new images not to train on.
        val_sets: Validated once, after the last step. `train` needs them, and `run_loop` does not.
    """

    def __init__(
        self,
        data: ReplayData,
        eyes: RenderedEyes,
        held_out: Collection[str] = (),
        val_sets: dict[str, Dataset] | None = None,
    ):
        self.data, self.eyes = data, eyes
        new_rows = data.rows["new"][~np.isin(data.image_names, list(held_out))]
        if not len(new_rows):
            raise IrisError(
                f"{data.new.name}: nearly all images are of one subject; leave some of those out"
            )
        self.rows = data.rows | {"new": new_rows}
        train_sets = {str(index): dataset for index, dataset in enumerate([data.new, *data.old])}
        super().__init__(data.cfg, resume=True, sets=(train_sets, val_sets or {}))
        # The thresholds stay those of the base model.
        self.info = replace(
            data.info, trained_on=self.info.trained_on, validated_on=self.info.validated_on
        )

    def prepare_samples(self, datasets: list[Dataset]) -> None:
        """Do nothing, because `data` already holds the frames."""

    def iterate_batches(self) -> Iterator[Batch]:
        """Yield batches whose first rows are new frames, followed by old and rendered ones."""
        for step in range(self.progress.step, self.cfg.SOLVER.MAX_ITER):
            rng = np.random.default_rng([self.cfg.SEED, step])
            counts = self.data.batch_counts.items()
            rows = [rng.choice(self.rows[group], count) for group, count in counts]
            yield self.data.get_batch(np.concatenate(rows))

    def freeze_modules(self, stage: str) -> None:
        """For the compact model, also freeze everything whose outputs `data` has cached."""
        if self.data.is_compact:
            unfreeze_heads(self.model, self.data.needs_detector_training(self.rows["new"]))
        else:
            super().freeze_modules(stage)

    def get_loss_module(self) -> nn.Module:
        """Return the compact model's replay loss. The others use their own, on pseudo-labels."""
        if not self.data.is_compact:
            return self.model
        counts = self.data.batch_counts
        drift_factor = _DRIFT_FACTOR_WITH_OLD_IMAGES if counts["old"] else 1
        return ReplayLoss(self.model, counts["new"], drift_factor)

    def run_step(self, compute_gradients: GradientFunction, batch: Batch) -> dict[str, Tensor]:
        """Update the weights and, after the last step, interpolate them toward the base model."""
        losses = super().run_step(compute_gradients, batch)
        if self.progress.step + 1 == self.cfg.SOLVER.MAX_ITER:
            # Divergence must be reported before the weights are used for inference.
            self.read_losses(losses)
            interpolate_weights(self.model, self.data.base, self.info, self.eyes)
        return losses
