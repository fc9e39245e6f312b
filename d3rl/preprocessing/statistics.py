"""Statistics of each feature, computed from chunks of rows in one pass and in float64.

If the rows are tuples or dicts of arrays, each statistic has the same structure.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.dataset.validation import rows_per_chunk
from d3rl.types import NDArray


def extremes(chunks: Iterable[Any]) -> tuple[Any, Any]:
    """Return the minimum and the maximum of each feature."""
    low = high = None
    for block in _blocks(chunks):
        least = trees.apply(lambda x: x.min(axis=0), block)
        most = trees.apply(lambda x: x.max(axis=0), block)
        low = least if low is None else trees.apply(np.minimum, low, least)
        high = most if high is None else trees.apply(np.maximum, high, most)
    return low, high


def moments(chunks: Iterable[Any]) -> tuple[Any, Any]:
    """Return the mean and the population standard deviation of each feature."""
    totals = None
    for block in _blocks(chunks):
        totals = totals or trees.apply(lambda x: _Moments(x.shape[1:]), block)
        trees.apply(_Moments.add, totals, block)
    return trees.apply(lambda m: m.mean, totals), trees.apply(_Moments.std, totals)


class _Moments:
    """A running mean and variance. Centred sums stay accurate when the mean dwarfs the spread."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self.mean, self.squares = 0, np.zeros(shape), np.zeros(shape)

    def add(self, block: NDArray) -> None:
        rows, ones = block.reshape(len(block), -1), np.ones(len(block))
        mean = ones @ rows / len(rows)  # several times faster than a sum over a long first axis
        rows -= mean
        rows *= rows
        shift = mean.reshape(self.mean.shape) - self.mean
        share = len(rows) / (self.count + len(rows))
        self.squares += (ones @ rows).reshape(shift.shape) + shift**2 * self.count * share
        self.mean += shift * share
        self.count += len(rows)

    def std(self) -> NDArray:
        return np.sqrt(self.squares / self.count)


def _blocks(chunks: Iterable[Any]) -> Iterator[Any]:
    """Yield the same rows, regrouped into float64 copies that fit in the processor's cache."""
    pending: list[Any] = []
    size = filled = 0
    for chunk in chunks:
        arrays = trees.leaves(chunk)
        size = size or min(rows_per_chunk(array[:1]) for array in arrays)
        for start in range(0, len(arrays[0]), size):
            if filled >= size:
                yield _join(pending)
                pending, filled = [], 0
            pending.append(trees.take(chunk, slice(start, start + size)))
            filled += min(size, len(arrays[0]) - start)
    if not pending:
        raise ValueError("A scaler cannot be fitted on a dataset without transitions.")
    yield _join(pending)


def _join(chunks: list[Any]) -> Any:
    def join(*parts: NDArray) -> NDArray:
        joined = np.concatenate(parts, dtype=np.float64)
        return joined[:, None] if joined.ndim == 1 else joined

    return trees.apply(join, *chunks)
