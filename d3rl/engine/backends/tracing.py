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

from d3rl.core.randomness import preserved_torch_generators
from d3rl.engine.backends import replay, rewrites
from d3rl.engine.backends.undo import undone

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
    "size_asserts": False,  # the runner's key has checked the shapes
    "alignment_asserts": False,
    # It would run the kernels on random floats, and discrete actions among them are indices.
    "triton.autotune_at_compile_time": False,
}
# Inductor's own matrix multiplication kernels stay off, since oneDNN and MKL are faster.
_CPU_OPTIONS = {
    "cpp_wrapper": True,  # no Python between the kernels
    "pattern_matcher": False,  # it would undo the rewrites
}


class NotTraceable(Exception):
    """A graph would not do what the function does."""


class _NoHostReads(TorchFunctionMode):
    """Refuses calls that read a tensor's values, which the tracer would keep as constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__):
            raise NotTraceable(f"it reads a tensor's values with {func.__name__}()")
        return func(*args, **(kwargs or {}))


def compile_function(
    function: Function,
    state: Sequence[Tensor],
    inputs: Sequence[Tensor],
    check_twice: bool,
    may_replay: bool,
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
    suppliers = _make_inputs(graph)
    options = _INDUCTOR_OPTIONS | (_CPU_OPTIONS if state[0].is_cpu else {})
    with torch.no_grad(), preserved_torch_generators(state[0].device):
        examples: list[Any] = [x.detach() for x in (*state, *inputs, *(s() for s in suppliers))]
        # Unlike ``torch._inductor.compile``, this uses the caches on disk.
        compiled: replay.Function = torch._inductor.standalone_compile(
            graph,
            examples,
            dynamic_shapes="from_example_inputs",
            options={"config_patches": options},
        )
    if may_replay and replay.can_record(examples):
        compiled = replay.Replayed(compiled, len(state))

    def run(*tensors: Tensor) -> list[Tensor]:
        with torch.no_grad():
            return list(compiled(*tensors, *[supply() for supply in suppliers]))

    return run


def _trace(
    function: Function, state: Sequence[Tensor], inputs: Sequence[Tensor]
) -> torch.fx.GraphModule:
    from torch._guards import TracingContext, tracing
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    # The tracer knows tensors by identity, so the modules' own parameters become graph inputs.
    def with_state(*tensors: Tensor) -> list[Tensor]:
        with _NoHostReads():
            return function(*tensors[len(state) :])

    # Without a context, the tracer makes a FakeTensorMode for each operation, a second in all.
    with undone(state), tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))):
        tracer = make_fx(with_state, rewrites.FOR_CPU if state[0].is_cpu else {})
        graph: torch.fx.GraphModule = tracer(*state, *inputs)
    return graph


def _same(a: torch.fx.GraphModule, b: torch.fx.GraphModule) -> bool:
    constants = [node.target for node in a.graph.find_nodes(op="get_attr")]
    return a.code == b.code and all(torch.equal(getattr(a, c), getattr(b, c)) for c in constants)


def _make_inputs(module: torch.fx.GraphModule) -> list[Callable[[], Tensor]]:
    """Turn noise and constants into inputs, and return what supplies each.

    The noise is drawn in the eager order, so both modes get the same values. Inductor's cache
    looks only at the shapes of constants, so it would hand one model the graph of another.
    """
    graph, suppliers = module.graph, list[Callable[[], Tensor]]()
    last_input = graph.find_nodes(op="placeholder")[-1]
    for node in list(graph.nodes):
        if node.target in _DRAWS:
            like = node.meta["val"]
            draw = partial(_DRAWS[node.target], like.shape, dtype=like.dtype, device=like.device)
            suppliers.append(draw)
        elif node.op == "get_attr" and torch.is_tensor(constant := getattr(module, node.target)):
            suppliers.append(constant.detach)
        else:
            continue
        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"supplied_{len(suppliers)}")
        node.replace_all_uses_with(last_input)
        graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()  # the tracer's example values would clash with Inductor's
    graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return suppliers
