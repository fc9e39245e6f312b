"""A linear system with known noise, and small models of it."""

from functools import cache

import numpy as np

from d3rl.dataset import Episode, create_infinite_replay_buffer
from d3rl.dynamics import DynamicsConfig

NOISE = np.array([0.02, 0.1])
EDGE = 0.5


def change(x, action):
    return -0.2 * x[:, ::-1] + action * [0.5, -0.3]


def reward(x, action):
    return x[:, 0] - 2 * action[:, 0] + 3


def inputs(n, seed=1, reach=1.0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-reach, reach, (n, 2)), rng.uniform(-1, 1, (n, 1))


def dataset(n=1000, seed=0, edge=EDGE, shown=lambda x: x, reward_unit=1.0):
    """Episodes of one step. It terminates where the second number is past ``edge``."""
    x, actions = inputs(n, seed)
    following = x + change(x, actions) + NOISE * np.random.default_rng(seed + 1).normal(size=(n, 2))
    rewards = reward_unit * reward(x, actions)[:, None]
    episodes = [
        Episode(
            shown(x[[i]]),
            actions[[i]],
            rewards[[i]],
            ends := bool(x[i, 1] > edge),
            final_observation=None if ends else _first(shown(following[[i]])),
        )
        for i in range(n)
    ]
    return create_infinite_replay_buffer(episodes)


def config(**settings):
    small = {"n_members": 3, "n_elites": 2, "hidden_units": [8], "batch_size": 16}
    return DynamicsConfig(**small | {"max_epochs": 1, "n_steps_per_epoch": 3} | settings)


def fitted(data, seed=0, **settings):
    model = config(**settings).create()
    model.fit(data, seed=seed, show_progress=False)
    return model


@cache
def good_model():
    """It is shared between tests, so leave it as it is."""
    budget = {"batch_size": 128, "learning_rate": 1e-2, "max_epochs": 8, "n_steps_per_epoch": 80}
    return fitted(dataset(), hidden_units=[24, 24], **budget)


def _first(rows):
    return {key: part[0] for key, part in rows.items()} if isinstance(rows, dict) else rows[0]
