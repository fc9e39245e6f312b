"""Functions on trees, which is how d3rl represents structured observations.

A tree is an array, called a leaf, or a tuple or dict of trees. Dicts are traversed in the order of
their sorted keys.
"""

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
    """Return the tree of ``function``'s results for each leaf of ``tree``.

    ``function`` also gets the matching part of each tree in ``others``.
    """
    if isinstance(tree, _ARRAYS):  # a fast path for the usual case, which every step takes
        return function(tree, *others)
    return optree.tree_map(function, tree, *others)


def leaves(tree: Any) -> list[Any]:
    """Return the leaves of ``tree`` as a flat list."""
    return optree.tree_leaves(tree)


def structure(tree: Any) -> Structure:
    """Return the nesting of ``tree``, without its leaves."""
    return optree.tree_structure(tree)


def named_leaves(tree: Any, root: str) -> list[tuple[str, Any]]:
    """Return a pair (name, leaf) for each leaf, with names like ``observations['arm'][0]``."""
    paths, values, _ = optree.tree_flatten_with_path(tree)
    names = [root + "".join(f"[{key!r}]" for key in path) for path in paths]
    return list(zip(names, values, strict=True))


def take(tree: Any, index: Any) -> Any:
    """Return ``tree`` with each leaf indexed along its first axis."""
    return apply(lambda leaf: leaf[index], tree)


def concatenate(trees: Iterable[Any]) -> Any:
    """Concatenate trees of the same structure along the first axis of their leaves."""
    return apply(lambda *arrays: np.concatenate(arrays), *trees)


def stack(trees: list[Any]) -> Any:
    """Stack trees of the same structure along a new first axis of their leaves."""
    return apply(lambda *parts: np.array(parts), *map(as_arrays, trees))


def as_arrays(value: Any) -> Any:
    """Return user input as a tree of plain tuples, dicts and arrays, without copying any array.

    A list of arrays becomes a tuple. Nested lists of numbers become one array.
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
    """Return ``value`` as a tree of arrays with the structure of ``template``.

    Unlike ``as_arrays``, it does not have to guess whether a list is a tuple or an array.
    """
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
    """Return whether ``value`` is a container of arrays, as opposed to one array-like value."""
    if not isinstance(value, (list, tuple)):
        return isinstance(value, Mapping)
    return any(getattr(part, "ndim", 0) > 0 or _has_parts(part) for part in value)


def _is_shape(node: Any) -> bool:
    return isinstance(node, (tuple, list)) and all(isinstance(n, Integral) for n in node)


def as_shape(shape: Any) -> Shape:
    """Return a tree of shapes in its normal form, made of plain tuples, dicts and ints."""
    if isinstance(shape, Mapping):
        return {key: as_shape(shape[key]) for key in sorted(shape)}
    if _is_shape(shape):
        return tuple(int(n) for n in shape)
    return tuple(as_shape(part) for part in shape)


def flatten_shape(shape: Shape) -> tuple[list[tuple[int, ...]], Structure]:
    """Return the shape of each array in a tree of shapes, and the tree's structure."""
    tree: Any = as_shape(shape)
    return optree.tree_flatten(tree, is_leaf=_is_shape)


def map_shape(function: Callable[[tuple[int, ...]], Any], shape: Shape) -> Any:
    """Return a tree that has ``function``'s result in place of each array's shape."""
    shapes, tree = flatten_shape(shape)
    return optree.tree_unflatten(tree, map(function, shapes))


def row_count(tree: Any) -> int:
    """Return the length of the first axis, which all leaves share."""
    return len(leaves(tree)[0])


def row_shape(tree: Any) -> Shape:
    """Return the tree of the leaves' shapes without their first axis."""
    shape: Shape = apply(lambda leaf: tuple(leaf.shape[1:]), tree)
    return shape
