"""The base classes of configs and models, under d3rlpy's names."""

from d3rl.agent.config import LearnableConfig, register_learnable
from d3rl.agent.files import load_learnable
from d3rl.agent.learnable import LearnableBase
from d3rl.core.devices import DeviceArg
from d3rl.engine.impl import ImplBase

__all__ = [
    "DeviceArg",
    "ImplBase",
    "LearnableBase",
    "LearnableConfig",
    "load_learnable",
    "register_learnable",
]
