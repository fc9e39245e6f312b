"""The collective operations of data-parallel training.

Every process, or rank, must make the same calls in the same order.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from d3rl.core.devices import DeviceArg, device_name

T = TypeVar("T")

_DRIFT_OF_ROUNDING = 1e-4  # relative; ranks on different processors may round differently


@dataclass(frozen=True)
class Ranks:
    """This process's ``rank`` in a group of ``size`` processes, of which rank 0 is the leader.

    The default is a single process, for which the methods communicate nothing.
    """

    rank: int = 0
    size: int = 1

    @classmethod
    def of_process_group(cls, device: str) -> "Ranks":
        """Return this process's place in torch's process group, and select its GPU."""
        if not (dist.is_available() and dist.is_initialized()):
            raise ValueError(
                "enable_ddp=True needs a process group. Start the program with torchrun, "
                "and call d3rl.distributed.init_process_group first."
            )
        if (gpu := torch.device(device)).type == "cuda" and gpu.index is not None:
            torch.cuda.set_device(gpu)  # NCCL sends objects through the current device
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        """Whether this process is the leader."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Return a list with the ``value`` of each rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share(self, value: T) -> T:
        """Return the leader's ``value`` on every rank."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def share_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite ``tensors`` with the leader's values."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor.detach(), 0)

    @torch.no_grad()
    def keep_in_step(self, networks: Mapping[str, nn.Module]) -> None:
        """Copy the leader's buffers, such as batch norm statistics, and check the weights.

        The weights are not copied. A ``ValueError`` is raised if they differ between the ranks.
        """
        for name, network in networks.items() if self.size > 1 else ():
            self.share_tensors(list(network.buffers()))
            sizes = self.gather(sum(p.abs().sum().item() for p in network.parameters()))
            if not math.isclose(min(sizes), max(sizes), rel_tol=_DRIFT_OF_ROUNDING):
                raise ValueError(
                    f"The ranks' weights of {name} have drifted apart. A callback that changes "
                    "the model or a learning rate has to do so on every rank."
                )

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite ``tensors`` with their means over the ranks, in one traceable all-reduce."""
        if self.size == 1 or not tensors:
            return
        group: Any = dist.group.WORLD
        collectives, joined = torch.ops._c10d_functional, torch.cat([t.flatten() for t in tensors])
        total = collectives.wait_tensor(collectives.all_reduce(joined, "sum", group.group_name))
        means = (total / self.size).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))

    @contextmanager
    def waiting_patiently(self) -> Iterator[None]:
        """Wait for all ranks after the block, for days if need be. NCCL gives up in ten minutes."""
        group = self.size > 1 and dist.new_group(backend="gloo", timeout=timedelta(days=30))
        try:
            yield
        finally:
            if group:
                dist.barrier(group)
                dist.destroy_process_group(group)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raise on every rank if the block raises on any rank, so that no rank waits for ever."""
        try:
            yield
        except Exception as error:
            self.gather(str(error) or type(error).__name__)
            raise
        for rank, problem in enumerate(self.gather("")):
            if problem:
                raise ValueError(f"Rank {rank} cannot go on: {problem}")


def own_device(device: DeviceArg) -> str:
    """Return the name of a rank's device. A GPU without a number is the one that is its own."""
    if device is True or str(device) == "cuda":
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    return device_name(device)
