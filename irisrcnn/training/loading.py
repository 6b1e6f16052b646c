"""Batches on the training device. Each depends only on the seed, the step and the rank."""

import math
import pickle
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import DataLoader, default_collate

from irisrcnn.core.errors import IrisError
from irisrcnn.core.parallel import count_usable_cores
from irisrcnn.training.samples import TrainingSamples

# A named tuple of stacked tensors, or detectron2's list of dicts.
Batch = Any
_MAX_AUTOMATIC_WORKERS = 16


def count_workers(cfg: CfgNode, device: torch.device) -> int:
    """Return the number of data loader workers for this process.

    This is DATALOADER.NUM_WORKERS, unless that is 0, AUTO_WORKERS is set and `device` is a GPU.
    Then it is the CPU cores per training process minus one, limited to 1..16.
    """
    if cfg.DATALOADER.NUM_WORKERS > 0 or not cfg.DATALOADER.AUTO_WORKERS:
        return cfg.DATALOADER.NUM_WORKERS
    if device.type == "cpu":
        return 0
    local_processes = min(comm.get_world_size(), torch.cuda.device_count())
    return min(max(count_usable_cores() // local_processes - 1, 1), _MAX_AUTOMATIC_WORKERS)


def iterate_batches(
    samples: TrainingSamples, cfg: CfgNode, device: torch.device, first_step: int
) -> Iterator[Batch]:
    """This process's batches on `device`, from `first_step` until SOLVER.MAX_ITER."""
    draws_per_frame = cfg.DATALOADER.REPLAY.DRAWS_PER_FRAME
    if draws_per_frame < 1:
        raise IrisError(
            f"DATALOADER.REPLAY.DRAWS_PER_FRAME must be 1 or more, not {draws_per_frame}"
        )
    if draws_per_frame > 1:
        return _replay_batches(samples, cfg, device, first_step)
    return _load_batches(samples, cfg, device, range(first_step, cfg.SOLVER.MAX_ITER))


def collate_samples(samples: list[Any]) -> Batch:
    """Stack fixed-size samples. detectron2's dicts vary in size, and stay a list."""
    return default_collate(samples) if isinstance(samples[0], tuple) else samples


def move_batch(batch: Batch, device: torch.device) -> Batch:
    """Copy a stacked batch to `device` without blocking. Mask R-CNN moves its list itself."""
    if isinstance(batch, list):
        return batch
    return batch._make(tensor.to(device, non_blocking=True) for tensor in batch)


def _load_batches(
    samples: TrainingSamples, cfg: CfgNode, device: torch.device, batch_indices: range
) -> Iterator[Batch]:
    total_size, process_count = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
    start, stop = batch_indices.start * total_size, batch_indices.stop * total_size
    loader = DataLoader(
        samples,
        batch_size=total_size // process_count,
        sampler=range(start + comm.get_rank(), stop, process_count),
        num_workers=count_workers(cfg, device),
        collate_fn=_collate_for_transfer,
        pin_memory=device.type == "cuda",
        worker_init_fn=_disable_opencv_threads,
    )
    for batch in loader:
        yield pickle.loads(batch) if isinstance(batch, bytes) else move_batch(batch, device)


def _collate_for_transfer(samples: list[Any]) -> Batch:
    batch = collate_samples(samples)
    # A list is pickled into one buffer. Otherwise the worker would share each of its many tensors
    # through a separate file descriptor.
    in_worker = torch.utils.data.get_worker_info() is not None
    return pickle.dumps(batch) if in_worker and isinstance(batch, list) else batch


def _disable_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(0)


def _replay_batches(
    samples: TrainingSamples, cfg: CfgNode, device: torch.device, first_step: int
) -> Iterator[Batch]:
    """Draw batches from a ring buffer on the device.

    Every DRAWS_PER_FRAME steps, one newly composed batch replaces the oldest. The buffer's content
    therefore follows from the step, and a resumed run composes it again.
    """
    replay, solver = cfg.DATALOADER.REPLAY, cfg.SOLVER
    batch_size = solver.IMS_PER_BATCH // comm.get_world_size()
    slot_count = max(math.ceil(replay.CAPACITY / solver.IMS_PER_BATCH), 1)
    next_index = first_step // replay.DRAWS_PER_FRAME
    stop_index = (solver.MAX_ITER - 1) // replay.DRAWS_PER_FRAME + slot_count
    new_batches = _load_batches(samples, cfg, device, range(next_index, stop_index))
    buffers: list[torch.Tensor] = []
    generator = torch.Generator(device)
    for step in range(first_step, solver.MAX_ITER):
        while next_index < step // replay.DRAWS_PER_FRAME + slot_count:
            batch = next(new_batches)
            buffers = buffers or [tensor.new_empty(slot_count, *tensor.shape) for tensor in batch]
            for buffer, tensor in zip(buffers, batch, strict=True):
                buffer[next_index % slot_count] = tensor
            next_index += 1
        seeds = np.random.SeedSequence([cfg.SEED, step, comm.get_rank()], spawn_key=(1,))
        generator.manual_seed(int(seeds.generate_state(1)[0]))
        rows = torch.randint(
            slot_count * batch_size, (batch_size,), generator=generator, device=device
        )
        yield batch._make(buffer.flatten(0, 1).index_select(0, rows) for buffer in buffers)
