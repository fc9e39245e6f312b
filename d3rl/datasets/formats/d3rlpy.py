"""The HDF5 file that ``ReplayBuffer.dump`` writes. ``d3rl.dataset.dump_file`` implements it."""

import re
from collections.abc import Iterator
from pathlib import Path

import h5py

from d3rl.dataset import Episode, EpisodeBase, ReplayBufferBase, dump_file
from d3rl.datasets.formats import flat, flaws, guards
from d3rl.datasets.formats.interface import Log, Request

_ACTIONS = re.compile(r"actions_(\d+)")


def recognises(path: Path) -> bool:
    """Return whether ``path`` is an HDF5 file with the member ``num_episodes``."""
    return "num_episodes" in guards.hdf5_members(path)


def read(path: Path, request: Request) -> Log:
    """Read the file, with one episode in each block."""

    def blocks() -> Iterator[list[EpisodeBase]]:
        with h5py.File(path, "r") as file:
            reader = dump_file.Reader(file)

            def episode(number: int) -> EpisodeBase:
                return flaws.checked(reader.episode(number, Episode), request.check)

            yield from ([sound] for _, sound in request.flaws.sift(chosen, episode))

    with h5py.File(path, "r") as file:
        reader = dump_file.Reader(file)
        stored = [int(match[1]) for match in map(_ACTIONS.fullmatch, file) if match]
        chosen = request.among(stored, reader.count, "num_episodes")
        description = reader.description()
        if description["action_space"] is None:
            actions = (file[f"actions_{number}"] for number in stored)
            description |= flat.actions_of_all(actions, request)
    return Log(blocks(), **description)


def write(dataset: ReplayBufferBase, path: Path, target: Path) -> None:
    """Write the dataset to the new file ``path``."""
    dataset.dump(path)
