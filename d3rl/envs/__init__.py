"""Wrappers, simulated robots and helpers for gymnasium and gym envs."""

from typing import TYPE_CHECKING

from d3rl.core.extras import on_first_use
from d3rl.envs.adapter import seed_env
from d3rl.envs.config import EnvConfig
from d3rl.envs.rollouts import rollout
from d3rl.envs.specs import check_env_specs, describe_specs

if TYPE_CHECKING:
    from d3rl.envs.aloha import AlohaEnv
    from d3rl.envs.atari import Atari, AtariPreprocessing
    from d3rl.envs.factory import make_env
    from d3rl.envs.maze2d import Maze2dEnv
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
    "Maze2dEnv",
    "PushtEnv",
    "SimxarmEnv",
    "check_env_specs",
    "describe_specs",
    "make_env",
    "rollout",
    "seed_env",
]

# The modules of these names import gymnasium, so they are loaded on first use.
_HOMES = {
    "AlohaEnv": "aloha",
    "Atari": "atari",
    "AtariPreprocessing": "atari",
    "ChannelFirst": "wrappers",
    "FrameStack": "wrappers",
    "GoalConcatWrapper": "wrappers",
    "Maze2dEnv": "maze2d",
    "PushtEnv": "pusht",
    "SimxarmEnv": "xarm",
    "make_env": "factory",
}
__getattr__, __dir__ = on_first_use(__name__, _HOMES)
