"""Runs a function once, and notes each of torch's operations in it, backward passes included."""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from typing import Any

import optree
import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from d3rl.core import trees
from d3rl.engine.backends.calls import Draw, draw_like
from d3rl.engine.backends.native.builder import GraphBuilder, shares_memory, tensors_in
from d3rl.engine.backends.native.graph import Buffer, Call, Graph, Origin
from d3rl.engine.backends.native.lowering import lower
from d3rl.engine.backends.untraceable import NotTraceable

_aten = torch.ops.aten


def trace(function: Callable[..., list[Tensor]], arguments: Sequence[Tensor]) -> Graph:
    """Return the graph of ``function(*arguments)``."""
    builder = GraphBuilder()
    buffers = [builder.declare(tensor, Origin.ARGUMENT) for tensor in arguments]
    with (recorder := _Recorder(builder)):
        results = function(*arguments)
    outputs = [builder.view(tensor) for tensor in results]
    return Graph(
        [*buffers, *recorder.noise], [*recorder.noise.values()], builder.operations, outputs
    )


class _Recorder(TorchDispatchMode):
    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._builder, self._draws_within = builder, False
        self.noise: dict[Buffer, Draw] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its own compiler, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is _aten._efficientzerotensor.default:  # these zeros would have no memory
            func = _aten.zeros.default
        result = func(*args, **kwargs)
        if func is _aten.lift_fresh.default:
            return self._copy_of_constant(result)
        if func.is_view or Tag.inplace_view in func.tags or func.namespace == "profiler":
            return result
        given, returned = tensors_in((args, kwargs)), tensors_in(result)
        _check(func, given)
        named = _by_name(func, args, kwargs)
        changed = _changed(func, named)
        new = [tensor for tensor in returned if not shares_memory(tensor, given)]
        if returned and not new and not changed:  # a view that does not say so
            return result
        if func.overloadpacket is _aten.arange and new:
            return self._copy_of_constant(result)
        builder = self._builder
        # Noise becomes an argument, if drawing it beforehand keeps the order of the draws.
        if not self._draws_within and (draw := draw_like(func, result)):
            self.noise[builder.declare(result, Origin.ARGUMENT)] = draw
            return result
        self._draws_within |= Tag.nondeterministic_seeded in func.tags

        buffers = {tensor: builder.declare(tensor, Origin.SCRATCH) for tensor in new}
        if not lower(builder, func, named, result):
            for buffer in buffers.values():
                buffer.origin = Origin.RESULT
            both: Any = args, kwargs
            leaves, structure = optree.tree_flatten(both)
            arguments = [builder.view(x) if isinstance(x, Tensor) else x for x in leaves]
            writes = [builder.view(tensor) for tensor in (*new, *changed)]
            has_effects = (
                Tag.nondeterministic_seeded in func.tags or not writes or _is_foreign(func)
            )
            results = [buffers.get(tensor) for tensor in returned]
            builder.operations.append(
                Call(func, arguments, structure, results, writes, has_effects)
            )
        return result

    def _copy_of_constant(self, constant: Tensor) -> Tensor:
        """Each update starts from the same values, even if it changes them in place."""
        return self.__torch_dispatch__(_aten.clone.default, (), (constant,))  # type: ignore[no-any-return]


def _check(func: Any, given: list[Tensor]) -> None:
    if Tag.data_dependent_output in func.tags:
        raise NotTraceable("it reads a tensor's values, as item() or an if statement does")
    takes_numbers = func is _aten.index.Tensor and all(x.itemsize > 1 for x in given[1:])
    if Tag.dynamic_output_shape in func.tags and not takes_numbers:
        raise NotTraceable(f"the shape of {func.overloadpacket.__name__} depends on the values")


def _by_name(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return all arguments of the operation by their names, with the defaults."""
    defaults = {argument.name: argument.default_value for argument in func._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _changed(func: Any, named: dict[str, Any]) -> list[Tensor]:
    """Return the arguments that the operation may write to."""
    return tensors_in(
        [
            named[argument.name]
            for argument in func._schema.arguments
            # Batch norm does not declare that it changes its statistics.
            if argument.is_write or argument.name.startswith("running_") or _is_foreign(func)
        ]
    )


def _is_foreign(func: Any) -> bool:
    """Whether the operation is from outside torch's core, such as an exchange between ranks."""
    return bool(func.namespace != "aten")


def same(first: Graph, second: Graph) -> bool:
    """Whether two recordings do the same, with the same constants."""
    return _described(first) == _described(second)


def _described(graph: Graph) -> list[Any]:
    numbers: dict[Buffer, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Buffer):
            content = None if value.tensor is None else hash(value.tensor.numpy().tobytes())
            return numbers.setdefault(value, len(numbers)), content
        return trees.apply(plain, vars(value)) if is_dataclass(value) else repr(value)

    return [plain(graph)]
