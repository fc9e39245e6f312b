"""The limit of a step: its matrix products and convolutions, with nothing in between."""

import time
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
# A bias is no part of the product.
_MATRICES = {aten.mm: 0, aten.bmm: 0, aten.addmm: 1, aten.baddbmm: 1}


class Products(TorchDispatchMode):
    """Records the products that run within its block. ``seconds`` times them again.

    Operands keep their shapes and layouts, but those that are alike share their memory, and no
    matrix product allocates. So the caches are warmer than in any real step.
    """

    def __init__(self):
        super().__init__()
        self._calls, self._tensors = [], {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result, op = func(*args, **(kwargs or {})), func.overloadpacket
        if op in _MATRICES:
            a, b = map(self._like, args[_MATRICES[op] :], "ab")
            product = torch.mm if a.dim() == 2 else torch.bmm
            self._calls.append(partial(product, a, b, out=self._like(result, "out")))
        elif op.__name__ == "_linear_pointwise":  # oneDNN's product
            self._calls.append(partial(func, *map(self._like, args[:2], "ab"), None, *args[3:]))
        elif "convolution" in op.__name__ or "scaled_dot_product" in op.__name__:
            kept = [x.detach() if torch.is_tensor(x) else x for x in args]
            self._calls.append(partial(func, *kept, **(kwargs or {})))
        return result

    def seconds(self):
        started = time.perf_counter()
        for call in self._calls:
            call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - started

    def _like(self, x, role):
        key = (role, x.shape, x.stride(), x.dtype)
        if key not in self._tensors:
            self._tensors[key] = torch.randn_like(x)
        return self._tensors[key]
