"""Reads the spaces of gymnasium and gym envs, without importing either library."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset.action_parts import ActionParts
from d3rl.dataset.action_space import Actions
from d3rl.dataset.categories import Categories, categories_between
from d3rl.dataset.components import shape_of, signature_of
from d3rl.types import GymEnv, NDArray, Shape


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
    """Return the kind and size of the env's action space, or raise if it is not supported."""
    space = one_copy(env).action_space
    if (actions := space_actions(space)) is None:
        raise ValueError(
            f"The action space {space} is not supported. Give the env, or each copy of a vector "
            "env, a Box or one with only discrete parts, by means of an ActionWrapper."
        )
    return actions


def space_actions(space: Any) -> Actions | None:
    """Return the actions of a Box, or of a space that has only discrete parts."""
    if is_a(space, "Discrete"):
        return Actions(ActionSpace.DISCRETE, int(space.n))
    if is_a(space, "Box"):
        return Actions(ActionSpace.CONTINUOUS, int(np.prod(space.shape)))
    parts = space_parts(space)
    return Actions(ActionSpace.DISCRETE, parts.count) if parts else None


def space_parts(space: Any) -> ActionParts | None:
    """Return the parts of a space that has only discrete ones. A dict's go by sorted key."""
    leaves = trees.leaves(_tree(space))
    if not leaves or not all(_is_category(x) or is_a(x, "MultiBinary") for x in leaves):
        return None
    low, high = (
        np.concatenate([_bound(leaf, side) for leaf in leaves], axis=None).astype(np.int64)
        for side in ("low", "high")
    )
    return ActionParts((high - low + 1).tolist(), low.tolist())


def several_parts(space: Any) -> ActionParts | None:
    """Return ``space_parts`` if there is more than one. A single part is a plain index."""
    parts = space_parts(space)
    return parts if parts and len(parts.sizes) > 1 else None


def as_element(space: Any, values: NDArray) -> Any:
    """Return the values (K,) of the ``space_parts`` in the form that ``space`` has."""
    leaves = trees.leaves(tree := _tree(space))
    pieces = np.split(
        values, np.cumsum([np.prod(leaf.shape, dtype=int) for leaf in leaves[:-1]], dtype=int)
    )
    return trees.structure(tree).unflatten(
        piece.astype(leaf.dtype).reshape(leaf.shape)[()]
        for leaf, piece in zip(leaves, pieces, strict=True)
    )


def env_categories(env: GymEnv) -> Categories | None:
    """Return which arrays of the env's observations are Discrete or MultiDiscrete."""
    leaves = trees.leaves(_tree(one_copy(env).observation_space))
    return categories_between(
        [(_bound(x, "low"), _bound(x, "high")) if _is_category(x) else None for x in leaves]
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


def _tree(space: Any) -> Any:
    """Return a Tuple or Dict space as a tree of its innermost spaces."""
    if is_a(space, "Dict"):
        return {key: _tree(part) for key, part in space.spaces.items()}
    return tuple(map(_tree, space.spaces)) if is_a(space, "Tuple") else space


def _is_category(space: Any) -> bool:
    return is_a(space, "Discrete") or is_a(space, "MultiDiscrete")


def _bound(space: Any, side: str) -> Any:
    if is_a(space, "Box"):
        return np.atleast_1d(getattr(space, side))
    if is_a(space, "MultiBinary"):
        return np.full(space.shape, side == "high", dtype=space.dtype)
    if _is_category(space):
        sizes = space.n if is_a(space, "Discrete") else space.nvec
        return np.atleast_1d(getattr(space, "start", 0) + (sizes - 1) * (side == "high"))
    if is_a(space, "Dict"):
        return trees.as_arrays({key: _bound(part, side) for key, part in space.spaces.items()})
    if is_a(space, "Tuple"):
        return tuple(_bound(part, side) for part in space.spaces)
    raise ValueError(
        f"The observation space {space} is not supported. "
        "Wrap the env, or each copy of a vector env, in gymnasium.wrappers.FlattenObservation."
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
