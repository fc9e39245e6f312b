"""Metrics that are still on the device. Reading one makes the host wait for all queued work."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Metrics = dict[str, float]


class Unread(NamedTuple):
    """A step's metrics: one of ``values`` on the device for each name, and those already known."""

    names: Sequence[str]
    values: Tensor
    known: Metrics

    def read(self) -> Metrics:
        return self.known | dict(zip(self.names, self.values.tolist(), strict=True))


def read_all(steps: Sequence[Unread]) -> list[Metrics]:
    """Return the metrics of all ``steps``, with one transfer from the device."""
    values = iter(torch.cat([step.values for step in steps]).tolist())
    return [step.known | {name: next(values) for name in step.names} for step in steps]


def stacked(metrics: dict[str, Tensor], device: str) -> Tensor:
    """Return the values of ``metrics``, which have one element each, as one tensor."""
    values = [value.reshape(()) for value in metrics.values()]
    return torch.stack(values) if values else torch.empty(0, device=device)
