"""The built-in CartPole and Pendulum datasets, which scripted policies generate on demand.

The seeds are fixed, so every call gives the same data.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from d3rl.dataset import Episode
from d3rl.dataset.spaces import env_actions
from d3rl.datasets.formats.interface import Log, Request
from d3rl.types import GymEnv, NDArray

_N_STEPS = 50_000


class _Task(NamedTuple):
    """An env, with the scripted policy and the random policy that act in it."""

    env_id: str
    controller: Callable[[NDArray], Any]
    random_action: Callable[[np.random.Generator], Any]
    # Each "replay" episode draws its probability of a random action between this value and 1.
    least_randomness: float


def _balance(observation: NDArray) -> int:
    position, speed, angle, spin = observation.tolist()
    return int(0.05 * position + 0.2 * speed + 3 * angle + spin > 0)


def _swing_up(observation: NDArray) -> NDArray:
    cos, sin, spin = observation.tolist()
    if cos > 0.85:
        torque = -10 * math.atan2(sin, cos) - 2 * spin
    else:  # swing until the pendulum has the energy of the upright position
        torque = spin * (15 * (1 - cos) - spin**2 / 2)
    return np.array([min(max(torque, -2.0), 2.0)], dtype=np.float32)


_CARTPOLE = _Task("CartPole-v1", _balance, lambda rng: int(rng.integers(2)), 0.6)
_PENDULUM = _Task("Pendulum-v1", _swing_up, lambda rng: rng.uniform(-2, 2, 1).astype("f"), 0.0)
# For each name: its task, and whether all actions are random.
NAMES = {
    f"{name}{suffix}": (task, suffix == "-random")
    for name, task in (("cartpole", _CARTPOLE), ("pendulum", _PENDULUM))
    for suffix in ("", "-replay", "-random")
}


def read(name: str, request: Request) -> Log:
    """Generate the built-in dataset ``name``, and return the episodes that ``request`` asks for."""
    import gymnasium

    task, only_random = NAMES[name]
    with gymnasium.make(task.env_id) as env:
        episodes, actions = _record(env, task, only_random), env_actions(env)
    return Log([[episodes[n] for n in request.chosen(len(episodes))]], actions.space, actions.size)


def _record(env: GymEnv, task: _Task, only_random: bool) -> list[Episode]:
    """Play whole episodes until there are at least ``_N_STEPS`` steps, and return them."""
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
