"""Running an update without keeping its effects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from d3rl.core.randomness import preserved_torch_generators


@contextmanager
def undone(state: Sequence[Tensor]) -> Iterator[None]:
    """Restore ``state`` and torch's random number generators when the block ends."""
    before = [tensor.detach().clone() for tensor in state]
    try:
        with preserved_torch_generators(state[0].device):
            yield
    finally:
        with torch.no_grad():
            for tensor, value in zip(state, before, strict=True):
                tensor.copy_(value)
