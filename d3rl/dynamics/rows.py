"""Every step of a dataset as a row of flat, raw numbers."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset import EpisodeBase, ReplayBufferBase
from d3rl.dataset.components import final_observation_of
from d3rl.dataset.pickers import (
    TransitionPickerProtocol,
    WindowPicker,
    gathers_batches,
    picked_step,
)
from d3rl.dataset.store import select
from d3rl.types import NDArray, Shape


class Rows(NamedTuple):
    """``inputs`` (..., S + A) are observations and actions, and ``terminals`` are (..., 1).

    ``targets`` (..., S + 1) are the observation's change, and the reward. ``known`` is 0 for
    the change where no next observation was logged, and 1 elsewhere.
    """

    inputs: Tensor
    targets: Tensor
    known: Tensor
    terminals: Tensor

    def at(self, index: Any) -> "Rows":
        return Rows(*(column[index] for column in self))


def rows_of(dataset: ReplayBufferBase, device: str) -> tuple[Rows, Shape]:
    """Return single steps, also under a multi-step picker, and the shape of an observation."""
    if not hasattr(dataset, "dataset_info"):
        raise ValueError(f"A dynamics model takes a dataset, not a {type(dataset).__name__}.")
    info, picker = dataset.dataset_info, dataset.transition_picker
    if info.action_space == ActionSpace.DISCRETE and not info.ambiguous_actions:
        raise ValueError("A dynamics model takes continuous actions, and these are discrete.")
    if not info.has_rewards:
        raise ValueError("A dynamics model learns the rewards too, and the dataset has none.")
    episodes = [episode for episode in dataset.episodes if episode.size()]
    if not episodes:
        raise ValueError("The dataset has no steps.")
    shape = trees.row_shape(trees.stack([picked_step(picker, episodes[0], 0).observation]))
    state_size(shape)
    parts = [
        _from_columns(picker, episode) if gathers_batches(picker) else _from_picker(picker, episode)
        for episode in episodes
    ]
    states, actions, rewards, following, has_next, terminals = map(
        np.concatenate, zip(*parts, strict=True)
    )
    known = np.column_stack([np.repeat(has_next, states.shape[1], axis=1), np.ones_like(rewards)])
    columns = (
        np.column_stack([states, actions]),
        known * np.column_stack([following - states, rewards]),
        known,
        terminals,
    )
    return Rows(*(torch.tensor(c, dtype=torch.float32, device=device) for c in columns)), shape


def state_size(shape: Shape) -> int:
    shapes = trees.flatten_shape(shape)[0]
    if images := [part for part in shapes if len(part) >= 3]:
        raise ValueError(
            f"A dynamics model learns vectors, not images of shape {images[0]}. "
            "Encode them as vectors first, or use an algorithm without a model, such as IQL."
        )
    return sum(map(math.prod, shapes))


def flattened(observations: Any) -> NDArray:
    """Return a tree of arrays (B, ...) as one array (B, S)."""
    parts = [
        np.reshape(part, (len(part), math.prod(part.shape[1:])))
        for part in trees.leaves(observations)
    ]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def unflattened(states: NDArray, shape: Shape) -> Any:
    """Return an array (B, S) as a tree of arrays (B, ...)."""
    shapes, structure = trees.flatten_shape(shape)
    parts = np.split(states, np.cumsum([math.prod(part) for part in shapes])[:-1], axis=1)
    return structure.unflatten(p.reshape(-1, *row) for p, row in zip(parts, shapes, strict=True))


def _from_columns(picker: WindowPicker, episode: EpisodeBase) -> tuple[NDArray, ...]:
    steps = np.arange(episode.size())
    states = flattened(select(episode, steps).frames(steps, picker.n_frames))
    has_final = final_observation_of(episode) is not None
    last = (
        flattened(trees.stack([picker.observation_at(episode, len(steps))]))
        if has_final
        else states[-1:]
    )
    has_next = (steps < steps[-1]) | has_final
    following = np.concatenate([states[1:], last])
    terminals = (steps == steps[-1]) & episode.terminated
    return (
        states,
        episode.actions,
        episode.rewards,
        following,
        has_next[:, None],
        terminals[:, None],
    )


def _from_picker(picker: TransitionPickerProtocol, episode: EpisodeBase) -> tuple[NDArray, ...]:
    steps = [picked_step(picker, episode, t) for t in range(episode.size())]
    if any(step.interval != 1 for step in steps):
        raise ValueError(
            "A dynamics model learns single steps, so its picker must give interval=1."
        )
    names = ("observation", "action", "reward", "next_observation")
    columns = (flattened(trees.stack([getattr(step, name) for step in steps])) for name in names)
    ends = np.array([[bool(step.terminal)] for step in steps])
    terminals = ends.copy()
    terminals[-1] &= bool(episode.terminated)  # a picker shows a last step only as a terminal one
    return (*columns, ~ends, terminals)
