"""Explorers choose the actions of online training."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core.rules import FINITE, FRACTION, NON_NEGATIVE, check
from d3rl.dataset.masks import with_mask
from d3rl.dataset.schema import index_actions
from d3rl.types import NDArray, Observation


class Explorer(ABC):
    """Chooses actions during online training. It draws from ``np.random``, which the run seeds.

    For an env with action masks, ``sample`` must also take ``action_mask=``, (B, A) booleans.
    """

    @abstractmethod
    def sample(self, algo: Any, x: Observation, step: int) -> NDArray:
        """Return actions, (B,) or (B, A), for raw observations (B, ...) at env step ``step``."""


class ConstantEpsilonGreedy(Explorer):
    """A uniformly random allowed action at rate ``epsilon``, else the greedy one."""

    def __init__(self, epsilon: float) -> None:
        check(FRACTION, epsilon=epsilon)
        self._epsilon = epsilon

    def sample(
        self, algo: Any, x: Observation, step: int, action_mask: NDArray | None = None
    ) -> NDArray:
        return _epsilon_greedy(algo, x, action_mask, self._epsilon)


class LinearDecayEpsilonGreedy(Explorer):
    """Epsilon-greedy, going from ``start_epsilon`` to ``end_epsilon`` in ``duration`` steps."""

    def __init__(
        self, start_epsilon: float = 1.0, end_epsilon: float = 0.1, duration: int = 1000000
    ) -> None:
        check(FRACTION, start_epsilon=start_epsilon, end_epsilon=end_epsilon)
        check(NON_NEGATIVE, duration=duration)
        self._start, self._end, self._duration = start_epsilon, end_epsilon, duration

    def sample(
        self, algo: Any, x: Observation, step: int, action_mask: NDArray | None = None
    ) -> NDArray:
        return _epsilon_greedy(algo, x, action_mask, self.compute_epsilon(step))

    def compute_epsilon(self, step: int) -> float:
        if step >= self._duration:
            return self._end
        return self._start + (self._end - self._start) * step / self._duration


class NormalNoise(Explorer):
    """The greedy action plus Gaussian noise in the env's units, kept within the policy's range."""

    def __init__(self, mean: float = 0.0, std: float = 0.1) -> None:
        check(FINITE, mean=mean)
        check(NON_NEGATIVE, std=std)
        self._mean, self._std = mean, std

    def sample(self, algo: Any, x: Observation, step: int) -> NDArray:
        _refuse(algo, ActionSpace.DISCRETE, "NormalNoise", "ConstantEpsilonGreedy")
        greedy = algo.predict(x)
        limits = np.stack([-np.ones(greedy.shape[1:]), np.ones(greedy.shape[1:])])
        if algo.action_scaler is not None:
            limits = algo.action_scaler.reverse_transform_numpy(limits)
        low, high = limits.min(0), limits.max(0)
        noise = np.random.normal(self._mean, self._std, greedy.shape) * self._unit(low, high)
        return np.asarray((greedy + noise).clip(low, high), dtype=greedy.dtype)

    def _unit(self, low: NDArray, high: NDArray) -> NDArray | float:
        return 1.0


class RelativeNormalNoise(NormalNoise):
    """``NormalNoise`` in units of half the policy's range, so that it suits any env."""

    def _unit(self, low: NDArray, high: NDArray) -> NDArray:
        return np.asarray((high - low) / 2)


def _epsilon_greedy(
    algo: Any, x: Observation, action_mask: NDArray | None, epsilon: float
) -> NDArray:
    _refuse(algo, ActionSpace.CONTINUOUS, "Epsilon-greedy exploration", "NormalNoise")
    greedy = index_actions(algo, with_mask(algo.predict, action_mask)(x))
    explore = np.random.random(len(greedy)) < epsilon
    if action_mask is None:
        return np.where(explore, np.random.randint(algo.action_size, size=len(greedy)), greedy)
    lots = np.where(action_mask, np.random.random(np.shape(action_mask)), -1)
    return np.asarray(np.where(explore, lots.argmax(1), greedy))


def _refuse(algo: Any, space: ActionSpace, explorer: str, instead: str) -> None:
    if hasattr(algo, "get_action_type") and algo.get_action_type() == space:
        raise ValueError(f"{explorer} does not suit {space.name.lower()} actions. Use {instead}.")
