"""Encoding feature columns as a matrix, with numbers unchanged and text one-hot."""

from collections.abc import Collection, Sequence

import numpy as np

from d3rl.core.notices import warn
from d3rl.dataset.table_schema import Feature, plain
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.frame import Frame
from d3rl.types import NDArray

_ROWS_IN_CACHE = 4096  # rows are encoded in groups that fit the CPU's cache


def describe(columns: Sequence[Column], categorical: bool) -> Feature:
    """Return how to encode one feature: as a number, a vector or a set of categories.

    ``columns`` holds the feature's column, and optionally the column of its next values.
    """
    first, name = columns[0], columns[0].name
    if first.is_vector:
        return Feature(name, width=first.matrix(check=False).shape[1])
    if not categorical and (first.is_flags or first.is_numeric):
        return Feature(name)
    if categorical:
        first.check_codes()
    else:
        first.check_categories()
    words = sorted({word for column in columns for word in column.labels()[0]})
    if pair := twins(words):
        warn(f"Column {name!r} has both {pair[0]!r} and {pair[1]!r}, which count as two values.")
    return Feature(name, categories=words)


def is_usable(frame: Frame, name: str) -> bool:
    """Return whether the column could be a feature without any further option."""
    try:
        column = frame.column(name)
        _values(describe([column], False), column, check=False)
    except ValueError:
        return False
    return True


def encode(
    features: Sequence[Feature],
    columns: Sequence[Column],
    check: bool = True,
    places: NDArray | None = None,
) -> NDArray:
    """Return the features as a float64 matrix (N, F).

    If ``places`` (N,) is given, row i of the table becomes row ``places[i]`` of the matrix.
    """
    shape = (len(columns[0].rows), sum(len(feature.parts) for feature in features))
    matrix = guards.allocate(shape, np.float64, "the encoded table")
    parts = [_values(*pair, check) for pair in zip(features, columns, strict=True)]
    for start in range(0, shape[0], _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        block = [
            part[rows] if f.categories is None else part[rows, None] == np.arange(len(f.categories))
            for f, part in zip(features, parts, strict=True)
        ]
        matrix[rows if places is None else places[rows]] = np.concatenate(block, axis=1)
    return matrix


def _values(feature: Feature, column: Column, check: bool) -> NDArray:
    """Return the column's numbers (N, width), or the index (N,) of each row's category."""
    if (known := feature.categories) is not None:
        words, codes = column.labels()
        number = {word: i for i, word in enumerate(known)}
        found: NDArray = np.array([number.get(word, -1) for word in words])[codes]
        column.refuse(found < 0, f"The known values are {list(known)!r:.300}.")
        return found
    if (values := column.matrix(check)).shape[1] != len(feature.parts):
        column.fail(0, f"It needs {len(feature.parts)} numbers in each row.")
    return values


def twins(words: Collection[str]) -> tuple[str, str] | None:
    """Return two of the words that differ only in letter case, spaces or a last full stop."""
    spellings: dict[str, str] = {}
    for word in words:
        if (twin := spellings.setdefault(plain(word).rstrip("."), word)) != word:
            return twin, word
    return None
