"""Runs a goal-conditioned model in an env that sets goals.

Gymnasium's goal envs show the goal in each observation. OGBench's give it once, as
``info["goal"]`` of ``reset``, and have a few fixed tasks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from d3rl.core import trees
from d3rl.core.randomness import RandomStreams
from d3rl.dataset.goal_parts import DESIRED_GOAL, shows_desired_goal
from d3rl.dataset.spaces import is_vector
from d3rl.envs.adapter import EnvAdapter
from d3rl.envs.stateful import Act
from d3rl.types import GymEnv


def takes_goals(policy: Any) -> bool:
    """Return whether ``policy`` acts on a pair ``(observations, goals)``."""
    return getattr(policy, "takes_goals", False) is True


def task_ids(env: GymEnv) -> range:
    """Return the values that ``reset`` takes as ``options["task_id"]``. There may be none."""
    inner: Any = getattr(env, "unwrapped", env)
    if is_vector(env):
        inner = inner.get_attr("unwrapped")[0] if hasattr(inner, "envs") else None
    is_fixed = getattr(inner, "_reward_task_id", None) is not None  # one of its single-task envs
    return range(1, 1 + (0 if is_fixed else getattr(inner, "num_tasks", 0)))


@contextmanager
def seeded(adapter: EnvAdapter, seed: int | None) -> Iterator[None]:
    """Within the block, seed what OGBench draws from: NumPy's generator, and its action space."""
    if seed is None:
        yield
        return
    adapter.seed_random_actions(seed)
    with RandomStreams("cpu", seed % 2**32).numpy("env"):
        yield


def towards_goals(policy: Any, adapter: EnvAdapter) -> Act:
    """Return a function that gives ``policy`` the observations together with their goals."""

    def act(copies: dict[int, Any]) -> dict[int, Any]:
        wanted = [goal_in(adapter, copy) for copy in copies]
        return adapter.ask(lambda x: policy.predict((x, trees.stack(wanted))), [*copies])

    return act


def goal_in(adapter: EnvAdapter, copy: int) -> Any:
    """Return the goal of the episode that is running in ``copy``."""
    observation = adapter.sights[copy].observation
    if shows_desired_goal(observation):
        return observation[DESIRED_GOAL]
    if (goal := adapter.goals[copy]) is None:
        raise ValueError(
            'The model needs a goal, but the env sets none. Have reset return info["goal"], or '
            f"give the observations the keys achieved_goal and {DESIRED_GOAL}."
        )
    return goal
