"""Data-parallel training: call ``init_process_group``, then ``create(enable_ddp=True)``."""

import os
from dataclasses import dataclass

import torch.distributed as dist

__all__ = ["DistributedWorkerInfo", "destroy_process_group", "init_process_group"]

_SET_BY_TORCHRUN = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class DistributedWorkerInfo:
    """Describes one process of a process group: its rank, the backend and the group's size."""

    rank: int
    backend: str
    world_size: int


def init_process_group(backend: str) -> int:
    """Join the other processes that ``torchrun`` has started, and return this process's rank.

    ``backend`` is ``"gloo"`` for CPUs, and ``"nccl"`` for GPUs.
    """
    if missing := [name for name in _SET_BY_TORCHRUN if name not in os.environ]:
        raise ValueError(
            f"Start the program with torchrun, which sets {', '.join(missing)}: "
            "torchrun --nproc-per-node 2 train.py"
        )
    if not dist.is_backend_available(backend):
        raise ValueError(f"This build of torch has no backend {backend!r}. On CPUs, use 'gloo'.")
    dist.init_process_group(backend)
    return dist.get_rank()


def destroy_process_group() -> None:
    """Leave the process group. Call it at the end of the program."""
    dist.destroy_process_group()
