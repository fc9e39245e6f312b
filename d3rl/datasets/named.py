"""Small datasets that are made on the spot, always the same, by scripted policies."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from d3rl.core.rules import one_of
from d3rl.dataset import (
    Episode,
    InfiniteBuffer,
    ReplayBuffer,
    TrajectorySlicerProtocol,
    TransitionPickerProtocol,
)
from d3rl.datasets.formats.interface import Log, Request
from d3rl.types import GymEnv, NDArray

_N_STEPS = 50_000


class _Task(NamedTuple):
    env_id: str
    controller: Callable[[NDArray], Any]
    random_action: Callable[[np.random.Generator], Any]
    least_randomness: float  # "replay" episodes act at random with a chance from this to 1


def _balance(observation: NDArray) -> int:
    position, speed, angle, spin = observation.tolist()
    return int(0.05 * position + 0.2 * speed + 3 * angle + spin > 0)


def _swing_up(observation: NDArray) -> NDArray:
    cos, sin, spin = observation.tolist()
    if cos > 0.85:
        torque = -10 * math.atan2(sin, cos) - 2 * spin
    else:  # pump in the energy that the upright position has
        torque = spin * (15 * (1 - cos) - spin**2 / 2)
    return np.array([min(max(torque, -2.0), 2.0)], dtype=np.float32)


_CARTPOLE = _Task("CartPole-v1", _balance, lambda rng: int(rng.integers(2)), 0.6)
_PENDULUM = _Task("Pendulum-v1", _swing_up, lambda rng: rng.uniform(-2, 2, 1).astype("f"), 0.0)
NAMES = {
    f"{name}{suffix}": (task, suffix == "-random")
    for name, task in (("cartpole", _CARTPOLE), ("pendulum", _PENDULUM))
    for suffix in ("", "-replay", "-random")
}


def get_dataset(
    env_name: str,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """A dataset and its env: a built-in one such as ``"cartpole-replay"``, or else what
    ``get_d4rl``, ``get_atari`` or ``get_minari`` gives for the name."""
    import gymnasium

    if env_name not in NAMES:
        return _from_a_suite(env_name, transition_picker, trajectory_slicer, render_mode)
    task, only_random = NAMES[env_name]
    with gymnasium.make(task.env_id) as recorder:
        episodes = _record(recorder, task, only_random)
    env = gymnasium.make(task.env_id, render_mode=render_mode)
    readers = (transition_picker, trajectory_slicer)
    return ReplayBuffer(InfiniteBuffer(), *readers, episodes=episodes, env=env), env


def log(name: str, request: Request) -> Log:
    dataset, _ = get_dataset(name)
    info, episodes = dataset.dataset_info, dataset.episodes
    chosen = [episodes[number] for number in request.chosen(len(episodes))]
    return Log([chosen], info.action_space, info.action_size)


def get_cartpole(
    dataset_type: str = "replay",
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """50,000 steps of CartPole-v1, of mixed quality (``"replay"``) or ``"random"``, and the env."""
    one_of("replay", "random").check("dataset_type", dataset_type)
    name = f"cartpole-{dataset_type}"
    return get_dataset(name, transition_picker, trajectory_slicer, render_mode)


def get_pendulum(
    dataset_type: str = "replay",
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """50,000 steps of Pendulum-v1, of mixed quality (``"replay"``) or ``"random"``, and the env."""
    one_of("replay", "random").check("dataset_type", dataset_type)
    name = f"pendulum-{dataset_type}"
    return get_dataset(name, transition_picker, trajectory_slicer, render_mode)


def _from_a_suite(
    name: str,
    picker: TransitionPickerProtocol | None,
    slicer: TrajectorySlicerProtocol | None,
    render_mode: str | None,
) -> tuple[ReplayBuffer, GymEnv]:
    from d3rl.datasets import suites
    from d3rl.datasets.formats import atari, d4rl
    from d3rl.datasets.formats.minari import ids

    is_local_id = ids.is_id(name) and (ids.local_root() / name).is_dir()
    if d4rl.parse_name(name) and not is_local_id:
        return suites.get_d4rl(name, picker, slicer, render_mode)
    if atari.parse_name(name) and not is_local_id:
        from d3rl.datasets.atari import get_atari

        dataset, env = get_atari(name, render_mode=render_mode)
        return _read_with(dataset, picker, slicer), env
    if ids.is_id(name):
        return suites.get_minari(name, picker, slicer, render_mode)
    raise ValueError(
        f"env_name must be one of {', '.join(NAMES)}, a D4RL or Atari name such as "
        f"hopper-medium-v2 or pong-expert-v0, or a Minari id, but it is {name!r}."
    )


def _read_with(
    dataset: ReplayBuffer,
    picker: TransitionPickerProtocol | None,
    slicer: TrajectorySlicerProtocol | None,
) -> ReplayBuffer:
    if picker is None and slicer is None:
        return dataset
    info = dataset.dataset_info
    return ReplayBuffer(
        InfiniteBuffer(),
        picker or dataset.transition_picker,
        slicer or dataset.trajectory_slicer,
        episodes=getattr(dataset.buffer, "store", dataset.episodes),  # a store is not copied
        action_space=info.action_space,
        action_size=info.action_size,
        metadata=info.metadata,
    )


def _record(env: GymEnv, task: _Task, only_random: bool) -> list[Episode]:
    rng = np.random.default_rng(0)
    episodes: list[Episode] = []
    total = 0
    while total < _N_STEPS:
        randomness = 1.0 if only_random else rng.uniform(task.least_randomness, 1.0)
        observation, _ = env.reset(seed=None if episodes else 0)
        steps, terminated, truncated = [], False, False
        while not (terminated or truncated):
            explore = rng.random() < randomness
            action = task.random_action(rng) if explore else task.controller(observation)
            following, reward, terminated, truncated, _ = env.step(action)
            steps.append((observation, action, np.float32(reward)))
            observation = following
        observations, actions, rewards = map(np.array, zip(*steps, strict=True))
        episodes.append(
            Episode(observations, actions, rewards, terminated, final_observation=observation)
        )
        total += len(steps)
    return episodes
