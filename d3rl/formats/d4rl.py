"""D4RL's HDF5 layout: flat arrays at the root, with the episodes end to end."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from d3rl._notices import warn
from d3rl.dataset.store import ColumnStore
from d3rl.formats import flat, guards
from d3rl.formats.interface import Log, Request
from d3rl.types import NDArray

_COLUMNS = ("observations", "actions", "rewards")


def recognises(path: Path) -> bool:
    return {*_COLUMNS, "terminals"} <= guards.hdf5_members(path)


def read(path: Path, request: Request) -> Log:
    def blocks() -> Iterator[ColumnStore]:
        with h5py.File(path, "r") as file:
            columns = {name: file[name] for name in _COLUMNS}
            if "next_observations" in file:
                columns["next_observations"] = file["next_observations"]
            timeouts = file["timeouts"][()] if "timeouts" in file else _resets(file)
            yield from flat.blocks(columns, file["terminals"][()], timeouts, request)

    return Log(blocks())


def _resets(file: h5py.File) -> NDArray:
    """The rows after which the log jumps, for a file that has no timeouts."""
    observations, following = file["observations"], file.get("next_observations")
    if following is None or following.shape != observations.shape:
        warn(
            "The file has no timeouts, so episodes that hit a time limit are joined to the next. "
            "If there was a limit, add a timeouts array to the file."
        )
        return np.zeros(len(observations), bool)
    jumps = (following[:-1] != observations[1:]).reshape(len(observations) - 1, -1).any(axis=1)
    return np.append(jumps, True)
