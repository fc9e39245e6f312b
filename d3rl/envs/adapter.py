"""An env as a policy sees it."""

from typing import Any, NamedTuple

import numpy as np

from d3rl import _tree
from d3rl.constants import ActionSpace
from d3rl.dataset.spaces import env_actions, observation_bounds
from d3rl.types import GymEnv, NDArray


def seed_env(env: GymEnv, seed: int) -> None:
    """Seed the env, by resetting it, and its action space."""
    env.reset(seed=seed)
    env.action_space.seed(seed)


class Outcome(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool


class EnvAdapter:
    """Observations are copies, as plain trees. Actions are flat vectors, or indices from 0."""

    def __init__(self, env: GymEnv) -> None:
        self._env = env
        self._template = observation_bounds(env).low
        self._discrete = env_actions(env).space == ActionSpace.DISCRETE
        self._first_action = int(getattr(env.action_space, "start", 0))

    def reset(self, seed: int | None = None) -> Any:
        observation, _ = self._env.reset() if seed is None else self._env.reset(seed=seed)
        return self._copy(observation)

    def step(self, action: Any) -> Outcome:
        space = self._env.action_space
        if self._discrete:
            action = int(np.asarray(action).item()) + self._first_action
        else:
            action = np.array(action, dtype=space.dtype).reshape(space.shape)
        observation, reward, terminated, truncated, _ = self._env.step(action)
        reward = float(np.asarray(reward).item())
        return Outcome(self._copy(observation), reward, bool(terminated), bool(truncated))

    def random_action(self) -> NDArray:
        action = self._env.action_space.sample()
        return np.asarray(action - self._first_action) if self._discrete else np.ravel(action)

    def _copy(self, observation: Any) -> Any:
        arranged = _tree.arrange_like(self._template, observation)
        return _tree.apply(lambda leaf: np.array(leaf, ndmin=1), arranged)


def as_batch(observation: Any) -> Any:
    """One observation as a batch of one."""
    return _tree.apply(lambda leaf: leaf[None], observation)
