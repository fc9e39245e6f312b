"""Tables whose best policy is known."""

import numpy as np
import pandas as pd

import d3rl

COLUMNS = {"episode": False, "observations": ["temp", "ward"], "action": "drug", "reward": "gain"}


def visits(n=800, seed=0):
    """Aspirin gains temp - 38 and costs 1. The logs gain 0, and the best rule gains 0.4."""
    rng = np.random.default_rng(seed)
    rows = {"temp": rng.normal(38, 1, n), "ward": rng.choice(["north", "south"], n)}
    table = pd.DataFrame(rows | {"drug": rng.choice(["aspirin", "rest"], n)})
    treats = table.drug == "aspirin"
    return table.assign(gain=rng.normal(treats * (table.temp - 38), 0.5), price=1.0 * treats)


def truth(policy):
    """Return the policy's mean gain and cost in ``visits``."""
    table = visits(20_000, seed=99)
    treats = policy.predict_table(table, unusual="keep") == "aspirin"
    return (treats * (table.temp - 38)).mean(), treats.mean()


def learned(table, **options):
    quick = {"effort": "quick", "jobs": 1, "show_progress": False}
    return d3rl.learn(
        table, **(COLUMNS if "drug" in getattr(table, "columns", ()) else {}) | quick | options
    )
