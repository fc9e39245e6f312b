"""Reading the spaces of gymnasium and gym, without importing either."""

from typing import Any, NamedTuple

import numpy as np

from d3rl import _tree
from d3rl.constants import ActionSpace
from d3rl.dataset.action_space import Actions
from d3rl.types import GymEnv


class Bounds(NamedTuple):
    """Two trees of arrays, shaped and typed like one value of a space."""

    low: Any
    high: Any


def observation_bounds(env: GymEnv) -> Bounds:
    check_single(env)
    return Bounds(_bound(env.observation_space, "low"), _bound(env.observation_space, "high"))


def action_bounds(env: GymEnv) -> Bounds:
    if env_actions(env).space != ActionSpace.CONTINUOUS:
        raise ValueError(f"The actions of {env.action_space} are discrete and cannot be scaled.")
    return Bounds(np.ravel(env.action_space.low), np.ravel(env.action_space.high))


def env_actions(env: GymEnv) -> Actions:
    check_single(env)
    space = env.action_space
    if is_a(space, "Discrete"):
        return Actions(ActionSpace.DISCRETE, int(space.n))
    if is_a(space, "Box"):
        return Actions(ActionSpace.CONTINUOUS, int(np.prod(space.shape)))
    raise ValueError(
        f"The action space {space} is not supported. Give the env a Box or Discrete one with an "
        "ActionWrapper; np.unravel_index turns one index into a MultiDiscrete action."
    )


def check_single(env: GymEnv) -> None:
    if is_a(env, "VectorEnv"):
        raise ValueError("Vector envs are not supported. Pass a single env from gymnasium.make.")
    if not hasattr(env, "step"):
        raise ValueError(f"Expected an env, such as gymnasium.make gives, but got {env!r}.")


def _bound(space: Any, side: str) -> Any:
    if is_a(space, "Box"):
        return np.atleast_1d(getattr(space, side))
    if is_a(space, "MultiBinary"):
        return np.full(space.shape, side == "high", dtype=space.dtype)
    if is_a(space, "MultiDiscrete"):
        return getattr(space, "start", 0) + (space.nvec - 1) * (side == "high")
    if is_a(space, "Dict"):
        return _tree.as_arrays({key: _bound(part, side) for key, part in space.spaces.items()})
    if is_a(space, "Tuple"):
        return tuple(_bound(part, side) for part in space.spaces)
    raise ValueError(
        f"The observation space {space} is not supported. "
        "Wrap the env in gymnasium.wrappers.FlattenObservation, which one-hot encodes it."
    )


def is_a(value: Any, name: str) -> bool:
    return any(
        cls.__name__ == name and cls.__module__.split(".")[0] in ("gym", "gymnasium")
        for cls in type(value).__mro__
    )
