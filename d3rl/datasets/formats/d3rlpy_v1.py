"""The HDF5 file of d3rlpy 1.x, whose arrays hold all episodes end to end."""

from collections.abc import Iterator
from pathlib import Path

import h5py

from d3rl.constants import ActionSpace
from d3rl.dataset import d3rlpy_v1
from d3rl.dataset.dump_file import hdf5_member
from d3rl.dataset.end_flags import kind_of, resembles
from d3rl.dataset.spelling import option
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats import flat, guards
from d3rl.datasets.formats.interface import Log, Request


def recognises(path: Path) -> bool:
    """Return whether ``path`` is an HDF5 file with a member that only d3rlpy 1.x writes."""
    return not guards.hdf5_members(path).isdisjoint({"discrete_action", "episode_terminals"})


def read(path: Path, request: Request) -> Log:
    """Read the file, and cut its arrays into episodes."""

    def blocks() -> Iterator[ColumnStore]:
        with h5py.File(path, "r") as file:
            columns = {name: hdf5_member(file, name) for name in d3rlpy_v1.COLUMNS}
            if others := [name for name in file if resembles(name) and not kind_of(name)]:
                request.ask(
                    f"{others[0]!r} looks like a flag that ends episodes, but d3rlpy 1.x wrote no "
                    f"such array. To say what it means, pass {option('format', 'd4rl')}."
                )
            yield from flat.blocks(columns, *d3rlpy_v1.end_flags(file), request)

    with h5py.File(path, "r") as file:
        if (space := d3rlpy_v1.action_space(file)) == ActionSpace.CONTINUOUS:
            return Log(blocks(), space)
        found = flat.actions_of_all([hdf5_member(file, "actions")], request)
    return Log(blocks(), space or found.get("action_space"), found.get("action_size"))
