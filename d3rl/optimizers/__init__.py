"""Factories for optimisers and learning-rate schedules."""

from d3rl.optimizers.factories import (
    AdamFactory,
    AdamWFactory,
    GPTAdamWFactory,
    OptimizerFactory,
    RMSpropFactory,
    SGDFactory,
    register_optimizer_factory,
)
from d3rl.optimizers.schedules import (
    CosineAnnealingLRFactory,
    LRSchedulerFactory,
    WarmupSchedulerFactory,
    register_lr_scheduler_factory,
)
from d3rl.optimizers.wrapper import OptimizerWrapper

__all__ = [
    "AdamFactory",
    "AdamWFactory",
    "CosineAnnealingLRFactory",
    "GPTAdamWFactory",
    "LRSchedulerFactory",
    "OptimizerFactory",
    "OptimizerWrapper",
    "RMSpropFactory",
    "SGDFactory",
    "WarmupSchedulerFactory",
    "register_lr_scheduler_factory",
    "register_optimizer_factory",
]
