"""Which arrays of an observation hold categories, as a space declares it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from d3rl.core import limits, trees
from d3rl.core.notices import warn
from d3rl.dataset.components import DatasetInfo
from d3rl.types import Shape

CATEGORIES = "observation_categories"  # their key in a dataset's metadata

# The ``sizes`` and ``starts`` of a ``OneHotObservationScaler``, as JSON values.
Categories = dict[str, list[Any]]


def categories_between(bounds: Sequence[tuple[Any, Any] | None]) -> Categories | None:
    """Return the categories, given the lowest and highest values of each array that holds some."""
    sizes: list[Any] = [None] * len(bounds)
    starts = sizes.copy()
    for i, pair in enumerate(bounds):
        if pair is not None and np.ndim(pair[1]) < 3:  # an image goes through convolutions
            low, high = np.broadcast_arrays(*(np.array(side, np.int64, ndmin=1) for side in pair))
            sizes[i], starts[i] = (high - low + 1).tolist(), low.tolist()
    return {"sizes": sizes, "starts": starts} if any(sizes) else None


def categories_of(info: DatasetInfo) -> Categories | None:
    """Return a dataset's categories, unless its observations have been rearranged since."""
    known: Categories | None = info.metadata.get(CATEGORIES)
    shapes = info.observation_signature.shape
    if not known or len(known["sizes"]) != len(shapes):
        return None
    pairs = zip(known["sizes"], shapes, strict=True)
    return known if all(n is None or np.shape(n) == tuple(shape) for n, shape in pairs) else None


def encodable(categories: Categories | None, shape: Shape) -> Categories | None:
    """Return the categories of observations of ``shape``, which may be stacks of frames.

    An array with too many values for a one-hot encoding is left out, with a warning.
    """
    if categories is None:
        return None
    rows, _ = trees.flatten_shape(shape)
    sizes, starts = (
        [x and x * (row[0] // len(x)) for x, row in zip(categories[key], rows, strict=True)]
        for key in ("sizes", "starts")
    )
    for i, some in enumerate(sizes):
        if some and (count := np.sum(some, dtype=float)) > limits.MAX_FLAGS:
            warn(
                f"A discrete observation has {count:,.0f} values, and at most {limits.MAX_FLAGS:,} "
                "are one-hot encoded. The networks get it as a number."
            )
            sizes[i] = starts[i] = None
    return {"sizes": sizes, "starts": starts} if any(sizes) else None
