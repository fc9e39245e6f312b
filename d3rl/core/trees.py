"""Observations as trees: an array, or a tuple or dict of trees. Dicts go by sorted key."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import optree
import torch

from d3rl.types import Shape

Structure = optree.PyTreeSpec
LEAF: Structure = optree.treespec_leaf()
_ARRAYS = (np.ndarray, torch.Tensor)


def apply(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Call ``function`` on each leaf of ``tree``, with the matching parts of ``others``."""
    if isinstance(tree, _ARRAYS):  # the usual case, and it is on the path of every step
        return function(tree, *others)
    return optree.tree_map(function, tree, *others)


def leaves(tree: Any) -> list[Any]:
    return optree.tree_leaves(tree)


def structure(tree: Any) -> Structure:
    return optree.tree_structure(tree)


def named_leaves(tree: Any, root: str) -> list[tuple[str, Any]]:
    """Each leaf with its name for messages, such as ``observations['arm'][0]``."""
    paths, values, _ = optree.tree_flatten_with_path(tree)
    names = [root + "".join(f"[{key!r}]" for key in path) for path in paths]
    return list(zip(names, values, strict=True))


def take(tree: Any, index: Any) -> Any:
    """Index each leaf along its first axis."""
    return apply(lambda leaf: leaf[index], tree)


def concatenate(trees: Iterable[Any]) -> Any:
    """Join trees of one structure along their arrays' first axis."""
    return apply(lambda *arrays: np.concatenate(arrays), *trees)


def stack(trees: list[Any]) -> Any:
    return apply(lambda *parts: np.array(parts), *map(as_arrays, trees))


def as_arrays(value: Any) -> Any:
    """Turn user input into plain tuples, dicts and arrays, without copying an array.

    A list of arrays is a tuple. Nested lists of numbers are one array.
    """
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError(f"The keys of a dict must be strings, but they are {list(value)}.")
        return {key: as_arrays(value[key]) for key in sorted(value)}
    if _has_parts(value):
        return tuple(as_arrays(part) for part in value)
    return np.asarray(value)


def arrange_like(template: Any, value: Any) -> Any:
    """``as_arrays`` where the arrangement is known, so that nothing has to be guessed."""
    if isinstance(template, dict):
        if not isinstance(value, Mapping) or value.keys() != template.keys():
            found = f", but it has {list(value)}" if isinstance(value, Mapping) else ""
            raise ValueError(
                f"The observation must be a dict with the keys {list(template)}{found}."
            )
        return {key: arrange_like(part, value[key]) for key, part in template.items()}
    if isinstance(template, tuple):
        if not isinstance(value, (tuple, list)) or len(value) != len(template):
            raise ValueError(f"The observation must be a tuple of {len(template)} parts.")
        return tuple(map(arrange_like, template, value))
    if isinstance(value, Mapping):
        raise ValueError(f"The observation must be an array, not a dict of {list(value)}.")
    return np.asarray(value)


def _has_parts(value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return isinstance(value, Mapping)
    return any(getattr(part, "ndim", 0) > 0 or _has_parts(part) for part in value)


def _is_shape(node: Any) -> bool:
    return isinstance(node, (tuple, list)) and all(isinstance(n, Integral) for n in node)


def as_shape(shape: Any) -> Shape:
    """A tree of shapes in its one normal form: plain tuples, dicts and ints."""
    if isinstance(shape, Mapping):
        return {key: as_shape(shape[key]) for key in sorted(shape)}
    if _is_shape(shape):
        return tuple(int(n) for n in shape)
    return tuple(as_shape(part) for part in shape)


def flatten_shape(shape: Shape) -> tuple[list[tuple[int, ...]], Structure]:
    tree: Any = as_shape(shape)
    return optree.tree_flatten(tree, is_leaf=_is_shape)


def map_shape(function: Callable[[tuple[int, ...]], Any], shape: Shape) -> Any:
    """A tree like the observation, with one result for each array's shape."""
    shapes, tree = flatten_shape(shape)
    return optree.tree_unflatten(tree, map(function, shapes))


def row_count(tree: Any) -> int:
    """The length of the first axis, which all leaves share."""
    return len(leaves(tree)[0])


def row_shape(tree: Any) -> Shape:
    """The shape of each leaf without its first axis."""
    shape: Shape = apply(lambda leaf: tuple(leaf.shape[1:]), tree)
    return shape
