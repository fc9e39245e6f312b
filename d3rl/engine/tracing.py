"""Turning a function that changes tensors in place into one compiled graph.

The function runs once under ``make_fx``, which records every operation, backward passes
included; Inductor compiles the record. Python control flow is frozen at that moment.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from d3rl._random import preserved_torch_generators

Function = Callable[..., list[Tensor]]

_aten = torch.ops.aten
_DRAWS: dict[Any, Callable[..., Tensor]] = {
    _aten.randn.default: torch.randn,
    _aten.randn_like.default: torch.randn,
    _aten.rand.default: torch.rand,
    _aten.rand_like.default: torch.rand,
}
_INDUCTOR_OPTIONS = {
    "fallback_random": True,  # dropout draws from the seeded generator
    "loop_ordering_after_fusion": False,  # this pass can crash in torch 2.11 on CUDA
}


class NotTraceable(Exception):
    """A graph would not do what the function does."""


class _NoHostReads(TorchFunctionMode):
    """The tracer stops at ``item()``, but would keep what these calls return as constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__):
            raise NotTraceable(f"it reads a tensor's values with {func.__name__}()")
        return func(*args, **(kwargs or {}))


def compile_function(
    function: Function, state: Sequence[Tensor], inputs: Sequence[Tensor], check_twice: bool
) -> Function:
    """Compile ``function(*inputs)``, which reads and changes the tensors of ``state``.

    The result takes ``(*state, *inputs)``. Compiling changes no state and draws no numbers.
    """
    import torch._inductor

    numpy_state = np.random.get_state(legacy=False)
    try:
        graph = _trace(function, state, inputs)
        if check_twice and not _same(graph, _trace(function, state, inputs)):
            raise NotTraceable("it does something else on each call, through Python or NumPy")
    finally:
        np.random.set_state(numpy_state)
    draws = _move_draws_out(graph)
    with torch.no_grad(), preserved_torch_generators(state[0].device):
        examples: list[Any] = [x.detach() for x in (*state, *inputs, *(draw() for draw in draws))]
        compiled = torch._inductor.compile(graph, examples, options=dict(_INDUCTOR_OPTIONS))

    def run(*tensors: Tensor) -> list[Tensor]:
        with torch.no_grad():
            return list(compiled(*tensors, *[draw() for draw in draws]))

    return run


def _trace(
    function: Function, state: Sequence[Tensor], inputs: Sequence[Tensor]
) -> torch.fx.GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    # The tracer knows tensors by identity, so the modules' own parameters become graph inputs.
    def with_state(*tensors: Tensor) -> list[Tensor]:
        with _NoHostReads():
            return function(*tensors[len(state) :])

    before = [tensor.detach().clone() for tensor in state]
    try:
        with preserved_torch_generators(state[0].device):
            graph: torch.fx.GraphModule = make_fx(with_state)(*state, *inputs)
    finally:
        with torch.no_grad():
            for tensor, value in zip(state, before, strict=True):
                tensor.copy_(value)
    return graph


def _same(a: torch.fx.GraphModule, b: torch.fx.GraphModule) -> bool:
    constants = [node.target for node in a.graph.find_nodes(op="get_attr")]
    return a.code == b.code and all(torch.equal(getattr(a, c), getattr(b, c)) for c in constants)


def _move_draws_out(module: torch.fx.GraphModule) -> list[Callable[[], Tensor]]:
    """Make noise an input. Drawn in the eager order, it is the eager noise."""
    graph, draws = module.graph, list[Callable[[], Tensor]]()
    last_input = graph.find_nodes(op="placeholder")[-1]
    for node in list(graph.nodes):
        if node.target in _DRAWS:
            like = node.meta["val"]
            draws.append(
                partial(_DRAWS[node.target], like.shape, dtype=like.dtype, device=like.device)
            )
            with graph.inserting_after(last_input):
                last_input = graph.placeholder(f"noise_{len(draws)}")
            node.replace_all_uses_with(last_input)
            graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()  # the tracer's example values would clash with Inductor's
    graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return draws
