"""D4RL's HDF5 layout: flat arrays at the root, with the episodes end to end."""

from typing import TYPE_CHECKING

import numpy as np

from d3rl._notices import warn
from d3rl.dataset.dump_file import Contents
from d3rl.dataset.flat_logs import cut_episodes
from d3rl.types import NDArray

if TYPE_CHECKING:
    import h5py

_REQUIRED = ("observations", "actions", "rewards", "terminals")


def recognises(file: "h5py.File") -> bool:
    return all(name in file for name in _REQUIRED)


def read(file: "h5py.File") -> Contents:
    observations, actions, rewards, terminals = (file[name][()] for name in _REQUIRED)
    following = file["next_observations"][()] if "next_observations" in file else None
    timeouts = file["timeouts"][()] if "timeouts" in file else _resets(observations, following)
    steps = (observations, actions, rewards, terminals, timeouts)
    return Contents(cut_episodes(*steps, next_observations=following, copy=False))


def _resets(observations: NDArray, following: NDArray | None) -> NDArray | None:
    """The rows after which the log jumps, for a file that has no timeouts."""
    if following is None or following.shape != observations.shape:
        warn(
            "The file has no timeouts, so episodes that hit a time limit are joined to the next. "
            "If there was a limit, add a timeouts array to the file."
        )
        return None
    jumps = (following[:-1] != observations[1:]).reshape(len(observations) - 1, -1).any(axis=1)
    return np.append(jumps, True)
