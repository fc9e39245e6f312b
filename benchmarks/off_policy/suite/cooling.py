"""A task without end, with a continuous action, a cost, and a slow state that no row shows."""

import numpy as np
import pandas as pd

from suite.task import ContinuousTask, Outcome

DAY = 24


class Cooling(ContinuousTask):
    """Each hour, a building gets a set-point. Power is dear in the afternoon, and walls store cold.

    The reward is minus the power's price, and the cost is the heat in office hours. An "episode" is
    a day in the long run, so a policy first runs for a week.
    """

    horizon, warm_up, per = DAY, 7 * DAY, "1D"
    n_series = 10
    logs_propensities = False
    logged_deviation = 1.2

    def start(self, n, rng):
        day = pd.Timestamp("2024-05-27") + pd.to_timedelta(rng.integers(7, size=n), "D")
        return pd.DataFrame({"time": day, "air": 24.0, "walls": 25.0, "weather": 0.0})

    def observe(self, state, rng):
        indoors, outdoors = rng.normal([state.air, _outdoors(state)], 0.2).round(1)
        return state[["time"]].assign(indoors=indoors, outdoors=outdoors)

    def step(self, state, actions, rng):
        hour, is_open = state.time.dt.hour, _is_open(state)
        drifted = state.air + 0.1 * (_outdoors(state) - state.air) + 0.3 * (state.walls - state.air)
        drifted += 0.6 * is_open
        cooled = (drifted - actions).clip(0, 3)
        state["walls"] += 0.03 * (state.air - state.walls)
        state["air"] = drifted - cooled
        state["weather"] = 0.97 * state.weather + rng.normal(0, 0.4, len(state))
        state["time"] += pd.Timedelta(hours=1)
        price = np.where(hour.between(12, 18), 4.0, 1.0)
        discomfort = is_open * (state.air - 25).clip(0)
        return Outcome(-(price * cooled).to_numpy(), cost=discomfort.to_numpy())

    def logged_mean(self, rows):
        return np.where(_is_open(rows), 23.0, 24.0)

    def rules(self):
        return {
            "a degree warmer": lambda rows: self.logged_mean(rows) + 1,
            "a degree colder": lambda rows: self.logged_mean(rows) - 1,
            "cool early": lambda rows: np.where(rows.time.dt.hour.between(6, 11), 22.0, 25.0),
            "cool late": lambda rows: np.where(rows.time.dt.hour.between(12, 18), 22.0, 25.0),
            "off when closed": lambda rows: np.where(_is_open(rows), 24.5, 30.0),
            "always 19": lambda rows: np.full(len(rows), 19.0),
        }


def _outdoors(state):
    return 28 + state.weather + 5 * np.cos(2 * np.pi * (state.time.dt.hour - 15) / DAY)


def _is_open(rows):
    return rows.time.dt.hour.between(8, 17) & (rows.time.dt.day_of_week < 5)
