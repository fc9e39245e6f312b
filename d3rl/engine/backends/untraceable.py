"""What a recording of an update cannot capture."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


class NotTraceable(Exception):
    """A graph would not do what the function does."""


class NoHostReads(TorchFunctionMode):
    """Refuses calls that read a tensor's values, which a recording would keep as constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__):
            raise NotTraceable(f"it reads a tensor's values with {func.__name__}()")
        return func(*args, **(kwargs or {}))
