"""Adds operations to a graph. It takes tensors, and knows each by the memory that it lies in."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from d3rl.core import trees
from d3rl.engine.backends.native.graph import (
    Assignment,
    Buffer,
    Operation,
    Origin,
    Product,
    Reduction,
    View,
)
from d3rl.engine.backends.untraceable import NotTraceable


class GraphBuilder:
    """Collects ``operations``. Its methods only note what is to be done, and compute nothing."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        # The buffers in each storage, with their addresses. A weak reference frees the memory, but
        # keeps a later storage from being taken for this one.
        self._buffers: dict[StorageWeakRef, list[tuple[int, Buffer]]] = {}

    def declare(self, tensor: Tensor, origin: Origin) -> Buffer:
        """Return a new buffer that reaches from the first element of ``tensor`` to its last."""
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        buffer = Buffer(origin, (last + 1) * tensor.itemsize if tensor.numel() else 0)
        self._buffers.setdefault(_storage(tensor), []).append((tensor.data_ptr(), buffer))
        return buffer

    def view(self, tensor: Tensor) -> View:
        """Return where ``tensor`` lies. Memory that has not been declared is a constant."""
        address, layout = tensor.data_ptr(), (tuple(tensor.shape), tensor.stride())
        if not tensor.numel():
            return View(Buffer(Origin.SCRATCH, 0), tensor.dtype, 0, *layout)
        for start, buffer in self._buffers.get(_storage(tensor), ()):
            if start <= address < start + buffer.n_bytes:
                return View(buffer, tensor.dtype, address - start, *layout)
        whole = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        self.declare(whole, Origin.CONSTANT).tensor = whole
        return self.view(tensor)

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Return a tensor for an intermediate result."""
        self.declare(tensor := torch.empty(tuple(shape), dtype=dtype), Origin.SCRATCH)
        return tensor

    def assign(self, out: Tensor, formula: str, /, **operands: Any) -> Tensor:
        """Note ``out = formula``, whose ``operands`` are numbers or broadcast to ``out``."""
        self._add(out, formula, operands, None)
        return out

    def reduce(
        self, out: Tensor, kind: Reduction, dims: Sequence[int], formula: str, /, **operands: Any
    ) -> Tensor:
        """Note that ``out`` is ``formula`` reduced over ``dims``, which it may keep or lack."""
        shape = np.broadcast_shapes(*(x.shape for x in operands.values() if isinstance(x, Tensor)))
        spread = out.view(reduced_shape(shape, dims)).expand(shape)
        self._add(spread, formula, operands, None if out.numel() == math.prod(shape) else kind)
        return out

    def multiply(self, out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None) -> None:
        """Note ``out = a @ b + bias``, for stacks of float32 matrices."""
        added = None if bias is None else self.view(bias.expand_as(out))
        self.operations.append(Product(self.view(out), self.view(a), self.view(b), added))

    def _add(
        self, out: Tensor, formula: str, operands: dict[str, Any], reduction: Reduction | None
    ) -> None:
        dtypes = [x.dtype for x in (out, *operands.values()) if isinstance(x, Tensor)]
        fraction = torch.float64 if out.dtype in (torch.int32, torch.int64) else torch.float32
        dtypes += [fraction for x in operands.values() if isinstance(x, float)]
        dtypes += [torch.int64 for x in operands.values() if type(x) is int]
        found = {
            name: self.view(x.expand_as(out)).squeezed() if isinstance(x, Tensor) else x
            for name, x in operands.items()
        }
        dtype = reduce(torch.promote_types, dtypes)
        self.operations.append(
            Assignment(self.view(out).squeezed(), formula, found, dtype, reduction)
        )


def reduced_shape(shape: Sequence[int], dims: Sequence[int]) -> list[int]:
    """Return ``shape`` with the size 1 in ``dims``, or everywhere if there are none."""
    places = {dim % max(len(shape), 1) for dim in dims} or range(len(shape))
    return [1 if i in places else size for i, size in enumerate(shape)]


def tensors_in(tree: Any) -> list[Tensor]:
    """Return the tensors among the leaves of ``tree``."""
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


def shares_memory(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    """Whether ``tensor`` has the same storage as one of ``others``."""
    return _storage(tensor) in map(_storage, others)


def _storage(tensor: Tensor) -> StorageWeakRef:
    is_lazy = tensor.is_conj() or tensor.is_neg()
    if tensor.layout != torch.strided or not tensor.is_cpu or is_lazy:
        raise NotTraceable("it uses a tensor that is sparse, conjugated or on another device")
    return StorageWeakRef(tensor.untyped_storage())
