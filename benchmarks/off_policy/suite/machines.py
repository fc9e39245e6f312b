"""Wear that a sensor shows roughly, and rare failures that cost much."""

import numpy as np
import pandas as pd
from scipy.special import expit

from suite.task import DiscreteTask, Outcome, with_empty_cells


class Machines(DiscreteTask):
    """A machine runs for 30 shifts. Running fast earns more, and wears it out sooner."""

    labels = ("slow", "fast", "service")
    horizon = 30

    def start(self, n, rng):
        return pd.DataFrame({"wear": rng.uniform(0, 0.5, n), "make": rng.choice(list("XYZ"), n)})

    def observe(self, state, rng):
        sensors = {"vibration": rng.normal(2 + 5 * state.wear, 0.5)}
        sensors |= {"humidity": rng.normal(55, 10, len(state))}
        rows = with_empty_cells(pd.DataFrame(sensors, state.index).round(2), [0.03, 0.1], rng)
        return rows.assign(make=state.make)

    def step(self, state, actions, rng):
        pace = np.array([0.03, 0.1, 0])[actions] * np.where(state.make == "Z", 1.6, 1)
        state["wear"] += pace * rng.exponential(size=len(state))
        fails = (actions < 2) & (rng.random(len(state)) < expit(7 * (state.wear - 1.1)))
        state.loc[fails | (actions == 2), "wear"] = 0.0
        return Outcome(np.array([1.0, 2.0, -2.0])[actions] - 15 * fails.to_numpy())

    def logged_probabilities(self, rows):
        return self.exploring(2 * (rows.vibration > 6.5), rate=0.3)

    def rules(self):
        def run(label, limit):
            return lambda rows: np.where(rows.vibration > limit, "service", label)

        return {
            "fast until 5": run("fast", 5),
            "fast until 5 at 15%": self.sometimes(run("fast", 5), 0.15),
            "fast until 3": run("fast", 3),
            "slow until 5.5": run("slow", 5.5),
            "never service": self.always("fast"),
            "service at 10%": self.sometimes(self.always("service"), 0.1),
        }
