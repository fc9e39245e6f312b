"""Measures a policy's true value by playing it."""

from typing import NamedTuple

import numpy as np

# Play ends at either limit. The error is then well below the width of an interval from the logs.
MOST_EPISODES, MOST_ROWS, EPISODES_AT_ONCE = 200_000, 4_000_000, 10_000


class Truth(NamedTuple):
    value: float
    error: float  # the standard error of the value
    deviation: float  # of the returns
    cost: float
    covered: float  # the share of the policy's own actions that the logs cover


def measure(task, policy, rng, most_episodes=MOST_EPISODES):
    batches, rows_played, covered = [], 0, []
    n = min(EPISODES_AT_ONCE, most_episodes)
    while n * len(batches) < most_episodes and rows_played < MOST_ROWS:
        totals = np.zeros((2, n))
        for rows, actions, outcome in task.play(policy, n, rng):
            totals[0, rows.index] += outcome.reward
            totals[1, rows.index] += 0 if outcome.cost is None else outcome.cost
            covered.append(task.covers(rows, actions))
            rows_played += len(rows)
        rows_played += n * task.warm_up
        batches.append(totals)
    returns, costs = np.concatenate(batches, 1)
    error = returns.std() / np.sqrt(len(returns))
    return Truth(returns.mean(), error, returns.std(), costs.mean(), np.concatenate(covered).mean())
