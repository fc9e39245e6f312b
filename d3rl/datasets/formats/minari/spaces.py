"""Minari's JSON descriptions of spaces, parsed into nested dicts and tuples of ``Leaf``."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optree

from d3rl.core import limits, trees
from d3rl.dataset.categories import Categories, categories_between
from d3rl.datasets.formats import guards
from d3rl.types import NDArray

_MOST_CHANNELS = 4
_LEAST_SIDE = 32  # the smallest height and width that Minari treats as an image


@dataclass(frozen=True)
class Leaf:
    """A space whose values are single arrays.

    ``kind`` is ``"Box"``, ``"Discrete"``, ``"MultiDiscrete"`` or ``"MultiBinary"``. The bounds are
    inclusive, and broadcast to ``shape``.
    """

    kind: str
    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = field(default=np.dtype(np.int64))
    low: Any = None
    high: Any = None

    @classmethod
    def box(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Leaf":
        """Return a ``Box`` with the widest bounds that ``dtype`` allows."""
        if dtype.kind in "iu":
            return cls("Box", shape, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return cls("Box", shape, dtype, *((-np.inf, np.inf) if dtype.kind == "f" else (0, 1)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        """Whether values are uint8 images (H, W) or (H, W, C). Channel-first ones do not count."""
        if self.kind != "Box" or self.dtype != np.uint8 or len(self.shape) not in (2, 3):
            return False
        side, channels = min(self.shape[:2]), math.prod(self.shape[2:])
        if len(self.shape) == 3 and channels <= _MOST_CHANNELS < side:
            return True
        return side >= _LEAST_SIDE and channels < side

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one step in d3rl, where images are (C, H, W) and scalars are (1,)."""
        return (math.prod(self.shape[2:]), *self.shape[:2]) if self.is_image else self.shape or (1,)

    def bounds(self) -> list[NDArray]:
        """Return the lowest and the highest value, each of shape (1, *shape)."""
        return [np.full((1, *self.shape), bound, self.dtype) for bound in (self.low, self.high)]

    def to_rows(self, stored: NDArray) -> NDArray:
        """Convert Minari's array (T, *shape) to d3rl's array (T, *row_shape)."""
        if self.is_image:
            return np.moveaxis(stored.reshape(*stored.shape[:3], -1), 3, 1)
        return stored if self.shape else stored[:, None]

    def to_stored(self, rows: NDArray) -> NDArray:
        """Convert d3rl's rows to Minari's array (T, *shape). This is the inverse of ``to_rows``."""
        channel_first = self.is_image and rows.shape[1:] == self.row_shape
        return (np.moveaxis(rows, 1, 3) if channel_first else rows).reshape(len(rows), *self.shape)


def parse(description: Any, name: str) -> Any:
    """Return the space that a JSON description defines. ``name`` is for error messages.

    A text space becomes ``None``, so ``trees.leaves`` skips it.
    """
    try:
        return _parse(description, name)
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"its {name} is not a space that Minari writes: {cause}.") from error


def describe(space: Any, brief: bool = False) -> dict[str, Any]:
    """Return the JSON description of a space. This is the inverse of ``parse``.

    If ``brief`` is true, a bound whose elements are all equal is written as one number, and
    infinity is written as a string.
    """
    if space is None:
        return {"type": "Text"}
    if isinstance(space, dict):
        return {"type": "Dict", "subspaces": {k: describe(v, brief) for k, v in space.items()}}
    if isinstance(space, tuple):
        return {"type": "Tuple", "subspaces": [describe(part, brief) for part in space]}
    low, high = (np.broadcast_to(bound, space.shape) for bound in (space.low, space.high))
    head = {"type": space.kind, "dtype": space.dtype.name}
    if space.kind == "Box":
        low, high = (_brief(bound) if brief else bound.tolist() for bound in (low, high))
        return head | {"shape": list(space.shape), "low": low, "high": high}
    if space.kind == "MultiBinary":
        return {"type": space.kind, "n": space.size if low.ndim == 1 else list(space.shape)}
    counts = "n" if space.kind == "Discrete" else "nvec"
    return head | {"start": low.tolist(), counts: (high - low + 1).tolist()}


