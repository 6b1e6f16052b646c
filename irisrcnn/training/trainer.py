"""The training loop."""

import json
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_json
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.data.samples import Dataset
from irisrcnn.evaluation.provenance import exclude_held_out_images, record_provenance
from irisrcnn.modeling import checkpoints
from irisrcnn.modeling.export import TorchNetwork, export_onnx
from irisrcnn.modeling.precision import mixed_precision
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.modeling.weights import load_initial_weights
from irisrcnn.models import RUN_MODEL
from irisrcnn.training import runs
from irisrcnn.training.averaging import WeightAverage
from irisrcnn.training.calibration import calibrate_run
from irisrcnn.training.gradients import GradientFunction, build_gradient_function
from irisrcnn.training.loading import Batch, count_workers, iterate_batches
from irisrcnn.training.preflight import check_inference
from irisrcnn.training.registration import load_role
from irisrcnn.training.samples import TrainingSamples
from irisrcnn.training.stages import Schedule, build_optimizer, enter_stage
from irisrcnn.training.validation import compute_validation_scores

CURVE_FILE = "validation.json"
# The number of steps per stage that `measure_step_seconds` times.
_TIMED_STEPS = 11
# Reading the losses waits for the device, so it happens only once per this many steps.
_LOG_PERIOD = 20
logger = logging.getLogger(__name__)


@dataclass
class Progress:
    """The state of a run.

    Attributes:
        step: The number of completed steps.
        minutes: The training time so far.
        curve: Per validation, its "step", "stage", "minutes", "f1", and "sets" (F1 by dataset).
    """

    step: int = 0
    minutes: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)

    @property
    def validations_since_best(self) -> int:
        """The number of validations after the one with the best F1."""
        scores = [point["f1"] for point in self.curve]
        return len(scores) - 1 - int(np.argmax(scores)) if scores else 0


