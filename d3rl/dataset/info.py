"""Working out a ``DatasetInfo`` from the user's arguments, the episodes and an env."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.overrides import is_stock
from d3rl.dataset.action_parts import ACTION_PARTS, ActionParts
from d3rl.dataset.action_space import Actions, check_indices, describe_actions, takes_indices
from d3rl.dataset.categories import CATEGORIES
from d3rl.dataset.components import DatasetInfo, Signature, shape_of, signature_of
from d3rl.dataset.spaces import (
    env_actions,
    env_categories,
    is_a,
    observation_bounds,
    one_copy,
    several_parts,
    space_actions,
)
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.writers import BasicWriterPreprocess, WriterPreprocessProtocol
from d3rl.types import GymEnv, NDArray

_NAMES = ("observations", "actions", "rewards")


def describe(
    store: ColumnStore | None,
    env: GymEnv | None,
    preprocess: WriterPreprocessProtocol,
    stated: tuple[Signature | None, ...],
    space: Any,
    size: int | None,
) -> DatasetInfo:
    """Return the description of a new dataset whose episodes are ``store``.

    Each signature comes from ``stated``, else from the episodes, else from the env. The action
    space comes from ``space`` and ``size``, else from the env, else from the episodes. ``space``
    is an ``ActionSpace``, a space of gymnasium or gym, or ``None``.
    """
    if given := space_actions(space):
        space, size = given.space, size or given.size
    if env is not None:
        of_env = env_actions(env)
        space = space or of_env.space
        size = size or (of_env.size if space == of_env.space else None)

    found = stated
    if store is not None:
        found = tuple(signature_of(store.rows.columns[name], batched=True) for name in _NAMES)
    elif env is not None:
        found = _env_signatures(env, preprocess)
    observation, action, reward = (a or b for a, b in zip(stated, found, strict=True))
    if observation is None or action is None or reward is None:
        raise ValueError("A buffer needs to know its shapes: give it episodes, env or signatures.")

    if store is not None:
        actions = describe_actions(np.asarray(store.rows.live("actions")), space, size)
    elif space is not None and size is not None:
        actions = Actions(space, int(size))
    else:
        raise ValueError("Without episodes or env, a buffer needs action_space and action_size.")
    info = DatasetInfo(observation, action, reward, *actions[:2], ambiguous_actions=actions[2])
    if store is not None:
        _check_shapes(store, info)
    return info


def declared(
    store: ColumnStore | None,
    env: GymEnv | None,
    preprocess: WriterPreprocessProtocol,
    space: Any,
    size: int | None,
    metadata: Mapping[str, Any],
) -> dict[str, Any]:
    """Return ``metadata`` with the observations' categories and the actions' parts, if any."""
    found: dict[str, Any] = {}
    if env is not None and is_stock(preprocess, BasicWriterPreprocess, "process_observation"):
        found[CATEGORIES] = env_categories(env)
    if env is not None and space in (None, ActionSpace.DISCRETE):
        space = one_copy(env).action_space
    parts = several_parts(space) or ActionParts.stored_in(metadata)
    if parts is None and store is not None and space == ActionSpace.DISCRETE:
        parts = _logged_parts(np.asarray(store.rows.live("actions")))
    if parts and size not in (None, parts.count):
        raise ValueError(
            f"action_size is {size}, but the actions' parts have {parts.count} combinations. "
            "State their sizes with action_space=MultiDiscrete([...]) instead."
        )
    found[ACTION_PARTS] = parts and asdict(parts)
    return {**metadata, **{key: value for key, value in found.items() if value}}


def indexed(store: ColumnStore, parts: ActionParts) -> ColumnStore:
    """Return the episodes with each action's index in place of its parts."""
    columns = store.rows.columns
    if columns["actions"].shape[1] == 1:
        return store
    actions = np.asarray(columns["actions"])
    if actions.shape[1] != len(parts.sizes):
        raise ValueError(
            f"The space has {len(parts.sizes)} parts, but the actions have {actions.shape[1]}."
        )
    return ColumnStore(columns | {"actions": parts.indices(actions)[:, None]}, store.spans.columns)


def check_episodes(store: ColumnStore, info: DatasetInfo) -> None:
    """Raise ``ValueError`` if the episodes do not fit the dataset that ``info`` describes."""
    _check_shapes(store, info)
    if takes_indices(info):
        check_indices(np.asarray(store.rows.live("actions")), info.action_size)


def _logged_parts(actions: NDArray) -> ActionParts | None:
    """Return the parts of discrete ``actions`` (N, K), unless they are indices or one-hot rows."""
    if actions.shape[1] == 1 or (actions.max() == 1 and (abs(actions).sum(1) == 1).all()):
        return None
    return ActionParts.logged_in(actions)


def _check_shapes(store: ColumnStore, info: DatasetInfo) -> None:
    signatures = (info.observation_signature, info.action_signature, info.reward_signature)
    for name, signature in zip(_NAMES, signatures, strict=True):
        found, expected = trees.row_shape(store.rows.columns[name]), shape_of(signature) or (1,)
        if found != expected:
            raise ValueError(f"The {name} have shape {found}, but the dataset takes {expected}.")


def _env_signatures(env: GymEnv, preprocess: WriterPreprocessProtocol) -> tuple[Signature, ...]:
    actions = env_actions(env)
    width = actions.size if actions.space == ActionSpace.CONTINUOUS else 1
    space = one_copy(env).action_space
    dtype = space.dtype if is_a(space, "Box") or is_a(space, "Discrete") else np.int64
    step = (
        preprocess.process_observation(trees.apply(np.zeros_like, observation_bounds(env).low)),
        preprocess.process_action(np.zeros(width, dtype)),
        preprocess.process_reward(np.zeros(1, np.float32)),
    )
    return tuple(signature_of(trees.as_arrays(value)) for value in step)
