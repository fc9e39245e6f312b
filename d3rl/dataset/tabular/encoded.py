"""The observations of a table, which are encoded from its cells when they are read."""

from collections.abc import Sequence

import numpy as np

from d3rl.core.threads import in_threads
from d3rl.dataset.deferred import DeferredColumn
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.tabular.features import Feature
from d3rl.types import NDArray

_ROWS_IN_CACHE = 16_384  # rows are encoded in groups that fit the CPU's cache
# A matrix is kept whole if it is this small, or at most this many times the size of its cells.
_SMALL_BYTES, _MOST_GROWTH = 64 << 20, 3


class EncodedRows(DeferredColumn):
    """A matrix (N, F) of observations, given the ``cells`` of each of ``features``.

    Without any feature, each observation is a single 0.
    """

    def __init__(self, features: Sequence[Feature], cells: Cells) -> None:
        self.features = features
        self._prepared = [feature.prepare(values) for feature, values in cells.of(features)]
        self._edges = np.cumsum([0, *(len(feature.parts) for feature in features)]).tolist()
        super().__init__((len(cells), max(self._edges[-1], 1)), np.dtype(np.float64))

    def column(self) -> "NDArray | EncodedRows":
        """Return the whole matrix, unless its flags would make it far larger than the table."""
        affordable = max(_SMALL_BYTES, _MOST_GROWTH * sum(a.nbytes for a in self._prepared))
        return np.asarray(self) if self.size * self.dtype.itemsize <= affordable else self

    def compute(self, rows: slice | NDArray) -> NDArray:
        prepared = [array[rows] for array in self._prepared]
        count = len(range(len(self))[rows]) if isinstance(rows, slice) else len(rows)
        matrix = np.zeros((count, self.shape[1]))

        def write(start: int) -> None:
            some = slice(start, start + _ROWS_IN_CACHE)
            for i, feature in enumerate(self.features):
                feature.write(prepared[i][some], matrix[some, self._edges[i] : self._edges[i + 1]])

        in_threads(write, range(0, count, _ROWS_IN_CACHE), count)
        return matrix
