"""Batches that have the next L actions at each of their steps."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.core.overrides import is_stock
from d3rl.dataset.batches import TransitionMiniBatch, as_float32, join_transitions
from d3rl.dataset.buffers import ColumnBuffer
from d3rl.dataset.components import EpisodeBase, Transition
from d3rl.dataset.mixed import MixedReplayBuffer
from d3rl.dataset.pickers import (
    TransitionPickerProtocol,
    WindowPicker,
    gathers_batches,
    picked_step,
)
from d3rl.dataset.replay_buffer import ReplayBuffer
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.store import Selection
from d3rl.types import NDArray, Observation

CHUNK = "action_chunk"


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
    drawn = _draw(dataset, size)
    if not (is_stock(buffer, ColumnBuffer, "__getitem__") and gathers_batches(picker)):
        rows = [_picked(picker, *buffer[i], history, length) for i in drawn.tolist()]
        return ChunkMiniBatch(*as_float32(trees.apply(lambda *parts: np.stack(parts), *rows)))
    steps = buffer.select(drawn)
    past, future, masks = _around(steps.index[:, None], steps.length[:, None], history, length)
    parts = (steps.frames(past, picker._n_frames), steps.take("actions", future), masks)
    return ChunkMiniBatch(*as_float32(parts))


def sample_chunk_transitions(
    dataset: ReplayBufferBase, size: int, length: int, gamma: float
) -> TransitionMiniBatch:
    """Transitions over ``length`` steps, or fewer at an episode's end, with discounted rewards.

    ``extras[CHUNK]`` has their actions (B, L, A), of which those past ``intervals`` are padding.
    """
    if isinstance(dataset, MixedReplayBuffer):
        sample = partial(sample_chunk_transitions, length=length, gamma=gamma)
        return dataset._mix(size, sample, join_transitions)
    buffer, picker = dataset.buffer, dataset.transition_picker
    drawn = _draw(dataset, size)
    if gathers_batches(picker):
        picker = _Span(picker, length, gamma)
        if is_stock(buffer, ColumnBuffer, "__getitem__"):
            return picker.gather(buffer.select(drawn))
        rows = [picker(*buffer[i]) for i in drawn.tolist()]
    else:
        rows = [_chained(picker, *buffer[i], length, gamma) for i in drawn.tolist()]
    return TransitionMiniBatch.from_transitions(rows)


def _draw(dataset: ReplayBufferBase, size: int) -> NDArray:
    if not is_stock(dataset, ReplayBuffer, "sample_transition", "sample_transition_batch"):
        warn(
            f"Chunks are drawn evenly from the buffer, and not by {type(dataset).__name__}'s own "
            "sampling. To weigh the steps, override the __getitem__ of its buffer."
        )
    return np.random.randint(dataset.transition_count, size=size)


class _Span(WindowPicker):
    """Shows observations as ``picker`` does."""

    def __init__(self, picker: WindowPicker, length: int, gamma: float) -> None:
        self._n_frames, self._n_steps, self._gamma = picker._n_frames, length, gamma

    def __call__(self, episode: EpisodeBase, index: int) -> Transition:
        future = _around(index, episode.size(), 1, self._n_steps)[1]
        return replace(super().__call__(episode, index), extras={CHUNK: episode.actions[future]})

    def gather(self, steps: Selection) -> TransitionMiniBatch:
        future = _around(steps.index[:, None], steps.length[:, None], 1, self._n_steps)[1]
        return replace(super().gather(steps), extras={CHUNK: steps.take("actions", future)})


def _chained(
    picker: TransitionPickerProtocol, episode: EpisodeBase, index: int, length: int, gamma: float
) -> Transition:
    """The same from the single transitions of a user's picker."""
    stop = min(index + length, episode.size() - (not episode.terminated))
    steps = [picker(episode, t) for t in range(index, stop)]
    if any(step.interval != 1 for step in steps):
        raise ValueError("A chunk is made of single steps, so its picker must give interval=1.")
    rewards = np.stack([step.reward for step in steps])
    actions = np.stack([step.action for step in steps])
    return replace(
        steps[-1],
        observation=steps[0].observation,
        action=actions[0],
        reward=gamma ** np.arange(len(steps)) @ rewards,
        interval=len(steps),
        rewards_to_go=rewards,
        gamma=gamma,
        extras={CHUNK: actions[np.arange(length).clip(max=len(steps) - 1)]},
    )


def _around(index: Any, count: Any, history: int, length: int) -> tuple[NDArray, NDArray, NDArray]:
    future = index + np.arange(length)
    return (index + np.arange(1 - history, 1)).clip(0), future.clip(max=count - 1), future < count


def _picked(
    picker: TransitionPickerProtocol, episode: EpisodeBase, index: int, history: int, length: int
) -> Any:
    past, future, masks = _around(index, episode.size(), history, length)
    observations = trees.stack([picked_step(picker, episode, t).observation for t in past.tolist()])
    actions = np.stack([picked_step(picker, episode, t).action for t in future.tolist()])
    return observations, actions, masks


def _joined(a: ChunkMiniBatch, b: ChunkMiniBatch) -> ChunkMiniBatch:
    return ChunkMiniBatch(**trees.concatenate([vars(a), vars(b)]))
