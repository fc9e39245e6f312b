"""Turning a function that changes tensors in place into compiled code, on any device.

The function runs once while its operations are recorded. Python control flow is frozen then.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from d3rl.engine.backends import inductor
from d3rl.engine.backends.native import library
from d3rl.engine.backends.native.program import Program
from d3rl.engine.backends.native.recording import record, same
from d3rl.engine.backends.undo import undone
from d3rl.engine.backends.untraceable import NoHostReads, NotTraceable

Function = Callable[..., list[Tensor]]


class Compiled(Protocol):
    """A compiled function. Each of its calls may overwrite the outputs of the last."""

    def bind(self, state: Sequence[Tensor]) -> Function:
        """Return the function of the inputs that changes ``state``, until the next ``bind``."""


def is_possible(device: str) -> bool:
    """Whether updates on ``device`` can be compiled. If not, this warns once."""
    return not device.startswith("cpu") or library.compiler() is not None


def compile_function(
    function: Function,
    state: Sequence[Tensor],
    inputs: Sequence[Tensor],
    check_twice: bool,
    may_replay: bool,
) -> Compiled:
    """Compile ``function(*inputs)``, which reads and changes the tensors of ``state``.

    Compiling changes no state and draws no numbers.

    Args:
        check_twice: Whether to refuse a function that does something else on its second call.
        may_replay: Whether a GPU may run it as a CUDA graph.
    """
    trace, agree = (record, same) if state[0].is_cpu else (inductor.trace, inductor.same)

    # A recording knows tensors by identity, so the modules' own parameters become its arguments.
    def with_state(*tensors: Tensor) -> list[Tensor]:
        with NoHostReads():
            return function(*tensors[len(state) :])

    numpy_state, graphs = np.random.get_state(legacy=False), []
    try:
        for _ in range(1 + check_twice):
            with undone(state):  # Of two inputs that are one tensor, the copies are two.
                graphs.append(trace(with_state, [*state, *(x.clone() for x in inputs)]))
    finally:
        np.random.set_state(numpy_state)
    if check_twice and not agree(*graphs):
        raise NotTraceable("it does something else on each call, through Python or NumPy")
    if state[0].is_cpu:
        return Program(graphs[0])
    return inductor.Compiled(graphs[0], state, inputs, may_replay)
