"""A list of episodes as flat columns, a few at a time, so that it is never in memory twice."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from d3rl import _tree
from d3rl.dataset import Episode, EpisodeBase, validation
from d3rl.dataset.store import ColumnStore
from d3rl.types import NDArray

_STEPS_PER_GROUP = 8192

# Episodes as their owner knows them, and the same ones as columns.
Group = tuple[Sequence[EpisodeBase], ColumnStore]


def copied_groups(episodes: Sequence[EpisodeBase]) -> Iterator[Group]:
    first = n_steps = 0
    for stop, episode in enumerate(episodes, 1):
        n_steps += episode.size()
        if n_steps >= _STEPS_PER_GROUP or stop == len(episodes):
            group = episodes[first:stop]
            yield group, _store_of(group, f"In episodes[{first}:{stop}]: ")
            first, n_steps = stop, 0


def _store_of(episodes: Sequence[Any], where: str) -> ColumnStore:
    if all(map(_is_plain, episodes)):
        with suppress(ValueError):
            return _joined(episodes)
    try:  # one by one, which takes any episode class and can name the faulty row
        return ColumnStore.of(episodes)
    except ValueError as error:
        raise ValueError(f"{where}{error}") from error


def _is_plain(episode: EpisodeBase) -> bool:
    """A user's own class may hold more than arrays, and a mapped file must not be read whole."""
    if type(episode) is not Episode or not episode.size():
        return False
    arrays = _tree.leaves((episode.observations, episode.actions, episode.rewards))
    return not any(isinstance(array, np.memmap) for array in arrays)


def _joined(episodes: Sequence[Episode]) -> ColumnStore:
    """``ColumnStore.of`` with one check for all: for short episodes, its own outweigh the model."""
    parts = []
    for episode in episodes:
        parts.append((episode.observations, episode.actions, episode.rewards))
        if episode.final_observation is not None:
            final = _tree.take(episode.final_observation, np.newaxis)
            parts.append((final, episode.actions[-1:], episode.rewards[-1:]))
    sizes = [(len(actions),) for _, actions, _ in parts]

    def join(*arrays: NDArray) -> NDArray:
        if [array.shape[:1] for array in arrays] != sizes:
            raise ValueError("The arrays of an episode differ in length.")
        return np.concatenate(arrays)

    observations, actions, rewards = _tree.apply(join, *parts)
    columns = validation.as_columns(observations, actions, rewards, extras=None)
    validation.check_finite(columns)
    length = np.array([episode.size() for episode in episodes])
    has_final = np.array([episode.final_observation is not None for episode in episodes])
    spans = {
        "start": np.cumsum(length + has_final) - length - has_final,
        "length": length,
        "terminated": np.array([bool(episode.terminated) for episode in episodes]),
        "has_final": has_final,
    }
    return ColumnStore(columns, spans)
