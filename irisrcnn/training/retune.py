"""`irisrcnn retune`: adapting a model to a new sensor, and measuring the gain and the cost.

The gain is the cross-validated F1 change on the new sensor. The cost is the F1 lost on rendered
eyes, which represent other sensors.
"""

import copy
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from torch import nn

from irisrcnn.core.errors import IrisError
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.evaluation.intervals import compute_subject_interval
from irisrcnn.evaluation.provenance import describe_leak
from irisrcnn.modeling.checkpoints import read_run_checkpoint, restore_model
from irisrcnn.modeling.config import parse_config
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.models import find_checkpoint
from irisrcnn.models.info import ModelInfo
from irisrcnn.training.model_files import extract_checkpoint, write_model_file
from irisrcnn.training.replay_data import ReplayData
from irisrcnn.training.replay_trainer import ReplayTrainer, get_replay_overrides
from irisrcnn.training.validation import compute_validation_scores
from irisrcnn.training.weight_interpolation import RenderedEyes

MIN_IMAGES = 20
_FOLD_COUNT = 3
# Cross-validation scores at most this many evenly spaced images.
_MAX_SCORED_IMAGES = 200
# The number of rendered eyes on which the cost is measured.
_RENDERED_EYE_COUNT = 60
# A retuned model's checkpoint identifies the original model under this key: by the original values
# of the tensors that have changed since, or by the name of a bundled model.
_ORIGINAL_KEY = "original"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoreChange:
    """Mean F1 (%) `before` and `after`, with the gain's 95% interval `low` to `high`."""

    before: float
    after: float
    low: float
    high: float
    image_count: int

    @classmethod
    def from_scores(cls, before: Any, after: Any, subjects: Iterable[object]) -> Self:
        """Summarize per-image F1 scores. Images of one subject do not count as independent."""
        interval = compute_subject_interval(np.subtract(after, before), list(map(str, subjects)))
        low, high = np.clip(interval or (-100, 100), -100, 100).tolist()
        return cls(fmean(before), fmean(after), low, high, len(before))

    def __str__(self) -> str:
        return (
            f"F1 before {self.before:.2f}, after {self.after:.2f}: {self.after - self.before:+.2f} "
            f"(95% interval {self.low:+.2f} to {self.high:+.2f})"
        )


@dataclass(frozen=True)
class RetuneResult:
    """What a retuning gained and cost.

    Attributes:
        sensor: The cross-validated change on the new sensor, against the model that was retuned.
        by_subject: Whether the folds were split by subject, and not by image.
        other_eyes: The change on rendered eyes; None if there was no gain and nothing was written.
        original_name: The model that `other_eyes` compares with, in words.
    """

    sensor: ScoreChange
    by_subject: bool
    other_eyes: ScoreChange | None
    original_name: str


class _Original(NamedTuple):
    """The model before any retuning. `bundled_name` is set if a bundled model replaces it."""

    model: nn.Module
    info: ModelInfo
    description: str
    bundled_name: str = ""


def retune_model(
    dataset: Dataset, base: str, output: Path, device: str, step_count: int | None, seed: int
) -> RetuneResult:
    """Retune `base` on `dataset`, and write `output` only if cross-validation shows a gain.

    Args:
        dataset: At least MIN_IMAGES labelled images of the new sensor.
        base: "compact", a run directory, a .pth file, or a retuned ONNX file.
        output: The ONNX file to write.
        device: "auto", "cpu" or "cuda".
        step_count: The steps of each training (three folds, then all images); None for the default.
        seed: Seeds the frames and the batches.
    """
    if len(dataset.samples) < MIN_IMAGES:
        raise IrisError(
            f"{dataset.name}: {len(dataset.samples)} images; label {MIN_IMAGES} or more"
        )
    with TemporaryDirectory() as name:
        directory = Path(name)
        weights = extract_checkpoint(base, directory)
        content, info = read_run_checkpoint(weights)
        leak = describe_leak(dataset, info, "labelled")
        if leak:
            logger.warning("%s has seen %s, which inflates both scores", base, leak)
        overrides = get_replay_overrides(parse_config(content["config"]), step_count)
        overrides |= {"SEED": seed, "MODEL.WEIGHTS": str(weights), "MODEL.DEVICE": device}
        overrides["OUTPUT_DIR"] = str(directory / "run")
        data = ReplayData(parse_config(content["config"], overrides), dataset)
        original = _restore_original(data, content, is_retuned=weights != find_checkpoint(base))
        eyes = RenderedEyes(original.model, original.info)

        subject_count = len({sample.subject_key for sample in dataset.samples})
        by_subject = 1 < subject_count < len(dataset.samples)
        sensor = _cross_validate(data, eyes, by_subject)
        if sensor.after <= sensor.before:
            return RetuneResult(sensor, by_subject, None, original.description)

        logger.info("training on all images")
        trainer = ReplayTrainer(data, eyes)
        trainer.run_loop()
        other_eyes = _compare_on_rendered_eyes(original, trainer.model, trainer.info)
        extra = {_ORIGINAL_KEY: _encode_original(original, trainer.model)}
        write_model_file(output, trainer.model, content["config"], trainer.info, directory, **extra)
    return RetuneResult(sensor, by_subject, other_eyes, original.description)


