"""A queue without end, with a daily rhythm and a cost."""

import numpy as np
import pandas as pd

from suite.task import DiscreteTask, Outcome

DAY, ROOM = 24, 60


class Servers(DiscreteTask):
    """Each hour, a site rents servers. A job that is done earns, and one that waits is a cost."""

    labels = ("small", "medium", "large")
    capacities = np.array([6, 11, 18])
    horizon, warm_up, per = DAY, 3 * DAY, "1D"
    n_series = 4

    def start(self, n, rng):
        return pd.DataFrame({"time": pd.Timestamp("2025-03-03"), "queue": 0, "buzz": np.zeros(n)})

    def observe(self, state, rng):
        return state[["time", "queue"]].copy()

    def step(self, state, actions, rng):
        rhythm = 1 + 0.5 * np.cos(2 * np.pi * (state.time.dt.hour - 14) / DAY)
        waiting = state.queue + rng.poisson(10 * rhythm * np.exp(state.buzz))
        done = np.minimum(waiting, self.capacities[actions])
        state["queue"] = rng.binomial((waiting - done).clip(upper=ROOM), 0.9)  # some give up
        state["buzz"] = 0.9 * state.buzz + rng.normal(0, 0.08, len(state))
        state["time"] += pd.Timedelta(hours=1)
        profit = done - 0.6 * self.capacities[actions]
        return Outcome(profit.to_numpy(), cost=1.0 * state.queue.to_numpy())

    def logged_probabilities(self, rows):
        return self.exploring(1 + (rows.queue > 5), rate=0.4)

    def rules(self):
        def by_queue(*limits):
            return lambda rows: self.named(np.digitize(rows.queue, limits))

        return {
            "patient": by_queue(6, 18),
            "patient at 30%": self.sometimes(by_queue(6, 18), 0.3),
            "eager": by_queue(-1, 1),
            "by the clock": lambda rows: np.where(
                rows.time.dt.hour.between(9, 19), "large", "small"
            ),
            "always large": self.always("large"),
            "always small": self.always("small"),
        }
