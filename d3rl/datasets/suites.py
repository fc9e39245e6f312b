"""``get_minari`` and ``get_d4rl``, which return a dataset of those suites with its env."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.core.rules import COUNT, FINITE, check
from d3rl.dataset import ReplayBuffer, TrajectorySlicerProtocol, TransitionPickerProtocol
from d3rl.dataset.goal_parts import ACHIEVED_GOAL
from d3rl.dataset.store import ColumnStore
from d3rl.datasets import formats, suites_envs
from d3rl.datasets.files import as_dataset
from d3rl.datasets.formats import d4rl, guards
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.minari import folder, spaces
from d3rl.datasets.suites_tasks import TASKS
from d3rl.envs.maze2d import MAZES, Maze2dEnv
from d3rl.envs.wrappers import GoalConcatWrapper
from d3rl.types import GymEnv

_LOCOMOTION = ("hopper", "halfcheetah", "walker2d", "ant")
_OTHER_ANTMAZE = " It is also another task: an episode continues at the goal, rewarding each step."
_GOAL_KEYS = ("observation", "desired_goal")


def get_minari(
    env_name: str,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
    tuple_observation: bool = False,
    *,
    wrap: Callable[[Any], Any] | None = None,
    with_achieved_goal: bool | None = None,
    skip_flawed: bool | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return a Minari dataset, given by its id or path, and its env.

    The env must be registered with gymnasium. ``env.get_normalized_score(ret)`` scales a return so
    that the dataset's two reference returns become 0 and 1.

    Args:
        tuple_observation: Applies to goal-conditioned observations, with a state (S,) and a goal
            (G,). By default, the dataset and the env join them into one vector (S + G,). If this is
            true, they give the pair ``(state, goal)``.
        wrap: A function that applies the wrappers with which the data was recorded. It is needed
            only for wrappers that are not part of gymnasium, because d3rl never imports code that a
            dataset names.
        with_achieved_goal: Whether such a state starts with ``achieved_goal``. By default it does
            only in AntMaze, which shows the ant's position nowhere else.
        skip_flawed: As in ``load``.
    """
    path, _ = formats.find(env_name, "minari", Request(), {})
    settings = {"render_mode": render_mode, "wrap": wrap}
    log, env = _minari(path, settings, skip_flawed, tuple_observation, with_achieved_goal)
    return _checked(path, log, env, transition_picker, trajectory_slicer)


