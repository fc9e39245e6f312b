"""An env as a policy sees it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from d3rl import _tree
from d3rl.constants import ActionSpace
from d3rl.dataset.action_space import size_fits
from d3rl.dataset.masks import ACTION_MASK, FOR_DISCRETE_ONLY, as_mask
from d3rl.dataset.spaces import check_single, env_actions, observation_bounds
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
    """Observations are copies, as plain trees. Actions are flat vectors, or indices from 0.

    ``action_mask`` (A,) is that of the latest observation, or ``None`` if the env gives no masks.
    At the end of an episode it may be empty.
    """

    def __init__(self, env: GymEnv) -> None:
        check_single(env)
        self._env = env
        # To be evaluated in, a simulator needs only reset and step.
        self._template = self._actions = None
        with suppress(AttributeError, ValueError):
            self._template = observation_bounds(env).low
        with suppress(AttributeError, ValueError):
            self._actions = env_actions(env)
        self._discrete = self._actions is not None and self._actions.space == ActionSpace.DISCRETE
        self._first_action = int(getattr(env.action_space, "start", 0)) if self._discrete else 0
        self.action_mask: NDArray | None = None

    def check_policy(self, space: ActionSpace, size: int) -> None:
        """Refuse a policy whose actions would mean nothing to the env."""
        if self._actions is None or space == ActionSpace.BOTH:
            return
        if space != self._actions.space or not size_fits(size, self._actions.size, self._discrete):
            hint = " Number the logged actions from 0." if self._first_action else ""
            raise ValueError(
                f"The model has {space.name.lower()} actions of size {size}, "
                f"but the env has {self._env.action_space}.{hint}"
            )

    def reset(self, seed: int | None = None) -> Any:
        observation, info = self._env.reset() if seed is None else self._env.reset(seed=seed)
        self.action_mask = self._mask_in(info, over=False)
        return self._copy(observation)

    def step(self, action: Any) -> Outcome:
        if self.action_mask is not None and not self.action_mask[int(np.asarray(action).item())]:
            raise ValueError(f"The policy chose the action {action}, which the env's mask forbids.")
        if self._discrete:
            action = np.int64(np.asarray(action).item() + self._first_action)
        elif self._actions is not None:
            space = self._env.action_space
            action = np.array(action, dtype=space.dtype).reshape(space.shape)
        observation, reward, terminated, truncated, info = self._env.step(action)
        mask = self._mask_in(info, over=bool(terminated or truncated))
        if mask is not None and self.action_mask is None:
            raise ValueError(f"The env's step gives info[{ACTION_MASK!r}], so its reset must too.")
        self.action_mask = mask
        reward = float(np.asarray(reward).item())
        return Outcome(self._copy(observation), reward, bool(terminated), bool(truncated))

    def random_action(self) -> NDArray:
        allowed = {} if self.action_mask is None else {"mask": self.action_mask.astype(np.int8)}
        action = self._env.action_space.sample(**allowed)
        return np.asarray(action - self._first_action) if self._discrete else np.ravel(action)

    def _mask_in(self, info: Any, over: bool) -> NDArray | None:
        name = f"The env's info[{ACTION_MASK!r}]"
        values = info.get(ACTION_MASK) if isinstance(info, Mapping) else None
        if values is None and self.action_mask is None:
            return None
        if over and (values is None or np.size(values) == 0):
            return None if self.action_mask is None else np.zeros_like(self.action_mask)
        if values is None:
            raise ValueError(f"{name} is missing. Give it with every observation, or with none.")
        if self._actions is not None and not self._discrete:
            raise ValueError(f"{FOR_DISCRETE_ONLY} Take {ACTION_MASK!r} out of the env's info.")
        size = np.size(values) if self._actions is None else self._actions.size
        return as_mask(values, (size,), name, may_be_empty=over)

    def _copy(self, observation: Any) -> Any:
        arranged = (
            _tree.as_arrays(observation)
            if self._template is None
            else _tree.arrange_like(self._template, observation)
        )
        return _tree.apply(lambda leaf: np.array(leaf, ndmin=1), arranged)


def as_batch(observation: Any) -> Any:
    """One observation, or its mask, as a batch of one."""
    return _tree.apply(lambda leaf: leaf[None], observation)
