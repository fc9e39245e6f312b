"""Plays a policy in a learned simulator, for tasks in which a row and an action fix the next row.

The value function of such a task has cliffs, which linear features miss however many rows there
are. Its dynamics are smooth and free of noise, though, so a network learns them almost exactly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from d3rl.ope.choices import Choices
from d3rl.ope.estimand import Estimand
from d3rl.ope.logs import Logs
from d3rl.ope.model.committee import MEMBERS, Committee, RowLoss
from d3rl.ope.model.regression import spread_over
from d3rl.ope.model.state import State
from d3rl.types import NDArray

_STEPS_FOR_DYNAMICS, _STEPS_FOR_A_POLICY = 1000, 500
_EPISODES = 256  # for each member
_ROWS_FOR_NOISE = 4096
_END_WEIGHT = 4
_SETTLING_STEPS, _COUNTED_STEPS = 300, 300  # of a series without end
_NEGLIGIBLE = 1e-3  # a weight that the rest of an episode has
_MARGIN = 0.05  # of the logged range, by which a row may leave it
# The members can share an error. This share of the gain counts as a standard deviation of it.
_SHARED_ERROR = 0.1

Actor = Callable[[Tensor], Tensor]  # from states (M, B, K) to the codes (M, B, E) of actions


@dataclass(frozen=True)
class Simulated:
    """The simulator's estimate of one policy.

    Attributes:
        error: The standard deviation of the error of ``value``, from all causes.
        strayed: The share of the steps that would have left the range of the logged rows.
    """

    value: float
    error: float
    strayed: float


class Simulator:
    """Learns the dynamics, and measures their error by playing the logged behaviour in them."""

    def __init__(self, logs: Logs, estimand: Estimand, state: State) -> None:
        self._logs, self._estimand, self._state = logs, estimand, state
        step = state.context(with_history=False)
        self._states = torch.cat([state.row, step], 1)
        self._step_codes = step[[rows[0] for rows in logs.steps.rows_by_step]]
        low, high = state.row.aminmax(dim=0)
        self._range = low - _MARGIN * (high - low), high + _MARGIN * (high - low)

        _, (goes_on, may_end), _ = state.outcomes(np.arange(len(logs)))
        self._can_end = bool((may_end & (goes_on[:, 0] == 0)).any())
        inputs = torch.cat([self._states, state.actions], 1)
        targets = torch.cat([goes_on, may_end[:, None], state.rewards, state.motion.news], 1)
        size = targets.shape[1] - 1
        self._dynamics = Committee(
            inputs, targets, estimand.units, size, _dynamics_loss, _STEPS_FOR_DYNAMICS
        )
        rows = np.flatnonzero(logs.steps.goes_on)
        rows = rows[spread_over(len(rows), _ROWS_FOR_NOISE)]
        self._noise = state.motion.news[rows] - self._dynamics(inputs[rows]).mean(0)[:, 2:]

        logged = Choices(logs.actions[:, None], np.ones((len(logs), 1)), np.zeros(len(logs)))
        returns, _ = self._play(self._imitation(logged, is_noisy=True))
        self._logged = estimand.logged.per_episode.mean()
        self._miss = float(returns.mean()) - self._logged

    def estimate(self, choices: Choices) -> Simulated:
        """Return the policy's mean return over the members' episodes."""
        is_noisy = choices.actions.shape[1] > 1
        returns, strayed = self._play(self._imitation(choices, is_noisy))
        # Much of the miss comes from imitating noisy actions.
        miss = self._miss if is_noisy else self._miss / 2
        value, n_starts = float(returns.mean()), min(returns.numel(), len(self._estimand.starts))
        errors = returns.mean(1).std(), returns.std() / math.sqrt(n_starts), miss
        return Simulated(
            value, math.hypot(*errors, _SHARED_ERROR * (value - self._logged)), strayed
        )

    def _imitation(self, choices: Choices, is_noisy: bool) -> Actor:
        """Return networks that act like the policy, which itself cannot read a simulated row."""
        state, logs = self._state, self._logs
        if logs.discrete:
            chances = state.chances(choices.actions, choices.probabilities)
            logits = self._imitator(chances, _cross_entropy)
            return lambda x: state.codes[torch.distributions.Categorical(None, logits(x)).sample()]
        codes = state.coded(choices.actions, choices.probabilities)[0]
        means = self._imitator(codes, _squared_error)
        rows = spread_over(len(logs), _ROWS_FOR_NOISE)
        noise = is_noisy * (codes[rows] - means(self._states[rows]).mean(0))
        return lambda x: (means(x) + _drawn(noise)).clamp(*codes.aminmax(dim=0))

    def _play(self, act: Actor) -> tuple[Tensor, float]:
        """Return the returns (M, B) of episodes from logged starts, and the share that strayed."""
        state = self._state
        starts = np.resize(np.random.permutation(self._estimand.starts), (MEMBERS, _EPISODES))
        row, alive, returns = state.row[starts], torch.ones(starts.shape), torch.zeros(starts.shape)
        lived, strayed = torch.zeros(2)
        for t, weight in enumerate(self._weights()):
            step = self._step_codes[t % len(self._step_codes)]
            x = torch.cat([row, step.expand(*starts.shape, -1)], 2)
            outputs = self._dynamics(torch.cat([x, act(x)], 2))
            returns += weight * alive * state.raw_rewards(outputs[..., 1])
            moved = state.motion.following(row, outputs[..., 2:] + _drawn(self._noise))
            row = moved.clamp(*self._range)
            if self._can_end:
                alive = alive * outputs[..., 0].sigmoid()
            lived, strayed = lived + alive.sum(), strayed + alive[(row != moved).any(2)].sum()
            if alive.max() < _NEGLIGIBLE:
                break
        return returns.double(), float(strayed / lived)

    def _weights(self) -> NDArray:
        """Return the weight of each step's reward in the estimand."""
        if self._estimand.period:
            share = self._estimand.period_steps / _COUNTED_STEPS
            return np.repeat([0, share], [_SETTLING_STEPS, _COUNTED_STEPS])
        weights = self._estimand.discount ** np.arange(self._logs.steps.horizon)
        return np.asarray(weights[weights >= _NEGLIGIBLE])

    def _imitator(self, targets: Tensor, loss: RowLoss) -> Committee:
        units, size = self._estimand.units, targets.shape[1]
        return Committee(self._states, targets, units, size, loss, _STEPS_FOR_A_POLICY)


def _drawn(noise: Tensor) -> Tensor:
    """Return a random one of the residuals ``noise`` (R, K) for each episode, (M, B, K)."""
    return noise[torch.randint(len(noise), (MEMBERS, _EPISODES))]


def _dynamics_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """The outputs are the logit of going on, the reward and the news in the next row."""
    goes_on, may_end, errors = targets[:, 0], targets[:, 1], outputs[..., 1:] - targets[:, 2:]
    ending = binary_cross_entropy_with_logits(
        outputs[..., 0], goes_on.expand(MEMBERS, -1), reduction="none"
    )
    moving = errors[..., 1:].square().sum(2)
    return _END_WEIGHT * may_end * ending + errors[..., 0].square() + goes_on * moving


def _cross_entropy(logits: Tensor, chances: Tensor) -> Tensor:
    return -(chances * logits.log_softmax(2)).sum(2)


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum(2)
