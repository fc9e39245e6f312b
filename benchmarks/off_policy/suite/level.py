"""Two short tasks whose rows are the whole state. In the second, no action matters."""

import numpy as np
import pandas as pd

from suite.task import DiscreteTask, Outcome


class Level(DiscreteTask):
    """A level drifts, and a step costs its distance from 0. Three columns mean nothing."""

    labels = ("lower", "wait", "raise")
    horizon = 5

    def start(self, n, rng):
        return pd.DataFrame({"level": rng.normal(size=n)})

    def observe(self, state, rng):
        return state.assign(**{f"sensor {i}": rng.normal(size=len(state)) for i in range(3)})

    def step(self, state, actions, rng):
        state["level"] += 0.7 * (actions - 1) + rng.normal(0, 0.2, len(state))
        return Outcome(rng.normal(-abs(state.level), 0.3))

    def logged_probabilities(self, rows):
        return np.full((len(rows), 3), 1 / 3)

    def rules(self):
        def steer_to(goal):
            return lambda rows: self.named(np.digitize(goal - rows.level, [-0.35, 0.35]))

        return {
            "steer to 0": steer_to(0),
            "steer to 0 at 20%": self.sometimes(steer_to(0), 0.2),
            "steer to 1": steer_to(1),
            "wait": self.always("wait"),
            "always raise": self.always("raise"),
            "steer away": lambda rows: np.where(rows.level > 0, "raise", "lower"),
        }


class Noise(Level):
    """The rewards are noise with a heavy tail, so any verdict but "unknown" is wrong."""

    horizon = 12
    logs_propensities = False

    def step(self, state, actions, rng):
        super().step(state, actions, rng)
        return Outcome(rng.lognormal(size=len(state)))
