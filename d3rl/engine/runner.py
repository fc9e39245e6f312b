"""Running a plan: eagerly, or as one compiled graph for each set of phases that are due."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR

from d3rl.core import configs, trees
from d3rl.core.devices import upload
from d3rl.core.notices import warn
from d3rl.core.overrides import is_built_in
from d3rl.core.ranks import Ranks
from d3rl.engine.backends import compiling, update_rules
from d3rl.engine.backends.precision import products_in
from d3rl.engine.backends.untraceable import NotTraceable
from d3rl.engine.batches import TorchBatch
from d3rl.engine.plan import Plan, minimizers, run_phases, with_choices
from d3rl.engine.readings import Unread
from d3rl.logging import LOG
from d3rl.optimizers import OptimizerWrapper
from d3rl.optimizers.direct import is_unaltered
from d3rl.preprocessing import Scaler

_MAX_GRAPHS = 16
_ARRAYS, _PLAIN = (Tensor, np.ndarray), (int, float, str, tuple, np.generic)
_CHANGE_ONLY_RATES = (NoneType, LambdaLR, CosineAnnealingLR)  # OneCycleLR moves the betas too


@dataclass
class _Graph:
    """``function`` returns the metrics as one tensor, and then the gradients of ``trained``."""

    function: compiling.Compiled
    metric_names: list[str]
    trained: list[nn.Parameter]


@dataclass
class _Bound:
    """A graph with the tensors that it changes."""

    graph: _Graph
    run: compiling.Function
    optimizers: list[OptimizerWrapper]


# The graph of each set of phases. It stays valid while nothing but the plan changes the model.
Shortcuts = dict[Plan, _Bound]


class Runner:
    """Updates ``layers`` by ``plan``, whose losses read settings from ``config`` and ``owner``."""

    def __init__(self, plan: Plan, layers: Sequence[nn.Module], config: Any, owner: Any) -> None:
        self._declared, self._layers, self._config = plan, layers, config
        self.plan = with_choices(plan, config)
        self._last_batch: TorchBatch | None = None
        self._parameters = list(nn.ModuleList(layers).parameters())
        # A callback may change the numbers in these objects between steps.
        self._adjustable = [config] + [
            layer for layer in self._layers if not is_built_in(layer) or hasattr(layer, "p")
        ]
        optims = (optimizer.optim for optimizer in _optimizers(self.plan))
        self._owner, self._is_built_in = owner, all(map(is_built_in, (owner, *layers, *optims)))
        self._step = 0
        self._latest: tuple[int, Hashable] = (-2, None)  # when a graph was made, and its numbers
        self.ranks = Ranks()
        self._wanted = False
        self._failed = False
        self._graphs: dict[Hashable, _Graph] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}, "_last_batch": None}

    @property
    def compiled(self) -> bool:
        return self._wanted and not self._failed

    def request_compilation(self, wanted: bool) -> None:
        self._wanted = wanted

    def take_up_choices(self) -> None:
        """Follow the schedules and learning rates that have been chosen since the plan was made."""
        self.plan = with_choices(self._declared, self._config)
        for optimizer in _optimizers(self.plan):
            optimizer.take_up_chosen_rate(self._config)

    def take_last_batch(self) -> TorchBatch | None:
        """Return the batch of the latest update, and let go of it."""
        batch, self._last_batch = self._last_batch, None
        return batch

    def is_pure(self) -> bool:
        """Whether a graph would keep doing what the plan does.

        A learner promises that for its own losses and networks. A user's encoder, optimiser,
        schedule or forward hook has made no such promise.
        """
        wrappers = _optimizers(self.plan)
        _, *factories = (p for p in configs.parts(self._config) if not isinstance(p, Scaler))
        return (
            (all(map(is_built_in, self._layers)) or all(map(is_built_in, factories)))
            and all(is_built_in(wrapper) and is_built_in(wrapper.optim) for wrapper in wrappers)
            and all(type(wrapper.lr_scheduler) in _CHANGE_ONLY_RATES for wrapper in wrappers)
            and not self._has_hooks()
        )

    def has_user_code(self) -> bool:
        """Whether a user has written the learner, or one of its layers, hooks or optimisers."""
        return not self._is_built_in or self._has_hooks()

    def _has_hooks(self) -> bool:
        return any(layer._forward_hooks or layer._forward_pre_hooks for layer in self._layers)

    def late_losses(self, step: int) -> dict[str, int]:
        """Return the losses that begin after update ``step``, and when each of them does."""
        return {phase.metric: phase.start for phase in minimizers(self.plan) if phase.start > step}

    def rare_losses(self, step: int) -> list[str]:
        """Return the losses that the updates from ``step`` on do not report every time."""
        return [p.metric for p in minimizers(self.plan) if p.start > step or p.every > 1]

    def launch(self, batch: TorchBatch, step: int, shortcuts: Shortcuts | None) -> Unread:
        """Run the phases that are due on update ``step``, without waiting for the device."""
        self._last_batch, self._step = batch, step
        if (step + 1) % update_rules.STEPS_BETWEEN_FLUSHES == 0:
            for optimizer in _optimizers(self.plan):
                update_rules.flush_moments(optimizer.optim)
        phases = tuple(phase for phase in self.plan if phase.is_due(step))
        if self.compiled and phases:
            inputs = [tensor.contiguous() for tensor in trees.leaves(batch._tensors())]
            shortcuts = {} if shortcuts is None else shortcuts
            if bound := shortcuts.get(phases) or self._bind(phases, batch, inputs):
                shortcuts[phases] = bound
                return self._run_compiled(bound, inputs)
        with self._products(batch.device, batch._rows):
            tensors = run_phases(phases, batch, lambda optimizer: optimizer.step())
        return Unread(list(tensors), _stack(tensors, batch.device), {})

    def _products(self, device: str, rows: int = 0) -> AbstractContextManager[Any]:
        return products_in(getattr(self._config, "precision", "float32"), device, rows)

    def _bind(self, phases: Plan, batch: TorchBatch, inputs: list[Tensor]) -> _Bound | None:
        optimizers = _optimizers(phases)
        # Gathered anew, because loading and resetting replace these tensors.
        state = self._state(optimizers)
        key = (  # all that a graph freezes
            phases,
            tuple((tensor.shape, tensor.stride(), tensor.dtype) for tensor in state),
            trees.structure(batch._tensors()),
            tuple((tensor.shape, tensor.dtype) for tensor in inputs),
            tuple(p.requires_grad for p in self._parameters),
            tuple(_settings(group) for group in _groups(optimizers)),
            self._numbers(),
        )
        graph = self._graphs.get(key) or self._compile(key, phases, batch, state, inputs)
        return None if graph is None else _Bound(graph, graph.function.bind(state), optimizers)

    def _numbers(self) -> Hashable:
        """Return what a graph freezes of the attributes of the config, the layers and the owner."""
        own = (id(x) if isinstance(x, _ARRAYS) else x for x in trees.leaves(vars(self._owner)))
        return *(_settings(vars(part)) for part in self._adjustable), _settings(
            dict(enumerate(own))
        )

    def _run_compiled(self, bound: _Bound, inputs: list[Tensor]) -> Unread:
        graph, rates = bound.graph, _rates(bound.optimizers, inputs[0].device)
        with torch.no_grad():
            metrics, *gradients = bound.run(*inputs, rates)
        for parameter, gradient in zip(graph.trained, gradients, strict=True):
            parameter.grad = gradient
        for optimizer in bound.optimizers:
            optimizer.tick()
        return Unread(graph.metric_names, metrics.clone(), {})  # a replay overwrites its outputs

    def _state(self, optimizers: Sequence[OptimizerWrapper]) -> list[Tensor]:
        state: list[Tensor] = [*self._parameters]
        state += [b for layer in self._layers for b in layer._buffers.values() if b is not None]
        for optimizer in optimizers:
            for parameter in optimizer.params:
                moments = optimizer.optim.state.get(parameter, {})
                state += [moments[name] for name in sorted(moments)]
        return state

    def _compile(
        self,
        key: Hashable,
        phases: Plan,
        batch: TorchBatch,
        state: list[Tensor],
        inputs: list[Tensor],
    ) -> _Graph | None:
        """Return the graph for ``phases``, or ``None`` if this step has to run eagerly."""
        # Compiling may reorder the exchanges between ranks, so either all of them do it or none.
        if not all(self.ranks.gather(compiling.is_possible(batch.device))):
            self._failed = True
            return None
        try:
            with self.ranks.failing_together():
                self._graphs[key] = self._build(phases, batch, state, inputs)
        except update_rules.NoStateYet:
            return None
        except Exception as error:  # the eager step will raise it again if it is a real fault
            self._failed = True
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            warn(f"The update cannot be compiled, so it runs eagerly: {reason}")
            return None
        LOG.info("Compiled the update", phases=len(phases))
        return self._graphs[key]

    def _build(
        self, phases: Plan, batch: TorchBatch, state: list[Tensor], inputs: list[Tensor]
    ) -> _Graph:
        optimizers = _optimizers(phases)
        changed_at_once = self._step == self._latest[0] + 1 and self._numbers() != self._latest[1]
        if changed_at_once or len(self._graphs) >= _MAX_GRAPHS:
            raise NotTraceable(
                "its attributes, settings or batch size keep changing. Keep a value that changes "
                "in a module's buffer, and change that in place."
            )
        _check_optimizers([phase.optimizer for phase in minimizers(phases)])
        if any(update_rules.is_new(optimizer.optim) for optimizer in optimizers):
            raise update_rules.NoStateYet
        structure = trees.structure(batch._tensors())
        names: list[str] = []
        trained: list[nn.Parameter] = []

        def update(*tensors: Tensor) -> list[Tensor]:
            sizes = [len(optimizer.optim.param_groups) for optimizer in optimizers]
            rates = dict(zip(optimizers, tensors[-1].split(sizes), strict=True))

            def step_optimizer(optimizer: OptimizerWrapper) -> None:
                optimizer.finish_gradients()
                update_rules.step(optimizer.optim, rates[optimizer])

            fields: Any = optree.tree_unflatten(structure, tensors[:-1])
            traced = type(batch)(**fields | {"device": batch.device})
            numbers = self._numbers()
            with self._products(batch.device):
                metrics = run_phases(phases, traced, step_optimizer)
            if numbers != self._numbers():
                raise NotTraceable("a loss or a network changes one of its own attributes")
            if any(a is not b for a, b in zip(state, self._state(optimizers), strict=True)):
                raise NotTraceable("a module replaces a buffer instead of changing it")
            gradients = {p: p.grad for o in optimizers for p in o.params if p.grad is not None}
            names[:], trained[:] = metrics, gradients
            return [_stack(metrics, batch.device), *gradients.values()]

        examples = [*inputs, _rates(optimizers, inputs[0].device)]
        function = compiling.compile_function(
            update, state, examples, self.has_user_code(), may_replay=self.ranks.size == 1
        )
        self._latest = self._step, self._numbers()
        return _Graph(function, names, trained)


def _optimizers(phases: Plan) -> list[OptimizerWrapper]:
    return list(dict.fromkeys(phase.optimizer for phase in minimizers(phases)))


def _groups(optimizers: Sequence[OptimizerWrapper]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.optim.param_groups]


def _rates(optimizers: Sequence[OptimizerWrapper], device: torch.device) -> Tensor:
    return _tensor_of(tuple(float(group["lr"]) for group in _groups(optimizers)), device)


@lru_cache(maxsize=_MAX_GRAPHS)
def _tensor_of(values: tuple[float, ...], device: torch.device) -> Tensor:
    return upload(torch.tensor(values), str(device))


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


def _stack(metrics: dict[str, Tensor], device: str) -> Tensor:
    values = [value.reshape(()) for value in metrics.values()]
    return torch.stack(values) if values else torch.empty(0, device=device)


def _settings(values: dict[Any, Any]) -> Hashable:
    """Return the plain values that a graph would freeze. A learning rate is an input instead."""
    return tuple(v for k, v in values.items() if isinstance(v, _PLAIN) and k != "lr")
