"""Turns a user's arrays into validated columns, with errors that name the array and the row.

The parameter ``where`` of these functions is a prefix for the error message, such as
``"Episode 3: "``.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.core.rules import Rule
from d3rl.types import NDArray

FLAG = Rule("True or False", lambda value: value in (True, False))
FLOAT32_MAX = np.finfo(np.float32).max  # training is in float32
_CHUNK_VALUES = 1 << 17


def as_columns(
    observations: Any, actions: Any, rewards: Any, extras: Mapping[str, Any] | None, where: str = ""
) -> dict[str, Any]:
    """Return the arguments as a dict of numeric columns of equal length.

    Observations, actions and rewards get at least two axes. The extras keep their shapes.
    """
    actions, rewards = _as_matrix(actions, "actions", where), _as_matrix(rewards, "rewards", where)
    if rewards.shape[1] != 1:
        raise ValueError(f"{where}rewards must have one column, but have shape {rewards.shape}.")
    observations = trees.as_arrays(_join_rows(observations, len(actions)))
    columns = {
        "observations": trees.apply(
            lambda leaf: _as_rows(leaf, "observations", where), observations
        ),
        "actions": actions,
        "rewards": rewards,
        "extras": {
            name: as_numbers(column, f"{where}extras[{name!r}]")
            for name, column in trees.as_arrays(extras or {}).items()
        },
    }
    if not trees.leaves(columns["observations"]):
        raise ValueError(f"{where}observations hold no array.")
    check_lengths(dict(named_columns(columns)), where)
    return columns


def named_columns(columns: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return a pair (name, array) for each array in ``columns``, including the nested ones."""
    return [pair for name, tree in columns.items() for pair in trees.named_leaves(tree, name)]


def layout(columns: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of one row of each array, by name."""
    return {name: array.shape[1:] for name, array in named_columns(columns)}


def check_layout(columns: Mapping[str, Any], expected: Mapping[str, Any], where: str) -> None:
    """Raise a ``ValueError`` unless ``layout(columns)`` equals ``expected``."""
    if (found := layout(columns)) != expected:
        raise ValueError(f"{where}a step has the shapes {found}, but others have {expected}.")


def check_lengths(arrays: Mapping[str, NDArray], where: str = "") -> None:
    """Raise a ``ValueError`` unless all the ``arrays`` have the same number of rows."""
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"{where}every array needs one row per step, but {listed}.")


def check_finite(columns: Mapping[str, Any], where: str = "") -> None:
    """Raise a ``ValueError`` for a value that is not finite in float32. Extras are not checked."""
    for name, array in named_columns({k: v for k, v in columns.items() if k != "extras"}):
        if array.dtype.kind != "f":
            continue
        for start, chunk in chunks(array):
            finite = np.isfinite(chunk) if chunk.itemsize <= 4 else np.abs(chunk) <= FLOAT32_MAX
            if not finite.all():
                first = tuple(np.argwhere(~finite)[0])
                raise ValueError(
                    f"{where}{name} has {chunk[first]} in row {start + first[0]}. "
                    "Replace or remove values that are not finite in float32."
                )


def chunks(array: NDArray) -> Iterator[tuple[int, NDArray]]:
    """Yield (first row number, rows) for pieces of ``array`` that fit in the CPU's cache."""
    size = rows_per_chunk(array)
    for start in range(0, len(array), size):
        yield start, array[start : start + size]


def rows_per_chunk(array: NDArray) -> int:
    """Return how many rows of ``array`` each piece from ``chunks`` has."""
    return max(1, _CHUNK_VALUES * len(array) // max(1, array.size))


def as_flags(values: Any, name: str) -> NDArray:
    """Validate (N,) or (N, 1) zeros and ones, and return them as (N,) booleans."""
    flags = _as_matrix(values, name, "")
    if flags.shape[1] != 1:
        raise ValueError(f"{name} must have one column, but have shape {flags.shape}.")
    if (odd := np.flatnonzero((flags != 0) & (flags != 1))).size:
        raise ValueError(f"{name} must be 0 or 1, but row {odd[0]} has {flags[odd[0], 0]}.")
    return flags[:, 0].astype(bool)


def as_numbers(values: Any, name: str) -> NDArray:
    """Return ``values`` as a numeric array, or raise a ``ValueError`` that mentions ``name``.

    A memory-mapped array stays memory-mapped.
    """
    try:
        array = np.asanyarray(values)
        if array.dtype == object:  # a table with columns of several types
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers in rows of one shape: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numbers, but have type {array.dtype}. Encode them first.")
    if np.ma.is_masked(array):
        raise ValueError(f"{name} have masked values. Fill or remove them.")
    return array if isinstance(array, np.memmap) else np.asarray(array)


def _as_rows(values: Any, name: str, where: str) -> NDArray:
    array = as_numbers(values, where + name)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{where}{name} must have at least one row, but have shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def _as_matrix(values: Any, name: str, where: str) -> NDArray:
    array = _as_rows(values, name, where)
    if array.ndim > 2:
        raise ValueError(f"{where}{name} have shape {array.shape}. Reshape them to (steps, width).")
    return array


def _join_rows(observations: Any, count: int) -> Any:
    """Stack a list that has one observation for each of ``count`` steps.

    Anything else is returned unchanged. Any other list of arrays holds the parts of a tuple.
    """
    if not isinstance(observations, list) or len(observations) != count:
        return observations
    first = observations[0]
    if isinstance(first, (Mapping, tuple)) or (isinstance(first, np.ndarray) and first.ndim):
        is_column = isinstance(first, np.ndarray) and len(first) == count
        return observations if is_column else trees.stack(observations)
    return observations
