"""Typed columns that grow at the end and are released from the front, like a queue."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.types import NDArray

_GROWTH = 1.5


class Table:
    """A dict of columns of equal length, where each column is an array or a tree of arrays.

    A row keeps its number for ever. The rows from ``first`` up to ``stop`` are live, and raising
    ``first`` releases the earlier ones. Appending never overwrites a row, and growing allocates new
    arrays, so an existing view of the table never changes.
    """

    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns
        self.base = 0  # the number of the row at position 0 of the arrays
        self.first = 0
        self.stop = trees.row_count(columns)

    def __len__(self) -> int:
        return self.stop - self.first

    def live(self, name: str) -> Any:
        """Return a view of the live rows of the column ``name``."""
        return trees.take(self.columns[name], slice(self.first - self.base, self.stop - self.base))

    def at(self, rows: Any) -> dict[str, Any]:
        """Return every column at ``rows``, a row number or an array of them.

        The columns must be plain arrays, not trees.
        """
        positions = rows - self.base
        return {name: column[positions] for name, column in self.columns.items()}

    def extend(self, rows: dict[str, Any]) -> None:
        """Append ``rows``. A column's dtype is widened if it cannot hold the new values."""
        count = trees.row_count(rows)
        dtypes = trees.apply(lambda old, new: dtype_for(new, old.dtype), self.columns, rows)
        pairs = zip(trees.leaves(self.columns), trees.leaves(dtypes), strict=True)
        if any(old.dtype != new or self.stop + count > self.base + len(old) for old, new in pairs):
            self._move(int((len(self) + count) * _GROWTH) + 16, dtypes)
        where = slice(self.stop - self.base, self.stop - self.base + count)
        trees.apply(lambda column, new: column.__setitem__(where, new), self.columns, rows)
        self.stop += count

    def reserve(self, count: int) -> None:
        """Move the live rows into new arrays with room for ``count`` more."""
        self._move(len(self) + count, trees.apply(lambda column: column.dtype, self.columns))

    def _move(self, capacity: int, dtypes: Any) -> None:
        """Copy the live rows into new arrays with room for ``capacity`` rows."""

        def move(column: NDArray, dtype: np.dtype[Any]) -> NDArray:
            moved = np.empty((capacity, *column.shape[1:]), dtype)
            moved[: len(self)] = column[self.first - self.base : self.stop - self.base]
            return moved

        self.columns = trees.apply(move, self.columns, dtypes)
        self.base = self.first


def dtype_for(values: NDArray, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return ``dtype`` if it can hold ``values``, and otherwise a wider dtype that can.

    Floats are allowed to round, so one float dtype is never widened to another.
    """
    if values.dtype == dtype or values.dtype.kind == dtype.kind == "f":
        return dtype
    with np.errstate(invalid="ignore"):
        fits = np.array_equal(np.asarray(values).astype(dtype), values)
    return dtype if fits else np.result_type(values.dtype, dtype)


class Chain:
    """A read-only concatenation of arrays that does not copy them, for memory-mapped files."""

    def __init__(self, parts: Sequence[NDArray]) -> None:
        self.parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.shape = (int(self._starts[-1]), *parts[0].shape[1:])

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.concatenate(self.parts, dtype=dtype)

    def __getitem__(self, index: Any) -> NDArray:
        if isinstance(index, slice):
            start, stop, _ = index.indices(len(self))
            part = int(self._starts.searchsorted(start, side="right")) - 1
            if start < stop <= self._starts[part + 1]:
                return self.parts[part][start - self._starts[part] : stop - self._starts[part]]
            index = np.arange(start, stop)
        rows = np.ravel(index)
        parts = self._starts.searchsorted(rows, side="right") - 1
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for i, (part, row) in enumerate(zip(parts, rows - self._starts[parts], strict=True)):
            taken[i] = self.parts[part][row]
        return taken.reshape(np.shape(index) + self.shape[1:])


def concatenate(*parts: NDArray) -> NDArray | Chain:
    """Return the ``parts`` joined along their first axis, as a new contiguous array.

    If any part is a memory-mapped file, nothing is copied: the result is that one part, or a
    ``Chain`` of all the parts.
    """
    if any(isinstance(part, np.memmap) and part.filename for part in parts):
        return parts[0] if len(parts) == 1 else Chain(parts)
    # Without ``out``, a transposed input would give a column that is not C-contiguous.
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    dtype = np.result_type(*{part.dtype for part in parts})
    return np.concatenate(parts, out=np.empty(shape, dtype))
