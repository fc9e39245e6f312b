"""Validates the raw arrays that a user passes to a trained model."""

from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.dataset import validation
from d3rl.dataset.action_space import check_indices
from d3rl.types import NDArray, Shape


def observations(x: Any, shape: Shape, leading_axes: int = 1) -> Any:
    """Validate ``x``, and return it as finite arrays nested like the observation ``shape``.

    The arrays are (B, ...), or histories (B, H, ...) if ``leading_axes`` is 2.
    """

    def checked(like: NDArray, values: Any) -> NDArray:
        return rows_like(like.shape[1:], values, leading_axes=leading_axes)

    template = trees.map_shape(lambda row: np.empty((0, *row), bool), shape)
    if _lists_tuples(x, shape):
        x = tuple(np.transpose(x))
    arrays = trees.apply(checked, template, trees.arrange_like(template, x))
    named = dict(trees.named_leaves(arrays, "x"))
    validation.check_lengths(named)
    if len(steps := {array.shape[1:leading_axes] for array in named.values()}) > 1:
        raise ValueError(f"The parts of x have histories of different lengths: {sorted(steps)}.")
    validation.check_finite({"x": arrays})
    return arrays


def _lists_tuples(x: Any, shape: Shape) -> bool:
    """Return whether ``x`` has a row for each observation, which is a tuple of single numbers."""
    if not isinstance(shape, tuple) or any(part != (1,) for part in shape):
        return False
    if isinstance(x, np.ndarray):
        return bool(x.shape[1:] == (len(shape),))
    return isinstance(x, list) and all(isinstance(row, tuple) for row in x)


def one_observation(x: Any, shape: Shape) -> Any:
    """Return one observation nested like ``shape``, as a copy, since an env may overwrite ``x``."""
    arranged = trees.arrange_like(trees.map_shape(np.empty, shape), x)
    return trees.apply(lambda leaf: np.array(leaf, ndmin=1), arranged)


def rows_like(
    row: tuple[int, ...], values: Any, name: str = "observation", leading_axes: int = 1
) -> NDArray:
    """Return ``values`` as an array of the shape ``row`` after its ``leading_axes``, or raise.

    If ``row`` is (1,), the last axis of ``values`` may be missing, and is then added.
    """
    array = validation.as_numbers(values, f"{name}s")
    if array.ndim == leading_axes and row == (1,):
        return array[..., None]
    if array.shape[leading_axes:] != row or array.ndim < leading_axes:
        is_single = leading_axes == 1 and array.shape == row
        hint = f" For a single {name}, add a batch axis with [None]." if is_single else ""
        what = f"{name}s" if leading_axes == 1 else f"histories (B, H, ...) of {name}s"
        raise ValueError(
            f"The model takes a batch of {what}, each of shape {row}, "
            f"but got an array of shape {array.shape}.{hint}"
        )
    return array


def actions(values: Any, count: int, size: int, discrete: bool) -> NDArray:
    """Validate ``values``, and return them as (count, size) actions or as (count,) indices."""
    array = rows(values, "actions", count, 1 if discrete else size)
    if discrete:
        check_indices(array, size)
    return array[:, 0] if discrete else array


def rows(values: Any, name: str, count: int, width: int = 1) -> NDArray:
    """Validate ``values``, and return them as (count, width) finite numbers."""
    array = rows_like((width,), values, name.removesuffix("s"))
    if len(array) != count:
        raise ValueError(f"There are {count} observations but {len(array)} {name}.")
    validation.check_finite({name: array})
    return array
