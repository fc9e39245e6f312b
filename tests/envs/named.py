"""Envs whose observations identify their copy, episode and step, and a reference loop on them."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

LENGTHS = [(7, 2), (1, 1, 3), (4,)]  # each copy cycles through these episode lengths
KINDS = [
    *(partial(SyncVectorEnv, autoreset_mode=mode) for mode in AutoresetMode),
    *(partial(AsyncVectorEnv, autoreset_mode=mode) for mode in AutoresetMode),
    partial(AsyncVectorEnv, shared_memory=False),
]
KIND_NAMES = [f"{k.func.__name__[:-9]}-{next(iter(k.keywords.values()))}" for k in KINDS]


class Named(gymnasium.Env):
    """Observes its copy, episode and step. Odd episodes terminate, and even ones are truncated."""

    observation_space = spaces.Dict(
        {"where": spaces.Box(0, 999, (2,)), "step": spaces.Box(0, 999, (1,))}
    )

    def __init__(self, copy):
        self.action_space = spaces.Discrete(3, start=5)
        self.copy, self.episode, self.n_steps, self.over = copy, -1, 0, True

    def reset(self, *, seed=None, options=None):
        self.episode = 0 if seed is not None else self.episode + 1
        self.t, self.over = 0, False
        return self.show()

    def step(self, action):
        assert not self.over and self.show()[1]["action_mask"][action - 5]
        reward = 100.0 * self.copy + 10 * self.t + action
        self.t, self.n_steps = self.t + 1, self.n_steps + 1
        lengths = LENGTHS[self.copy]
        self.over = self.t == lengths[self.episode % len(lengths)]
        observation, info = self.show()
        ends = self.episode % 2 == 1
        return observation, reward, self.over and ends, self.over and not ends, info

    def show(self):
        observation = {"where": np.float32([self.copy, self.episode]), "step": np.float32([self.t])}
        return observation, {"action_mask": np.arange(3) != (self.copy + self.t) % 3}


class Seeded(gymnasium.Env):
    """An env in which seed s gives an episode of s % 5 + 1 steps, with rewards of s * action.

    If s is a multiple of 3, the first step reports a success. If s is a multiple of 4, the last
    step does.
    """

    observation_space = spaces.Box(0, 999, (2,))
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, key="is_success", render_mode="rgb_array"):
        self.action_space, self.key, self.render_mode = spaces.Box(-9, 9, (1,)), key, render_mode

    def reset(self, *, seed=None, options=None):
        self.s, self.t = 12 if seed is None else seed % 999, 0
        return np.float32([self.s, 0]), {self.key: True}  # a reset's success must not count

    def step(self, action):
        self.t += 1
        over = self.t == self.s % 5 + 1
        info = {self.key: (self.s % 3 == 0 and self.t == 1) or (self.s % 4 == 0 and over)}
        return np.float32([self.s, self.t]), self.s * float(action[0]), over, False, info

    def render(self):
        return np.full((16, 16, 3), 40 * self.t + 20, np.uint8)


def first_allowed(mask):
    return np.argmax(mask, -1)


def plain_steps(copy):
    """Yield the transitions of one copy for ever, computed without d3rl or a vector env."""
    env = Named(copy)
    while True:
        (seen, info), over = env.reset(), False
        while not over:
            action = first_allowed(info["action_mask"])
            following, reward, terminated, truncated, after = env.step(action + 5)
            masks = (info["action_mask"].tolist(), after["action_mask"].tolist())
            yield place(seen), action, reward, place(following), terminated, *masks
            seen, info, over = following, after, terminated or truncated


def place(observation):
    return (*observation["where"].tolist(), *observation["step"].tolist())
