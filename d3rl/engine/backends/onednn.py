"""Eager matrix multiplications by oneDNN, on the CPUs where it beats torch's usual library, MKL.

MKL uses AVX-512 only on Intel's CPUs. On AMD's that have it, oneDNN is up to twice as fast.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# A call costs about 20 µs more than a call of MKL, which smaller matrices do not win back.
_NARROWEST, _FEWEST_MULTIPLICATIONS = 64, 4_000_000


def is_faster(device: str, rows: int) -> bool:
    """Whether oneDNN pays. With few ``rows``, looking for large layers costs more than it gains."""
    is_possible = rows >= _NARROWEST and device.startswith("cpu")
    return is_possible and bool(torch.backends.mkldnn.enabled) and _suits_this_cpu()


@cache
def _suits_this_cpu() -> bool:
    cpu, backends = torch.cpu.get_capabilities(), torch.backends
    has_both = backends.mkl.is_available() and backends.mkldnn.is_available()
    return bool(has_both and cpu.get("avx512_f") and "AMD" in cpu.get("cpu_name", ""))


class Products(TorchFunctionMode):
    """Within its block, large layers multiply by oneDNN, and so do their gradients."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs:
            return func(*args, **kwargs)
        if func is torch.nn.functional.linear and len(args) == 3 and args[1].dim() == 2:
            x, weight, bias = args
            fits = bias is None or bias.shape == weight.shape[:1]
            if _is_large(x.shape[:-1].numel(), weight) and fits:
                rows = _product(x.flatten(0, -2), weight.mT, bias)
                return rows if x.dim() == 2 else rows.unflatten(0, x.shape[:-1])
        if func is torch.baddbmm and _is_large(args[1].shape[1], args[2]):
            return _product(*args[1:], None) + args[0]
        return func(*args)


def _is_large(rows: int, weight: Tensor) -> bool:
    sides = weight.shape[-2:]
    return (
        min(rows, *sides) >= _NARROWEST
        and rows * sides.numel() >= _FEWEST_MULTIPLICATIONS
        and weight.dtype == torch.float32
        # A user's loss may run under these, which know only torch's own operations.
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
    )


class _Product(torch.autograd.Function):
    """``a @ b + bias`` for (M, K), (K, N) and (N,), or for stacks of matrices and no bias."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(a, b)
        return _multiply(a.contiguous(), b, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), g = ctx.saved_tensors, gradients[0]
        for_a, for_b, *for_bias = (_is_wanted(node) for node, _ in ctx.next_functions)
        of_b = None
        if for_b:  # laid out as ``b`` is, or autograd would copy it
            of_b = _product(a.mT, g, None) if b.is_contiguous() else _product(g.mT, a, None).mT
        return _product(g, b.mT, None) if for_a else None, of_b, g.sum(0) if any(for_bias) else None


_product: Callable[..., Tensor] = _Product.apply


def _is_wanted(node: Any) -> bool:
    """Unlike ``needs_input_grad``, this leaves out the weights that a phase does not train."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # it refuses to answer for the inputs of ``autograd.grad``
        return True


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if a.dim() == 3:
        return torch.stack([_multiply(*pair, None) for pair in zip(a, b, strict=True)])
    weight = b.mT if b.is_contiguous() else b.mT.contiguous()  # the two layouts that it is fast at
    bias = None if bias is None else bias.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(a, weight, bias, "none", [], "")
    return result
