"""Naming and checking torch devices."""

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
