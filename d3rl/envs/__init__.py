"""Working with gymnasium and gym envs."""

import importlib
from typing import TYPE_CHECKING, Any

from d3rl.envs.adapter import seed_env

if TYPE_CHECKING:
    from d3rl.envs.atari import Atari, AtariPreprocessing
    from d3rl.envs.wrappers import ChannelFirst, FrameStack, GoalConcatWrapper

__all__ = [
    "Atari",
    "AtariPreprocessing",
    "ChannelFirst",
    "FrameStack",
    "GoalConcatWrapper",
    "seed_env",
]


def __getattr__(name: str) -> Any:
    """The wrappers are loaded on first use, because they import gymnasium."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "atari" if name.startswith("Atari") else "wrappers"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
