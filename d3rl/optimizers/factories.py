"""The factories with which a config says which optimiser to use."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from d3rl.core.configs import Serializable, register
from d3rl.core.rules import NON_NEGATIVE, Fraction, NonNegative, optional
from d3rl.optimizers import direct
from d3rl.optimizers.schedules import LRSchedulerFactory
from d3rl.optimizers.wrapper import OptimizerWrapper

NamedModules = Iterable[tuple[str, nn.Module]]


@dataclass
class OptimizerFactory(Serializable, ABC, kind="optimizer factory"):
    """Makes an optimiser. The learning rate is a setting of the algorithm.

    Args:
        clip_grad_norm: If given, the joint norm of the gradients is clipped to this value.
        lr_scheduler_factory: If given, it makes the schedule of the learning rate.
    """

    clip_grad_norm: Annotated[float | None, optional(NON_NEGATIVE)] = None
    lr_scheduler_factory: LRSchedulerFactory | None = None

    def create(self, named_modules: NamedModules, lr: float, compiled: bool) -> OptimizerWrapper:
        """Return an optimiser for the parameters of a network, given its ``named_modules()``."""
        modules = list(named_modules)
        optim = self.create_optimizer(modules, lr)
        schedule = self.lr_scheduler_factory.create(optim) if self.lr_scheduler_factory else None
        params = _parameters(modules)
        return OptimizerWrapper(params, optim, compiled, self.clip_grad_norm, schedule)

    @abstractmethod
    def create_optimizer(self, named_modules: NamedModules, lr: float) -> Optimizer:
        """Return the ``torch.optim`` optimiser, without clipping or a schedule."""


def register_optimizer_factory(cls: type[OptimizerFactory]) -> None:
    """Register a subclass under its ``get_type()``, so that models which use it can be loaded."""
    register(cls)


@dataclass
class SGDFactory(OptimizerFactory, type_name="sgd"):
    """Makes a ``torch.optim.SGD``."""

    momentum: NonNegative = 0.0
    dampening: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    nesterov: bool = False

    def create_optimizer(self, named_modules: NamedModules, lr: float) -> Optimizer:
        settings = (self.momentum, self.dampening, self.weight_decay, self.nesterov)
        return direct.create(SGD, _parameters(named_modules), lr, *settings)


@dataclass
class _AdamSettings(OptimizerFactory):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0
    amsgrad: bool = False

    def _make(self, kind: type[Adam], groups: list[dict[str, Any]], lr: float) -> Optimizer:
        devices = {p.device.type for group in groups for p in group["params"]}
        betas = (float(self.betas[0]), float(self.betas[1]))
        fused = True if devices <= {"cpu", "cuda"} else None
        settings = (betas, self.eps, self.weight_decay, self.amsgrad)
        return direct.create(kind, groups, lr, *settings, fused=fused)


@dataclass
class AdamFactory(_AdamSettings, type_name="adam"):
    """Makes a ``torch.optim.Adam``."""

    def create_optimizer(self, named_modules: NamedModules, lr: float) -> Optimizer:
        return self._make(Adam, [{"params": _parameters(named_modules)}], lr)


@dataclass
class AdamWFactory(_AdamSettings, type_name="adam_w"):
    """Makes a ``torch.optim.AdamW``."""

    def create_optimizer(self, named_modules: NamedModules, lr: float) -> Optimizer:
        return self._make(AdamW, [{"params": _parameters(named_modules)}], lr)


@dataclass
class GPTAdamWFactory(_AdamSettings, type_name="gpt_adam_w"):
    """Makes an AdamW that decays only the weights of linear and convolutional layers."""

    def create_optimizer(self, named_modules: NamedModules, lr: float) -> Optimizer:
        modules = list(named_modules)
        decayed = {
            m.weight
            for _, m in modules
            if isinstance(m, (nn.Linear, nn.Conv2d)) or getattr(m, "is_linear", False)
        }
        everything = _parameters(modules)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in everything if p in decayed]},
            {"params": [p for p in everything if p not in decayed], "weight_decay": 0.0},
        ]
        return self._make(AdamW, groups, lr)


@dataclass
class RMSpropFactory(OptimizerFactory, type_name="rmsprop"):
    """Makes a ``torch.optim.RMSprop``, with the defaults of the DQN paper."""

    alpha: Fraction = 0.95
    eps: NonNegative = 1e-2
    weight_decay: NonNegative = 0.0
    momentum: NonNegative = 0.0
    centered: bool = True

    def create_optimizer(self, named_modules: NamedModules, lr: float) -> Optimizer:
        settings = (self.alpha, self.eps, self.weight_decay, self.momentum, self.centered)
        return direct.create(RMSprop, _parameters(named_modules), lr, *settings)


def _parameters(named_modules: NamedModules) -> list[nn.Parameter]:
    """Return the modules' parameters in order, without duplicates."""
    return list(dict.fromkeys(p for _, module in named_modules for p in module.parameters()))
