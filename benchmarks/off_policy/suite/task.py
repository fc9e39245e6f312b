"""What every task shares: playing episodes side by side, and writing their logs as a table.

A policy is a function of a frame of raw rows. It returns their actions, or a frame of probabilities
with a column for each label. A logging policy sees only those rows too, so no task has a hidden
cause of its logged actions.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd
from drawing import draw_indices
from scipy.stats import norm

# The logs cover an action that they take this often, or that is this near to their mean action.
COVERED_PROBABILITY, COVERED_DEVIATIONS = 0.02, 2


class Outcome(NamedTuple):
    reward: np.ndarray
    terminal: np.ndarray | bool = False
    cost: np.ndarray | None = None


class Task(ABC):
    """Episodes of at most ``horizon`` steps. A state is a frame with a row for each episode."""

    horizon: int
    warm_up = 0  # steps that are played first, and neither logged nor counted
    per = None  # for a task without end, the length of time that a value refers to
    n_series = None  # and the number of series among which its logged periods are shared
    logs_propensities = True

    @abstractmethod
    def start(self, n, rng):
        """Return the first state of ``n`` episodes."""

    def observe(self, state, rng):
        """Return the columns that a policy sees."""
        return state.copy()

    @abstractmethod
    def step(self, state, actions, rng):
        """Advance ``state`` in place, and return the ``Outcome``."""

    @abstractmethod
    def behaviour(self, rng):
        """Return the logging policy."""

    @abstractmethod
    def rules(self):
        """Return hand-written policies by name."""

    @abstractmethod
    def draw(self, choices, rng):
        """Return the actions that ``step`` takes, from what a policy returned."""

    @abstractmethod
    def record(self, rows, actions):
        """Return the log's columns ``action`` and ``propensity``."""

    @abstractmethod
    def covers(self, rows, actions):
        """Return whether the logging policy takes each of ``actions`` fairly often."""

    def play(self, policy, n, rng, steps=None):
        """Yield the rows, actions and outcome of each step. The rows' index is their episode."""
        state = self.start(n, rng)
        for t in range(-self.warm_up, steps or self.horizon):
            rows = self.observe(state, rng)
            actions = self.draw(policy(rows), rng)
            outcome = self.step(state, actions, rng)
            if t >= 0:
                yield rows, actions, outcome
            if np.all(outcome.terminal):
                return
            if np.any(outcome.terminal):
                state = state[~np.asarray(outcome.terminal)].copy()

    def logs(self, n, rng):
        """Return a table of ``n`` episodes, and the options with which ``from_table`` reads it."""
        parts, steps = [], None
        if self.per:
            n, steps = self.n_series, n * self.horizon // self.n_series
        for t, (rows, actions, outcome) in enumerate(self.play(self.behaviour(rng), n, rng, steps)):
            logged = self.record(rows, actions) | outcome._asdict()
            parts.append(rows.assign(episode=rows.index, step=t, **logged))
        table = pd.concat(parts).sort_values(["episode", "step"], ignore_index=True)
        options = {"observations": list(rows), "ending": "timeout"}
        if self.per:
            table, options["step"] = table.drop(columns="step"), "time"
        if not self.logs_propensities:
            table = table.drop(columns="propensity")
        if outcome.cost is None:
            return table.drop(columns="cost"), options
        return table, options | {"cost": "cost"}


class DiscreteTask(Task):
    """``step`` takes indices into ``labels``."""

    labels: tuple

    @abstractmethod
    def logged_probabilities(self, rows):
        """Return the logging policy's probabilities (B, A)."""

    def behaviour(self, rng):
        return lambda rows: self.as_frame(self.logged_probabilities(rows))

    def draw(self, choices, rng):
        if not isinstance(choices, pd.DataFrame):
            names, positions = np.unique(choices, return_inverse=True)
            return np.array([self.labels.index(name) for name in names])[positions]
        return draw_indices(choices[list(self.labels)].to_numpy().cumsum(1), rng)

    def record(self, rows, actions):
        propensities = self.logged_probabilities(rows)[np.arange(len(rows)), actions]
        return {"action": self.named(actions), "propensity": propensities}

    def covers(self, rows, actions):
        return self.record(rows, actions)["propensity"] >= COVERED_PROBABILITY

    def named(self, indices):
        return np.array(self.labels)[np.asarray(indices, int)]

    def as_frame(self, probabilities):
        return pd.DataFrame(probabilities, columns=self.labels)

    def always(self, label):
        return lambda rows: np.full(len(rows), label)

    def sometimes(self, rule, rate):
        """Return a policy near the logs, which follows ``rule`` at ``rate``."""

        def policy(rows):
            own = np.asarray(rule(rows))[:, None] == np.array(self.labels)
            return self.as_frame(rate * own + (1 - rate) * self.logged_probabilities(rows))

        return policy

    def exploring(self, indices, rate):
        """Return the probabilities (B, A) of taking ``indices``, or at ``rate`` any action."""
        size = len(self.labels)
        return (1 - rate) * np.eye(size)[np.asarray(indices, int)] + rate / size


class ContinuousTask(Task):
    """The action is one number, which the logs draw from a Gaussian."""

    logged_deviation: float

    @abstractmethod
    def logged_mean(self, rows):
        """Return the logging policy's mean action (B,)."""

    def behaviour(self, rng):
        return lambda rows: rng.normal(self.logged_mean(rows), self.logged_deviation)

    def draw(self, choices, rng):
        return np.asarray(choices, float)

    def record(self, rows, actions):
        densities = norm.pdf(actions, self.logged_mean(rows), self.logged_deviation)
        return {"action": actions, "propensity": densities}

    def covers(self, rows, actions):
        return abs(actions - self.logged_mean(rows)) <= COVERED_DEVIATIONS * self.logged_deviation


def with_empty_cells(rows, shares, rng):
    """Return ``rows`` with a share of each column's cells emptied at random."""
    return rows.mask(rng.random(rows.shape) < shares)
