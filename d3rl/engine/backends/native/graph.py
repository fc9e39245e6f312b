"""An update as a list of operations on strided views of memory.

torch's views, such as a transpose, need no operation: each operand states its own strides.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Literal

import torch
from torch import Tensor

from d3rl.engine.backends.calls import Draw

Reduction = Literal["sum", "max", "min"]


class Origin(Enum):
    """Where the memory of a buffer comes from."""

    ARGUMENT = auto()  # the caller: weights, moments and the batch
    CONSTANT = auto()  # any other tensor that was there before the update
    RESULT = auto()  # a call of torch
    SCRATCH = auto()  # the program


@dataclass(eq=False)
class Buffer:
    """A stretch of memory. ``tensor`` is the value of a constant."""

    origin: Origin
    n_bytes: int
    tensor: Tensor | None = None

    @property
    def outlives_update(self) -> bool:
        return self.origin in (Origin.ARGUMENT, Origin.CONSTANT)


@dataclass(frozen=True)
class View:
    """A tensor within a buffer. ``offset`` is in bytes, and ``strides`` are in elements."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def squeezed(self) -> "View":
        """Return the view without its dimensions of size 1."""
        kept = [i for i, size in enumerate(self.shape) if size != 1]
        shape, strides = (tuple(of[i] for i in kept) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    @property
    def fills_buffer(self) -> bool:
        """Whether the view is all of its buffer, in the order of the memory."""
        squeezed = self.squeezed()
        shape, strides = squeezed.shape, squeezed.strides
        is_contiguous = strides == tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))
        return is_contiguous and math.prod(shape) * self.dtype.itemsize == self.buffer.n_bytes


@dataclass(frozen=True, eq=False)
class Assignment:
    """``out = formula`` for each element, computed in ``dtype``. All views have the same shape.

    The formula is C++, with names for its ``operands``. With a ``reduction``, ``out`` has the
    stride 0 in the dimensions that are reduced.
    """

    out: View
    formula: str
    operands: Mapping[str, View | float]
    dtype: torch.dtype
    reduction: Reduction | None = None

    @property
    def reads(self) -> list[View]:
        return [operand for operand in self.operands.values() if isinstance(operand, View)]

    @property
    def writes(self) -> list[View]:
        return [self.out]


@dataclass(frozen=True, eq=False)
class Product:
    """``out = a @ b + bias`` on stacks of matrices. ``prelude.h`` explains the last two."""

    out: View
    a: View
    b: View
    bias: View | None
    relu: bool = False
    gate: View | None = None

    @property
    def reads(self) -> list[View]:
        return [view for view in (self.a, self.b, self.bias, self.gate) if view]

    @property
    def writes(self) -> list[View]:
        return [self.out]


@dataclass(frozen=True, eq=False)
class Call:
    """One of torch's own operations.

    Attributes:
        arguments: The leaves of ``(args, kwargs)``, with a ``View`` for each tensor.
        structure: Puts those leaves together again.
        results: For each tensor that it returns, the new buffer, or ``None`` for an argument's.
        has_effects: Whether it must run even if nothing reads what it writes, as a draw must.
        tracks_gradients: The mode in which it ran. An LSTM returns more tensors if it is on.
    """

    function: Any
    arguments: list[Any]
    structure: Any
    results: list[Buffer | None]
    writes: list[View]
    has_effects: bool
    tracks_gradients: bool

    @property
    def reads(self) -> list[View]:
        return [argument for argument in self.arguments if isinstance(argument, View)]


Operation = Assignment | Product | Call


@dataclass(eq=False)
class Loop:
    """Assignments of one shape, which run element by element in one pass over the memory."""

    assignments: list[Assignment] = field(default_factory=list)

    @property
    def reads(self) -> list[View]:
        return [view for assignment in self.assignments for view in assignment.reads]

    @property
    def writes(self) -> list[View]:
        return [assignment.out for assignment in self.assignments]


Step = Loop | Product | Call


@dataclass(frozen=True)
class Graph:
    """The ``operations`` that lead from the ``arguments`` to the ``outputs``.

    The last arguments are noise, one for each of ``draws``.
    """

    arguments: list[Buffer]
    draws: list[Draw]
    operations: list[Operation]
    outputs: list[View]
