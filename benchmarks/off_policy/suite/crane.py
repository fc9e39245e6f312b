"""A machine without noise, which is driven by a continuous action."""

import numpy as np
import pandas as pd

from suite.task import ContinuousTask, Outcome


class Crane(ContinuousTask):
    """A trolley must bring a hanging load to rest above a mark. The logs ignore its swing."""

    horizon = 60
    logs_propensities = False
    logged_deviation = 0.7

    def start(self, n, rng):
        sway = rng.normal(0, 0.1, n)
        return pd.DataFrame({"gap": rng.uniform(-4, 4, n), "speed": 0.0, "sway": sway, "spin": 0.0})

    def step(self, state, actions, rng):
        seconds, rope = 0.2, 4
        push = actions.clip(-2, 2) - 0.2 * state.speed * abs(state.speed)
        state["speed"] += seconds * push
        state["gap"] += seconds * state.speed
        state["spin"] -= seconds * (9.8 * np.sin(state.sway) + push * np.cos(state.sway)) / rope
        state["sway"] += seconds * state.spin
        miss = state.gap + rope * np.sin(state.sway)
        return Outcome(np.exp(-4 * miss**2).to_numpy())

    def logged_mean(self, rows):
        return _steering(0.25, 0.5, 0)(rows)

    def rules(self):
        return {
            "steady": _steering(0.25, 0.5, 0),
            "damps the swing": _steering(0.4, 1.0, 2),
            "hasty": _steering(0.6, 0.4, 0),
            "timid": _steering(0.08, 0.6, 0),
            "no brakes": _steering(0.25, 0, 0),
            "feeds the swing": _steering(0.25, 0.5, -2),
        }


def _steering(pull, brake, damping):
    return lambda rows: (damping * rows.spin - pull * rows.gap - brake * rows.speed).to_numpy()
