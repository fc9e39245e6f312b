"""Writes torch's operations as assignments and products. The rest are left to torch.

A rule gets the builder, the operation's result and its arguments. It states what it ``_needs``
before it adds anything.
"""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from d3rl.engine.backends.native.builder import GraphBuilder, reduced_shape, tensors_in
from d3rl.engine.backends.native.formulas import FORMULAS
from d3rl.engine.backends.native.graph import Reduction
from d3rl.engine.backends.native.source import TYPES

# The result itself shows all that these arguments say.
_ABOUT_RESULT = {"size", "dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_CONVERSIONS = {
    (torch.float32, torch.bfloat16): "to_bfloat16(x)",
    (torch.bfloat16, torch.float32): "from_bfloat16(x)",
}
_MOST_CHOICES = 64  # to take one of so many numbers, it is faster to look at all than to call torch
_HAS_MATRIX_UNIT = sys.platform == "darwin"  # which only Apple's own library can use


class _Unfit(Exception):
    """A rule does not cover these arguments."""


def _needs(condition: bool) -> None:
    if not condition:
        raise _Unfit


def lower(builder: GraphBuilder, func: Any, named: dict[str, Any], result: Any) -> bool:
    """Add ``func(**named)`` to ``builder``, or return ``False`` if no rule fits it."""
    name = func.overloadpacket.__name__.removesuffix("_")
    if func.namespace != "aten" or any(argument.is_out for argument in func._schema.arguments):
        return False
    if name in _UNINITIALISED:
        return True
    if name == "_to_copy" and (formula := _CONVERSIONS.get((named["self"].dtype, result.dtype))):
        builder.assign(_as_bits(result), formula, x=_as_bits(named["self"]))
        return True
    if not all(tensor.dtype in TYPES and tensor.numel() for tensor in tensors_in([result, named])):
        return False
    arguments = {key: value for key, value in named.items() if key not in _ABOUT_RESULT}
    if rule := _RULES.get(name):
        with suppress(_Unfit):
            rule(builder, result, *arguments.values())
            return True
    if not (formula := FORMULAS.get(name)):
        return False
    used = {*re.findall(r"\w+", formula)}
    defaults = {argument.name: argument.default_value for argument in func._schema.arguments}
    if any(arguments[key] != defaults[key] for key in arguments.keys() - used - {"self"}):
        return False
    builder.assign(result, formula, **{key: x for key, x in arguments.items() if key in used})
    return True


def _as_bits(x: Tensor) -> Tensor:
    return x.view(torch.int16) if x.dtype == torch.bfloat16 else x


def _clamp(g: GraphBuilder, out: Tensor, x: Tensor, low: Any, high: Any) -> None:
    raised = "x" if low is None else "maximum(x, low)"
    limits = {name: at for name, at in (("low", low), ("high", high)) if at is not None}
    g.assign(out, raised if high is None else f"minimum({raised}, high)", x=x, **limits)


def _pow(g: GraphBuilder, out: Tensor, x: Any, exponent: Any) -> None:
    if not isinstance(exponent, Tensor) and exponent in (1, 2, 3):
        g.assign(out, " * ".join("x" * int(exponent)), x=x)
    else:
        _needs(out.is_floating_point())
        g.assign(out, "pow(x, y)", x=x, y=exponent)


def _each_lerp(
    g: GraphBuilder, out: Any, targets: list[Tensor], sources: list[Tensor], weight: Any
) -> None:
    _needs(out is None and not isinstance(weight, list))  # in place, and with one weight
    for target, source in zip(targets, sources, strict=True):
        g.assign(target, FORMULAS["lerp"], self=target, end=source, weight=weight)


def _each_product(g: GraphBuilder, out: Any, targets: list[Tensor], factor: Any) -> None:
    _needs(out is None and not isinstance(factor, list))
    for target in targets:
        g.assign(target, "x * factor", x=target, factor=factor)


def _cat(g: GraphBuilder, out: Tensor, parts: list[Tensor], dim: int) -> None:
    for place, part in zip(out.split([p.shape[dim] for p in parts], dim), parts, strict=True):
        g.assign(place, "part", part=part)


