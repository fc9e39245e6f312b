"""The HDF5 file of flat columns. ``d3rl.dataset.dump_file`` implements it."""

from collections.abc import Iterator
from pathlib import Path

import h5py

from d3rl.dataset import ReplayBufferBase, dump_file
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats import flat, guards
from d3rl.datasets.formats.interface import Log, Request


def recognises(path: Path) -> bool:
    """Return whether ``path`` is an HDF5 file with only the group ``d3rl``."""
    return guards.hdf5_members(path) == {"d3rl"}


def read(path: Path, request: Request) -> Log:
    """Read the file, with many episodes in each block."""

    def blocks() -> Iterator[ColumnStore]:
        with h5py.File(path, "r") as file:
            reader = dump_file.ColumnReader(file)
            yield from reader.blocks(request.chosen(reader.count), request.stream, request.check)

    with h5py.File(path, "r") as file:
        reader = dump_file.ColumnReader(file)
        description = reader.description()
        if description["action_space"] is None:
            description |= flat.actions_of_all([reader.columns["actions"]], request)
    return Log(blocks(), **description)


def write(dataset: ReplayBufferBase, path: Path, target: Path) -> None:
    """Write the dataset to the new file ``path``."""
    dataset.dump(path, format="d3rl")
