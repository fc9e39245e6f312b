"""Long episodes from an almost deterministic logger."""

import numpy as np
import pandas as pd

from suite.task import DiscreteTask, Outcome

PRICE, UNIT_COST, DELIVERY_COST, STORAGE_COST, SHELF = 3.0, 1.5, 4.0, 0.1, 60


class Stock(DiscreteTask):
    """A shop orders for the next morning. Its reorder rule is overridden on one day in ten."""

    labels = ("none", "box", "crate", "pallet")
    amounts = np.array([0, 6, 15, 30])
    horizon = 60

    def start(self, n, rng):
        return pd.DataFrame({"stock": rng.integers(5, 20, n), "forecast": rng.normal(6, 1.5, n)})

    def step(self, state, actions, rng):
        ordered = self.amounts[actions]
        sold = np.minimum(state.stock, rng.poisson(state.forecast.clip(0)))
        state["stock"] = (state.stock - sold + ordered).clip(upper=SHELF)
        state["forecast"] = 6 + 0.8 * (state.forecast - 6) + rng.normal(0, 0.9, len(state))
        spent = UNIT_COST * ordered + DELIVERY_COST * (ordered > 0) + STORAGE_COST * state.stock
        return Outcome((PRICE * sold - spent).to_numpy())

    def logged_probabilities(self, rows):
        return self.exploring(rows.stock < 8, rate=0.1)

    def rules(self):
        def reorder(label, below):
            return lambda rows: np.where(rows.stock < below, label, "none")

        return {
            "box below 8": reorder("box", 8),
            "crate below 8": reorder("crate", 8),
            "crate below 8 at 10%": self.sometimes(reorder("crate", 8), 0.1),
            "box below 3": reorder("box", 3),
            "pallet below 25": reorder("pallet", 25),
            "never order": self.always("none"),
        }
