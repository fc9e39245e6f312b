"""Actions of several discrete parts. Datasets and networks know each combination by one index."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch

from d3rl.core import limits
from d3rl.dataset import validation
from d3rl.types import NDArray

ACTION_PARTS = "action_parts"  # their key in a dataset's metadata and in a model's file


@dataclass(frozen=True)
class ActionParts:
    """Numbers the combinations of K parts, in the order of ``np.ravel_multi_index``.

    Part ``i`` has ``sizes[i]`` values, of which the lowest is ``starts[i]``.
    """

    sizes: list[int]
    starts: list[int]

    def __post_init__(self) -> None:
        if self.count > limits.MAX_COMBINATIONS:
            raise ValueError(
                f"The action's parts, of sizes {self.sizes!s:.80}, have more than "
                f"{limits.MAX_COMBINATIONS:,} combinations, and each needs an output of its own. "
                "Number the combinations that are useful as one Discrete action, or use a Box."
            )

    @classmethod
    def stored_in(cls, values: Mapping[str, Any]) -> "ActionParts | None":
        """Return the parts in a dataset's metadata or a model's state, if there are any."""
        return cls(**values[ACTION_PARTS]) if values.get(ACTION_PARTS) else None

    @classmethod
    def logged_in(cls, actions: NDArray) -> "ActionParts":
        """Return parts that reach from 0, or from below it, to the highest ``actions`` (N, K)."""
        starts = np.minimum(actions.min(0), 0).astype(np.int64)
        return cls((actions.max(0).astype(np.int64) - starts + 1).tolist(), starts.tolist())

    @property
    def count(self) -> int:
        """The number of combinations."""
        return math.prod(self.sizes)

    def indices(self, actions: Any) -> NDArray:
        """Return actions (..., K) as checked indices (...). Other shapes pass as indices."""
        array = validation.as_numbers(actions, "actions")
        if len(self.sizes) == 1 or array.shape[-1:] != (len(self.sizes),):
            return array
        places = array - np.array(self.starts)
        if (wrong := ((places < 0) | (places >= self.sizes) | (places % 1 != 0)).any(-1)).any():
            raise ValueError(
                f"The action {array[wrong][0]} is not in its space, whose parts have "
                f"{self.sizes} whole values from {self.starts}."
            )
        return np.asarray(self.encode(array.astype(np.int64)))

    def encode(self, actions: Any) -> Any:
        """Return the indices (...) of an array or tensor of actions (..., K), without a check."""
        starts, strides = (_beside(actions, row) for row in (self.starts, self._strides))
        return ((actions - starts) * strides).sum(-1)

    def decode(self, indices: Any) -> Any:
        """Return the actions (..., K) of an array or tensor of integer indices (...).

        The index -1, by which an export says that nothing is allowed, gives ``starts`` - 1.
        """
        rows = (self.starts, self._strides, self.sizes)
        starts, strides, sizes = (_beside(indices, row) for row in rows)
        index = indices[..., None]
        is_action = (index + 1).clip(0, 1)
        return starts - 1 + is_action * (index.clip(0) // strides % sizes + 1)

    def combined_mask(self, mask: Any) -> Any:
        """Return a flag for each combination, if ``mask`` has one for each value of each part."""
        flags = np.concatenate(mask, axis=None) if isinstance(mask, tuple) else np.asarray(mask)
        if flags.shape != (sum(self.sizes),):
            return flags
        return reduce(np.multiply.outer, np.split(flags, np.cumsum(self.sizes[:-1]))).ravel()

    @property
    def _strides(self) -> list[int]:
        return [math.prod(self.sizes[i + 1 :]) for i in range(len(self.sizes))]


def as_indices(parts: ActionParts | None, actions: Any) -> Any:
    """Return a batch of ``actions`` with each row of ``parts`` replaced by its index."""
    return parts.indices(actions) if parts and np.ndim(actions) > 1 else actions


def check_same_parts(**sides: ActionParts | None) -> None:
    """Raise if one index would mean different actions on two named sides."""
    known = {name: parts for name, parts in sides.items() if parts}
    if any(a != b for a in known.values() for b in known.values()):
        found = (f"{p.sizes} values from {p.starts} in the {name}" for name, p in known.items())
        raise ValueError(
            f"The parts of an action have {', but '.join(found)}. "
            "Use one space for all, as by giving each dataset action_space=env.action_space."
        )


def _beside(values: Any, numbers: Sequence[int]) -> Any:
    """Return ``numbers`` as an array, or as a tensor on the device of ``values``."""
    if isinstance(values, torch.Tensor):
        return torch.tensor(numbers, device=values.device)
    return np.array(numbers)
