"""Ragged episodes as one flat run of steps. There are n episodes, N steps and at most T in one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from d3rl.types import NDArray


@dataclass(frozen=True)
class Steps:
    """Where the steps of episodes with these ``lengths`` (n,) lie, when they are end to end."""

    lengths: NDArray

    @property
    def horizon(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def last(self) -> NDArray:
        """Each episode's last row, (n,)."""
        return np.asarray(np.cumsum(self.lengths) - 1)

    @cached_property
    def first(self) -> NDArray:
        """Each episode's first row, (n,)."""
        return np.asarray(self.last + 1 - self.lengths)

    @cached_property
    def episode(self) -> NDArray:
        """Each row's episode, (N,)."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def t(self) -> NDArray:
        """Each row's step within its episode, from 0, (N,)."""
        return np.arange(len(self.episode)) - self.first[self.episode]

    @cached_property
    def goes_on(self) -> NDArray:
        """Whether the next row is in the same episode, (N,)."""
        return np.append(self.t[1:] > 0, False)

    def sums(self, values: NDArray) -> NDArray:
        """(N,) -> (n,)."""
        return np.add.reduceat(values, self.first)

    def following(self, values: NDArray) -> NDArray:
        """The next step's values, and 0 after an episode's last. (N,) -> (N,)."""
        return np.where(self.goes_on, np.roll(values, -1), 0.0)

    def running_sums(self, values: NDArray) -> NDArray:
        """The sum up to and with each step. (N,) -> (N,)."""
        sums = np.array(values, np.float64)
        for rows in self._rows_by_step[1:]:
            sums[rows] += sums[rows - 1]
        return sums

    def tail_sums(self, values: NDArray, gamma: float) -> NDArray:
        """The discounted sum from each step on. (N,) -> (N,)."""
        sums = np.array(values, np.float64)
        for rows in self._rows_by_step[:0:-1]:
            sums[rows - 1] += gamma * sums[rows]
        return sums

    @cached_property
    def _rows_by_step(self) -> list[NDArray]:
        return np.split(np.argsort(self.t, kind="stable"), np.cumsum(np.bincount(self.t))[:-1])
