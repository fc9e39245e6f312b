"""Checking the raw arrays that a user passes to a trained model."""

from typing import Any

import numpy as np

from d3rl import _tree
from d3rl.dataset import validation
from d3rl.dataset.action_space import check_indices
from d3rl.types import NDArray, Shape


def observations(x: Any, shape: Shape) -> Any:
    """``x`` as finite arrays (B, ...), arranged and shaped as the model takes them."""
    template = _tree.map_shape(lambda row: np.empty((0, *row), bool), shape)
    arrays = _tree.apply(_rows_like, template, _tree.arrange_like(template, x))
    validation.check_lengths(dict(_tree.named_leaves(arrays, "x")))
    validation.check_finite({"x": arrays})
    return arrays


def actions(values: Any, count: int, size: int, discrete: bool) -> NDArray:
    """``values`` as (count, A) finite actions, or as (count,) indices."""
    array = rows(values, "actions", count, 1 if discrete else size)
    if discrete:
        check_indices(array, size)
    return array[:, 0] if discrete else array


def rows(values: Any, name: str, count: int, width: int = 1) -> NDArray:
    """``values`` as (count, width) finite numbers."""
    array = _rows_like(np.empty((0, width)), values, name.removesuffix("s"))
    if len(array) != count:
        raise ValueError(f"There are {count} observations but {len(array)} {name}.")
    validation.check_finite({name: array})
    return array


def _rows_like(template: NDArray, values: Any, name: str = "observation") -> NDArray:
    array, row = validation.as_numbers(values, f"{name}s"), template.shape[1:]
    if array.ndim == 1 and row == (1,):
        return array[:, None]
    if array.shape[1:] != row or array.ndim == 0:
        hint = f" For a single {name}, add a batch axis with [None]." if array.shape == row else ""
        raise ValueError(
            f"The model takes a batch of {name}s, each of shape {row}, "
            f"but got an array of shape {array.shape}.{hint}"
        )
    return array