def _stack(g: GraphBuilder, out: Tensor, parts: list[Tensor], dim: int) -> None:
    _cat(g, out, [part.unsqueeze(dim) for part in parts], dim)


def _put_back(take: Any, g: GraphBuilder, out: Tensor, grad: Tensor, _: Any, *where: int) -> None:
    """The gradient of ``take(x, *where)``."""
    g.assign(take(g.assign(out, "0"), *where), "grad", grad=grad)


# Reductions


def _reduce(
    kind: Reduction, g: GraphBuilder, out: Tensor, x: Tensor, dims: Any = None, _: bool = False
) -> None:
    g.reduce(out, kind, dims or (), "x", x=x)


def _mean(g: GraphBuilder, out: Tensor, x: Tensor, dims: Any = None, _: bool = False) -> None:
    g.reduce(out, "sum", dims or (), "x * share", x=x, share=out.numel() / x.numel())


def _norm(g: GraphBuilder, out: Tensor, x: Tensor, order: float, dims: Any = None, *_: Any) -> None:
    _needs(order == 2)
    g.assign(out, "sqrt(x)", x=g.reduce(out, "sum", dims or (), "x * x", x=x))


def _each_norm(g: GraphBuilder, outs: list[Tensor], tensors: list[Tensor], order: float) -> None:
    for out, x in zip(outs, tensors, strict=True):
        _norm(g, out, x, order)


def _reduced(g: GraphBuilder, kind: Reduction, x: Tensor, dims: Sequence[int]) -> Tensor:
    return g.reduce(g.scratch(reduced_shape(x.shape, dims), x.dtype), kind, dims, "x", x=x)


def _log_sum_exp(g: GraphBuilder, out: Tensor, x: Tensor, dims: Any, _: bool) -> None:
    _needs(x.is_floating_point())
    top, total = _reduced(g, "max", x, dims), g.scratch(reduced_shape(x.shape, dims), x.dtype)
    g.assign(top, "where(abs(top) == T(INFINITY), T(0), top)", top=top)
    g.reduce(total, "sum", dims, "exp(x - top)", x=x, top=top)
    g.assign(out.view_as(top), "log(total) + top", total=total, top=top)


def _log_softmax(g: GraphBuilder, out: Tensor, x: Tensor, dim: int, _: bool) -> None:
    top = _reduced(g, "max", x, [dim])
    total = g.reduce(g.scratch(top.shape, x.dtype), "sum", [dim], "exp(x - top)", x=x, top=top)
    g.assign(out, "x - top - rest", x=x, top=top, rest=g.assign(total, "log(x)", x=total))


def _log_softmax_backward(
    g: GraphBuilder, out: Tensor, grad: Tensor, logs: Tensor, dim: int, _: Any
) -> None:
    total = _reduced(g, "sum", grad, [dim])
    g.assign(out, "grad - exp(logs) * total", grad=grad, logs=logs, total=total)


def _layer_norm(
    g: GraphBuilder, outs: Any, x: Tensor, shape: Any, weight: Any, bias: Any, eps: float
) -> None:
    _needs(len(shape) == 1 and weight is not None and bias is not None)
    out, mean, scale = outs
    _mean(g, mean, x, [-1])
    g.reduce(scale, "sum", [-1], "(x - mean) * (x - mean)", x=x, mean=mean)
    g.assign(scale, "1 / sqrt(squares * share + eps)", squares=scale, share=1 / shape[0], eps=eps)
    parts = {"x": x, "mean": mean, "scale": scale, "weight": weight, "bias": bias}
    g.assign(out, "(x - mean) * scale * weight + bias", **parts)


