"""``precision="bf16"``: large matrix multiplications use bfloat16, and all else stays float32."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from d3rl.core.notices import warn
from d3rl.engine.backends import onednn

# Narrower layers read raw observations, or give values and actions. They are cheap, and rounding
# to bfloat16's three digits would cost most there: autocast would drown small TD errors.
_NARROWEST = 64
_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")  # the last is ARM's


def products_in(config: Any, device: str, rows: int = 0) -> AbstractContextManager[Any]:
    """Return the context within which large layers multiply their matrices the fastest way.

    An eager update gives the ``rows`` of its batch. A compiled one has its own float32 kernel.
    """
    if getattr(config, "precision", None) == "bf16":
        return _Bfloat16(has_bfloat16(device))
    return onednn.Products() if onednn.is_faster(device, rows) else nullcontext()


@cache  # so that the notice comes once
def has_bfloat16(device: str) -> bool:
    if device.startswith("cpu"):
        # oneDNN's own answer will not do: it emulates them on any AVX-512, four times slower.
        has_instructions = any(map(torch.cpu.get_capabilities().get, _INSTRUCTIONS))
        kind, has_it = "CPU", has_instructions and torch.backends.mkldnn.is_available()
    else:  # NVIDIA's have them from Ampere on
        is_old = device.startswith("cuda") and torch.cuda.get_device_capability(device) < (8, 0)
        kind, has_it = "GPU", not is_old
    if not has_it:
        warn(
            f'This {kind} cannot multiply bfloat16, so precision="bf16" rounds as elsewhere, but '
            "is no faster. Leave it out here."
        )
    return has_it


class _Bfloat16(TorchFunctionMode):
    def __init__(self, native: bool) -> None:
        super().__init__()
        self._native = native

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs or len(args) < 3:
            return func(*args, **(kwargs or {}))
        if func is torch.nn.functional.linear and min(args[1].shape) >= _NARROWEST:
            return _plus(self._product(func, *args[:2]), args[2])
        if func is torch.baddbmm and min(args[2].shape[1:]) >= _NARROWEST:
            return _plus(self._product(torch.bmm, *args[1:]), args[0])
        if func is torch.conv2d:
            maps = self._product(func, *args[:2], None, *args[3:])
            return _plus(maps, None if args[2] is None else args[2][:, None, None])
        return func(*args)

    def _product(self, func: Any, a: Tensor, b: Tensor, *settings: Any) -> Tensor:
        if self._native:
            product: Tensor = func(a.bfloat16(), b.bfloat16(), *settings)
            return product.float()
        # Without the instructions, torch's own bfloat16 kernel is many times slower than this.
        return _rounded(func(_rounded(a), _rounded(b), *settings))


class _Rounded(torch.autograd.Function):
    """Rounds values and gradients to bfloat16. Inductor would drop ``x.bfloat16().float()``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        bits = x.view(torch.int32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).view(torch.float32)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _rounded(gradients[0])


_rounded: Callable[[Tensor], Tensor] = _Rounded.apply


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias
