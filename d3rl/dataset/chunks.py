"""Batches of the observations up to a step, and the actions from it on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from d3rl import _tree
from d3rl.dataset.batches import as_float32
from d3rl.dataset.buffers import ColumnBuffer
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.mixed import MixedReplayBuffer
from d3rl.dataset.pickers import TransitionPickerProtocol, is_built_in, picked_step
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.types import NDArray, Observation


@dataclass(frozen=True)
class ChunkMiniBatch:
    """At B steps, the latest H ``observations`` (B, H, ...) and the next ``actions`` (B, L, A).

    An episode's first observation fills the time before it, and its last action the time after.
    ``masks`` (B, L) are 0 there.
    """

    observations: Observation
    actions: NDArray
    masks: NDArray


def sample_chunks(
    dataset: ReplayBufferBase, size: int, history: int, length: int
) -> ChunkMiniBatch:
    """Each of the dataset's transitions is equally likely to be the present step."""
    if isinstance(dataset, MixedReplayBuffer):
        return dataset._mix(size, lambda part, n: sample_chunks(part, n, history, length), _joined)
    buffer, picker = dataset.buffer, dataset.transition_picker
    drawn = np.random.randint(dataset.transition_count, size=size)
    if not (isinstance(buffer, ColumnBuffer) and is_built_in(picker)):
        rows = [_picked(picker, *buffer[i], history, length) for i in drawn.tolist()]
        return ChunkMiniBatch(*as_float32(_tree.apply(lambda *parts: np.stack(parts), *rows)))
    steps = buffer.select(drawn)
    past, future, masks = _around(steps.index[:, None], steps.length[:, None], history, length)
    parts = (steps.frames(past, picker._n_frames), steps.take("actions", future), masks)
    return ChunkMiniBatch(*as_float32(parts))


def _around(index: Any, count: Any, history: int, length: int) -> tuple[NDArray, NDArray, NDArray]:
    future = index + np.arange(length)
    return (index + np.arange(1 - history, 1)).clip(0), future.clip(max=count - 1), future < count


def _picked(
    picker: TransitionPickerProtocol, episode: EpisodeBase, index: int, history: int, length: int
) -> Any:
    past, future, masks = _around(index, episode.size(), history, length)
    observations = _tree.stack([picked_step(picker, episode, t).observation for t in past.tolist()])
    actions = np.stack([picked_step(picker, episode, t).action for t in future.tolist()])
    return observations, actions, masks


def _joined(a: ChunkMiniBatch, b: ChunkMiniBatch) -> ChunkMiniBatch:
    return ChunkMiniBatch(**_tree.apply(lambda *parts: np.concatenate(parts), vars(a), vars(b)))
