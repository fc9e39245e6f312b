"""Scoring a policy by running it."""

from typing import Any

import numpy as np

from d3rl._rules import COUNT, FRACTION, check
from d3rl.dataset import ReplayBufferBase
from d3rl.envs.adapter import EnvAdapter, as_batch
from d3rl.types import GymEnv


class EnvironmentEvaluator:
    """The mean return of ``n_trials`` greedy episodes, with random actions at rate ``epsilon``.

    With a ``seed``, the episodes start from ``reset(seed=seed)``, ``seed + 1`` and so on, so
    that every evaluation meets the same starts.
    """

    def __init__(
        self, env: GymEnv, n_trials: int = 10, epsilon: float = 0.0, seed: int | None = None
    ) -> None:
        check(COUNT, n_trials=n_trials)
        check(FRACTION, epsilon=epsilon)
        self._env, self._adapter = env, EnvAdapter(env)
        self._n_trials, self._epsilon, self._seed = n_trials, epsilon, seed

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        if hasattr(algo, "get_action_type") and algo.action_size is not None:
            self._adapter.check_policy(algo.get_action_type(), algo.action_size)
        if self._seed is not None and self._epsilon:
            self._env.action_space.seed(self._seed)
        trials = range(self._n_trials)
        seeds = [None if self._seed is None else self._seed + trial for trial in trials]
        return float(np.mean([self._play(algo, seed) for seed in seeds]))

    def _play(self, algo: Any, seed: int | None) -> float:
        observation, total = self._adapter.reset(seed), 0.0
        while True:
            if np.random.random() < self._epsilon:
                action = self._adapter.random_action()
            else:
                action = algo.predict(as_batch(observation))[0]
            observation, reward, terminated, truncated = self._adapter.step(action)
            total += reward
            if terminated or truncated:
                return total


def evaluate_qlearning_with_environment(
    algo: Any, env: GymEnv, n_trials: int = 10, epsilon: float = 0.0, seed: int | None = None
) -> float:
    """``EnvironmentEvaluator`` as a function."""
    return EnvironmentEvaluator(env, n_trials, epsilon, seed)(algo)
