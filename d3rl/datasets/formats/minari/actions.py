"""Converting between Minari's action spaces and d3rl's two kinds: one index, or one vector."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import limits, trees
from d3rl.dataset.action_parts import ActionParts
from d3rl.datasets.formats.minari.spaces import Leaf
from d3rl.types import NDArray


class ActionCodec:
    """Converts the actions of one space to d3rl's form and back.

    If all parts of the space are discrete and have at most ``MAX_COMBINATIONS`` combinations, an
    action becomes the index of its combination. Otherwise the parts are concatenated into one
    continuous vector.

    Attributes:
        leaves: The parts of the space.
        space: Whether the converted actions are discrete or continuous.
        size: The number of indices, or the length of the vector.
        is_plain: Whether the space is a single ``Box`` or ``Discrete``.
    """

    def __init__(self, space: Any) -> None:
        self.leaves: list[Leaf] = trees.leaves(space)
        self._widths = [leaf.size for leaf in self.leaves]
        self.space, self.size = ActionSpace.CONTINUOUS, sum(self._widths)
        self.is_plain = isinstance(space, Leaf) and space.kind in ("Box", "Discrete")
        few = self.size <= math.log2(limits.MAX_COMBINATIONS)
        if few and all(leaf.kind != "Box" for leaf in self.leaves):
            self._low = self._join([np.full((1, *x.shape), x.low) for x in self.leaves])[0]
            high = self._join([np.full((1, *x.shape), x.high) for x in self.leaves])[0]
            self._counts = (high - self._low + 1).tolist()
            if self.size == 1 or math.prod(self._counts) <= limits.MAX_COMBINATIONS:
                self.space, self.size = ActionSpace.DISCRETE, math.prod(self._counts)

    @property
    def parts(self) -> ActionParts | None:
        """The parts that an index stands for, if there are several."""
        if self.space == ActionSpace.CONTINUOUS or len(self._counts) == 1:
            return None
        return ActionParts(self._counts, self._low.tolist())

    def encode(self, parts: Sequence[NDArray]) -> NDArray:
        """Return indices (T, 1) or vectors (T, A), given one array (T, ...) for each leaf."""
        values = self._join(parts)
        if self.space == ActionSpace.CONTINUOUS:
            return values
        indices = values - self._low
        wrong = (indices < 0) | (indices >= self._counts) | (indices != np.floor(indices))
        if wrong.any():
            raise ValueError(f"the action {values[wrong.any(axis=1)][0]} is not in its space.")
        return np.asarray(np.ravel_multi_index(tuple(indices.T.astype(int)), self._counts))[:, None]

    def decode(self, actions: NDArray) -> list[NDArray]:
        """Return one array (T, ...) for each leaf. This is the inverse of ``encode``."""
        if self.space == ActionSpace.DISCRETE:
            digits = np.unravel_index(actions[:, 0].astype(int), self._counts)
            actions = np.stack(digits, axis=1) + self._low
        parts = np.split(actions, np.cumsum(self._widths[:-1], dtype=int), axis=1)
        return [
            (part if leaf.kind == "Box" else np.rint(part).astype(leaf.dtype)).reshape(
                len(part), *leaf.shape
            )
            for leaf, part in zip(self.leaves, parts, strict=True)
        ]

    def notice(self) -> str:
        """Return the warning that tells the user how the actions were converted."""
        if self.space == ActionSpace.DISCRETE:
            return (
                "An action has several discrete parts, and becomes one index: "
                f"np.unravel_index(index, {tuple(self._counts)}) gives the parts, each from 0. "
                "Load it with action_parts=True for models that predict the parts themselves."
            )
        return (
            f"The parts of an action, of sizes {self._widths}, are joined into one continuous "
            "vector. The parts of a dict are in the order of their sorted keys."
        )

    def _join(self, parts: Sequence[NDArray]) -> NDArray:
        flat = [part.reshape(len(part), n) for part, n in zip(parts, self._widths, strict=True)]
        return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)