def categories(space: Any) -> Categories | None:
    """Return which of the space's arrays are Discrete or MultiDiscrete."""
    leaves = trees.leaves(space)
    return categories_between([(x.low, x.high) if "Discrete" in x.kind else None for x in leaves])


def counting(sizes: Any, starts: Any) -> Leaf:
    """Return the Discrete or MultiDiscrete space with ``sizes`` values from ``starts``."""
    low, high = np.array(starts), np.add(starts, sizes) - 1
    if low.shape == (1,):
        return Leaf("Discrete", low=low[0], high=high[0])
    return Leaf("MultiDiscrete", low.shape, low=low, high=high)


def pruned(tree: Any) -> Any:
    """Return the tree without its ``None`` leaves (text), and without containers left empty."""
    if isinstance(tree, dict):
        return {k: part for k in tree if (part := pruned(tree[k])) is not None} or None
    if isinstance(tree, tuple):
        return tuple(part for part in map(pruned, tree) if part is not None) or None
    return tree


def keyed(space: Any, root: str, index_prefix: str) -> dict[str, Any]:
    """Return each leaf by the path under which it is stored. Text leaves are ``None``."""
    paths, leaves, _ = optree.tree_flatten_with_path(space, none_is_leaf=True)
    steps = ([s if isinstance(s, str) else f"{index_prefix}{s}" for s in path] for path in paths)
    return {"/".join([root, *path]): leaf for path, leaf in zip(steps, leaves, strict=True)}


def of_rows(rows: Any) -> Any:
    """Return a space for d3rl's arrays (T, ...). Images become (H, W, C), as in gymnasium."""

    def leaf(array: NDArray) -> Leaf:
        shape = array.shape[1:]
        image = Leaf.box((*shape[1:], shape[0]), array.dtype)
        return image if len(shape) == 3 and image.is_image else Leaf.box(shape, array.dtype)

    return trees.apply(leaf, rows)


def _parse(description: Any, name: str) -> Any:
    kind = description["type"]
    if kind == "Text":
        return None
    if kind == "Dict":
        return {key: _parse(part, name) for key, part in sorted(description["subspaces"].items())}
    if kind == "Tuple":
        return tuple(_parse(part, name) for part in description["subspaces"])
    if kind == "MultiBinary":
        sizes = description["n"]
        shape = guards.check_step_shape(sizes if isinstance(sizes, list) else [sizes], name)
        return Leaf(kind, shape, np.dtype(np.int8), 0, 1)
    if kind not in ("Box", "Discrete", "MultiDiscrete"):
        raise ValueError(f"its {name} has the type {kind!r:.60}, which Minari does not write.")

    dtype = np.dtype(str(description.get("dtype", "int64")))
    if dtype.kind not in "biuf":
        raise ValueError(f"its {name} has the dtype {dtype}, which is not numeric.")
    if kind == "Box":
        shape = guards.check_step_shape(description["shape"], name)
        bounds = [_bound(description[side], shape, name) for side in ("low", "high")]
        return Leaf(kind, shape, dtype, *bounds)
    counts = np.array(description["n" if kind == "Discrete" else "nvec"])
    start = np.array(description.get("start", 0))
    whole = counts.dtype.kind == start.dtype.kind == "i" and start.shape in ((), counts.shape)
    if not whole or not ((counts >= 1) & (counts <= limits.MAX_VALUES_PER_STEP)).all():
        raise ValueError(
            f"its {name} must count from 1 to {limits.MAX_VALUES_PER_STEP:,} values from a whole "
            f"start, but it is {description!r:.100}."
        )
    return Leaf(kind, counts.shape, dtype, start, start + counts - 1)


def _bound(values: Any, shape: tuple[int, ...], name: str) -> NDArray:
    bound = np.array(values)
    if bound.dtype.kind not in "biu":
        bound = bound.astype(np.float64)
    if bound.shape not in ((), shape):
        raise ValueError(f"its {name} has the shape {shape}, but bounds of shape {bound.shape}.")
    return bound


def _brief(bound: NDArray) -> Any:
    if bound.size and (bound == bound.flat[0]).all():
        bound = np.asarray(bound.flat[0])
    return np.where(np.isfinite(bound), bound.astype(object), bound.astype(str)).tolist()
