"""Helpers that name and check torch devices, and that hide the differences between them."""

from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import torch

from d3rl.core.notices import first_line
from d3rl.types import NDArray

DeviceArg: TypeAlias = bool | int | str | torch.device | None


def device_name(device: DeviceArg) -> str:
    """Return the torch name of ``device``, such as ``"cuda:0"``.

    As in d3rlpy, ``None`` and ``False`` mean the CPU, ``True`` means GPU 0, and an integer is the
    index of a GPU.
    """
    if device is None or device is False:
        return "cpu:0"
    if isinstance(device, int):
        return f"cuda:{0 if device is True else device}"
    try:
        return str(torch.device(device))
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{device!r} is not a device. Try 'cpu', 'cuda:0' or 'mps'.") from error


def check_available(device: str) -> None:
    """Raise a ``ValueError`` unless a tensor can be created on ``device``."""
    try:
        torch.zeros(1, device=device).item()
    except (AssertionError, RuntimeError, ImportError) as error:
        reason = first_line(error)
        raise ValueError(f"The device {device} is not available ({reason}). Try 'cpu'.") from error


def runs_ahead(device: str) -> bool:
    """Return whether ``device`` runs asynchronously, so that reading a result stalls the host."""
    return device.startswith("cuda")


def spare_memory(device: str) -> int:
    """Return how many bytes a dataset may take on ``device``, or 0 if it is not a CUDA GPU.

    A dataset may take half of the free memory. The other half is left for the model.
    """
    return torch.cuda.mem_get_info(device)[0] // 2 if device.startswith("cuda") else 0


def upload(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """Return the CPU ``tensor`` on ``device``.

    A copy to a CUDA GPU goes through pinned memory, so the host does not wait for it.
    """
    if device.startswith("cuda"):
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.startswith("cpu") else tensor.to(device)


def constant_like(array: NDArray, like: torch.Tensor) -> torch.Tensor:
    """Return ``array`` as a tensor with the dtype and the device of ``like``. Do not change it.

    A GPU keeps its copy, since making one has the host wait for all queued work.
    """
    # An export passes a subclass, under which no real tensor would be made.
    if type(like) is not torch.Tensor or not runs_ahead(str(like.device)):
        return torch.as_tensor(array, dtype=like.dtype, device=like.device)
    return _kept(np.asarray(array, float).tobytes(), np.shape(array), like.dtype, like.device)


@lru_cache(maxsize=1024)
@torch.inference_mode(False)
def _kept(
    content: bytes, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    return torch.tensor(np.frombuffer(content).reshape(shape), dtype=dtype, device=device)


def exact_convolutions(device: str) -> AbstractContextManager[None]:
    """Return a context in which cuDNN keeps to float32, and to kernels whose results repeat."""
    if not device.startswith("cuda"):
        return nullcontext()
    cudnn: Any = torch.backends.cudnn
    context: AbstractContextManager[None] = cudnn.flags(
        enabled=cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False
    )
    return context
