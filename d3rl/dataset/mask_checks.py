"""Checks of a whole dataset's action masks, which run before the masks are used."""

from collections.abc import Sequence

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.dataset.components import EpisodeBase, extras_of, final_observation_of
from d3rl.dataset.masks import (
    ACTION_MASK,
    FOR_DISCRETE_ONLY,
    NEXT_ACTION_MASK,
    as_mask,
    check_allowed,
    takes,
)
from d3rl.dataset.mixed import MixedReplayBuffer
from d3rl.dataset.pickers import gathers_batches
from d3rl.dataset.replay_buffer_base import ReplayBufferBase

_EPISODES_PER_CHECK = 256


def check_action_masks(dataset: ReplayBufferBase, action_size: int | None = None) -> bool:
    """Return whether the dataset has action masks, and raise a ``ValueError`` if they are invalid.

    Each mask must allow the action that was taken, and must have ``action_size`` entries. The
    default is the dataset's action size.
    """
    episodes, info = list(dataset.episodes), dataset.dataset_info
    masked = [ACTION_MASK in extras_of(episode) for episode in episodes]
    if not any(masked):
        return False
    if info.action_space == ActionSpace.CONTINUOUS:
        raise ValueError(f"{FOR_DISCRETE_ONLY} Rename or remove extras[{ACTION_MASK!r}].")
    if not all(masked):
        raise ValueError(
            f"Episode {masked.index(True)} has action masks, but episode {masked.index(False)} has "
            f"none. Give them all extras[{ACTION_MASK!r}], with ones where anything was allowed."
        )
    size = action_size or info.action_size
    for first in range(0, len(episodes), _EPISODES_PER_CHECK):
        group = episodes[first : first + _EPISODES_PER_CHECK]
        try:
            _check(group, size, "")
        except ValueError:  # checking one at a time is slow, but finds the faulty episode
            for number, episode in enumerate(group, first):
                _check([episode], size, f"Episode {number}: ")
    return True


def check_recordable(buffer: ReplayBufferBase, masked: bool) -> None:
    """Raise a ``ValueError`` if ``buffer`` cannot record an env's steps because of action masks.

    ``masked`` says whether the env gives masks. The buffer's episodes must agree with it.
    """
    if any((ACTION_MASK in extras_of(episode)) != masked for episode in buffer.episodes):
        has, lacks = ("env", "buffer") if masked else ("buffer", "env")
        raise ValueError(
            f"The {has} has action masks, but the {lacks} has none. Give both or neither: an env's "
            f"are in info[{ACTION_MASK!r}], and a buffer's in extras[{ACTION_MASK!r}]."
        )
    while isinstance(buffer, MixedReplayBuffer):
        buffer = buffer.primary_replay_buffer
    if masked and not takes(buffer.append, "extras"):
        raise ValueError(
            f"The env has action masks, which {type(buffer).__name__}.append cannot record. "
            "Give it a parameter extras=None, as ReplayBuffer.append has."
        )


def share_without_next_mask(dataset: ReplayBufferBase) -> float:
    """Return the fraction of transitions that end in a final observation with an unknown mask."""
    picker = dataset.transition_picker
    if not gathers_batches(picker):
        return 0.0
    count = sum(
        min(picker._n_steps, episode.size())
        for episode in dataset.episodes
        if not episode.terminated and final_observation_of(episode) is not None
        if not np.any(extras_of(episode).get(NEXT_ACTION_MASK, [0])[-1])
    )
    return count / max(dataset.transition_count, 1)


def _check(episodes: Sequence[EpisodeBase], size: int, where: str) -> None:
    extras = [extras_of(episode) for episode in episodes]
    actions = np.concatenate([episode.actions for episode in episodes]).reshape(-1, 1)
    values, name = np.concatenate([columns[ACTION_MASK] for columns in extras]), where + ACTION_MASK
    if values.ndim == 2 and values.shape[1] > size:
        raise ValueError(
            f"{name} has {values.shape[1]} columns, but there are {size} actions. If the last "
            f"ones were never taken, give the dataset action_size={values.shape[1]}."
        )
    check_allowed(as_mask(values, (len(actions), size), name), actions, name)
    if ahead := [columns[NEXT_ACTION_MASK] for columns in extras if NEXT_ACTION_MASK in columns]:
        values = np.concatenate(ahead)
        as_mask(values, (len(values), size), where + NEXT_ACTION_MASK, may_be_empty=True)
