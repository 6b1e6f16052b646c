"""Train the compact model on a teacher's labels. Run it again to resume.

A teacher is trained on the labelled sets, and labels the others. It is trained further with those
labels, and labels them again. Then the compact model is trained on everything.
"""

import logging
from pathlib import Path

import click
import torch

from irisrcnn.cli.common import configure_logging
from irisrcnn.modeling import checkpoints, load_config
from irisrcnn.modeling.export import export_onnx
from irisrcnn.models import RUN_MODEL
from irisrcnn.training.calibration import calibrate_run
from irisrcnn.training.registration import load_role, parse_spec
from irisrcnn.training.trainer import Trainer
from tools.distillation import labelled_sets
from tools.distillation.predictions import write_predictions
from tools.distillation.teacher import build_teacher_optimizer

# The confidences are calibrated on the validation sets and on these, which are like users' webcams.
CALIBRATION_SETS = ("generated-eyes:val:eyes", "generated-faces:val:faces", "london:val")
ROUNDS = ("teacher_1", "teacher_2", "distilled")
logger = logging.getLogger("irisrcnn.distillation")


class TeacherTrainer(Trainer):
    """A trainer with the teacher's learning rates."""

    def create_optimizer(self) -> torch.optim.Optimizer:
        return build_teacher_optimizer(self.model, self.cfg)


def run_round(index: int, overrides: tuple[str, ...]) -> None:
    """Train ROUNDS[index] with the previous round's labels, then label or export."""
    cfg, student_cfg = load_config(ROUNDS[index], overrides), load_config(ROUNDS[-1])
    directory, is_teacher = Path(cfg.OUTPUT_DIR), index < len(ROUNDS) - 1
    if index == 0:
        train_sets = load_role(cfg, "train")
    else:
        labels = Path(load_config(ROUNDS[index - 1]).OUTPUT_DIR, "labels")
        specs = cfg.DATASETS.TRAIN
        train_sets = {spec: labelled_sets.load_labelled_set(spec, cfg, labels) for spec in specs}
    for spec, dataset in train_sets.items():
        logger.info("%s: %d images", spec, len(dataset.samples))
    val_sets = load_role(cfg, "val")
    trainer = (TeacherTrainer if is_teacher else Trainer)(cfg, True, (train_sets, val_sets))
    trainer.run_steps()

    if not is_teacher:
        extra_sets = [labelled_sets.load_labelled_set(s, cfg, labels) for s in CALIBRATION_SETS]
        calibrate_run(cfg, trainer.schedule, [*val_sets.values(), *extra_sets])
        export_onnx(*checkpoints.restore_model(directory), directory / RUN_MODEL)
        return
    teacher = (trainer.average.module if trainer.average else trainer.model).eval()
    for spec in (*student_cfg.DATASETS.TRAIN, *CALIBRATION_SETS):
        path = labelled_sets.get_predictions_path(directory / "labels", spec)
        if path and not path.exists():
            search = labelled_sets.UNLABELLED_SETS.get(parse_spec(spec)[0])
            write_predictions(teacher, labelled_sets.load_images(spec, cfg), search, path)
            logger.info("labelled %s", spec)


@click.command(help=__doc__)
@click.option("--round", "only_round", type=click.Choice(ROUNDS), help="Run only this round.")
@click.argument("overrides", metavar="[KEY VALUE]...", nargs=-1)
def main(only_round: str | None, overrides: tuple[str, ...]) -> None:
    configure_logging()
    for index, name in enumerate(ROUNDS):
        if only_round in (None, name):
            run_round(index, overrides)


if __name__ == "__main__":
    main()
