"""Observations that are computed when they are read, because storing them would take too much."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.dataset.components import Episode, EpisodeBase
from d3rl.types import NDArray

_VALUES_AHEAD = 1 << 19


class DeferredColumn(ABC):
    """A read-only column (N, ...) that a ``ColumnStore`` can hold in place of an array."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)
        self._latest: tuple[int, NDArray] = (0, np.empty((0, *shape[1:]), dtype))

    @abstractmethod
    def compute(self, rows: slice | NDArray) -> NDArray:
        """Return a new array of the rows in a slice, or at the indices (B,)."""

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.asarray(self.compute(slice(None)), dtype)

    def __getitem__(self, index: Any) -> NDArray:
        if not isinstance(index, slice):
            return self.compute(np.ravel(index)).reshape(np.shape(index) + self.shape[1:])
        start, stop, step = index.indices(len(self))
        if step != 1:
            return self.compute(index)
        # Short episodes are mostly read in turn, and computing many at once is far quicker.
        first, rows = self._latest
        if not first <= start <= stop <= first + len(rows):
            ahead = _VALUES_AHEAD * len(self) // self.size if start <= first + len(rows) else 0
            first, rows = self._latest = start, self.compute(slice(start, max(stop, start + ahead)))
            rows.flags.writeable = False
        return rows[start - first : stop - first]


class Stretch(DeferredColumn):
    """The ``length`` rows of a deferred column from ``start`` on."""

    def __init__(self, column: DeferredColumn, start: int, length: int) -> None:
        self._column, self._rows = column, range(start, start + length)
        super().__init__((length, *column.shape[1:]), column.dtype)

    def compute(self, rows: slice | NDArray) -> NDArray:
        return np.array(self[rows])

    def __getitem__(self, index: Any) -> NDArray:
        if isinstance(index, slice):
            rows = self._rows[index]
            return self._column[rows.start : rows.stop : rows.step]
        return self._column[self._rows.start + np.mod(index, len(self))]


class DeferredEpisode(Episode):
    """An episode whose ``observations`` are computed on each access, and are read-only."""

    @property
    def observations(self) -> Any:
        return vars(self)["_observations"][:]

    @observations.setter
    def observations(self, rows: Any) -> None:
        vars(self)["_observations"] = rows

    def __post_init__(self) -> None:
        """The store has checked the arrays, and converting them would compute the observations."""


def observation_columns(episode: EpisodeBase) -> Any:
    """Return the episode's observations for indexing, so that only those rows are computed."""
    if isinstance(episode, DeferredEpisode):
        return vars(episode)["_observations"]
    return trees.as_arrays(episode.observations)