def _layer_norm_backward(
    g: GraphBuilder, outs: Any, grad: Tensor, x: Tensor, shape: Any, *saved: Any
) -> None:
    (of_x, of_weight, of_bias), (mean, scale, weight, bias, _) = outs, saved
    _needs(len(shape) == 1 and x.dim() > 1 and weight is not None and bias is not None)
    normal, rows = "((x - mean) * scale)", range(x.dim() - 1)
    parts = {"grad": grad, "x": x, "mean": mean, "scale": scale}
    if of_x is not None:
        shift, slope = (g.scratch(mean.shape, x.dtype) for _ in range(2))
        g.reduce(shift, "sum", [-1], "grad * weight", grad=grad, weight=weight)
        g.reduce(slope, "sum", [-1], f"grad * weight * {normal}", weight=weight, **parts)
        formula = f"scale * (grad * weight - (shift + slope * {normal}) * share)"
        g.assign(
            of_x, formula, weight=weight, shift=shift, slope=slope, share=1 / shape[0], **parts
        )
    if of_weight is not None:
        g.reduce(of_weight, "sum", rows, f"grad * {normal}", **parts)
    if of_bias is not None:
        g.reduce(of_bias, "sum", rows, "grad", grad=grad)


# Choosing along a dimension. These compare an index with each place, so none can stray in memory.
# One that is out of range gives NaN, which stops the run.

_CHOSEN = "where(i == index, chosen, where((index < 0) | (index >= n), T(NAN), T(0)))"


def _places(x: Tensor, dim: int, index: Tensor) -> dict[str, Any]:
    """Return the operands ``i``, which counts along ``dim``, and ``n``, which is its length."""
    _needs(x.is_floating_point() and x.dim() > 0 and x.shape[dim] <= _MOST_CHOICES)
    _needs(list(index.shape) == reduced_shape(x.shape, [dim]))  # it picks one of each row
    counter = torch.arange(x.shape[dim]).view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    return {"i": counter, "n": x.shape[dim]}


def _argmax(g: GraphBuilder, out: Tensor, x: Tensor, dim: Any, _: bool) -> None:
    _needs(dim is not None)
    places = _places(x, dim, out.view(reduced_shape(x.shape, [dim])))
    top = _reduced(g, "max", x, [dim])
    g.reduce(out, "min", [dim], "where((x == top) | (x != x), i, n)", x=x, top=top, **places)


def _gather(g: GraphBuilder, out: Tensor, x: Tensor, dim: int, index: Tensor, _: bool) -> None:
    g.reduce(out, "sum", [dim], _CHOSEN, chosen=x, index=index, **_places(x, dim, index))


def _scatter_add(
    g: GraphBuilder, out: Tensor, x: Tensor, dim: int, index: Tensor, added: Tensor
) -> None:
    _needs(added.shape == index.shape)
    g.assign(out, f"x + {_CHOSEN}", x=x, chosen=added, index=index, **_places(x, dim, index))


# Matrix multiplications


def _product(
    g: GraphBuilder, out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None
) -> None:
    _needs(out.is_contiguous() and out.dtype == torch.float32)
    a, b, out = (x[None] if x.dim() == 2 else x for x in (a, b, out))
    if 1 in (*a.shape[1:], b.shape[2]):  # this is a plain loop, which fuses with its neighbours
        g.reduce(out, "sum", [2], "a * b", a=a[..., None], b=b[:, None])
        if bias is not None:
            g.assign(out, "x + bias", x=out, bias=bias)
    else:
        _needs(not _HAS_MATRIX_UNIT and (bias is None or bias.expand_as(out).stride(2) == 1))
        g.multiply(out, a, b, bias)


def _product_and_bias(
    g: GraphBuilder, out: Tensor, bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float
) -> None:
    _needs(beta == alpha == 1 and out is not bias)
    _product(g, out, a, b, bias)


_RULES: dict[str, Callable[..., None]] = {
    "clamp": _clamp,
    "pow": _pow,
    "_foreach_lerp": _each_lerp,
    "_foreach_mul": _each_product,
    "cat": _cat,
    "stack": _stack,
    "slice_backward": partial(_put_back, torch.ops.aten.slice),
    "select_backward": partial(_put_back, torch.select),
    "sum": partial(_reduce, "sum"),
    "amax": partial(_reduce, "max"),
    "amin": partial(_reduce, "min"),
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "_foreach_norm": _each_norm,
    "logsumexp": _log_sum_exp,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "argmax": _argmax,
    "gather": _gather,
    "scatter_add": _scatter_add,
    **dict.fromkeys(("mm", "bmm"), _product),
    **dict.fromkeys(("addmm", "baddbmm"), _product_and_bias),
}
