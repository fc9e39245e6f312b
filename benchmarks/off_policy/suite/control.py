"""CartPole and Pendulum, with gymnasium's equations applied to many episodes at once."""

import numpy as np
import pandas as pd

from suite.task import ContinuousTask, DiscreteTask, Outcome


class CartPole(DiscreteTask):
    """The logs push towards the pole's lean, and often at random. Each step earns 1."""

    labels = ("left", "right")
    horizon = 200

    def start(self, n, rng):
        columns = ["position", "speed", "angle", "spin"]
        return pd.DataFrame(rng.uniform(-0.05, 0.05, (n, 4)), columns=columns)

    def step(self, state, actions, rng):
        gravity, mass, pole, half_length, seconds = 9.8, 1.1, 0.1, 0.5, 0.02
        _, speed, angle, spin = state.to_numpy().T
        sin, cos = np.sin(angle), np.cos(angle)
        push = (20.0 * actions - 10 + pole * half_length * spin**2 * sin) / mass
        turn = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole * cos**2 / mass))
        shove = push - pole * half_length * turn * cos / mass
        state += seconds * np.column_stack([speed, shove, spin, turn])
        fails = (abs(state.position) > 2.4) | (abs(state.angle) > np.radians(12))
        return Outcome(np.ones(len(state)), fails.to_numpy())

    def logged_probabilities(self, rows):
        return self.exploring(rows.angle + 0.5 * rows.spin > 0, rate=0.7)

    def rules(self):
        def lean(damping):
            return lambda rows: self.named(rows.angle + damping * rows.spin > 0)

        return {
            "balance": lean(0.5),
            "balance at 10%": self.sometimes(lean(0.5), 0.1),
            "balance at 40%": self.sometimes(lean(0.5), 0.4),
            "ignore the spin": lean(0),
            "left at 15%": self.sometimes(self.always("left"), 0.15),
            "always left": self.always("left"),
        }


class Pendulum(ContinuousTask):
    """The logs swing the pendulum up with too little torque, and much noise."""

    horizon = 200
    logged_deviation = 0.8

    def start(self, n, rng):
        return pd.DataFrame(rng.uniform([-np.pi, -1], [np.pi, 1], (n, 2)), None, ["angle", "spin"])

    def observe(self, state, rng):
        angle = state.angle
        return pd.DataFrame({"cos": np.cos(angle), "sin": np.sin(angle), "spin": state.spin})

    def step(self, state, actions, rng):
        torque, (angle, spin) = actions.clip(-2, 2), state.to_numpy().T
        reward = -(np.arccos(np.cos(angle)) ** 2 + 0.1 * spin**2 + 0.001 * torque**2)
        state["spin"] = (spin + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
        state["angle"] += 0.05 * state.spin
        return Outcome(reward)

    def logged_mean(self, rows):
        return 0.4 * _swing_up(rows)

    def rules(self):
        def scaled(factor):
            return lambda rows: factor * _swing_up(rows)

        return {f"{factor:.0%} torque": scaled(factor) for factor in (1, 0.6, 0.3, 0.15, 0, -1)}


def _swing_up(rows):
    """Pump the energy up to that of the top, and hold the pendulum there."""
    cos, sin, spin = rows[["cos", "sin", "spin"]].to_numpy().T
    missing_energy = 15 * (1 - cos) - spin**2 / 2
    return np.where(cos > 0.9, -20 * sin - 4 * spin, missing_energy * spin).clip(-2, 2)
