"""The file of ``ReplayBuffer.dump``, whose codec is in ``dataset``."""

from collections.abc import Iterator
from pathlib import Path

import h5py

from d3rl.dataset import Episode, EpisodeBase, ReplayBufferBase, dump_file
from d3rl.datasets.formats import flat, guards
from d3rl.datasets.formats.interface import Log, Request


def recognises(path: Path) -> bool:
    return "num_episodes" in guards.hdf5_members(path)


def read(path: Path, request: Request) -> Log:
    def blocks() -> Iterator[list[EpisodeBase]]:
        with h5py.File(path, "r") as file:
            reader = dump_file.Reader(file)
            for number in request.chosen(reader.count):
                yield [reader.episode(number, Episode)]

    with h5py.File(path, "r") as file:
        reader = dump_file.Reader(file)
        description = reader.description()
        if description["action_space"] is None:
            actions = (file[f"actions_{number}"] for number in range(reader.count))
            description |= flat.actions_of_all(actions, request)
    return Log(blocks(), **description)


def write(dataset: ReplayBufferBase, path: Path, target: Path) -> None:
    dataset.dump(path)
