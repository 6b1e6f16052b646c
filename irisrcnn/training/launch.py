"""Starting one or several training processes. detectron2's launcher assumes CUDA and NCCL."""

import gc
import os
import socket
from collections.abc import Callable

import torch
from detectron2.utils import comm
from torch import distributed, multiprocessing

from irisrcnn.core.errors import IrisError
from irisrcnn.core.parallel import count_usable_cores


def launch_processes(
    task: Callable[[], object],
    device: str,
    process_count: int = 1,
    machine_count: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> None:
    """Run `task` in each training process of this machine, or in the one that torchrun started.

    Args:
        task: A picklable function without arguments.
        device: "cpu", "cuda" or "cuda:N".
        process_count: The number of processes on each machine.
        machine_count: The number of machines.
        machine_rank: This machine's index, from 0.
        url: tcp://HOST:PORT of the first machine, or "auto" for a free local port.
    """
    local_count = int(os.environ.get("LOCAL_WORLD_SIZE", process_count))
    if device.startswith("cuda:") and local_count > 1:
        raise IrisError(
            f"MODEL.DEVICE {device} would put {local_count} processes on one GPU; set it to "
            "cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
        )
    if "LOCAL_RANK" in os.environ:
        _run_in_group(int(os.environ["LOCAL_RANK"]), task, device, "env://", None, -1)
    elif process_count * machine_count == 1:
        task()
    else:
        if device == "cuda" and process_count > torch.cuda.device_count():
            raise IrisError(
                f"--num-gpus is {process_count}, but PyTorch finds {torch.cuda.device_count()} GPUs"
            )
        if url == "auto":
            if machine_count > 1:
                raise IrisError("with --num-machines, give --dist-url tcp://FIRST_MACHINE:PORT")
            with socket.create_server(("127.0.0.1", 0)) as probe:
                url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, count_usable_cores() // process_count)))
        arguments = (task, device, url, machine_rank * process_count, process_count * machine_count)
        multiprocessing.spawn(_run_in_group, arguments, process_count)


def _run_in_group(
    local_rank: int,
    task: Callable[[], object],
    device: str,
    url: str,
    first_rank: int | None,
    world_size: int,
) -> None:
    """Join the process group and run `task`.

    `first_rank` is the global rank of this machine's first process. Under torchrun it is None and
    `world_size` is -1, so that torch reads the rank and the world size from the environment.
    """
    on_gpu = device.startswith("cuda")
    if on_gpu:
        torch.cuda.set_device(local_rank if device == "cuda" else device)
    rank = -1 if first_rank is None else first_rank + local_rank
    backend = "nccl" if on_gpu else "gloo"
    distributed.init_process_group(backend, url, world_size=world_size, rank=rank)
    try:
        task()
    finally:
        distributed.destroy_process_group()
        # Gloo's threads run while the group is referenced, and can abort an exiting interpreter.
        comm._get_global_gloo_group.cache_clear()
        gc.collect()
