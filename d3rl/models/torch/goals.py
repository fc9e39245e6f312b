"""The networks of goal-conditioned algorithms, which join several inputs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_POLICY_GAIN = 0.1


class JointNetwork(nn.Module):
    """Maps several inputs (B, ...), such as a state and a goal, to outputs (B, ``size``)."""

    def __init__(self, encoder: nn.Module, hidden_size: int, size: int, gain: float = 1) -> None:
        super().__init__()
        self._encoder, self._fc = encoder, nn.Linear(hidden_size, size)
        nn.init.xavier_uniform_(self._fc.weight, gain)
        nn.init.zeros_(self._fc.bias)

    def forward(self, *inputs: Any) -> Any:
        return self._fc(self._encoder(inputs))


class Ensemble(nn.ModuleList):
    """Gives the same inputs to N networks, and stacks their outputs as (N, B, size)."""

    def forward(self, *inputs: Any) -> Tensor:
        return torch.stack([member(*inputs) for member in self])


class JointPolicy(JointNetwork):
    """A ``JointNetwork`` that returns a distribution of the ``kind`` that its outputs describe."""

    def __init__(
        self, encoder: nn.Module, hidden_size: int, size: int, kind: Callable[[Tensor], Any]
    ) -> None:
        super().__init__(encoder, hidden_size, size, _POLICY_GAIN)
        self._kind = kind

    def forward(self, *inputs: Any) -> Any:
        return self._kind(super().forward(*inputs))


class UnitGaussian(NamedTuple):
    """A normal distribution around ``mean`` (B, A), with a deviation of 1. It acts in [-1, 1]."""

    mean: Tensor

    @property
    def mode(self) -> Tensor:
        return self.mean.clamp(-1.0, 1.0)

    def sample(self) -> Tensor:
        return (self.mean + torch.randn_like(self.mean)).clamp(-1.0, 1.0)

    def log_prob(self, x: Tensor) -> Tensor:
        """Return the log-density (B, 1) of ``x`` (B, A)."""
        return -((x - self.mean).square() + math.log(2 * math.pi)).sum(1, keepdim=True) / 2


class Softmax(NamedTuple):
    """A distribution over A discrete actions, with the ``logits`` (B, A). It gives indices (B,)."""

    logits: Tensor

    @property
    def mode(self) -> Tensor:
        return self.logits.argmax(1)

    def sample(self) -> Tensor:
        return torch.multinomial(self.logits.softmax(1), 1)[:, 0]

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability (B, 1) of the indices ``actions`` (B, 1)."""
        return self.logits.log_softmax(1).gather(1, actions.long())
