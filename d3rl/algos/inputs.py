"""Checking the raw arrays that a user passes to a trained model."""

from typing import Any

from d3rl.dataset import validation
from d3rl.dataset.action_space import check_indices
from d3rl.dataset.raw_inputs import rows_like
from d3rl.types import NDArray


def actions(values: Any, count: int, size: int, discrete: bool) -> NDArray:
    """``values`` as (count, A) finite actions, or as (count,) indices."""
    array = rows(values, "actions", count, 1 if discrete else size)
    if discrete:
        check_indices(array, size)
    return array[:, 0] if discrete else array


def rows(values: Any, name: str, count: int, width: int = 1) -> NDArray:
    """``values`` as (count, width) finite numbers."""
    array = rows_like((width,), values, name.removesuffix("s"))
    if len(array) != count:
        raise ValueError(f"There are {count} observations but {len(array)} {name}.")
    validation.check_finite({name: array})
    return array