class Trainer:
    """The training loop of every model. The constructor checks the config and reads the data.

    A subclass may override `create_optimizer`, `prepare_samples`, `iterate_batches`,
    `freeze_modules` and `get_loss_module`.

    Args:
        cfg: From `load_config`. The run is written to its OUTPUT_DIR.
        resume: Continue from OUTPUT_DIR/last.pth, if there is one.
        sets: Training and validation datasets by name, instead of those in `cfg.DATASETS`.
    """

    def __init__(
        self,
        cfg: CfgNode,
        resume: bool = False,
        sets: tuple[dict[str, Dataset], dict[str, Dataset]] | None = None,
    ):
        self.cfg, self.directory = cfg, Path(cfg.OUTPUT_DIR)
        runs.check_output_directory(cfg, resume)
        _check_settings(cfg)
        self.info = build_model_info(cfg)
        train_sets, self.val_sets = sets or (load_role(cfg, "train"), load_role(cfg, "val"))
        if not train_sets:
            raise IrisError("DATASETS.TRAIN names no dataset")
        train_sets = exclude_held_out_images(train_sets, self.val_sets.values())
        torch.manual_seed(cfg.SEED)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
        self.model = checkpoints.create_model(cfg)
        self.device = next(self.model.parameters()).device
        self.schedule = Schedule(cfg, self.model)
        resuming = resume and (self.directory / checkpoints.LAST_CHECKPOINT).exists()
        # The metadata of the loaded weights. This run inherits their training and validation
        # subjects.
        ancestor = None if resuming else load_initial_weights(self.model, cfg)
        self.optimizer = self.create_optimizer()
        decay = cfg.SOLVER.AVERAGE_DECAY
        self.average = WeightAverage(self.model, decay) if decay else None
        self.progress = Progress()
        self.summary_writer: SummaryWriter | None = None
        if resuming:
            content, ancestor = checkpoints.read_run_checkpoint(
                self.directory / checkpoints.LAST_CHECKPOINT
            )
            self._restore_state(content)

        self.prepare_samples(list(train_sets.values()))
        self.info.trained_on = record_provenance(train_sets.values())
        self.info.validated_on = record_provenance(self.val_sets.values())
        if ancestor is not None:
            self.info.trained_on |= ancestor.trained_on
            self.info.validated_on |= ancestor.validated_on

    def train(self) -> Progress:
        """Run all steps, then calibrate the best checkpoint and export it."""
        self.run_steps()
        if comm.is_main_process():
            calibrate_run(self.cfg, self.schedule, list(self.val_sets.values()))
            export_onnx(*checkpoints.restore_model(self.directory), self.directory / RUN_MODEL)
        comm.synchronize()
        return self.progress

    def run_steps(self) -> None:
        """Run the remaining steps, with validations and checkpoints."""
        comm.synchronize()
        check_inference(self.model)
        if comm.is_main_process():
            runs.write_run_config(self.cfg)
            logger.info("training on %s", _describe_hardware(self.model, self.cfg))
            self.summary_writer = SummaryWriter(self.directory, purge_step=self.progress.step + 1)
        try:
            self.run_loop()
        finally:
            if self.summary_writer:
                self.summary_writer.close()

    def measure_step_seconds(self) -> float:
        """Return the seconds per step: each stage's median, averaged with its length as weight.

        This runs `_TIMED_STEPS` training steps per stage, which change the model's weights.
        """
        batches = list(islice(self.iterate_batches(), _TIMED_STEPS))
        medians = []
        with EventStorage():
            for stage in self.cfg.SOLVER.STAGES:
                compute_gradients, times = self.start_stage(stage), [time.perf_counter()]
                for batch in batches:
                    self.read_losses(self.run_step(compute_gradients, batch))
                    times.append(time.perf_counter())
                medians.append(np.median(np.diff(times)))
        return float(np.average(medians, weights=np.diff([0, *self.schedule.ends])))

    def run_loop(self) -> None:
        """Run the remaining steps. Without validation datasets, no best.pth is written."""
        solver, progress, stage = self.cfg.SOLVER, self.progress, ""
        batches = self.iterate_batches()
        start_time = time.monotonic() - 60 * progress.minutes
        bar = create_progress_bar(
            None, "step", solver.MAX_ITER, progress.step, comm.is_main_process()
        )
        with EventStorage(progress.step), bar:
            while not self._is_finished():
                if stage != self.schedule.get_stage(progress.step):
                    stage = self.schedule.get_stage(progress.step)
                    compute_gradients = self.start_stage(stage)
                losses = self.run_step(compute_gradients, next(batches))
                progress.step += 1
                # The slowest process's clock, so that all stop at the same step.
                progress.minutes = max(comm.all_gather((time.monotonic() - start_time) / 60))
                bar.update()

                at_end = progress.step in self.schedule.ends or self._is_finished()
                validates = at_end or _is_due(progress.step, self.cfg.TEST.EVAL_PERIOD)
                saves = _is_due(progress.step, solver.CHECKPOINT_PERIOD)
                if validates or saves or _is_due(progress.step, _LOG_PERIOD):
                    values = self.read_losses(losses)
                    bar.set_postfix(stage=stage, loss=f"{sum(values.values()):.3f}", refresh=False)
                    self._log_scalars(values | {"lr": self.optimizer.param_groups[0]["lr"]})
                if validates and self.val_sets:
                    self._run_validation(stage)
                    self.freeze_modules(stage)
                elif saves:
                    self._save_last()

    def create_optimizer(self) -> torch.optim.Optimizer:
        """The optimizer. A parameter group may have an `lr_factor` on the schedule's rate."""
        return build_optimizer(self.cfg, self.model)

    def prepare_samples(self, datasets: list[Dataset]) -> None:
        """Read the training `datasets` for `iterate_batches`."""
        self.samples = TrainingSamples(self.cfg, self.info, self.schedule, datasets)
        self.samples.preload_scenes(count_workers(self.cfg, self.device))

    def iterate_batches(self) -> Iterator[Batch]:
        """The batches of the remaining steps, on the model's device."""
        return iterate_batches(self.samples, self.cfg, self.device, self.progress.step)

    def freeze_modules(self, stage: str) -> None:
        """Put the model in training mode, except for the modules that `stage` does not train."""
        enter_stage(self.model, stage)

    def get_loss_module(self) -> nn.Module:
        """The module that maps a batch to its losses by name, and contains the model."""
        return self.model

    def start_stage(self, stage: str) -> GradientFunction:
        """Freeze the modules that `stage` does not train, and return its gradient function."""
        self.freeze_modules(stage)
        return build_gradient_function(self.get_loss_module(), self.cfg)

    def _is_finished(self) -> bool:
        solver, progress = self.cfg.SOLVER, self.progress
        return (
            progress.step >= solver.MAX_ITER
            or 0 < solver.MAX_MINUTES <= progress.minutes
            or 0 < solver.PATIENCE <= progress.validations_since_best
        )

    def run_step(self, compute_gradients: GradientFunction, batch: Batch) -> dict[str, Tensor]:
        """Update the weights, without waiting for the device. Returns the losses."""
        step = self.progress.step
        seeds = np.random.SeedSequence([self.cfg.SEED, step, comm.get_rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.get_learning_rate(step) * group.get("lr_factor", 1)
        losses = compute_gradients(batch)
        self.optimizer.step()
        if self.average:
            self.average.update_weights()
        return losses

    def read_losses(self, losses: dict[str, Tensor]) -> dict[str, float]:
        """Copy `losses` to the host, and raise IrisError if they are not finite."""
        values = dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True))
        if not math.isfinite(sum(values.values())):
            raise IrisError(
                f"the loss diverged by step {self.progress.step}; lower SOLVER.BASE_LR, which is "
                f"{self.cfg.SOLVER.BASE_LR}"
            )
        return values

    def _run_validation(self, stage: str) -> None:
        model = self.average.module if self.average else self.model
        network = TorchNetwork(model, self.info, self.cfg.SOLVER.AMP.ENABLED)
        progress = self.progress
        scores = {
            name: compute_validation_scores(network, dataset, self.cfg.TEST.MAX_VAL_IMAGES)
            for name, dataset in self.val_sets.items()
        }
        by_set = {name: float(np.mean(values)) for name, values in scores.items()}
        # Each dataset is weighted by its subject count. Otherwise hundreds of frames of one subject
        # would determine the best checkpoint.
        subject_counts = [
            len({s.subject_key for s in dataset.samples}) for dataset in self.val_sets.values()
        ]
        f1 = float(np.average(list(by_set.values()), weights=subject_counts))
        point = {"step": progress.step, "stage": stage, "minutes": progress.minutes, "f1": f1}
        progress.curve.append(point | {"sets": by_set})
        self._log_scalars(
            {"val/f1": f1} | {f"val/f1/{name}": value for name, value in by_set.items()}
        )
        if comm.is_main_process():
            rounded = json.dumps({name: round(value, 2) for name, value in by_set.items()})
            logger.info("step %d (%s): validation F1 %.2f %s", progress.step, stage, f1, rounded)
            if not (self.directory / checkpoints.LAST_CHECKPOINT).exists():
                # Write last.pth first: `check_output_directory` refuses to resume a directory that
                # has a best.pth without it.
                self._save_last()
            names = [checkpoints.BEST_CHECKPOINT] if progress.validations_since_best == 0 else []
            ends = self.schedule.ends
            if len(ends) > 1 and progress.step in ends:
                names.append(checkpoints.get_stage_checkpoint_name(ends.index(progress.step)))
            for path in (self.directory / name for name in names):
                checkpoints.save_checkpoint(path, model, self.cfg, self.info, step=progress.step)
            write_json(self.directory / CURVE_FILE, progress.curve)
        self._save_last()

    def _log_scalars(self, values: dict[str, float]) -> None:
        if self.summary_writer:
            for name, value in values.items():
                self.summary_writer.add_scalar(name, value, self.progress.step)

    def _save_last(self) -> None:
        if comm.is_main_process():
            checkpoints.save_checkpoint(
                self.directory / checkpoints.LAST_CHECKPOINT,
                self.model,
                self.cfg,
                self.info,
                progress=asdict(self.progress),
                optimizer=self.optimizer.state_dict(),
                average=self.average.state_dict() if self.average else None,
            )

    def _restore_state(self, content: dict[str, Any]) -> None:
        self.model.load_state_dict(content["model"])
        self.optimizer.load_state_dict(content["optimizer"])
        if self.average:
            self.average.load_state_dict(content["average"])
        self.progress = Progress(**content["progress"])
        logger.info("resuming at step %d", self.progress.step)


def _check_settings(cfg: CfgNode) -> None:
    if cfg.SEED < 0:
        raise IrisError(f"SEED must be 0 or more, not {cfg.SEED}")
    if cfg.SOLVER.MAX_ITER < 1:
        raise IrisError(f"SOLVER.MAX_ITER must be 1 or more, not {cfg.SOLVER.MAX_ITER}")
    batch_size, process_count = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
    if batch_size < 1 or batch_size % process_count:
        raise IrisError(
            "SOLVER.IMS_PER_BATCH must be a positive multiple of the number of processes "
            f"({process_count}), not {batch_size}"
        )


def _describe_hardware(model: nn.Module, cfg: CfgNode) -> str:
    device = next(model.parameters()).device
    name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device
    with mixed_precision(model, cfg.SOLVER.AMP.ENABLED):
        precision = "bfloat16" if torch.is_autocast_enabled(device.type) else "float32"
    processes = f", in {comm.get_world_size()} processes" if comm.get_world_size() > 1 else ""
    return f"{name}, in {precision}{processes}"


def _is_due(step: int, period: int) -> bool:
    return period > 0 and step % period == 0
