"""The samplers of batches that have the next L actions at each of their steps."""

from collections.abc import Callable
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
from d3rl.dataset.samplers.base import Batch, FunctionSampler, Sampler, StoreSampler, joined, mixed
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


def chunks(dataset: ReplayBufferBase, history: int, length: int) -> Sampler[ChunkMiniBatch]:
    """Return the sampler of the last ``history`` observations and the next ``length`` actions."""
    if isinstance(dataset, MixedReplayBuffer):
        return mixed(dataset, partial(chunks, history=history, length=length), joined)
    picker = dataset.transition_picker
    if is_stock(dataset.buffer, ColumnBuffer, "__getitem__") and gathers_batches(picker):
        build = partial(_gathered, picker, history, length)
        return StoreSampler(_even_buffer(dataset), build)
    return _row_by_row(dataset, partial(_picked, picker, history=history, length=length), _stacked)


def chunk_transitions(
    dataset: ReplayBufferBase, length: int, gamma: float
) -> Sampler[TransitionMiniBatch]:
    """Return the sampler of transitions over ``length`` steps, or fewer at an episode's end.

    Their rewards are discounted sums. ``extras[CHUNK]`` has their actions (B, L, A), of which
    those past ``intervals`` are padding.
    """
    if isinstance(dataset, MixedReplayBuffer):
        sampler = partial(chunk_transitions, length=length, gamma=gamma)
        return mixed(dataset, sampler, join_transitions)
    picker, stack = dataset.transition_picker, TransitionMiniBatch.from_transitions
    if not gathers_batches(picker):
        return _row_by_row(dataset, partial(_chained, picker, length=length, gamma=gamma), stack)
    span = _Span(picker, length, gamma)
    if is_stock(dataset.buffer, ColumnBuffer, "__getitem__"):
        return StoreSampler(_even_buffer(dataset), span.gather)
    return _row_by_row(dataset, span, stack)


def _row_by_row(
    dataset: ReplayBufferBase, row: Callable[..., Any], stack: Callable[[list[Any]], Batch]
) -> Sampler[Batch]:
    buffer = _even_buffer(dataset)

    def sample(size: int) -> Batch:
        drawn = np.random.randint(dataset.transition_count, size=size)
        return stack([row(*buffer[i]) for i in drawn.tolist()])

    return FunctionSampler(sample)


def _even_buffer(dataset: ReplayBufferBase) -> Any:
    """Return the dataset's buffer, with a warning if the dataset would sample it differently."""
    if not is_stock(dataset, ReplayBuffer, "sample_transition", "sample_transition_batch"):
        warn(
            f"Chunks are drawn evenly from the buffer, and not by {type(dataset).__name__}'s own "
            "sampling. To weigh the steps, override the __getitem__ of its buffer."
        )
    return dataset.buffer


def _gathered(picker: WindowPicker, history: int, length: int, steps: Selection) -> ChunkMiniBatch:
    past, future, masks = _around(steps.index[:, None], steps.length[:, None], history, length)
    parts = (steps.frames(past, picker.n_frames), steps.take("actions", future), masks)
    return ChunkMiniBatch(*as_float32(parts))


def _stacked(rows: list[Any]) -> ChunkMiniBatch:
    return ChunkMiniBatch(*as_float32(trees.apply(lambda *parts: np.stack(parts), *rows)))


class _Span(WindowPicker):
    """Picks ``length`` steps as one transition, with observations stacked as ``picker`` does."""

    def __init__(self, picker: WindowPicker, length: int, gamma: float) -> None:
        self._n_frames, self._n_steps, self._gamma = picker.n_frames, length, gamma

    def __call__(self, episode: EpisodeBase, index: int) -> Transition:
        future = _around(index, episode.size(), 1, self._n_steps)[1]
        return replace(super().__call__(episode, index), extras={CHUNK: episode.actions[future]})

    def gather(self, steps: Selection) -> TransitionMiniBatch:
        future = _around(steps.index[:, None], steps.length[:, None], 1, self._n_steps)[1]
        return replace(super().gather(steps), extras={CHUNK: steps.take("actions", future)})


def _chained(
    picker: TransitionPickerProtocol, episode: EpisodeBase, index: int, length: int, gamma: float
) -> Transition:
    """Return ``length`` single transitions of a user's picker as one transition."""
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
