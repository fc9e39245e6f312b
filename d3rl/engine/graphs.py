"""A learner's compiled graphs: one for each set of phases, made again if a setting changes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor, nn

from d3rl.core import trees
from d3rl.core.devices import upload
from d3rl.core.overrides import is_built_in
from d3rl.engine.backends import compiling, update_rules
from d3rl.engine.backends.precision import products_in
from d3rl.engine.backends.untraceable import NotTraceable
from d3rl.engine.batches import TorchBatch
from d3rl.engine.plan import Plan, minimizers, optimizers_of, run_phases
from d3rl.engine.readings import stacked
from d3rl.optimizers import OptimizerWrapper
from d3rl.optimizers.direct import is_unaltered

_MAX_GRAPHS = 16
_ARRAYS, _PLAIN = (Tensor, np.ndarray), (int, float, str, tuple, np.generic)


@dataclass(eq=False)
class Graph:
    """``function`` gives the metrics as one tensor, and then the gradients of ``trained``."""

    function: compiling.Compiled
    metric_names: list[str]
    trained: list[nn.Parameter]
    optimizers: list[OptimizerWrapper]

    def next_inputs(self, device: str) -> list[Tensor]:
        """Return an update's inputs beside the batch, and advance the schedules."""
        inputs = [_rates(self.optimizers, device), *(draw() for draw in self.function.draws)]
        for optimizer in self.optimizers:
            optimizer.tick()
        return inputs

    def show_gradients(self) -> None:
        """Give the parameters the gradients of the latest call, where loggers look for them."""
        for parameter, gradient in zip(self.trained, self.function.outputs()[1:], strict=True):
            parameter.grad = gradient


class Graphs:
    """Graphs that update ``layers``, by losses that read settings from ``config`` and ``owner``."""

    def __init__(self, layers: Sequence[nn.Module], config: Any, owner: Any) -> None:
        self._layers, self._config, self._owner = layers, config, owner
        self._parameters = list(nn.ModuleList(layers).parameters())
        # A callback may change the numbers in these objects between steps. Dropout has ``p``.
        self._adjustable = [config] * (config is not None) + [
            layer for layer in layers if not is_built_in(layer) or hasattr(layer, "p")
        ]
        self._latest: tuple[int, Hashable] = (-2, None)  # when a graph was made, and its numbers
        self._known: dict[Hashable, Graph] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def find(
        self, phases: Plan, batch: TorchBatch, make: Callable[[], Graph | None]
    ) -> Graph | None:
        """Return the graph for ``phases`` and the current settings, or else call ``make``."""
        optimizers = optimizers_of(phases)
        state = self._state(optimizers)  # gathered anew, since loading replaces these tensors
        key = (  # all that a graph freezes
            phases,
            batch._layout(),
            tuple((tensor.shape, tensor.stride(), tensor.dtype) for tensor in state),
            tuple(parameter.requires_grad for parameter in self._parameters),
            tuple(_settings(group) for group in _groups(optimizers)),
            self._numbers(),
        )
        if graph := self._known.get(key) or make():
            self._known[key] = graph
            graph.function.bind(state)
        return graph

    def compile(
        self, phases: Plan, batch: TorchBatch, step: int, check_twice: bool, may_replay: bool
    ) -> Graph:
        """Return a new graph for update ``step``, or raise ``NotTraceable`` or ``NoStateYet``."""
        optimizers = optimizers_of(phases)
        changed_at_once = step == self._latest[0] + 1 and self._numbers() != self._latest[1]
        if changed_at_once or len(self._known) >= _MAX_GRAPHS:
            raise NotTraceable(
                "its attributes, settings or batch size keep changing. Keep a value that changes "
                "in a module's buffer, and change that in place."
            )
        _check_optimizers([phase.optimizer for phase in minimizers(phases)])
        if any(update_rules.is_new(optimizer.optim) for optimizer in optimizers):
            raise update_rules.NoStateYet
        state, structure = self._state(optimizers), trees.structure(batch._tensors())
        names: list[str] = []
        trained: list[nn.Parameter] = []

        def update(*tensors: Tensor) -> list[Tensor]:
            sizes = [len(optimizer.optim.param_groups) for optimizer in optimizers]
            rates = dict(zip(optimizers, tensors[-1].split(sizes), strict=True))

            def step_optimizer(optimizer: OptimizerWrapper) -> None:
                optimizer.finish_gradients()
                update_rules.step(optimizer.optim, rates[optimizer])

            fields: Any = optree.tree_unflatten(structure, tensors[:-1])
            traced, numbers = type(batch)(**fields | {"device": batch.device}), self._numbers()
            addresses = [tensor.data_ptr() for tensor in state]
            with products_in(self._config, batch.device):
                metrics = run_phases(phases, traced, step_optimizer)
            if numbers != self._numbers():
                raise NotTraceable("a loss or a network changes one of its own attributes")
            if addresses != [tensor.data_ptr() for tensor in self._state(optimizers)]:
                raise NotTraceable("a module replaces a tensor instead of changing it in place")
            gradients = {p: p.grad for o in optimizers for p in o.params if p.grad is not None}
            names[:], trained[:] = metrics, gradients
            return [stacked(metrics, batch.device), *gradients.values()]

        examples = [*batch._inputs(), _rates(optimizers, batch.device)]
        function = compiling.compile_function(update, state, examples, check_twice, may_replay)
        self._latest = step, self._numbers()
        return Graph(function, names, trained, optimizers)

    def _numbers(self) -> Hashable:
        """Return what a graph freezes of the attributes of the config, the layers and the owner."""
        own = (id(x) if isinstance(x, _ARRAYS) else x for x in trees.leaves(vars(self._owner)))
        return *map(_settings, map(vars, self._adjustable)), _settings(dict(enumerate(own)))

    def _state(self, optimizers: Sequence[OptimizerWrapper]) -> list[Tensor]:
        state: list[Tensor] = [*self._parameters]
        state += [b for layer in self._layers for b in layer._buffers.values() if b is not None]
        for optimizer in optimizers:
            for parameter in optimizer.params:
                moments = optimizer.optim.state.get(parameter, {})
                state += [moments[name] for name in sorted(moments)]
        return state


def _groups(optimizers: Sequence[OptimizerWrapper]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.optim.param_groups]


def _rates(optimizers: Sequence[OptimizerWrapper], device: str) -> Tensor:
    return _tensor_of(tuple(float(group["lr"]) for group in _groups(optimizers)), device)


@lru_cache(maxsize=256)
def _tensor_of(values: tuple[float, ...], device: str) -> Tensor:
    return upload(torch.tensor(values), device)


def _check_optimizers(optimizers: Sequence[OptimizerWrapper]) -> None:
    for optimizer in optimizers:
        if optimizer.lr_scheduler and optimizers.count(optimizer) > 1:
            raise NotTraceable("an optimiser with a schedule steps twice in it")
        optim = optimizer.optim
        if (
            type(optimizer) is not OptimizerWrapper
            or type(optim) not in update_rules.RULES
            or not is_unaltered(optim)
        ):
            raise NotTraceable("only plain Adam, AdamW, SGD and RMSprop can be compiled")


def _settings(values: Mapping[Any, Any]) -> Hashable:
    """Return the plain values that a graph would freeze. A learning rate is an input instead."""
    return tuple(v for k, v in values.items() if isinstance(v, _PLAIN) and k != "lr")
