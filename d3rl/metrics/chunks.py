"""Iterates over all transitions of some episodes, in order, in batches of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from d3rl.dataset import (
    EpisodeBase,
    MixedReplayBuffer,
    ReplayBuffer,
    ReplayBufferBase,
    TransitionMiniBatch,
    TransitionPickerProtocol,
)
from d3rl.dataset.buffers import ColumnBuffer
from d3rl.dataset.masks import with_mask
from d3rl.dataset.pickers import gathers_batches, pick
from d3rl.dataset.schema import index_actions
from d3rl.dataset.store import ColumnStore
from d3rl.types import NDArray

# Larger batches are hardly faster, and BCQ and BEAR need memory for 100 actions in each row.
_CHUNK_SIZE = 1024
_STEPS_PER_GROUP = 8192

# Some episodes as the user's own objects, and the same episodes as a column store.
Group = tuple[Sequence[EpisodeBase], ColumnStore]


@dataclass(frozen=True)
class Chunk:
    """A batch of B transitions, and where each came from.

    Row i starts at step ``indices[i]`` of ``episodes[positions[i]]``.
    """

    batch: TransitionMiniBatch
    episodes: Sequence[EpisodeBase]
    positions: NDArray
    indices: NDArray

    def predictions(self, algo: Any) -> NDArray:
        """Return the action that ``algo`` predicts for each row, under the row's action mask."""
        actions = with_mask(algo.predict, self.batch.action_masks)(self.batch.observations)
        return np.asarray(index_actions(algo, actions))

    def episode_returns(self) -> NDArray:
        """Return the undiscounted return (B,) of the whole episode that each row belongs to."""
        distinct, rows = np.unique(self.positions, return_inverse=True)
        return np.array([self.episodes[i].compute_return() for i in distinct])[rows]


def chunks(
    dataset: ReplayBufferBase, episodes: Sequence[EpisodeBase] | None, starts_only: bool = False
) -> Iterator[Chunk]:
    """Yield the transitions that the dataset's picker makes of ``episodes``.

    Without ``episodes``, it uses the dataset's own. With ``starts_only``, it yields only the first
    transition of each episode.
    """
    if episodes is None and isinstance(dataset, MixedReplayBuffer):  # each part has its own picker
        yield from chunks(dataset.primary_replay_buffer, None, starts_only)
        yield from chunks(dataset.secondary_replay_buffer, None, starts_only)
        return
    for group in _own_groups(dataset) if episodes is None else copied_groups(episodes):
        yield from _batched(group, dataset.transition_picker, starts_only)


def copied_groups(episodes: Sequence[EpisodeBase]) -> Iterator[Group]:
    """Yield ``episodes`` as column stores, a few at a time, so that the copies stay small."""
    first = n_steps = 0
    for stop, episode in enumerate(episodes, 1):
        n_steps += episode.size()
        if n_steps >= _STEPS_PER_GROUP or stop == len(episodes):
            try:
                store = ColumnStore.of(group := episodes[first:stop])
            except ValueError as error:
                raise ValueError(f"In episodes[{first}:{stop}]: {error}") from error
            yield group, store
            first, n_steps = stop, 0


def _own_groups(dataset: ReplayBufferBase) -> Iterator[Group]:
    """Yield the dataset's episodes, without a copy if they are already in a column store."""
    buffer = dataset.buffer if isinstance(dataset, ReplayBuffer) else None
    if (
        isinstance(buffer, ColumnBuffer)
        and dataset.episodes is buffer.episodes
        and (store := buffer.listed)
    ):
        yield store, store
    else:
        yield from copied_groups(dataset.episodes)


def _batched(group: Group, picker: TransitionPickerProtocol, starts_only: bool) -> Iterator[Chunk]:
    episodes, store = group
    counts = store.transition_counts(use_final=gathers_batches(picker))
    if starts_only:
        counts = np.minimum(counts, 1)
    ends = np.cumsum(counts)
    for first in range(0, ends[-1], _CHUNK_SIZE):
        rows = np.arange(first, min(first + _CHUNK_SIZE, ends[-1]))
        positions = ends.searchsorted(rows, side="right")
        indices = rows - ends[positions] + counts[positions]
        if gathers_batches(picker):
            batch = picker.gather(store.select(positions + store.spans.first, indices))
        else:
            steps = zip(positions.tolist(), indices.tolist(), strict=True)
            transitions = [pick(picker, episodes[i], t) for i, t in steps]
            batch = TransitionMiniBatch.from_transitions(transitions)
        yield Chunk(batch, episodes, positions, indices)
