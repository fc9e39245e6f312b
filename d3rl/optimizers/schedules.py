"""Learning-rate schedules. Each advances once for every step of its optimiser."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, LRScheduler

from d3rl.core.configs import Serializable, register
from d3rl.core.rules import Count, NonNegative


@dataclass
class LRSchedulerFactory(Serializable, ABC, kind="lr scheduler factory"):
    """Makes a ``torch.optim`` scheduler."""

    @abstractmethod
    def create(self, optim: Optimizer) -> LRScheduler:
        """Return a scheduler that sets the learning rate of ``optim``."""


def register_lr_scheduler_factory(cls: type[LRSchedulerFactory]) -> None:
    """Register a subclass under its ``get_type()``, so that models which use it can be loaded."""
    register(cls)


@dataclass
class WarmupSchedulerFactory(LRSchedulerFactory, type_name="warmup"):
    """Raises the learning rate linearly, to its full value on step ``warmup_steps``."""

    warmup_steps: Count

    def create(self, optim: Optimizer) -> LRScheduler:
        return LambdaLR(optim, partial(_warmup, self.warmup_steps))


@dataclass
class CosineAnnealingLRFactory(LRSchedulerFactory, type_name="cosine_annealing"):
    """Lowers the learning rate along half a cosine, to ``eta_min`` after ``T_max`` steps."""

    T_max: Count
    eta_min: NonNegative = 0.0
    last_epoch: int = -1

    def create(self, optim: Optimizer) -> LRScheduler:
        for group in optim.param_groups:
            group.setdefault("initial_lr", group["lr"])  # needed to start at a later step
        return CosineAnnealingLR(optim, self.T_max, self.eta_min, self.last_epoch)


def _warmup(length: int, step: int) -> float:
    return min((step + 1) / length, 1.0)
