"""Index arithmetic for episodes of different lengths that lie end to end in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from d3rl.types import NDArray


@dataclass(frozen=True)
class Steps:
    """The layout of n episodes with the given ``lengths`` (n,), as N rows in all."""

    lengths: NDArray

    @property
    def horizon(self) -> int:
        """The length of the longest episode."""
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
        """Return the sum (n,) of ``values`` (N,) over each episode."""
        return np.add.reduceat(values, self.first)

    def following(self, values: NDArray) -> NDArray:
        """Return the next step's value for each row, (N,), and 0 at the end of an episode."""
        return np.where(self.goes_on, np.roll(values, -1), 0.0)

    def running_sums(self, values: NDArray) -> NDArray:
        """Return the sum of ``values`` from the episode's start up to and including each row."""
        sums = np.array(values, np.float64)
        for rows in self.rows_by_step[1:]:
            sums[rows] += sums[rows - 1]
        return sums

    def tail_sums(self, values: NDArray, gamma: float) -> NDArray:
        """Return the discounted sum of ``values`` from each row to the end of its episode."""
        sums, span = np.array(values, np.float64), 1
        while span < self.horizon:  # each sum covers ``span`` rows, and each pass doubles that
            is_within = self.t[span:] >= span
            np.add(sums[:-span], gamma**span * sums[span:], out=sums[:-span], where=is_within)
            span *= 2
        return sums

    def past_averages(self, values: NDArray, decays: Sequence[float]) -> NDArray:
        """Return exponential averages (N, decays, K) of ``values`` (N, K) over the earlier rows.

        They are 0 at the start of an episode.
        """
        kept = np.array(decays, values.dtype)[:, None]
        averages = np.zeros((len(values), len(decays), values.shape[1]), values.dtype)
        for rows in self.rows_by_step[1:]:
            averages[rows] = kept * averages[rows - 1] + (1 - kept) * values[rows - 1, None]
        return averages

    @cached_property
    def rows_by_step(self) -> list[NDArray]:
        """The rows of all episodes at each time step, as one array for each time step."""
        return np.split(np.argsort(self.t, kind="stable"), np.cumsum(np.bincount(self.t))[:-1])
