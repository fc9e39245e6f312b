"""Measures a policy's true value by playing it."""

from typing import NamedTuple

import numpy as np

# Play ends at either limit. The error is then well below the width of an interval from the logs.
MOST_EPISODES, MOST_ROWS, EPISODES_AT_ONCE = 200_000, 4_000_000, 10_000


class Truth(NamedTuple):
    value: float
    error: float  # the standard error of the value
    deviation: float  # of the returns
    length: float  # of an episode, on average
    covered: float  # the share of the policy's own actions that the logs cover


def measure(task, policy, rng, most_episodes=MOST_EPISODES):
    """Return the ``Truth`` of the reward and, if the task has one, of minus the cost."""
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
    rewards, costs = np.concatenate(batches, 1)
    outcomes = {"reward": rewards} | ({} if outcome.cost is None else {"cost": -costs})
    covered, n = np.concatenate(covered), len(rewards)
    return {
        name: Truth(x.mean(), x.std() / np.sqrt(n), x.std(), len(covered) / n, covered.mean())
        for name, x in outcomes.items()
    }
