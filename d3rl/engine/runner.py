"""Running a plan: eagerly, or as one compiled graph for each set of phases that are due."""

import os
import shutil
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import optree
import torch
from torch import Tensor, nn

from d3rl import _tree
from d3rl._batches import TorchBatch
from d3rl._notices import warn
from d3rl.engine import tracing, update_rules
from d3rl.engine.plan import Minimize, Plan, run_phases
from d3rl.logging import LOG
from d3rl.optimizers import OptimizerWrapper
from d3rl.optimizers.fused_adam import is_unaltered

_MAX_GRAPHS = 16


@dataclass
class _Graph:
    """Returns the metrics as one tensor, then the gradients of ``trained``."""

    function: tracing.Function
    metric_names: list[str]
    trained: list[nn.Parameter]


class Runner:
    """Updates ``layers`` by ``plan``. ``config`` is what the losses read their settings from."""

    def __init__(self, plan: Plan, layers: Sequence[nn.Module], config: object) -> None:
        self.plan, self._layers = plan, layers
        self._parameters = list(nn.ModuleList(layers).parameters())
        # Where a callback may anneal a number between steps.
        self._adjustable = [config] + [
            layer for layer in self._layers if not _is_built_in(layer) or hasattr(layer, "p")
        ]
        self._wanted = False
        self._failed = False
        self._graphs: dict[Hashable, _Graph] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}

    @property
    def compiled(self) -> bool:
        return self._wanted and not self._failed

    def request_compilation(self, wanted: bool) -> None:
        self._wanted = wanted

    def is_all_built_in(self) -> bool:
        """Whether no code of the user's would be traced, and frozen in its present state."""
        minimizers = [phase for phase in self.plan if isinstance(phase, Minimize)]
        owners = [getattr(phase.loss, "__self__", phase.loss) for phase in minimizers]
        parts = (*self._layers, *owners, *(phase.optimizer.optim for phase in minimizers))
        return all(map(_is_built_in, parts)) and not any(
            layer._forward_hooks or layer._forward_pre_hooks for layer in self._layers
        )

    def late_losses(self, step: int) -> dict[str, int]:
        """The losses that have not begun by update ``step``, and the update at which each does."""
        minimizers = [phase for phase in self.plan if isinstance(phase, Minimize)]
        return {phase.metric: phase.start for phase in minimizers if phase.start > step}

    def run(self, batch: TorchBatch, step: int) -> dict[str, float]:
        phases = tuple(phase for phase in self.plan if phase.is_due(step))
        if self.compiled and phases and (metrics := self._run_compiled(phases, batch)) is not None:
            return metrics
        tensors = run_phases(phases, batch, lambda optimizer: optimizer.step())
        return dict(zip(tensors, _stack(tensors).tolist(), strict=True))

    def _run_compiled(self, phases: Plan, batch: TorchBatch) -> dict[str, float] | None:
        optimizers = _optimizers(phases)
        groups = [group for optimizer in optimizers for group in optimizer.optim.param_groups]
        # Gathered anew on each step, because loading and resetting replace these tensors.
        state = self._state(optimizers)
        inputs = [tensor.contiguous() for tensor in _tree.leaves(batch._tensors())]
        inputs.append(torch.tensor([float(g["lr"]) for g in groups], device=batch.device))

        key = (  # all that a graph freezes
            phases,
            len(state),
            tuple(tensor.shape for tensor in inputs),
            tuple(parameter.requires_grad for parameter in self._parameters),
            tuple(_settings(group) for group in groups),
            tuple(_settings(vars(part)) for part in self._adjustable),
        )
        graph = self._graphs.get(key) or self._compile(key, phases, batch, state, inputs)
        if graph is None:
            return None
        metrics, *gradients = graph.function(*state, *inputs)
        for parameter, gradient in zip(graph.trained, gradients, strict=True):
            parameter.grad = gradient
        for optimizer in optimizers:
            optimizer._tick()
        return dict(zip(graph.metric_names, metrics.tolist(), strict=True))

    def _state(self, optimizers: Sequence[OptimizerWrapper]) -> list[Tensor]:
        state: list[Tensor] = [*self._parameters]
        state += [b for layer in self._layers for b in layer._buffers.values() if b is not None]
        for optimizer in optimizers:
            for parameter in optimizer._params:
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
        """``None`` means that this step has to run eagerly."""
        if torch.device(batch.device).type == "cpu" and not _has_compiler():
            self._failed = True
            return None
        try:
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
        if len(self._graphs) >= _MAX_GRAPHS:
            raise tracing.NotTraceable("its settings or the size of its batches keep changing")
        _check_optimizers(optimizers)
        structure = _tree.structure(batch._tensors())
        names: list[str] = []
        trained: list[nn.Parameter] = []

        def update(*tensors: Tensor) -> list[Tensor]:
            sizes = [len(optimizer.optim.param_groups) for optimizer in optimizers]
            rates = dict(zip(optimizers, tensors[-1].split(sizes), strict=True))

            def step_optimizer(optimizer: OptimizerWrapper) -> None:
                optimizer._clip()
                update_rules.step(optimizer.optim, rates[optimizer])

            fields: Any = optree.tree_unflatten(structure, tensors[:-1])
            traced = type(batch)(**fields | {"device": batch.device})
            metrics = run_phases(phases, traced, step_optimizer)
            if any(a is not b for a, b in zip(state, self._state(optimizers), strict=True)):
                raise tracing.NotTraceable("a module replaces a buffer instead of changing it")
            gradients = {p: p.grad for o in optimizers for p in o._params if p.grad is not None}
            names[:], trained[:] = metrics, gradients
            return [_stack(metrics), *gradients.values()]

        # Copies, since the tracer would take one tensor in two fields for one input.
        examples = [tensor.clone() for tensor in inputs]
        function = tracing.compile_function(update, state, examples, not self.is_all_built_in())
        return _Graph(function, names, trained)


def _optimizers(phases: Plan) -> list[OptimizerWrapper]:
    return [phase.optimizer for phase in phases if isinstance(phase, Minimize)]


def _check_optimizers(optimizers: Sequence[OptimizerWrapper]) -> None:
    if len(set(optimizers)) < len(optimizers):
        raise tracing.NotTraceable("one optimiser steps twice in it")
    for optimizer in optimizers:
        optim = optimizer.optim
        if (
            type(optimizer) is not OptimizerWrapper
            or type(optim) not in update_rules.RULES
            or not is_unaltered(optim)
        ):
            raise tracing.NotTraceable("only plain Adam, AdamW, SGD and RMSprop can be compiled")


def _is_built_in(part: object) -> bool:
    return type(part).__module__.startswith(("torch.", "d3rl."))


def _stack(metrics: dict[str, Tensor]) -> Tensor:
    values = [value.reshape(()) for value in metrics.values()]
    return torch.stack(values) if values else torch.empty(0)


def _settings(values: dict[str, Any]) -> Hashable:
    return tuple(
        v for k, v in values.items() if isinstance(v, (int, float, str, tuple)) and k != "lr"
    )


@cache  # so that the notice comes once
def _has_compiler() -> bool:
    default = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    compiler = os.environ.get("CXX", default)
    if shutil.which(compiler) is None:
        warn(f"No C++ compiler ({compiler}) was found, so d3rl runs eagerly. Install it for speed.")
        return False
    return True
