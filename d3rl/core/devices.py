"""Naming and checking torch devices, and what differs between them."""

from typing import TypeAlias

import torch

DeviceArg: TypeAlias = bool | int | str | torch.device | None


def device_name(device: DeviceArg) -> str:
    if device is None or device is False:
        return "cpu:0"
    if isinstance(device, int):
        return f"cuda:{0 if device is True else device}"
    try:
        return str(torch.device(device))
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{device!r} is not a device. Try 'cpu', 'cuda:0' or 'mps'.") from error


def check_available(device: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (AssertionError, RuntimeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"The device {device} is not available ({reason}). Try 'cpu'.") from error


def runs_ahead(device: str) -> bool:
    """Whether the host only queues the device's work, and so must not wait for its results."""
    return device.startswith("cuda")


def spare_memory(device: str) -> int:
    """The bytes that a dataset may take on a GPU. The other half is for the model."""
    return torch.cuda.mem_get_info(device)[0] // 2 if device.startswith("cuda") else 0


def upload(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """A tensor of the host's on ``device``. From pinned memory, a GPU fetches it by itself."""
    if device.startswith("cuda"):
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.startswith("cpu") else tensor.to(device)
