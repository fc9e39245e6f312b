"""Reads the spaces of gymnasium and gym envs, without importing either library."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset.action_space import Actions
from d3rl.dataset.components import shape_of, signature_of
from d3rl.types import GymEnv, Shape


class Bounds(NamedTuple):
    """The lower and upper bounds of a space, each a tree of arrays like one of its values."""

    low: Any
    high: Any


def observation_bounds(env: GymEnv) -> Bounds:
    """Return the bounds of one observation, or raise a ``ValueError`` for an unsupported space."""
    space = one_copy(env).observation_space
    return Bounds(_bound(space, "low"), _bound(space, "high"))


def action_bounds(env: GymEnv) -> Bounds:
    """Return the bounds of a continuous action, as two (A,) arrays."""
    space = one_copy(env).action_space
    if env_actions(env).space != ActionSpace.CONTINUOUS:
        raise ValueError(f"The actions of {space} are discrete and cannot be scaled.")
    return Bounds(np.ravel(space.low), np.ravel(space.high))


def env_actions(env: GymEnv) -> Actions:
    """Return the kind and size of the env's action space, which must be a Box or a Discrete."""
    space = one_copy(env).action_space
    if is_a(space, "Discrete"):
        return Actions(ActionSpace.DISCRETE, int(space.n))
    if is_a(space, "Box"):
        return Actions(ActionSpace.CONTINUOUS, int(np.prod(space.shape)))
    raise ValueError(
        f"The action space {space} is not supported. Give the env, or each copy of a vector env, "
        f"a Box or Discrete one with an ActionWrapper{_numbering(space)}"
    )


def is_vector(env: Any) -> bool:
    """Return whether ``env`` is a vector env of gymnasium or gym."""
    return is_a(env, "VectorEnv")


def one_copy(env: GymEnv) -> GymEnv:
    """Return ``env``, or for a vector env a proxy that has the spaces of a single sub-env.

    Use the result only to read spaces. A ``ValueError`` is raised if ``env`` is not an env.
    """
    if not hasattr(env, "step"):
        raise ValueError(f"Expected an env, such as gymnasium.make gives, but got {env!r}.")
    return _Unbatched(env) if is_vector(env) else env


def check_single(env: GymEnv) -> None:
    """Raise a ``ValueError`` unless ``env`` is a single env."""
    if one_copy(env) is not env:
        raise ValueError("Vector envs are not supported here. Pass a single env.")


class _Unbatched:
    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_env"), name)  # _env is missing during unpickling


def _numbering(space: Any) -> str:
    """Return the end of the message about an unsupported action space.

    For a MultiDiscrete space, it includes the code that converts the space to a Discrete one.
    """
    if not is_a(space, "MultiDiscrete"):
        return "."
    sizes = space.nvec.ravel().tolist()
    action = f"np.array(np.unravel_index(i, {sizes}))"
    if space.nvec.ndim != 1:
        action += f".reshape({space.nvec.shape})"
    if np.any(getattr(space, "start", 0)):
        action += f" + {space.start.tolist()}"
    return (
        ". This wrapper numbers the combinations: gymnasium.wrappers.TransformAction("
        f"env, lambda i: {action}, gymnasium.spaces.Discrete({math.prod(sizes)}))"
    )


def _bound(space: Any, side: str) -> Any:
    if is_a(space, "Box"):
        return np.atleast_1d(getattr(space, side))
    if is_a(space, "MultiBinary"):
        return np.full(space.shape, side == "high", dtype=space.dtype)
    if is_a(space, "MultiDiscrete"):
        return getattr(space, "start", 0) + (space.nvec - 1) * (side == "high")
    if is_a(space, "Dict"):
        return trees.as_arrays({key: _bound(part, side) for key, part in space.spaces.items()})
    if is_a(space, "Tuple"):
        return tuple(_bound(part, side) for part in space.spaces)
    raise ValueError(
        f"The observation space {space} is not supported. "
        "Wrap the env, or each copy of a vector env, in gymnasium.wrappers.FlattenObservation, "
        "which one-hot encodes it."
    )


def is_a(value: Any, name: str, libraries: Collection[str] = ("gym", "gymnasium")) -> bool:
    """Return whether ``value`` is an instance of the class ``name`` of one of ``libraries``."""
    return any(
        cls.__name__ == name and cls.__module__.split(".")[0] in libraries
        for cls in type(value).__mro__
    )


def env_shapes(env: GymEnv) -> tuple[Shape, int]:
    """Return the shape of an env's observations, and its action size."""
    return shape_of(signature_of(observation_bounds(env).low)), env_actions(env).size
