"""Tiny goal-conditioned models, and a corridor in which they can be tried."""

import dataclasses

import gymnasium
import numpy as np
from gymnasium import spaces

from d3rl.dataset import MDPDataset
from d3rl.models import VectorEncoderFactory
from tests.helpers import GOAL_REACHERS

END = 6


def small(name, hidden=(8,), encoder=None, **settings):
    names = {field.name for field in dataclasses.fields(GOAL_REACHERS[name])}
    encoder = encoder or VectorEncoderFactory(list(hidden))
    tiny = {"batch_size": 16, "latent_size": 6, "code_size": 3, "subgoal_steps": 2}
    tiny |= {"actor_encoder_factory": encoder, "value_encoder_factory": encoder}
    return GOAL_REACHERS[name](**{k: v for k, v in tiny.items() if k in names} | settings).create()


def random_walks(discrete=False, n_episodes=60, length=12):
    """Walks without an aim along a corridor from 0 to END, one step to the left or the right."""
    rng = np.random.default_rng(0)
    moves = rng.choice([-1, 1], (n_episodes, length))
    places = [rng.integers(END + 1, size=n_episodes)]
    for move in moves.T[:-1]:
        places.append((places[-1] + move).clip(0, END))
    actions = (moves > 0).astype(int).ravel() if discrete else moves.reshape(-1, 1) / 2
    ends, never = np.arange(moves.size) % length == length - 1, np.zeros(moves.size)
    return MDPDataset(
        np.transpose(places).reshape(-1, 1).astype(float), actions, never, never, ends
    )


class Corridor(gymnasium.Env):
    """Sets its goals as OGBench does. Task 1 is to the left, 2 to the right, and 3 out of reach."""

    num_tasks = 3
    observation_space, action_space = spaces.Box(-1, END + 1, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.task = (options or {}).get("task_id", 1)
        self.goal, self.t = [1.0, END - 1.0, END + 5.0][self.task - 1], 0
        self.place = END / 2 + np.random.uniform(-0.9, 0.9)  # the global generator, as in OGBench
        return self.observe(), {"goal": np.float32([self.goal])}

    def step(self, action):
        self.place, self.t = np.clip(self.place + np.sign(action[0]), 0, END), self.t + 1
        success = bool(abs(self.place - self.goal) <= 0.5)
        return (
            self.observe(),
            -abs(self.place - self.goal),
            success,
            self.t == 6,
            {"success": success},
        )

    def observe(self):
        return np.float32([self.place])


class ShowsItsGoal(Corridor):
    """The same corridor, with the observations of gymnasium's goal envs."""

    num_tasks = 0
    observation_space = spaces.Dict(
        observation=spaces.Box(-9, 9, (2,)),
        achieved_goal=Corridor.observation_space,
        desired_goal=Corridor.observation_space,
    )

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return super().reset(options={"task_id": self.np_random.integers(1, 3)})[0], {}

    def observe(self):
        parts = {"observation": [self.place, 0], "achieved_goal": [self.place]}
        return {key: np.float32(x) for key, x in (parts | {"desired_goal": [self.goal]}).items()}
