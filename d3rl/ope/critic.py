"""FQE that needs no tuning: Q(s, t, a), the policy's return from step t to the episode's end.

A time limit ends the return as a terminal does, so Q measures what importance sampling measures.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.ope.choices import Choices
from d3rl.ope.logs import Logs
from d3rl.ope.networks import BATCH_SIZE, WIDTH, Descent, Fold, Standard, States, for_rows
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
    """States, and M actions in each, (B, M) or (B, M, A) -> (B, M)."""

    def __init__(self, logs: Logs, known: NDArray, device: str) -> None:
        super().__init__()
        self.states = States(logs, known, device)
        self._as_tensor: Callable[[NDArray], Tensor] = (
            partial(torch.tensor, device=device)
            if logs.discrete
            else Standard(logs.actions[known], device)
        )
        self._actions = (nn.Embedding if logs.discrete else nn.Linear)(logs.action_size, WIDTH)
        nn.init.normal_(self._actions.weight, std=0.2)
        # Layer norm bounds the values of actions that were never logged.
        self._body = nn.Sequential(
            nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()
        )
        self._head = nn.Linear(WIDTH, 1)
        for parameter in self._head.parameters():
            nn.init.zeros_(parameter)
        self.to(device)

    def inputs(self, rows: NDArray, actions: NDArray) -> list[Tensor]:
        return [*self.states.inputs(rows), self._as_tensor(actions)]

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


class Critic:
    """Fitted to the known rows of ``fold`` when it is made. Rows and values are (B,)."""

    def __init__(self, logs: Logs, choices: Choices, fold: Fold, gamma: float, device: str) -> None:
        self._logs, self._choices, self._fold = logs, choices, fold
        self._gamma, self._device = gamma, device
        self._set_units()
        self._network = _Network(logs, fold.known, device)
        self._descent = Descent(self._network)
        self.starts = fold.known[logs.steps.t[fold.known] == 0]
        self.converged = self._fit()

    def q(self, rows: NDArray) -> NDArray:
        """Of the logged actions."""
        return self._values(rows, self._logs.actions[rows, None])[:, 0]

    def v(self, rows: NDArray) -> NDArray:
        """Of the policy's actions."""
        values = self._values(rows, self._choices.actions[rows])
        return np.asarray((values * self._choices.probabilities[rows]).sum(1))

    def features(self, rows: NDArray) -> NDArray:
        """The last layer's inputs (B, F), for the policy's likeliest action."""
        network, choices = self._network, self._choices
        actions = choices.actions[rows, choices.probabilities[rows].argmax(1), None]
        return for_rows(lambda *some: network.features(network.inputs(*some)), rows, actions)[:, 0]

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

    def _fit(self) -> bool:
        """Back up until the value of the starts stands still, and tell whether it came to that.

        A backup carries a reward one step, so a stage must be long enough to show a slow drift.
        """
        steps = self._logs.steps
        reach = np.cumsum(self._gamma ** np.arange(steps.horizon))[steps.lengths - 1]
        usual = float(np.average(reach, weights=steps.lengths))
        size, full = np.clip([usual / 2, reach.max() / 2], _SHORTEST_STAGE, _LONGEST_STAGE)
        before, done, settled = _Stage(math.inf, math.inf), 0, False
        while not settled and done < _BUDGET * full:
            pace = _SLOWDOWN ** (done / full)
            now = self._stage(self._fold.trained, np.full(int(size), pace))
            done, size = done + int(size), min(size * _STAGE_GROWTH, full)
            learning = now.error < 0.8 * before.error - _NEGLIGIBLE_ERROR
            settled = done >= usual and not learning and self._agree(now, before, _TOLERANCE)
            before = now
        last = self._stage(self._fold.known, np.linspace(pace, 0, int(size), endpoint=False))
        return settled and self._agree(last, before, 4 * _TOLERANCE)

    def _agree(self, a: _Stage, b: _Stage, tolerance: float) -> bool:
        scale = max(self._unit, abs(a.value - float(self._trend[0])))
        return abs(a.value - b.value) <= tolerance * scale

    def _stage(self, pool: NDArray, paces: NDArray) -> _Stage:
        values, starts = [], self.starts[:_WATCHED_STARTS]
        actions = self._choices.draw(starts)[:, None]
        for pace in paces:
            self._back_up(np.random.choice(pool, _STEPS_PER_BACKUP * BATCH_SIZE), pace)
            values.append(self._values(starts, actions).mean())
        held_back = self._fold.held_back
        errors = self._targets(held_back) - self._scaled(held_back, self.q(held_back))
        return _Stage(float(np.mean(values)), float(np.mean(errors**2)))

    def _back_up(self, rows: NDArray, pace: float) -> None:
        targets = torch.tensor(self._targets(rows), dtype=torch.float32, device=self._device)
        parts = [*self._network.inputs(rows, self._logs.actions[rows, None]), targets[:, None]]
        for *inputs, target in zip(*(part.split(BATCH_SIZE) for part in parts), strict=True):
            error = nn.functional.mse_loss(self._network(inputs), target)
            # In proportion to the noise, so that exact values are learned exactly.
            penalty = error.detach().sqrt() * self._network.states.penalty()
            self._descent.step(error + penalty, pace)

    def _targets(self, rows: NDArray) -> NDArray:
        """r + gamma * Q(s', t + 1, a'), in the network's units."""
        targets, goes_on = self._logs.rewards[rows], self._logs.steps.goes_on[rows]
        if (following := rows[goes_on] + 1).size:
            next_q = self._values(following, self._choices.draw(following)[:, None])
            targets[goes_on] += self._gamma * next_q[:, 0]
        return self._scaled(rows, targets)

    def _scaled(self, rows: NDArray, values: NDArray) -> NDArray:
        return np.asarray((values - self._trend[rows]) / self._unit)

    def _values(self, rows: NDArray, actions: NDArray) -> NDArray:
        """(B, M), within what the steps that are left could earn."""
        network, count = self._network, actions.shape[1]
        outputs = for_rows(
            lambda *some: network(network.inputs(*some)), rows, actions, passes=count
        )
        low, high = (reward * self._steps_left[rows, None] for reward in self._reward_range)
        return np.asarray((self._trend[rows, None] + self._unit * outputs).clip(low, high))
