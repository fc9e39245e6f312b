"""An update as an ordered list of phases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from d3rl.core.auto import Auto
from d3rl.engine.batches import TorchBatch
from d3rl.engine.modules import evaluating, soft_sync
from d3rl.optimizers import OptimizerWrapper

Owner = TypeVar("Owner")
Result = TypeVar("Result")
B = TypeVar("B", bound=TorchBatch)
StepOptimizer = Callable[[OptimizerWrapper], None]

_shared: ContextVar[dict[Any, Any]] = ContextVar("shared")


class Loss:
    """A scalar to minimise, and other one-element tensors to report beside it."""

    def __init__(self, value: Tensor, **metrics: Tensor) -> None:
        for name, part in {"value": value, **metrics}.items():
            if not isinstance(part, Tensor) or part.numel() != 1:
                raise TypeError(f"A Loss's {name} must be a tensor of one element. Take its mean.")
        self.value, self.metrics = value, metrics


@dataclass(frozen=True, kw_only=True, eq=False)
class Phase(ABC):
    """One part of an update. Updates are counted from 0.

    A phase runs on update ``n`` if ``start <= n < stop`` and ``n % every == offset``.
    """

    every: int = 1
    offset: int = 0
    start: int = 0
    stop: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.offset < self.every:
            raise ValueError(f"offset must be below every, {self.every}, or the phase never runs.")

    def is_due(self, step: int) -> bool:
        ended = self.stop is not None and step >= self.stop
        return step >= self.start and not ended and step % self.every == self.offset

    @abstractmethod
    def run(self, batch: TorchBatch, step_optimizer: StepOptimizer) -> dict[str, Tensor]: ...


@dataclass(frozen=True, eq=False)
class Minimize(Phase):
    """Takes one step of ``optimizer`` on ``loss``, logged as ``name`` or as the function's name.

    Only that optimiser's parameters get gradients. A ``judge``, such as the critics that score
    an actor, is in evaluation mode meanwhile.

    A pretrained encoder that is fine-tuned learns from the loss too, unless the loss has a judge or
    trains a single number. It would then learn to fool the judge, or to break a constraint.
    """

    loss: Callable[[Any], Loss]
    optimizer: OptimizerWrapper
    judge: nn.Module | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.optimizer, OptimizerWrapper):
            raise TypeError("Minimize takes an optimiser that make.optimizer has made.")
        if not isinstance(self.judge, nn.Module | None):
            raise TypeError("Give a phase its schedule by keyword, as in every=2.")

    @property
    def metric(self) -> str:
        return self.name or self.loss.__name__

    def run(self, batch: TorchBatch, step_optimizer: StepOptimizer) -> dict[str, Tensor]:
        with nullcontext() if self.judge is None else evaluating(self.judge):
            loss = self.loss(batch)
        if not isinstance(loss, Loss):
            raise TypeError(f"{self.metric} must return Loss(value), not a {type(loss).__name__}.")
        for parameter in self.optimizer.params:
            parameter.grad = None
        if trained := [p for p in self.optimizer.params if p.requires_grad]:
            teaches_encoder = self.judge is None and sum(map(Tensor.numel, trained)) > 1
            loss.value.backward(inputs=[*trained, *(batch._learned() if teaches_encoder else ())])
            if all(parameter.grad is None for parameter in trained):
                raise ValueError(f"{self.metric} depends on no network that its optimiser trains.")
            step_optimizer(self.optimizer)
        return {self.metric: loss.value, **loss.metrics}


@dataclass(frozen=True, eq=False)
class Track(Phase):
    """Moves ``target`` the fraction ``tau`` of the way to ``source``."""

    target: nn.Module
    source: nn.Module
    tau: float = 1.0

    def run(self, batch: TorchBatch, step_optimizer: StepOptimizer) -> dict[str, Tensor]:
        soft_sync(self.target, self.source, self.tau)
        return {}


@dataclass(frozen=True, eq=False)
class Clamp(Phase):
    """Keeps the parameters of ``module`` within [``low``, ``high``]."""

    module: nn.Module
    low: float
    high: float

    @torch.no_grad()
    def run(self, batch: TorchBatch, step_optimizer: StepOptimizer) -> dict[str, Tensor]:
        for parameter in self.module.parameters():
            parameter.clamp_(self.low, self.high)
        return {}


Plan = Sequence[Phase]


@dataclass(frozen=True, eq=False)
class Together(Phase):
    """Runs ``phases`` on this phase's schedule, and steps their optimisers only after the last.

    So they all see the weights from before the update.
    """

    phases: Plan

    def __post_init__(self) -> None:
        super().__post_init__()
        optimizers = [phase.optimizer for phase in minimizers(self.phases)]
        if len(set(optimizers)) < len(optimizers):
            raise ValueError("Phases that run together need an optimiser each. Add their losses.")

    def run(self, batch: TorchBatch, step_optimizer: StepOptimizer) -> dict[str, Tensor]:
        waiting: list[OptimizerWrapper] = []
        metrics = [phase.run(batch, waiting.append) for phase in self.phases]
        for optimizer in waiting:
            step_optimizer(optimizer)
        return {name: value for part in metrics for name, value in part.items()}


def with_choices(plan: Plan, config: Any) -> Plan:
    """Return ``plan`` with the values in ``config`` for the settings that were undecided in it."""

    def updated(phase: Phase) -> Phase:
        fields = vars(phase).items()
        changes = {k: _plain(getattr(config, v.name)) for k, v in fields if isinstance(v, Auto)}
        if isinstance(phase, Together):
            changes["phases"] = with_choices(phase.phases, config)
        return replace(phase, **changes) if changes else phase

    return [updated(phase) for phase in plan]


def _plain(setting: Any) -> Any:
    return setting.fallback if isinstance(setting, Auto) else setting


def single_phases(plan: Plan) -> Iterator[Phase]:
    """Yield the phases, with those within a ``Together`` in its place and with its ``start``."""
    for phase in plan:
        if isinstance(phase, Together):
            yield from (replace(inner, start=phase.start) for inner in single_phases(phase.phases))
        else:
            yield phase


def minimizers(plan: Plan) -> Iterator[Minimize]:
    return (phase for phase in single_phases(plan) if isinstance(phase, Minimize))


def optimizers_of(plan: Plan) -> list[OptimizerWrapper]:
    return list(dict.fromkeys(phase.optimizer for phase in minimizers(plan)))


def once_per_update(
    method: Callable[[Owner, B], Result],
) -> Callable[[Owner, B], Result]:
    """Make a learner's method run once in each update, and share its result between the phases.

    No phase between two uses of the result may change the weights that it depends on.
    """

    @wraps(method)
    def shared(owner: Owner, batch: B) -> Result:
        results = _shared.get({})
        if method not in results:
            results[method] = method(owner, batch)
        result: Result = results[method]
        return result

    return shared


def run_phases(phases: Plan, batch: TorchBatch, step_optimizer: StepOptimizer) -> dict[str, Tensor]:
    """Run ``phases`` and return their metrics. Eager mode calls this; compiled mode traces it."""
    token = _shared.set({})
    try:
        metrics = [phase.run(batch, step_optimizer) for phase in phases]
    finally:
        _shared.reset(token)
    return {name: value.detach() for part in metrics for name, value in part.items()}
