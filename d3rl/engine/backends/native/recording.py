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
    recorder.check_generator()
    outputs, noise = [builder.view(tensor) for tensor in results], recorder.noise
    return Graph([*buffers, *noise], [*noise.values()], builder.operations, outputs)


class _Recorder(TorchDispatchMode):
    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._builder, self._draws_within = builder, False
        self._generator = torch.get_rng_state()
        self.noise: dict[Buffer, Draw] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its own compiler, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if Tag.inplace_view in func.tags or func.namespace == "profiler":
            return func(*args, **kwargs)
        if func is _aten._efficientzerotensor.default:  # these zeros would have no memory
            func = _aten.zeros.default
        if func is _aten.lift_fresh.default or func.overloadpacket is _aten.arange:
            # Each update gets a copy of such a constant, which it may change in place.
            func, args, kwargs = _aten.clone.default, (func(*args, **kwargs),), {}
        if Tag.nondeterministic_seeded not in func.tags:
            return self._record(func, args, kwargs)
        self.check_generator()
        result = self._record(func, args, kwargs)
        self._generator = torch.get_rng_state()
        return result

    def check_generator(self) -> None:
        """Refuse if anything but the recorded draws has changed the random number generator."""
        if not torch.equal(self._generator, torch.get_rng_state()):
            raise NotTraceable("it seeds or restores the random number generator")

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        builder, named = self._builder, _by_name(func, args, kwargs)
        given, written = tensors_in((args, kwargs)), _written(func, named)
        _check(func, given)
        if any(builder.view(tensor).buffer.origin == Origin.CONSTANT for tensor in written):
            raise NotTraceable("it changes a tensor that is neither a parameter nor a buffer")
        result = func(*args, **kwargs)

        returned = tensors_in(result)
        new = [tensor for tensor in returned if not shares_memory(tensor, given)]
        if returned and not (new or written or _is_foreign(func)):  # a view
            return result
        # Noise becomes an argument, if drawing it beforehand keeps the order of the draws.
        if not self._draws_within and (draw := draw_like(func, result)):
            self.noise[builder.declare(result, Origin.ARGUMENT)] = draw
            return result
        self._draws_within |= Tag.nondeterministic_seeded in func.tags

        buffers = {tensor: builder.declare(tensor, Origin.SCRATCH) for tensor in new}
        if not lower(builder, func, named, result):
            for buffer in buffers.values():
                buffer.origin = Origin.RESULT
            changed = [*new, *written, *_written_in_secret(func, named)]
            self._leave_to_torch(func, (args, kwargs), [*map(buffers.get, returned)], changed)
        return result

    def _leave_to_torch(
        self, func: Any, given: Any, results: list[Buffer | None], changed: list[Tensor]
    ) -> None:
        builder, (leaves, structure) = self._builder, optree.tree_flatten(given)
        call = Call(
            func,
            [builder.view(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves],
            structure,
            results,
            [builder.view(tensor) for tensor in changed],
            Tag.nondeterministic_seeded in func.tags or not changed or _is_foreign(func),
            torch.is_grad_enabled(),
        )
        builder.operations.append(call)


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


def _written(func: Any, named: dict[str, Any]) -> list[Tensor]:
    """Return the arguments that the operation declares that it changes."""
    return tensors_in([named[each.name] for each in func._schema.arguments if each.is_write])


def _written_in_secret(func: Any, named: dict[str, Any]) -> list[Tensor]:
    """Return the arguments that it may change besides, as batch norm does its statistics."""
    is_foreign = _is_foreign(func)
    return tensors_in([x for name, x in named.items() if is_foreign or name.startswith("running_")])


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
