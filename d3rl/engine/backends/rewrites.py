"""Other forms of some operations, which Inductor turns into faster code for a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten


def _product(a: Tensor, b: Tensor) -> Any:
    """Write a matrix multiplication with a side of 1 as a sum, which fuses with its neighbours."""
    if a.shape[-1] == 1:
        return a * b
    if b.shape[-1] == 1:
        return (a * b.mT).sum(-1, keepdim=True)
    if a.shape[-2] == 1:
        return (a.mT * b).sum(-2, keepdim=True)
    return NotImplemented


def _product_and_bias(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """Add the bias afterwards, where it fuses with the activation. BLAS would copy it first."""
    return a @ b + bias if beta == alpha == 1 else NotImplemented


def _norms(tensors: list[Tensor], order: float = 2, dtype: Any = None) -> list[Tensor]:
    """Take the norms for clipping one by one. For a list, Inductor would call back into Python."""
    return [torch.linalg.vector_norm(tensor, order, dtype=dtype) for tensor in tensors]


FOR_CPU: dict[Any, Callable[..., Any]] = {
    _aten.mm.default: _product,
    _aten.bmm.default: _product,
    _aten.addmm.default: _product_and_bias,
    _aten.baddbmm.default: _product_and_bias,
    _aten._foreach_norm.Scalar: _norms,
}
