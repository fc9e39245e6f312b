"""FQE that needs no tuning: Q(s, t, a), the policy's return from step t to the episode's end.

A time limit ends the return as a terminal does, so Q measures what importance sampling measures.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.engine import Builder, Loss, Plan, Track
from d3rl.engine.batches import TorchRows, to_tensors
from d3rl.ope.choices import Choices
from d3rl.ope.logs import Logs
from d3rl.ope.networks import WIDTH, Fold, FoldLearner, Standard, StateInputs, States, for_rows
from d3rl.types import NDArray

_STEPS_PER_BACKUP = 10
_SHORTEST_STAGE, _LONGEST_STAGE = 20, 500  # in backups
_STAGE_GROWTH = 1.3
_BUDGET = 16  # in stages of full length
_SLOWDOWN = 0.87  # over each of those
_TOLERANCE = 0.05  # of the spread of the returns, or of the gain on them
_NEGLIGIBLE_ERROR = 1e-4
_WATCHED_STARTS = 256


class _Network(nn.Module):
    """Maps B states, and M actions in each, (B, M) or (B, M, A), to values (B, M)."""

    def __init__(self, inputs: StateInputs, action_size: int, discrete: bool) -> None:
        super().__init__()
        self.states = States(inputs)
        self._actions = (nn.Embedding if discrete else nn.Linear)(action_size, WIDTH)
        nn.init.normal_(self._actions.weight, std=0.2)
        # Layer norm bounds the values of actions that were never logged.
        self._body = nn.Sequential(
            nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()
        )
        self._head = nn.Linear(WIDTH, 1)
        for parameter in self._head.parameters():
            nn.init.zeros_(parameter)

    def features(self, inputs: Sequence[Tensor]) -> Tensor:
        features: Tensor = self._body(self.states(inputs[:-1])[:, None] + self._actions(inputs[-1]))
        return features

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        values: Tensor = self._head(self.features(inputs))
        return values[..., 0]


@dataclass(frozen=True)
class _Stage:
    value: float  # of the starts, on average over the stage
    error: float  # the mean squared TD error of the rows that were held back


class Critic(FoldLearner):
    """Fitted to the known rows of ``fold`` when it is made. Rows and values are (B,)."""

    def __init__(self, logs: Logs, choices: Choices, fold: Fold, gamma: float, device: str) -> None:
        self._choices, self._gamma = choices, gamma
        self._as_tensor: Callable[[NDArray], Tensor] = (
            partial(torch.tensor, device=device)
            if logs.discrete
            else Standard(logs.actions[fold.known], device)
        )
        super().__init__(logs, fold, device)
        self._set_units()
        self.starts = fold.known[logs.steps.t[fold.known] == 0]
        self.fit(self._until_settled(), _STEPS_PER_BACKUP)

    def build(self, make: Builder) -> Plan:
        self.network = _Network(self._inputs, self.action_size, self._logs.discrete).to(self.device)
        self.targ_network, n = make.target(self.network), _STEPS_PER_BACKUP
        return [
            self.minimize(make, self.loss, self.network),
            Track(self.targ_network, self.network, every=n, offset=n - 1),
        ]

    def draw(self, size: int) -> tuple[NDArray, NDArray]:
        rows = super().draw(size)
        return rows, self._next_actions(rows)

    def gather(self, drawn: tuple[NDArray, NDArray]) -> list[Any]:
        """Return the inputs now and one step later, and the terms of the TD target, each (B, 1).

        The terms are in the network's units. They are worked out here, in float64.
        """
        (rows, next_actions), logs, trend = drawn, self._logs, self._trend
        goes_on = logs.steps.goes_on[rows]
        following, discounts = rows + goes_on, self._gamma * goes_on
        known = logs.rewards[rows] + discounts * trend[following] - trend[rows]
        bounds = (r * self._steps_left[following] - trend[following] for r in self._reward_range)
        terms = [discounts, *(term / self._unit for term in (known, *bounds))]
        return [
            self._tensors(rows, logs.actions[rows, None]),
            self._tensors(following, next_actions[:, None]),
            *to_tensors([term[:, None] for term in terms], self.device),
        ]

    def loss(self, batch: TorchRows) -> Loss:
        error = self._td_errors(*batch.columns).square().mean()
        # The penalty is in proportion to the noise, so that exact values are learned exactly.
        return Loss(error + error.detach().sqrt() * self.network.states.penalty())

    def q(self, rows: NDArray) -> NDArray:
        """Return the values of the logged actions."""
        return self._values(rows, self._logs.actions[rows, None])[:, 0]

    def v(self, rows: NDArray) -> NDArray:
        """Return the mean values of the policy's actions."""
        values = self._values(rows, self._choices.actions[rows])
        return np.asarray((values * self._choices.probabilities[rows]).sum(1))

    def features(self, rows: NDArray) -> NDArray:
        """Return the last layer's inputs (B, F), for the policy's likeliest action."""
        network, choices = self.network, self._choices
        actions = choices.actions[rows, choices.probabilities[rows].argmax(1), None]
        return for_rows(lambda *some: network.features(self._tensors(*some)), rows, actions)[:, 0]

    def _set_units(self) -> None:
        """The network learns only how Q differs from the logged returns' trend over time."""
        steps, rewards, known = self._logs.steps, self._logs.rewards, self._fold.known
        self._steps_left = np.cumsum(self._gamma ** np.arange(steps.horizon))[::-1][steps.t]
        returns = steps.tail_sums(rewards, self._gamma)[known]
        line = np.stack([np.ones(len(rewards)), self._steps_left], 1)
        self._trend = line @ np.linalg.lstsq(line[known], returns, rcond=None)[0]
        spread = float((returns - self._trend[known]).std())
        self._unit = max(spread, 1e-9 * float(abs(returns).max())) or 1.0
        self._reward_range = min(rewards[known].min(), 0), max(rewards[known].max(), 0)

    def _until_settled(self) -> Iterator[None]:
        """Yield for each backup until the value of the starts stands still. Sets ``converged``.

        A backup carries a reward one step, so a stage must be long enough to show a slow drift.
        """
        steps = self._logs.steps
        reach = np.cumsum(self._gamma ** np.arange(steps.horizon))[steps.lengths - 1]
        usual = float(np.average(reach, weights=steps.lengths))
        size, full = np.clip([usual / 2, reach.max() / 2], _SHORTEST_STAGE, _LONGEST_STAGE)
        before, done, settled = _Stage(math.inf, math.inf), 0, False
        while not settled and done < _BUDGET * full:
            pace = _SLOWDOWN ** (done / full)
            now = yield from self._stage(self._fold.trained, np.full(int(size), pace))
            done, size = done + int(size), min(size * _STAGE_GROWTH, full)
            learning = now.error < 0.8 * before.error - _NEGLIGIBLE_ERROR
            settled = done >= usual and not learning and self._agree(now, before, _TOLERANCE)
            before = now
        paces = np.linspace(pace, 0, int(size), endpoint=False)
        last = yield from self._stage(self._fold.known, paces)
        self.converged = settled and self._agree(last, before, 4 * _TOLERANCE)

    def _agree(self, a: _Stage, b: _Stage, tolerance: float) -> bool:
        scale = max(self._unit, abs(a.value - float(self._trend[0])))
        return abs(a.value - b.value) <= tolerance * scale

    def _stage(self, pool: NDArray, paces: NDArray) -> Generator[None, None, _Stage]:
        self.pool, values, starts = pool, [], self.starts[:_WATCHED_STARTS]
        actions = self._choices.draw(starts)[:, None]
        for pace in paces:
            self.set_pace(pace)
            yield
            values.append(self._values(starts, actions).mean())
        rows = self._fold.held_back
        drawn = (rows, self._next_actions(rows))
        errors = for_rows(lambda *some: self._td_errors(*self.gather(some)), *drawn)
        return _Stage(float(np.mean(values)), float(np.mean(errors**2)))

    def _td_errors(self, now: list[Tensor], later: list[Tensor], *terms: Tensor) -> Tensor:
        """Return Q(s, t, a) - (r + gamma * Q'(s', t + 1, a')), (B, 1)."""
        discounts, known, low, high = terms
        errors: Tensor = self.network(now) - known
        return errors - discounts * torch.clamp(self.targ_network(later), low, high)

    def _next_actions(self, rows: NDArray) -> NDArray:
        return self._choices.draw(rows + self._logs.steps.goes_on[rows])

    def _tensors(self, rows: NDArray, actions: NDArray) -> list[Tensor]:
        return [*self._inputs(rows), self._as_tensor(actions)]

    def _values(self, rows: NDArray, actions: NDArray) -> NDArray:
        """Return Q, (B, M), clipped to what the remaining steps could earn."""
        network, count = self.network, actions.shape[1]
        outputs = for_rows(lambda *some: network(self._tensors(*some)), rows, actions, passes=count)
        low, high = (reward * self._steps_left[rows, None] for reward in self._reward_range)
        return np.asarray((self._trend[rows, None] + self._unit * outputs).clip(low, high))
