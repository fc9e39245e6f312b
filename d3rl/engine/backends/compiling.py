"""Turning a function that changes tensors in place into compiled code, on any device.

The function runs once while its operations are recorded. Python control flow is frozen then.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from d3rl.engine.backends import inductor, native
from d3rl.engine.backends.calls import Compiled as Compiled
from d3rl.engine.backends.undo import undone
from d3rl.engine.backends.untraceable import NoHostReads, NotTraceable


def backend_for(device: str) -> Any:
    """Return the module that compiles for ``device``. It has ``trace``, ``same`` and ``build``."""
    return native if device.startswith("cpu") else inductor


def is_possible(device: str) -> bool:
    """Whether updates on ``device`` can be compiled. If not, this warns once."""
    return backend_for(device) is not native or native.compiler() is not None


def compile_function(
    function: Callable[..., list[Tensor]],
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

    # A recording knows tensors by identity, so the modules' own parameters become its arguments.
    def with_state(*tensors: Tensor) -> list[Tensor]:
        with NoHostReads():
            return function(*tensors[len(state) :])

    backend, graphs = backend_for(str(state[0].device)), []
    numpy_state = np.random.get_state(legacy=False)
    try:
        for _ in range(1 + check_twice):
            with undone(state):  # The inputs are copies, since two of them may be one tensor.
                graphs.append(backend.trace(with_state, [*state, *map(Tensor.clone, inputs)]))
    finally:
        np.random.set_state(numpy_state)
    if check_twice and not backend.same(*graphs):
        raise NotTraceable("it does something else on each call, through Python or NumPy")
    compiled: Compiled = backend.build(graphs[0], may_replay)
    return compiled
