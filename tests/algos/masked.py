"""Data and an env with action masks."""

from dataclasses import replace

import gymnasium
import numpy as np

from d3rl.dataset import create_infinite_replay_buffer
from tests.helpers import ALGORITHMS, is_discrete, random_dataset

DISCRETE = [name for name in ALGORITHMS if is_discrete(name)]


def random_masks(actions, rng):
    return (rng.random((len(actions), 3)) < 0.4) | np.eye(3, dtype=bool)[actions.ravel()]


def masked_dataset(**options):
    """One episode has a final observation, whose mask is unknown."""
    rng = np.random.default_rng(1)
    episodes = [
        replace(episode, extras={"action_mask": random_masks(episode.actions, rng)})
        for episode in random_dataset(discrete=True).episodes
    ]
    episodes[1] = replace(episodes[1], final_observation=np.ones(3, np.float32))
    return create_infinite_replay_buffer(episodes, **options)


class MaskedEnv(gymnasium.Env):
    """Shows t, and forbids action t % 3. Episodes of four steps are cut off and end in turn."""

    observation_space = gymnasium.spaces.Box(0, 4, (1,))

    def __init__(self, first_action=0, tells_final_mask=True):
        self.action_space = gymnasium.spaces.Discrete(3, start=first_action)
        self.tells_final_mask, self.n_episodes, self.taken = tells_final_mask, 0, set()
        self.mask = np.zeros(3, np.int8)  # it keeps overwriting this array

    def reset(self, *, seed=None, options=None):
        self.t, self.n_episodes = 0, self.n_episodes + 1
        return self.show()

    def step(self, action):
        self.taken.add((self.t % 3, int(action - self.action_space.start)))
        self.t += 1
        observation, info = self.show()
        over, ends = self.t == 4, self.n_episodes % 2 == 0
        if over and ends:
            self.mask[:] = 0
        elif over and not self.tells_final_mask:
            info = {}
        return observation, 1.0, over and ends, over and not ends, info

    def show(self):
        self.mask[:] = np.arange(3) != self.t % 3
        return np.array([self.t], np.float32), {"action_mask": self.mask}
