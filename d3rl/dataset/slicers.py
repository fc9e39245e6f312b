"""Trajectory slicers, which cut a window of consecutive steps out of an episode."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from d3rl.core import trees
from d3rl.core.rules import MULTIPLE, SIZE, check
from d3rl.dataset.batches import TrajectoryMiniBatch, as_float32
from d3rl.dataset.components import EpisodeBase, PartialTrajectory, extras_of
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.store import Selection, select
from d3rl.types import NDArray, Observation

# If an episode has this extra column, it replaces the return-to-go at a window's last step. The
# earlier steps add their rewards to that value. QDT relabels returns in this way.
RELABELLED_RETURN = "relabelled_return"


class TrajectorySlicerProtocol(Protocol):
    """The interface of a trajectory slicer."""

    def __call__(self, episode: EpisodeBase, end_index: int, size: int) -> PartialTrajectory:
        """Return the window of ``size`` steps that ends with step ``end_index``."""


class WindowSlicer:
    """The base of the built-in slicers, which stack ``n_frames`` observations at each step."""

    n_frames = 1

    def __call__(self, episode: EpisodeBase, end_index: int, size: int) -> PartialTrajectory:
        """Return the window of ``size`` steps that ends with step ``end_index``."""
        if not 0 <= end_index < episode.size():
            raise IndexError(f"The episode has {episode.size()} steps, so none is {end_index}.")
        windows = self._windows(select(episode, np.array([end_index])), size)
        return PartialTrajectory(**trees.take(windows, 0), length=size)

    def gather(self, ends: Selection, size: int) -> TrajectoryMiniBatch:
        """Return the batch of the windows of ``size`` steps that end at ``ends``."""
        return TrajectoryMiniBatch(**as_float32(self._windows(ends, size)), length=size)

    def _windows(self, ends: Selection, size: int) -> dict[str, Any]:
        check(SIZE, size=size)
        steps = ends.index[:, None] + np.arange(1 - size, 1)
        real = steps >= 0
        rewards = ends.take("rewards", steps, real).reshape(-1, size, 1)
        within = rewards[:, ::-1].cumsum(axis=1, dtype=np.float64)[:, ::-1]
        returns_to_go = (within + _return_after(ends)[:, None, None]) * real[..., None]
        terminals = ends.terminated[:, None] & (steps == ends.length[:, None] - 1)
        windows = {
            "observations": ends.frames(steps, self.n_frames, real),
            "actions": ends.take("actions", steps, real),
            "rewards": rewards,
            "returns_to_go": returns_to_go.astype(np.result_type(rewards.dtype, np.float32)),
            "terminals": terminals[..., None].astype(np.float32),
            "timesteps": (steps + 1) * real,
            "masks": real.astype(np.float32),
        }
        if ACTION_MASK in ends.columns["extras"]:
            windows["action_masks"] = ends.take_extra(ACTION_MASK, steps, real)
        return windows


class BasicTrajectorySlicer(WindowSlicer):
    """Cuts out consecutive steps, with undiscounted returns to the end of the episode."""


class FrameStackTrajectorySlicer(WindowSlicer):
    """Stacks the last ``n_frames`` observations at each step of the window.

    The frames are stacked in the same way as by ``FrameStackTransitionPicker``.
    """

    def __init__(self, n_frames: int) -> None:
        check(MULTIPLE, n_frames=n_frames)
        self.n_frames = n_frames


def cut(
    slicer: TrajectorySlicerProtocol, episode: EpisodeBase, end_index: int, size: int
) -> PartialTrajectory:
    """Return the slicer's window, and add the episode's action masks if the slicer did not."""
    window, masks = slicer(episode, end_index, size), extras_of(episode).get(ACTION_MASK)
    if masks is None or window.action_masks is not None:
        return window
    masks = masks[: end_index + 1][-size:]
    padded = batch_pad_array(masks, size - len(masks))
    padded[window.masks == 0] = 0
    return replace(window, action_masks=padded)


def _return_after(ends: Selection) -> NDArray:
    """Return (B,), the sum of the rewards that follow each of the steps ``ends``."""
    rows, rewards = ends.start + ends.index, ends.columns["rewards"]
    if (relabelled := ends.columns["extras"].get(RELABELLED_RETURN)) is not None:
        return np.ravel(relabelled[rows]) - np.ravel(rewards[rows])
    later = zip(rows + 1, ends.start + ends.length, strict=True)
    return np.array([rewards[start:stop].sum(dtype=np.float64) for start, stop in later])


def batch_pad_array(array: NDArray, pad_size: int) -> NDArray:
    """Return ``array`` (T, ...) with rows of zeros in front, as (pad_size + T, ...)."""
    return np.pad(array, [(pad_size, 0)] + [(0, 0)] * (array.ndim - 1))


def batch_pad_observations(observations: Observation, pad_size: int) -> Observation:
    """Return ``observations`` with ``batch_pad_array`` applied to each of their arrays."""
    padded: Observation = trees.apply(lambda leaf: batch_pad_array(leaf, pad_size), observations)
    return padded
