"""What each backend's compiler returns, and a series of calls of such functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

Draw = Callable[[], Tensor]

_aten = torch.ops.aten
_DRAWS: dict[Any, Callable[..., Tensor]] = {
    _aten.randn.default: torch.randn,
    _aten.randn_like.default: torch.randn,
    _aten.rand.default: torch.rand,
    _aten.rand_like.default: torch.rand,
}


class Compiled(Protocol):
    """A compiled function that changes some state in place.

    Attributes:
        draws: Each gives one of its last inputs, which are the noise that it used to draw itself.
        most_calls: How many calls of it may wait in one series. It is 0 if it has to be called
            at once, as when it still draws numbers itself.
    """

    draws: list[Draw]
    most_calls: int

    def bind(self, state: Sequence[Tensor]) -> None:
        """Have the later calls change ``state``."""

    def __call__(self, *inputs: Tensor) -> None:
        """Run it once."""

    def outputs(self) -> list[Tensor]:
        """Return the results of the latest call. The next call may overwrite them."""

    @property
    def calls(self) -> type["Calls"]:
        """The class that runs a series of such functions."""


@dataclass(eq=False)
class Calls:
    """K calls in turn. Call k is ``functions[k](*(x[k] for x in batches), *others[k])``.

    Attributes:
        results: After ``run``, the first output of each call.
    """

    functions: Sequence[Any]
    batches: Sequence[Tensor]
    others: Sequence[list[Tensor]]
    results: list[Tensor] = field(default_factory=list)

    def run(self, threads: int) -> None:
        for function, others, *batch in zip(
            self.functions, self.others, *self.batches, strict=True
        ):
            function(*batch, *others)
            self.results.append(function.outputs()[0].clone())


def draw_like(operation: Any, result: Tensor) -> Draw | None:
    """Return a function that draws what ``operation`` has drawn, if it is plain noise."""
    if operation not in _DRAWS or not result.is_contiguous():
        return None
    return partial(_DRAWS[operation], result.shape, dtype=result.dtype, device=result.device)
