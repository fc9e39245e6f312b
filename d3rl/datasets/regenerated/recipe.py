"""What ``regenerate`` needs to know of a published dataset."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from d3rl.dataset import ReplayBuffer
from d3rl.envs.maze2d import Cell

Fingerprint = dict[str, float]
Progress = Callable[[int], Any]  # takes the number of new rows


class Recipe(Protocol):
    """How a dataset was made.

    Attributes:
        format: The format of the original file, which ``write`` writes too.
        suffix: That of such a file.
        n_rows: The number of rows in the original.
        original: What is known of the original's ``fingerprint``.
    """

    format: str
    suffix: str
    n_rows: int
    original: Fingerprint

    def env(self) -> Any:
        """Return the env in which policies are scored."""

    def write(self, path: Path, n_rows: int, rng: np.random.Generator, advance: Progress) -> None:
        """Collect at least ``n_rows`` rows, and write them to ``path``."""

    def fingerprint(self, dataset: ReplayBuffer) -> Fingerprint:
        """Return statistics by which ``dataset`` can be compared with the original."""


def neighbours(cell: Cell, free: Collection[Cell]) -> Iterator[Cell]:
    """Yield the free cells beside ``cell``, in the order in which D4RL's planner prefers them."""
    i, j = cell
    return (each for each in ((i, j - 1), (i, j + 1), (i - 1, j), (i + 1, j)) if each in free)


def distances_from(origin: Cell, free: Collection[Cell]) -> dict[Cell, int]:
    """Return the number of moves from ``origin`` to each free cell that can be reached."""
    distances, queue = {origin: 0}, [origin]
    for cell in queue:
        for neighbour in neighbours(cell, free):
            if neighbour not in distances:
                distances[neighbour] = distances[cell] + 1
                queue.append(neighbour)
    return distances
