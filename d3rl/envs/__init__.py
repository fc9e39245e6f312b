"""Working with gymnasium and gym envs."""

import importlib
from typing import TYPE_CHECKING, Any

from d3rl.envs.adapter import seed_env
from d3rl.envs.config import EnvConfig
from d3rl.envs.rollouts import rollout
from d3rl.envs.specs import check_env_specs, describe_specs

if TYPE_CHECKING:
    from d3rl.envs.aloha import AlohaEnv
    from d3rl.envs.atari import Atari, AtariPreprocessing
    from d3rl.envs.factory import make_env
    from d3rl.envs.pusht import PushtEnv
    from d3rl.envs.wrappers import ChannelFirst, FrameStack, GoalConcatWrapper
    from d3rl.envs.xarm import SimxarmEnv

__all__ = [
    "AlohaEnv",
    "Atari",
    "AtariPreprocessing",
    "ChannelFirst",
    "EnvConfig",
    "FrameStack",
    "GoalConcatWrapper",
    "PushtEnv",
    "SimxarmEnv",
    "check_env_specs",
    "describe_specs",
    "make_env",
    "rollout",
    "seed_env",
]

# These import gymnasium, so they are loaded on first use.
_HOMES = {
    "AlohaEnv": "aloha",
    "Atari": "atari",
    "AtariPreprocessing": "atari",
    "ChannelFirst": "wrappers",
    "FrameStack": "wrappers",
    "GoalConcatWrapper": "wrappers",
    "PushtEnv": "pusht",
    "SimxarmEnv": "xarm",
    "make_env": "factory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
