"""Training samples. Each depends only on the config and its index, so a resumed run gets the same
samples as an uninterrupted one, with any number of workers."""

import os

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import read_image
from irisrcnn.core.parallel import map_forked
from irisrcnn.core.regions import Box
from irisrcnn.core.resampling import limit_size
from irisrcnn.data.samples import Dataset
from irisrcnn.models.info import ModelInfo
from irisrcnn.synthesis import off_axis_recipes
from irisrcnn.synthesis.composer import SceneComposer
from irisrcnn.synthesis.scene import Scene
from irisrcnn.training.stages import Schedule
from irisrcnn.training.targets import TrainingSample, build_sample

# The fraction of the machine's memory that may hold decoded images, for all processes together.
_CACHE_MEMORY_FRACTION = 0.2


class TrainingSamples(torch.utils.data.Dataset):
    """An endless sequence of augmented samples from `datasets`, for the model of `cfg` and `info`.

    Raises:
        IrisError: If the config's dataset weights or augmentation settings are invalid.
    """

    def __init__(self, cfg: CfgNode, info: ModelInfo, schedule: Schedule, datasets: list[Dataset]):
        _check_settings(cfg, len(datasets))
        self.cfg, self.info, self.schedule, self.datasets = cfg, info, schedule, datasets
        weights = cfg.DATASETS.TRAIN_SHARES or [len(dataset.samples) for dataset in datasets]
        self.dataset_probabilities = np.divide(weights, sum(weights))
        scenes = cfg.INPUT.SCENES
        self.composer = SceneComposer(
            tuple(scenes.SIZE),
            self.draw_real_scene,
            scenes.RENDERED_SHARE,
            scenes.NEGATIVE_SHARE,
            scenes.OFF_AXIS_SHARE,
        )
        self._cache: dict[tuple[int, int], Scene] = {}
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._free_cache_bytes = _CACHE_MEMORY_FRACTION * memory_bytes / comm.get_world_size()

    def __getitem__(self, index: int) -> TrainingSample:
        rng = np.random.default_rng([self.cfg.SEED, index])
        settings = self.cfg.INPUT
        # The approximate training step that uses this sample.
        step = index * self.cfg.DATALOADER.REPLAY.DRAWS_PER_FRAME // self.cfg.SOLVER.IMS_PER_BATCH
        in_last_stage = self.schedule.is_last_stage(step)
        if not settings.SCENES.ENABLED:
            scene = self.draw_real_scene(rng)
        elif in_last_stage and rng.random() < settings.SCENES.LAST_STAGE_PLAIN_SHARE:
            scene = self.composer.compose_plain_frame(rng)
        else:
            scene = self.composer.compose_frame(index, rng)
        if settings.CROP.ENABLED:
            scene = scene.crop(_draw_crop_box(scene.size, settings.CROP, rng))
        if settings.RANDOM_FLIP != "none" and rng.random() < 0.5:
            is_horizontal = settings.RANDOM_FLIP == "horizontal"
            scene = scene.mirror() if is_horizontal else _flip_vertically(scene)
        if subsets := off_axis_recipes.RECIPES.get(settings.OFF_AXIS.RECIPE):
            subset = subsets[rng.integers(len(subsets))]
            scene = off_axis_recipes.augment_scene(
                scene, subset, rng, settings.OFF_AXIS.CONTRAST
            ).scene
        return build_sample(scene, self.cfg, self.info, rng)

    def preload_scenes(self, worker_count: int) -> None:
        """Read every image and label, so that a bad file stops the run before its first step.

        Forked loader workers then share the cache instead of each filling its own.
        """
        keys = [
            (dataset_index, sample_index)
            for dataset_index, dataset in enumerate(self.datasets)
            for sample_index in range(len(dataset.samples))
        ]
        scenes = map_forked(self._read_scene, keys, max(worker_count, 1))
        for key, scene in zip(keys, scenes, strict=True):
            self._cache_scene(key, scene)

    def draw_real_scene(self, rng: np.random.Generator) -> Scene:
        """A random labelled image of the datasets, without augmentation."""
        dataset_index = int(rng.choice(len(self.datasets), p=self.dataset_probabilities))
        key = dataset_index, int(rng.integers(len(self.datasets[dataset_index].samples)))
        if key in self._cache:
            return self._cache[key]
        scene = self._read_scene(key)
        self._cache_scene(key, scene)
        return scene

    def _read_scene(self, key: tuple[int, int]) -> Scene:
        dataset_index, sample_index = key
        sample = self.datasets[dataset_index].samples[sample_index]
        scene = Scene(read_image(sample.image), sample.read_annotation())
        max_side = max(self.info.detail_side, *self.info.input_size)
        scene = scene.resize(limit_size(scene.size, max_side))
        return Scene(scene.image, scene.annotation.drop_small_irises(1))

    def _cache_scene(self, key: tuple[int, int], scene: Scene) -> None:
        layer_count = 2 * len(scene.annotation.irises) + (scene.annotation.opening is not None)
        self._free_cache_bytes -= scene.image.nbytes + layer_count * scene.size[0] * scene.size[1]
        if self._free_cache_bytes > 0:
            self._cache[key] = scene


def _check_settings(cfg: CfgNode, dataset_count: int) -> None:
    weights = cfg.DATASETS.TRAIN_SHARES
    if weights and len(weights) != dataset_count:
        raise IrisError(
            f"DATASETS.TRAIN_SHARES needs one number per training set ({dataset_count}), or (), "
            f"not {weights}"
        )
    recipe = cfg.INPUT.OFF_AXIS.RECIPE
    if recipe not in ("none", *off_axis_recipes.RECIPES):
        raise IrisError(f"INPUT.OFF_AXIS.RECIPE must be none, infrared or visible, not '{recipe}'")
    crop = cfg.INPUT.CROP
    min_side, max_side = (0.01, 1) if crop.TYPE.startswith("relative") else (1, np.inf)
    if crop.ENABLED and [min_side <= side <= max_side for side in crop.SIZE] != [True, True]:
        raise IrisError(
            "INPUT.CROP.SIZE must be two fractions up to 1 or, for an absolute INPUT.CROP.TYPE, "
            f"two lengths in pixels, not {crop.SIZE}"
        )


def _draw_crop_box(size: tuple[int, int], crop: CfgNode, rng: np.random.Generator) -> Box:
    """As detectron2's RandomCrop, which cannot use a sample's own random generator."""
    frame, sides = np.array(size), np.array(crop.SIZE[::-1], float)
    if crop.TYPE == "relative_range":
        sides = rng.uniform(sides, 1)
    elif crop.TYPE == "absolute_range":
        sides = rng.uniform(sides.min(), sides.max(), 2)
    if crop.TYPE.startswith("relative"):
        sides = sides * frame
    width, height = sides = sides.round().astype(int).clip(1, frame)
    x, y = rng.integers(frame - sides + 1)
    return x, y, x + width, y + height


def _flip_vertically(scene: Scene) -> Scene:
    last_row = scene.size[1] - 1
    return scene.apply_transform(
        lambda layer: cv2.flip(layer, 0), lambda xy: xy * (1, -1) + (0, last_row)
    )
