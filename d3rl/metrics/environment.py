"""Scoring a policy by running it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from d3rl._rules import COUNT, FINITE, FRACTION, check, optional
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.masks import with_mask
from d3rl.envs.adapter import EnvAdapter, as_batch
from d3rl.types import GymEnv

# From an observation, the reward that came with it, and any action_mask=, to an action.
_Act = Callable[[Any, float], Any]


class EnvironmentEvaluator:
    """The mean return of ``n_trials`` greedy episodes, with random actions at rate ``epsilon``.

    With a ``seed``, the episodes start from ``reset(seed=seed)``, ``seed + 1`` and so on, so
    that every evaluation meets the same starts. A transformer needs a ``target_return``, and
    may have an ``action_sampler``; both are as in its ``as_stateful_wrapper``. All actions are
    among those that the env's ``info["action_mask"]`` allows, if it has one.
    """

    def __init__(
        self,
        env: GymEnv,
        n_trials: int = 10,
        epsilon: float = 0.0,
        seed: int | None = None,
        *,
        target_return: float | None = None,
        action_sampler: Callable[[Any], Any] | None = None,
    ) -> None:
        check(COUNT, n_trials=n_trials)
        check(FRACTION, epsilon=epsilon)
        check(optional(FINITE), target_return=(target_return := np.asarray(target_return).item()))
        if epsilon and target_return is not None:
            raise ValueError("A transformer explores through its action_sampler. Leave epsilon 0.")
        self._env, self._adapter = env, EnvAdapter(env)
        self._n_trials, self._epsilon, self._seed = n_trials, epsilon, seed
        self._target_return, self._action_sampler = target_return, action_sampler

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        self._check_algo(algo)
        if self._target_return is not None:
            wrapper = algo.as_stateful_wrapper(self._target_return, self._action_sampler)
            return self._mean_return(wrapper.predict, wrapper.reset)

        def act(x: Any, reward: float, action_mask: Any = None) -> Any:
            return with_mask(algo.predict, as_batch(action_mask))(as_batch(x))[0]

        return self._mean_return(act, lambda: None)

    def _check_algo(self, algo: Any) -> None:
        if hasattr(algo, "as_stateful_wrapper") != (self._target_return is not None):
            raise ValueError("Give a target_return for a transformer, and for no other model.")
        self._check_actions(algo)

    def _check_actions(self, algo: Any) -> None:
        if hasattr(algo, "get_action_type") and algo.action_size is not None:
            self._adapter.check_policy(algo.get_action_type(), algo.action_size)

    def _mean_return(self, act: _Act, begin: Callable[[], None]) -> float:
        if self._seed is not None and self._epsilon:
            self._env.action_space.seed(self._seed)
        returns = []
        for trial in range(self._n_trials):
            begin()
            returns.append(self._play(act, None if self._seed is None else self._seed + trial))
        return float(np.mean(returns))

    def _play(self, act: _Act, seed: int | None) -> float:
        observation, reward, total = self._adapter.reset(seed), 0.0, 0.0
        while True:
            explore = np.random.random() < self._epsilon
            choose = with_mask(act, self._adapter.action_mask)
            action = self._adapter.random_action() if explore else choose(observation, reward)
            observation, reward, terminated, truncated = self._adapter.step(action)
            total += reward
            if terminated or truncated:
                return total


def evaluate_qlearning_with_environment(
    algo: Any, env: GymEnv, n_trials: int = 10, epsilon: float = 0.0, seed: int | None = None
) -> float:
    """``EnvironmentEvaluator`` as a function."""
    return EnvironmentEvaluator(env, n_trials, epsilon, seed)(algo)


def evaluate_transformer_with_environment(
    algo: Any, env: GymEnv, n_trials: int = 10, seed: int | None = None
) -> float:
    """The same for what a transformer's ``as_stateful_wrapper`` returns."""
    if hasattr(algo, "as_stateful_wrapper"):
        raise ValueError("Pass algo.as_stateful_wrapper(target_return), not the model itself.")
    evaluator = EnvironmentEvaluator(env, n_trials, seed=seed)
    evaluator._check_actions(getattr(algo, "algo", None))
    return evaluator._mean_return(algo.predict, algo.reset)