def split_into_folds(names: Iterable[str]) -> list[set[str]]:
    """Split the sorted unique `names` into contiguous folds, as adjacent frames are alike."""
    unique_names = np.array(sorted(set(names)), object)
    return [set(fold) for fold in np.array_split(unique_names, min(_FOLD_COUNT, len(unique_names)))]


def _cross_validate(data: ReplayData, eyes: RenderedEyes, by_subject: bool) -> ScoreChange:
    """Score each image with a model that was not trained on it or, if `by_subject`, its subject."""

    def get_group(sample: Sample) -> str:
        return sample.subject_key if by_subject else sample.name

    samples = data.new.samples
    indices = np.linspace(0, len(samples) - 1, min(len(samples), _MAX_SCORED_IMAGES)).astype(int)
    folds = split_into_folds(map(get_group, samples))
    before, after, groups = [], [], []
    for number, fold in enumerate(folds, 1):
        test_samples = [samples[index] for index in indices if get_group(samples[index]) in fold]
        if not test_samples:
            continue
        logger.info("cross-validating, %d of %d", number, len(folds))
        held_out = {sample.name for sample in samples if get_group(sample) in fold}
        trainer = ReplayTrainer(data, eyes, held_out)
        trainer.run_loop()
        test = data.new.replace_samples(test_samples, "the fold")
        before += compute_validation_scores(TorchNetwork(data.base, data.info), test)
        after += compute_validation_scores(TorchNetwork(trainer.model, data.info), test)
        groups += [get_group(sample) for sample in test_samples]
    return ScoreChange.from_scores(before, after, groups)


def _restore_original(data: ReplayData, content: dict[str, Any], is_retuned: bool) -> _Original:
    """Return the model before any retuning, from the base model's checkpoint `content`.

    The cost is measured against it, so that the reported cost includes all earlier retunings.
    """
    stored = content.get(_ORIGINAL_KEY)
    if isinstance(stored, dict):
        model = copy.deepcopy(data.base)
        model.load_state_dict(model.state_dict() | stored)
        return _Original(model, data.info, "the model before any retuning")
    # Release 0.2.0 did not record the original. For a compact model, the bundled model is the usual
    # original, so it is assumed.
    if stored or (is_retuned and data.is_compact):
        model, info = restore_model("compact", data.cfg.MODEL.DEVICE)
        return _Original(model, info, "the bundled model", "compact")
    if is_retuned:
        return _Original(data.base, data.info, "--model, without the cost of its own retuning")
    return _Original(data.base, data.info, "the model before any retuning")


def _encode_original(original: _Original, model: nn.Module) -> object:
    """Return the value for `_ORIGINAL_KEY`: a bundled name, or the original's changed tensors."""
    if original.bundled_name:
        return original.bundled_name
    current = model.state_dict()
    tensors = original.model.state_dict().items()
    return {name: tensor.cpu() for name, tensor in tensors if not tensor.equal(current[name])}


def _compare_on_rendered_eyes(
    original: _Original, model: nn.Module, info: ModelInfo
) -> ScoreChange:
    seeds = range(_RENDERED_EYE_COUNT)
    eyes = RenderedEyes(original.model, original.info, seeds)
    return ScoreChange.from_scores(eyes.reference_scores, eyes.score_model(model, info), seeds)
