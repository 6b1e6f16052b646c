"""The frames of a retuning, computed once and shared by its cross-validation folds.

There are three groups. "new" frames come from the new sensor's labelled images. "rendered" frames
stand in for the base model's training images, which users rarely have, and "old" frames are made
from those images where they are available.

Retuning is fine-tuning on a new sensor, and the base model is the model before it. A row is the
index of a frame in the buffer that holds all three groups.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain

import numpy as np
import torch
from detectron2.config import CfgNode

from irisrcnn.core.progress import create_progress_bar
from irisrcnn.data.annotations import Annotation, IrisLabel
from irisrcnn.data.samples import Dataset
from irisrcnn.inference.streaming import segment_images
from irisrcnn.modeling import CompactRCNN
from irisrcnn.modeling.checkpoints import restore_model
from irisrcnn.modeling.compact.replay_losses import ReplayBatch, encode_frames
from irisrcnn.modeling.export import TorchNetwork
from irisrcnn.synthesis.rendering import render_varied_eye
from irisrcnn.synthesis.scene import Scene
from irisrcnn.training.loading import Batch, collate_samples, move_batch
from irisrcnn.training.samples import TrainingSamples
from irisrcnn.training.stages import Schedule
from irisrcnn.training.targets import TrainingSample, build_sample
from irisrcnn.training.validation import compute_validation_scores


@dataclass(frozen=True)
class ReplayDataSettings:
    """The sizes and thresholds of the retuning data.

    Attributes:
        new_fraction: The fraction of each batch that comes from the new sensor.
        draws_per_frame: The mean number of times a frame is sampled, which sizes each group.
        max_frames: The limit per group, at which a group takes about 300 MB.
        min_f1: The base model has missed an image if its F1 there, in percent, is lower.
        min_detection_rate: The detector is retuned if it is correct on fewer of the new frames.
    """

    new_fraction: float = 0.4
    draws_per_frame: int = 4
    max_frames: int = 560
    min_f1: float = 50
    min_detection_rate: float = 0.75


_SETTINGS = ReplayDataSettings()
_ENCODING_BATCH_SIZE = 8
# The first seed of the rendered training eyes. It is above the seeds of the rendered eyes on which
# the F1 loss of a retuning is measured, so that the two sets are disjoint.
_FIRST_RENDER_SEED = 10**5
# INPUT.SCENES by group. New frames are mostly unaugmented, because augmentation would spread the
# new labels' conventions to other cameras.
_SCENE_SETTINGS = {
    "new": {"RENDERED_SHARE": 0.0, "OFF_AXIS_SHARE": 0.1, "LAST_STAGE_PLAIN_SHARE": 0.75},
    "old": {"RENDERED_SHARE": 0.0, "OFF_AXIS_SHARE": 0.2, "LAST_STAGE_PLAIN_SHARE": 0.6},
    "rendered": {"RENDERED_SHARE": 1.0, "OFF_AXIS_SHARE": 0.3, "LAST_STAGE_PLAIN_SHARE": 0.0},
}


class ReplayData:
    """A buffer of frames for retuning the model in `cfg.MODEL.WEIGHTS`.

    Args:
        cfg: The base model's config with `get_replay_overrides` applied.
        new: The new sensor's labelled images.
        old: The base model's training datasets, if available.
        old_fraction: The fraction of each batch that comes from `old`.

    Attributes:
        base: The model before retuning, with its metadata in `info`.
        batch_counts: By group, the number of frames in each batch.
        rows: By group, the buffer's row indices.
        image_names: For each "new" row, the name of the only image that it was made from.
    """

    def __init__(
        self, cfg: CfgNode, new: Dataset, old: Sequence[Dataset] = (), old_fraction: float = 0
    ):
        self.cfg, self.new, self.old = cfg, new, old
        self.base, self.info = restore_model(cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE)
        self.device = next(self.base.parameters()).device
        self.is_compact = isinstance(self.base, CompactRCNN)
        self.batch_counts = _divide_batch(cfg.SOLVER.IMS_PER_BATCH, old_fraction if old else 0)
        self.rows, row_count = {}, 0
        for group, batch_count in self.batch_counts.items():
            frame_count = math.ceil(batch_count * cfg.SOLVER.MAX_ITER / _SETTINGS.draws_per_frame)
            if group == "new":
                frame_count = max(frame_count, len(new.samples))
            self.rows[group] = row_count + np.arange(min(frame_count, _SETTINGS.max_frames))
            row_count += len(self.rows[group])
        # Each image equally often or, if there are too many, evenly spaced images.
        image_indices = self.rows["new"] * len(new.samples) // len(self.rows["new"])
        self.image_names = np.array([new.samples[index].name for index in image_indices])

        torch.manual_seed(cfg.SEED)
        frames = chain(
            self._make_new_frames(image_indices),
            self._make_frames("old", old, range(len(self.rows["old"]))) if old else (),
            self._make_rendered_frames(len(self.rows["rendered"])),
        )
        frames_with_progress = create_progress_bar(frames, "frame", row_count)
        if self.is_compact:
            self._encoded = self._encode_frames(frames_with_progress, row_count)
            self._is_missed = self._find_missed_images(image_indices)
        else:
            self._samples = list(frames_with_progress)

    def get_batch(self, rows: np.ndarray) -> Batch:
        """Return these rows on the model's device: a `ReplayBatch` for the compact model."""
        if not self.is_compact:
            return move_batch(collate_samples([self._samples[row] for row in rows]), self.device)
        indices = torch.from_numpy(rows).to(self.device, non_blocking=True)
        return ReplayBatch._make(field.index_select(0, indices) for field in self._encoded)

    def needs_detector_training(self, new_rows: np.ndarray) -> bool:
        """Return whether the compact model's detector fails on these "new" rows.

        Otherwise it stays frozen, because any change flips borderline detections on other cameras.
        """
        detection_rate = self._encoded.detections_correct.cpu().numpy()[new_rows].mean()
        has_missed_image = self._is_missed[new_rows].any()
        return bool(has_missed_image or detection_rate < _SETTINGS.min_detection_rate)

    def _make_new_frames(self, image_indices: np.ndarray) -> Iterator[TrainingSample]:
        """No frame combines two images, so that a fold can hold out an image completely."""
        for index in np.unique(image_indices):
            image = self.new.replace_samples([self.new.samples[index]], "the retuning set")
            yield from self._make_frames("new", [image], np.flatnonzero(image_indices == index))

    def _make_rendered_frames(self, count: int) -> Iterator[TrainingSample]:
        if self.is_compact:
            yield from self._make_frames("rendered", [self.new], range(count))
            return
        # The other models' losses take only labels, so the base model's masks become the labels.
        images = (render_varied_eye(_FIRST_RENDER_SEED + index).image for index in range(count))
        for index, result in enumerate(segment_images(TorchNetwork(self.base, self.info), images)):
            labels = [IrisLabel.from_mask(iris.mask) for iris in result.irises]
            irises = tuple(replace(label, covers_pupil=False) for label in labels)
            scene = Scene(result.image, Annotation(result.image.shape[:2], irises))
            yield build_sample(scene, self.cfg, self.info, np.random.default_rng(index))

    def _make_frames(
        self, group: str, datasets: Sequence[Dataset], indices: Iterable[int]
    ) -> Iterator[TrainingSample]:
        cfg = self.cfg.clone()
        cfg.DATASETS.TRAIN_SHARES = (1,) * len(datasets)
        if self.is_compact:
            cfg.INPUT.SCENES.update(_SCENE_SETTINGS[group], ENABLED=True, NEGATIVE_SHARE=0.15)
        samples = TrainingSamples(cfg, self.info, Schedule(cfg, self.base), list(datasets))
        return (samples[int(index)] for index in indices)

    def _encode_frames(self, frames: Iterable[TrainingSample], row_count: int) -> ReplayBatch:
        buffers: list[torch.Tensor] = []
        for index, chunk in enumerate(batched(frames, _ENCODING_BATCH_SIZE)):
            batch = encode_frames(self.base, move_batch(collate_samples(list(chunk)), self.device))
            buffers = buffers or [field.new_empty(row_count, *field.shape[1:]) for field in batch]
            start = index * _ENCODING_BATCH_SIZE
            for buffer, field in zip(buffers, batch, strict=True):
                buffer[start : start + len(chunk)] = field
        return ReplayBatch._make(buffers)

    def _find_missed_images(self, image_indices: np.ndarray) -> np.ndarray:
        """Return, per "new" row, whether the base model misses the iris of the original image."""
        unique_indices, positions = np.unique(image_indices, return_inverse=True)
        samples = [self.new.samples[index] for index in unique_indices]
        images = self.new.replace_samples(samples, "the retuning set")
        scores = compute_validation_scores(TorchNetwork(self.base, self.info), images)
        return np.array(scores)[positions] < _SETTINGS.min_f1


def _divide_batch(batch_size: int, old_fraction: float) -> dict[str, int]:
    """Return the number of frames per batch of each group, with at least one new frame."""
    old_count = min(round(old_fraction * batch_size), batch_size - 1)
    new_count = min(max(round(_SETTINGS.new_fraction * batch_size), 1), batch_size - old_count)
    return {"new": new_count, "old": old_count, "rendered": batch_size - new_count - old_count}