def get_d4rl(
    env_name: str,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
    max_episode_steps: int = 1000,
    *,
    skip_flawed: bool | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return a D4RL dataset such as ``"hopper-medium-v2"``, and its env.

    The data is D4RL's own file if that is in ``$D4RL_DATASET_DIR`` or ``~/.d4rl/datasets``, and
    otherwise Minari's version. A warning says how the data or the env differ from D4RL's. The env
    has ``get_normalized_score``. ``max_episode_steps`` can lower the env's time limit, but cannot
    raise it. ``skip_flawed`` is as in ``load``.
    """
    check(COUNT, max_episode_steps=max_episode_steps)
    if (name := d4rl.parse_name(env_name)) is None:
        raise ValueError(f"{env_name!r} is not a known D4RL name, such as hopper-medium-v2.")
    task = TASKS.get(name.task)
    try:
        path, _ = formats.find(env_name, "d4rl", Request(), {})
    except FileNotFoundError as error:
        path = _stand_in(name, error)
        log, env = _minari(
            path, {"render_mode": render_mode, "most_steps": max_episode_steps}, skip_flawed
        )
        if task and env.ref_min_score is None:
            env = task.scored(env.env)
        warn(
            f"{env_name} is served by Minari's {_minari_id(name)}, which was collected or replayed "
            "anew in a newer simulator. Scores cannot be compared with those published for D4RL."
            + (_OTHER_ANTMAZE if name.task == "antmaze" else "")
        )
    else:
        simulator, env, time_limit = _env_for_file(env_name, name, render_mode, max_episode_steps)
        warn(
            f"The env is {simulator}, a newer simulator than the one behind {env_name} and "
            "D4RL's reference returns. Scores may differ from the published ones."
        )
        request = Request(skip_flawed=skip_flawed)
        log = formats.read(path, "d4rl", request, {"time_limit": time_limit})
    return _checked(path, log, env, transition_picker, trajectory_slicer)


def _env_for_file(
    env_name: str, name: d4rl.Name, render_mode: str | None, most_steps: int
) -> tuple[str, suites_envs.Scored, int | None]:
    """Return the name of the env for D4RL's own file, that env, and the file's time limit."""
    if name.task == "maze2d" and name.version == 1 and (maze := MAZES.get(name.quality)):
        if render_mode:
            raise ValueError("The env of maze2d cannot render. Leave out render_mode.")
        env = TimeLimit(Maze2dEnv(name.quality), most_steps)
        return "d3rl.envs.Maze2dEnv", suites_envs.Scored(env, maze.returns), None
    if not ((task := TASKS.get(name.task)) and task.env_id):
        raise _no_env(env_name, name)
    spec = {"id": task.env_id, "kwargs": task.arguments}
    made = suites_envs.make(spec, "Install and import gymnasium_robotics.", render_mode, most_steps)
    return task.env_id, task.scored(made), task.time_limit


def _minari_id(name: d4rl.Name) -> str | None:
    """Return the id of Minari's version of a D4RL dataset, or ``None`` if Minari has none."""
    task, quality, _ = name
    if task in _LOCOMOTION:
        return f"mujoco/{task}/{quality}-v0" if quality in ("medium", "expert") else None
    if task == "antmaze":
        return f"D4RL/antmaze/{quality}-v1"
    return f"D4RL/{'pointmaze' if task == 'maze2d' else task}/{quality}-v2"


def _stand_in(name: d4rl.Name, absence: FileNotFoundError) -> Path:
    """Return the path of Minari's version of a dataset whose D4RL file is missing."""
    if (minari_id := _minari_id(name)) is None:
        raise FileNotFoundError(f"{absence} Minari has no version of it.") from absence
    try:
        return formats.find(minari_id, "minari", Request(), {})[0]
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{absence} As for Minari's version: {error}") from error


def _no_env(env_name: str, name: d4rl.Name) -> ValueError:
    other = _minari_id(name)
    return ValueError(
        f"gymnasium has no env with the observations of D4RL's {name.task}. "
        f"d3rl.datasets.load({env_name!r}) loads the data without an env."
        + (f" get_minari({other!r}) gives Minari's version with its env." if other else "")
    )


def _minari(
    path: Path,
    settings: dict[str, Any],
    skip_flawed: bool | None,
    as_pair: bool = False,
    with_achieved_goal: bool | None = None,
) -> tuple[Log, suites_envs.Scored]:
    """Return a Minari dataset's ``Log`` and its env, with matching observations and actions.

    ``as_pair`` is ``tuple_observation`` of ``get_minari``.
    """
    log = formats.read(path, "minari", Request(skip_flawed=skip_flawed), {})
    facts = log.metadata["minari"]
    with guards.blaming(path):
        spec = folder.embedded(facts, "eval_env_spec") or folder.embedded(facts, "env_spec")
    if not isinstance(spec, dict) or not isinstance(spec.get("id"), str):
        raise ValueError(f"{path} names no env. {suites_envs.DATA_ALONE}")
    env = suites_envs.make(spec, _how_to_register(spec, facts), **settings)
    observations, actions = (
        spaces.parse(facts[key], key) if key in facts else None
        for key in ("observation_space", "action_space")
    )
    env = suites_envs.like_the_data(env, observations, actions)
    if _is_goal_conditioned(observations):
        env = GoalConcatWrapper(env, *_GOAL_KEYS, as_pair, with_achieved_goal=with_achieved_goal)
        combine = partial(_with_goal, as_pair=as_pair, with_achieved_goal=env.with_achieved_goal)
        log = replace(log, blocks=map(combine, log.blocks))
    returns: Any = (facts.get("ref_min_score"), facts.get("ref_max_score"))
    is_given = all(map(FINITE.holds, returns)) and returns[0] != returns[1]
    return log, suites_envs.Scored(env, returns if is_given else None)


def _how_to_register(spec: dict[str, Any], facts: dict[str, Any]) -> str:
    """Return advice on registering the env. The package is only named, and never imported."""
    package = str(spec.get("entry_point") or "").partition(":")[0].partition(".")[0]
    requirements = facts.get("requirements")
    needs = f"The dataset requires {requirements!r:.200}. " if requirements else ""
    named = f", which the dataset says is {package!r:.60}" if package else ""
    return f"{needs}Install and import the package that registers it{named}."


def _is_goal_conditioned(space: Any) -> bool:
    if not isinstance(space, dict) or not all(space.get(key) for key in _GOAL_KEYS):
        return False
    return all(leaf.kind == "Box" for key in _GOAL_KEYS for leaf in trees.leaves(space[key]))


def _with_goal(block: Any, as_pair: bool, with_achieved_goal: bool) -> ColumnStore:
    """Return the block with its state and goal combined as ``GoalConcatWrapper`` combines them."""

    def joined(tree: Any) -> Any:
        return np.concatenate([x.reshape(len(x), -1) for x in trees.leaves(tree)], axis=1)

    columns = block.rows.columns
    state, goal = (columns["observations"][key] for key in _GOAL_KEYS)
    if with_achieved_goal:
        state = joined((columns["observations"][ACHIEVED_GOAL], state))
    pair = (state, joined(goal) if isinstance(goal, dict) else goal)
    observations = pair if as_pair else joined(pair)
    return ColumnStore(columns | {"observations": observations}, block.spans.columns)


def _checked(
    path: Path,
    log: Log,
    env: suites_envs.Scored,
    picker: TransitionPickerProtocol | None,
    slicer: TrajectorySlicerProtocol | None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return the log as a dataset, and the env once it is checked against that dataset."""
    with guards.blaming(path):
        dataset = as_dataset(log, picker, slicer)
    return dataset, suites_envs.checked(env, dataset.dataset_info)
