"""Feature columns as a matrix: numbers as they are, and text one-hot."""

from collections.abc import Collection, Sequence

import numpy as np

from d3rl._notices import warn
from d3rl.dataset.table_schema import Feature
from d3rl.formats import guards
from d3rl.formats.table.column import Column
from d3rl.types import NDArray

_MOST_CATEGORIES = 256


def describe(columns: Sequence[Column], categorical: bool, name: str) -> Feature:
    """One feature, from its column and perhaps from that of its next values."""
    first = columns[0]
    if first.is_vector:
        return Feature(name, width=first.matrix(check=False).shape[1])
    if not categorical and (first.is_flags or first.is_numeric):
        return Feature(name)
    words = sorted({w for c in columns for w in (c.labels()[0] if categorical else c.categories())})
    if not categorical and len(words) > _MOST_CATEGORIES:
        raise ValueError(
            f"column {name!r} has {len(words)} different texts, like an id or a note. "
            f"Leave it out, or pass categorical=[{name!r}] to give each a feature of its own."
        )
    warn_of_twins(name, words)
    return Feature(name, categories=words)


def encode(features: Sequence[Feature], columns: Sequence[Column], check: bool = True) -> NDArray:
    """(N, the number of parts) float64."""
    widths = [len(feature.parts) for feature in features]
    guards.check_memory((len(columns[0].rows), sum(widths)), 8, "the encoded table")
    matrix = np.zeros((len(columns[0].rows), sum(widths)), order="F")
    parts = np.split(matrix, np.cumsum(widths)[:-1], axis=1)
    for feature, column, part in zip(features, columns, parts, strict=True):
        if feature.categories is not None:
            part[np.arange(len(part)), positions(column, feature.categories)] = 1
        elif (values := column.matrix(check)).shape == part.shape:
            part[:] = values
        else:
            column.fail(0, f"It needs {part.shape[1]} numbers in each row.")
    return matrix


def positions(column: Column, known: Sequence[str]) -> NDArray:
    """Which of ``known`` each row has, (N,)."""
    words, codes = column.labels()
    number = {word: i for i, word in enumerate(known)}
    found: NDArray = np.array([number.get(word, -1) for word in words])[codes]
    column.refuse(found < 0, f"The known values are {list(known)!r:.300}.")
    return found


def warn_of_twins(name: str, words: Collection[str]) -> None:
    spellings: dict[str, str] = {}
    for word in words:
        if (twin := spellings.setdefault(word.casefold(), word)) != word:
            warn(
                f"Column {name!r} has both {twin!r} and {word!r}, which count as different values."
            )
            return
