"""The Q-function of fitted Q-iteration, and the policy that follows from it.

Q(s, a) = V(s) + A(s) . c(s, a). The code c says how an action differs from the logged ones in that
state, so a regression that finds nothing leaves the policy with the logged behaviour's choice.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from d3rl.algos.fitted_q.basis import Head
from d3rl.algos.fitted_q.memory import Memory
from d3rl.functional import forbid

_MOST_INPUTS, LARGEST_INPUT = 128, 6.0
_LEAST_CHANCE, _RARE_SHARE = 1e-3, 0.04  # the share is of the uniform chance
_FARTHEST, _N_LEVELS, _LARGEST_GAP = 2.0, 17, 3.0  # in deviations of the logged actions
_SMALLEST_SPREAD = 1e-4


class FittedPolicy(nn.Module, ABC):
    """Acts on states (B, K), which are ``rows`` and, if it ``remembers``, their memory.

    Attributes:
        behaviour: Gives the mean (B, A) of the logged actions' vectors.
        advantage: Gives the weights A(s), (B, E), of the action's code.
        value: Gives V(s), (B, 1).
        caution: The weight of the logged behaviour's log-probability in an action's score.
        spread: (A,), the standard deviation of the logged vectors around their mean.
        limits: (2, A), the lowest and the highest of those vectors.
    """

    codes_per_action: int
    limits: Tensor
    projection: Tensor
    caution: Tensor
    spread: Tensor

    def __init__(self, row_size: int, action_size: int, n_units: int, remembers: bool) -> None:
        super().__init__()
        width, self.action_size, self.remembers = (
            min(row_size, _MOST_INPUTS),
            action_size,
            remembers,
        )
        self.memory = Memory(width, action_size)
        size = width + remembers * self.memory.size
        self.behaviour = Head(size, n_units, action_size)
        self.advantage = Head(size, n_units, self.codes_per_action * action_size)
        self.value = Head(size, n_units, 1)
        self.register_buffer("projection", torch.eye(row_size, width))
        self.register_buffer("limits", torch.zeros(2, action_size))
        self.register_buffer("caution", torch.zeros(()))
        self.register_buffer("spread", torch.ones(action_size))

    def fit_rows(self, x: Tensor) -> None:
        """Have a wide observation, as in the sample ``x``, cut down to its principal components."""
        if (width := self.projection.shape[1]) < x.shape[1]:
            x = x.clamp(-LARGEST_INPUT, LARGEST_INPUT)
            self.projection.copy_(torch.linalg.eigh(x.T @ x)[1][:, -width:])

    def rows(self, x: Tensor) -> Tensor:
        """Return the policy's inputs for flat, scaled observations."""
        return x.clamp(-LARGEST_INPUT, LARGEST_INPUT) @ self.projection

    def states(self, rows: Tensor, memory: Tensor | None = None) -> Tensor:
        """Return the heads' inputs. Without a ``memory``, each row is an episode's first."""
        if not self.remembers:
            return rows
        blank = rows.new_zeros(rows.shape[0], self.memory.size)
        return torch.cat([rows, blank if memory is None else memory], 1)

    def forward(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the best actions, (B,) or (B, A)."""
        return self.choose(self.advantage(states), self.behaviour(states), mask)

    def q(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return the values (B,) of ``actions``."""
        gains = self.advantage(states) * self.codes(actions, self.behaviour(states))
        return torch.cat([self.value(states), gains], 1).sum(1)

    @abstractmethod
    def vectors(self, actions: Tensor) -> Tensor:
        """Return actions as vectors (B, A)."""

    @abstractmethod
    def codes(self, actions: Tensor, usual: Tensor) -> Tensor:
        """Return c(s, a), (B, E), where ``usual`` is the output of ``behaviour``."""

    @abstractmethod
    def choose(self, advantages: Tensor, usual: Tensor, mask: Tensor | None) -> Tensor:
        """Return the actions with the best score, among those that the logs cover."""


class DiscretePolicy(FittedPolicy):
    """The code is the one-hot action, minus the logged probabilities."""

    codes_per_action = 1

    def vectors(self, actions: Tensor) -> Tensor:
        return one_hot(actions.long().flatten(), self.action_size).float()

    def codes(self, actions: Tensor, usual: Tensor) -> Tensor:
        return self.vectors(actions) - usual

    def choose(self, advantages: Tensor, usual: Tensor, mask: Tensor | None) -> Tensor:
        chances = forbid(usual.clamp(min=_LEAST_CHANCE / self.action_size), mask, 0)
        is_covered = chances * self.action_size > _RARE_SHARE * chances.sum(1, keepdim=True)
        scores = advantages + self.caution * chances.clamp(min=_LEAST_CHANCE).log()
        return forbid(scores, is_covered).argmax(1)


class ContinuousPolicy(FittedPolicy):
    """The code is quadratic in each dimension's distance from the logged mean."""

    codes_per_action = 2

    def vectors(self, actions: Tensor) -> Tensor:
        return actions

    def codes(self, actions: Tensor, usual: Tensor) -> Tensor:
        return _quadratic((actions - usual) / self.spread.clamp(min=_SMALLEST_SPREAD)).flatten(1)

    def choose(self, advantages: Tensor, usual: Tensor, mask: Tensor | None) -> Tensor:
        gaps = torch.linspace(-_FARTHEST, _FARTHEST, _N_LEVELS, device=usual.device)
        scores = advantages.unflatten(1, (-1, 2)) @ _quadratic(gaps).T - self.caution * gaps**2 / 2
        return (usual + self.spread * gaps[scores.argmax(2)]).clamp(self.limits[0], self.limits[1])


def _quadratic(gaps: Tensor) -> Tensor:
    """Return two terms (..., 2) whose mean is 0 for standard normal ``gaps``."""
    return torch.stack([gaps, (gaps.clamp(-_LARGEST_GAP, _LARGEST_GAP) ** 2 - 1) / 2], -1)
