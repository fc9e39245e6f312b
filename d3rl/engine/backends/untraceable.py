"""What a recording of an update cannot capture."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from d3rl.core import trees

_READERS = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.__float__)
_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)


class NotTraceable(Exception):
    """A graph would not do what the function does."""


class NoHostReads(TorchFunctionMode):
    """Refuses calls that read a tensor's values, which a recording would keep as constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        lists = [x for x in args if isinstance(x, list | tuple)] if func in _CONSTRUCTORS else []
        if func in _READERS or any(isinstance(leaf, Tensor) for leaf in trees.leaves(lists)):
            raise NotTraceable(f"it reads a tensor's values with {func.__name__}()")
        return func(*args, **(kwargs or {}))
