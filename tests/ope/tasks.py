"""Small tasks whose values can be worked out by hand."""

import numpy as np

from d3rl.dataset import MDPDataset

RATIOS = ["is", "wis", "pdis", "wpdis"]


def guessing(n, steps=3, chance=0.5, seed=0, scale=1.0, offset=0.0, logged=True, **options):
    """Each step shows a coin, 99 or 101, and pays 1 for naming it, as 0 or 1.

    The logs name it with this ``chance``. The observation does not tell the step.
    """
    rng, size = np.random.default_rng(seed), n * steps
    coin, right = rng.integers(2, size=size), rng.random(size) < chance
    extras = {"propensity": np.where(right, chance, 1 - chance)} if logged else {}
    return MDPDataset(
        99.0 + 2 * coin[:, None],
        np.where(right, coin, 1 - coin),
        scale * right + offset,
        np.arange(size) % steps == steps - 1,
        extras=extras | options.pop("extras", {}),
        **options,
    )


def guesser(chance):
    """Earns ``chance`` on each step."""
    return lambda x: np.where((x[:, -1:] > 100) == np.arange(2), chance, 1 - chance)


def always(action):
    return lambda x: np.full(len(x), action)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def aiming(n, logged=True):
    """One step: the reward is -(a - 10 x)^2 / 100, and the logs draw a from N(10 x, 10^2)."""
    x, noise = np.random.default_rng(0).normal(size=(2, n, 1))
    density = np.exp(-(noise[:, 0] ** 2) / 2) / (10 * np.sqrt(2 * np.pi))
    extras = {"propensity": density} if logged else {}
    return MDPDataset(x, 10 * (x + noise), -(noise**2), np.ones(n), extras=extras)
