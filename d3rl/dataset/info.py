"""Working out a ``DatasetInfo`` from the user's arguments, the episodes and an env."""

from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset.action_space import Actions, check_indices, describe_actions, takes_indices
from d3rl.dataset.components import DatasetInfo, Signature, shape_of, signature_of
from d3rl.dataset.spaces import env_actions, is_a, observation_bounds, one_copy
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.writers import WriterPreprocessProtocol
from d3rl.types import GymEnv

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
    is an ``ActionSpace``, a ``Box`` or ``Discrete`` of gymnasium or gym, or ``None``.
    """
    if is_a(space, "Box"):
        space, size = ActionSpace.CONTINUOUS, size or int(np.prod(space.shape))
    elif is_a(space, "Discrete"):
        space, size = ActionSpace.DISCRETE, size or int(space.n)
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


def check_episodes(store: ColumnStore, info: DatasetInfo) -> None:
    """Raise ``ValueError`` if the episodes do not fit the dataset that ``info`` describes."""
    _check_shapes(store, info)
    if takes_indices(info):
        check_indices(np.asarray(store.rows.live("actions")), info.action_size)


def _check_shapes(store: ColumnStore, info: DatasetInfo) -> None:
    signatures = (info.observation_signature, info.action_signature, info.reward_signature)
    for name, signature in zip(_NAMES, signatures, strict=True):
        found, expected = trees.row_shape(store.rows.columns[name]), shape_of(signature) or (1,)
        if found != expected:
            raise ValueError(f"The {name} have shape {found}, but the dataset takes {expected}.")


def _env_signatures(env: GymEnv, preprocess: WriterPreprocessProtocol) -> tuple[Signature, ...]:
    actions = env_actions(env)
    width = actions.size if actions.space == ActionSpace.CONTINUOUS else 1
    step = (
        preprocess.process_observation(trees.apply(np.zeros_like, observation_bounds(env).low)),
        preprocess.process_action(np.zeros(width, one_copy(env).action_space.dtype)),
        preprocess.process_reward(np.zeros(1, np.float32)),
    )
    return tuple(signature_of(trees.as_arrays(value)) for value in step)
