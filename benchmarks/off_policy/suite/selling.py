"""Two tasks of prices: one decision with a continuous action, and a season with a deadline."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from suite.task import ContinuousTask, DiscreteTask, Outcome, with_empty_cells


class Loans(ContinuousTask):
    """A lender quotes an interest rate. A high one drives the safe borrowers away."""

    horizon = 1
    logs_propensities = False
    logged_deviation = 1.5

    def start(self, n, rng):
        score, amount = rng.normal(680, 60, n).round(), rng.lognormal(2, 0.5, n).round(1)
        channel = rng.choice(["branch", "broker", "online"], n)
        return pd.DataFrame({"score": score, "amount": amount, "channel": channel})

    def observe(self, state, rng):
        return with_empty_cells(state, [0.05, 0, 0], rng)

    def step(self, state, actions, rng):
        risk = (680 - state.score) / 60
        rivals = 8 + 1.5 * risk - 1.5 * (state.channel == "online")
        accepts = rng.random(len(state)) < expit(rivals - actions)
        losses = rng.gamma(4, np.exp(0.4 * risk))
        return Outcome((accepts * state.amount * (actions - losses)).to_numpy(), terminal=True)

    def logged_mean(self, rows):
        return 9 + (680 - rows.score.fillna(680).to_numpy()) / 60

    def rules(self):
        def shifted(by):
            return lambda rows: self.logged_mean(rows) + by

        def by_channel(rows):
            return self.logged_mean(rows) - 1 - 1.2 * (rows.channel == "online").to_numpy()

        shifts = {f"{by:+g} points": shifted(by) for by in (-1.5, 1, 2.5, -6)}
        return shifts | {"by channel": by_channel, "flat 9": lambda rows: np.full(len(rows), 9.0)}


class Seats(DiscreteTask):
    """A flight has 14 days to sell 25 seats, and late buyers pay more."""

    labels = ("saver", "standard", "plus", "premium")
    fares = np.array([60, 100, 150, 220])
    horizon = 14

    def start(self, n, rng):
        interest = rng.lognormal(0, 0.25, n).round(2)
        return pd.DataFrame({"seats": 25, "days left": self.horizon, "interest": interest})

    def step(self, state, actions, rng):
        fare, budget = self.fares[actions], 190 - 9 * state["days left"]
        sold = np.minimum(state.seats, rng.poisson(6 * state.interest * np.exp(-fare / budget)))
        state["seats"] -= sold
        state["days left"] -= 1
        ends = (state.seats == 0) | (state["days left"] == 0)
        return Outcome(1.0 * (sold * fare).to_numpy(), ends.to_numpy())

    def logged_probabilities(self, rows):
        return softmax(np.outer(rows.interest - 1, [-1, 0, 1, 1]) + np.array([1, 1, 0, -0.5]), 1)

    def rules(self):
        def rising(rows):
            return np.where(rows["days left"] > 7, "standard", "premium")

        return {
            "rising": rising,
            "rising at 25%": self.sometimes(rising, 0.25),
            "falling": lambda rows: np.where(rows["days left"] > 7, "premium", "saver"),
            "by pace": lambda rows: np.where(
                rows.seats > 2 * rows["days left"], "standard", "plus"
            ),
            "always saver": self.always("saver"),
            "always premium": self.always("premium"),
        }
