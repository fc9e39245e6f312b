"""Writes one value into one row of a column, in less than a microsecond.

A setter takes a row's position and a value. It returns true if a quick test has shown that the
value is valid and fits the column, and the row now holds it. Otherwise the row holds anything, and
the value needs the full checks of ``validation``.
"""

from collections.abc import Callable
from math import hypot
from typing import Any

import numpy as np
from numpy import ndarray

from d3rl.types import NDArray

Setter = Callable[[int, Any], bool]

_SURELY_FINITE = 1e38  # also in float32
_FEW = 32  # values, for which Python is faster than one call of NumPy


def setter(column: Any) -> Setter:
    """Return the setter of a contiguous column, or of a tree of them."""
    if isinstance(column, dict):
        named = {key: setter(part) for key, part in column.items()}
        return lambda row, value: (
            isinstance(value, dict)
            and value.keys() == named.keys()
            and all(put(row, value[key]) for key, put in named.items())
        )
    if isinstance(column, tuple):
        parts = list(map(setter, column))
        return lambda row, value: (
            isinstance(value, (tuple, list))
            and len(value) == len(parts)
            and all(put(row, part) for put, part in zip(parts, value, strict=True))
        )
    return number_setter(column) if column.shape[1:] in ((), (1,)) else _array_setter(column)


def number_setter(column: NDArray, n_indices: int | None = None) -> Setter:
    """Return the setter of a column of single numbers, which may have to be indices."""
    flat, shapes = column.reshape(-1), ((), column.shape[1:])
    low, high = _range_of(column.dtype)
    if n_indices:
        low, high = 0, min(high, n_indices - 1)
    may_round = column.dtype.kind == "f" and not n_indices

    def put(row: int, value: Any) -> bool:
        kind = type(value)
        if kind is not float and kind is not int:
            is_numpy = kind is ndarray or isinstance(value, np.generic)
            if not (is_numpy and value.shape in shapes and value.dtype.kind in "biuf"):
                return kind is bool and put(row, int(value))
            kind = type(value := value.item())
        if not low <= value <= high or (n_indices and value % 1):
            return False
        flat[row] = value
        return (may_round and kind is float) or bool(flat.item(row) == value)

    return put


def _array_setter(column: NDArray) -> Setter:
    shape, dtype, is_float = column.shape[1:], column.dtype, column.dtype.kind == "f"
    is_short = len(shape) == 1 and shape[0] <= _FEW

    def put(row: int, value: Any) -> bool:
        if type(value) is not ndarray or value.shape != shape:
            return False
        if value.dtype is not dtype and not (
            value.dtype.kind == "f" if is_float else np.can_cast(value.dtype, dtype)
        ):
            return False
        if is_float:
            size = hypot(*value.tolist()) if is_short else float(np.vdot(value, value))
            if not size < _SURELY_FINITE:
                return False
        column[row] = value
        return True

    return put


def _range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "f":
        high = min(float(np.finfo(dtype).max), _SURELY_FINITE)
        return -high, high
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
