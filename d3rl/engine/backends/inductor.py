"""The compiler for GPUs: ``make_fx`` records an update, and Inductor compiles the record."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tag, Tensor
from torch.fx import GraphModule

from d3rl.core.devices import exact_convolutions
from d3rl.core.notices import first_line, warn
from d3rl.core.randomness import preserved_torch_generators
from d3rl.engine.backends import replay
from d3rl.engine.backends.calls import Calls, Draw, draw_like

_MOST_CALLS = 1000
_OPTIONS = {
    "fallback_random": True,  # dropout draws from the seeded generator
    "loop_ordering_after_fusion": False,  # this pass can crash in torch 2.11 on CUDA
    "size_asserts": False,  # the graph's key has checked the shapes
    "alignment_asserts": False,
    # It would run the kernels on random floats, and discrete actions among them are indices.
    "triton.autotune_at_compile_time": False,
}


class Program:
    """Runs ``graph`` on ``(*state, *inputs, *constants)``.

    Inductor compiles it at the first call, which a member of a population may never make.
    """

    calls = Calls

    def __init__(self, graph: GraphModule, may_replay: bool) -> None:
        self.draws, self.constants = _make_inputs(graph)
        tags = (getattr(node.target, "tags", ()) for node in graph.graph.nodes)
        self.most_calls = 0 if any(Tag.nondeterministic_seeded in t for t in tags) else _MOST_CALLS
        self.graph, self._may_replay = graph, may_replay
        self.state: Sequence[Tensor] = ()
        self.latest: list[Tensor] = []
        self._function: replay.Function | None = None

    def bind(self, state: Sequence[Tensor]) -> None:
        self.state = state

    @torch.no_grad()
    def __call__(self, *inputs: Tensor) -> None:
        arguments = (*self.state, *inputs, *self.constants)
        with exact_convolutions(arguments[0].device.type):
            if self._function is None:
                self._function = _compiled(self.graph, arguments)
                if self._may_replay and replay.can_record(arguments):
                    self._function = replay.Replayed(self._function, len(self.state))
            self.latest = list(self._function(*arguments))

    def outputs(self) -> list[Tensor]:
        return self.latest


build = Program


def trace(function: Callable[..., list[Tensor]], arguments: Sequence[Tensor]) -> GraphModule:
    """Return the FX graph of ``function(*arguments)``, with its backward passes."""
    from torch._guards import TracingContext, tracing
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    # Without a context, the tracer makes a FakeTensorMode for each operation, a second in all.
    with tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))):
        graph: GraphModule = make_fx(function)(*arguments)
    return graph


def same(a: GraphModule, b: GraphModule) -> bool:
    """Whether two graphs do the same, with the same constants."""
    constants = [node.target for node in a.graph.find_nodes(op="get_attr")]
    return a.code == b.code and all(torch.equal(getattr(a, c), getattr(b, c)) for c in constants)


def _compiled(graph: GraphModule, arguments: Sequence[Tensor]) -> replay.Function:
    import torch._inductor

    try:
        with preserved_torch_generators(arguments[0].device):
            # Unlike ``torch._inductor.compile``, this uses the caches on disk.
            compiled: replay.Function = torch._inductor.standalone_compile(
                copy.deepcopy(graph),
                [tensor.detach() for tensor in arguments],
                dynamic_shapes="from_example_inputs",
                options={"config_patches": _OPTIONS},
            )
    except Exception as error:
        warn(f"Inductor cannot compile the update, so it runs as recorded: {first_line(error)}")
        return graph
    return compiled


def _make_inputs(module: GraphModule) -> tuple[list[Draw], list[Tensor]]:
    """Turn the noise and then the constants into further inputs, and return them.

    The noise is drawn in the eager order, so both modes get the same values. Inductor's cache
    looks only at the shapes of constants, so it would hand one model the graph of another.
    """
    graph = module.graph
    found = {node: draw_like(node.target, node.meta.get("val")) for node in graph.nodes}
    draws = {node: draw for node, draw in found.items() if draw}
    attributes = {node: getattr(module, node.target) for node in graph.find_nodes(op="get_attr")}
    constants = {node: x.detach() for node, x in attributes.items() if torch.is_tensor(x)}
    last_input: Any = graph.find_nodes(op="placeholder")[-1]
    for node in [*draws, *constants]:
        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"supplied_{node.name}")
        node.replace_all_uses_with(last_input)
        graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()  # the tracer's example values would clash with Inductor's
    graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return list(draws.values()), list(constants.values())
