"""Counts the weights of networks as they are built, and refuses too many before they exist."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from d3rl.core import limits, trees
from d3rl.core.bounds import is_out_of_memory

T = TypeVar("T")

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full)
_ADVICE = "Check the settings, the observation's shape and the number of actions."


class _Budget(TorchFunctionMode):
    """Sees each array that torch is asked for. ``reason`` explains the ``most`` weights."""

    def __init__(self, most: int, reason: str) -> None:
        super().__init__()
        self.weights = self.arrays = 0
        self._most, self._reason = most, reason

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES and args:
            shape = tuple(args[0]) if isinstance(args[0], (tuple, list)) else args
            if (count := math.prod(shape)) > limits.MAX_LAYER_WEIGHTS:
                raise ValueError(
                    f"A layer would need an array of shape {shape}, beyond the limit of "
                    f"{limits.MAX_LAYER_WEIGHTS:,} values. {_ADVICE}"
                )
            if func is torch.empty:  # as layers make their weights; zeros are also trial inputs
                self.expect(count, 1)
                self.weights, self.arrays = self.weights + count, self.arrays + 1
        return func(*args, **kwargs or {})

    def expect(self, weights: int, arrays: int) -> None:
        if (total := self.weights + weights) > self._most:
            raise ValueError(f"The networks would have {total:,} weights or more, {self._reason}")
        if self.arrays + arrays > limits.MAX_WEIGHT_ARRAYS:
            raise ValueError(
                f"The networks would have more than the limit of {limits.MAX_WEIGHT_ARRAYS:,} "
                "arrays of weights. Use fewer layers or fewer copies."
            )


_current: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def limited(stored: Any = None) -> Iterator[None]:
    """Raise a ``ValueError`` if the block builds networks beyond the limits, or beyond memory.

    ``stored`` is the tree of tensors that the networks are going to load. They may then not be much
    larger than that, so a small file can never cause a large allocation.
    """
    if stored is None:
        most = limits.MAX_WEIGHTS
        budget = _Budget(most, f"beyond the limit of {most:,}. {_ADVICE}")
    else:
        held = sum(leaf.numel() for leaf in trees.leaves(stored) if torch.is_tensor(leaf))
        reason = f"but the file holds only {held:,}. It is damaged, or its settings were edited."
        budget = _Budget(held + limits.MAX_UNSTORED_WEIGHTS, reason)
    token = _current.set(_current.get() or budget)
    try:
        with budget:
            yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise ValueError(f"The networks do not fit in memory. {_ADVICE}") from error
    finally:
        _current.reset(token)


def expect(count: int) -> None:
    """Announce ``count`` more weights, so that a refusal comes before the first is allocated."""
    if budget := _current.get():
        budget.expect(count, 0)


def repeated(make: Callable[[], T], count: int) -> list[T]:
    """Return ``count`` results of ``make``. The size of the first tells whether all will fit."""
    if (budget := _current.get()) is None:
        return [make() for _ in range(count)]
    weights, arrays, first, rest = budget.weights, budget.arrays, make(), count - 1
    budget.expect((budget.weights - weights) * rest, (budget.arrays - arrays) * rest)
    return [first, *(make() for _ in range(rest))]
