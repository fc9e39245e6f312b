"""The compiler for GPUs: ``make_fx`` records an update, and Inductor compiles the record."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from d3rl.core.randomness import preserved_torch_generators
from d3rl.engine.backends import replay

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


class Compiled:
    """``graph`` compiled for tensors like ``state`` and ``inputs``."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        state: Sequence[Tensor],
        inputs: Sequence[Tensor],
        may_replay: bool,
    ) -> None:
        import torch._inductor

        self._suppliers = _make_inputs(graph)
        with torch.no_grad(), preserved_torch_generators(state[0].device):
            examples: list[Any] = [x.detach() for x in (*state, *inputs, *self._supplied())]
            # Unlike ``torch._inductor.compile``, this uses the caches on disk.
            self._function: replay.Function = torch._inductor.standalone_compile(
                graph,
                examples,
                dynamic_shapes="from_example_inputs",
                options={"config_patches": _INDUCTOR_OPTIONS},
            )
        if may_replay and replay.can_record(examples):
            self._function = replay.Replayed(self._function, len(state))

    def bind(self, state: Sequence[Tensor]) -> Callable[..., list[Tensor]]:
        return lambda *inputs: list(self._function(*state, *inputs, *self._supplied()))

    def _supplied(self) -> list[Tensor]:
        return [supply() for supply in self._suppliers]


def trace(function: Callable[..., list[Tensor]], arguments: Sequence[Tensor]) -> Any:
    """Return the FX graph of ``function(*arguments)``, with its backward passes."""
    from torch._guards import TracingContext, tracing
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    # Without a context, the tracer makes a FakeTensorMode for each operation, a second in all.
    with tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))):
        return make_fx(function)(*arguments)


def same(a: torch.fx.GraphModule, b: torch.fx.GraphModule) -> bool:
    """Whether two graphs do the same, with the same constants."""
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
