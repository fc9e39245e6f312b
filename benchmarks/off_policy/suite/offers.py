"""A one-step bandit with many codes, and a reward that is usually 0."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from suite.task import DiscreteTask, Outcome, with_empty_cells

POSTCODES = np.array([f"{region}{n:02}" for region in "NESW" for n in range(50)])
MARGINS = np.array([10.0, 7.0, 8.0, 5.0])


class Offers(DiscreteTask):
    """A shop makes each visitor one offer, and earns that offer's margin if the visitor buys."""

    labels = ("no offer", "voucher", "shipping", "gift")
    horizon = 1

    def start(self, n, rng):
        age, spent = rng.integers(18, 80, n), rng.lognormal(4, 1, n).round(2)
        return pd.DataFrame({"age": age, "spent": spent, "postcode": rng.choice(POSTCODES, n)})

    def observe(self, state, rng):
        return with_empty_cells(state, [0.1, 0, 0.03], rng)

    def step(self, state, actions, rng):
        loyalty = np.log(state.spent) - 4
        young, remote = state.age < 40, state.postcode.str.startswith("N")
        lifts = np.column_stack([0.8 * loyalty, 0.2 + 2.4 * young, 3.0 * remote, -0.5 * loyalty])
        buys = rng.random(len(state)) < expit(lifts[np.arange(len(state)), actions] - 1.5)
        return Outcome(buys * MARGINS[actions], terminal=True)

    def logged_probabilities(self, rows):
        habits = np.array([0.5, 0, -0.5, 0.5])
        return softmax(habits + np.outer(np.log(rows.spent) - 4, [0.3, 0, 0, -0.3]), 1)

    def rules(self):
        def targeted(rows):
            remote = rows.postcode.str.startswith("N", na=False)
            return np.select([remote, rows.age < 40], ["shipping", "voucher"], "no offer")

        return {
            "targeted": targeted,
            "targeted at 30%": self.sometimes(targeted, 0.3),
            "vouchers for the old": lambda rows: np.where(rows.age > 50, "voucher", "gift"),
            **{f"always {label}": self.always(label) for label in ("no offer", "voucher", "gift")},
        }
