"""What is estimated: the return of an episode, or the long-run total of a period."""

from dataclasses import dataclass

import numpy as np

from d3rl.ope.estimators import Mean, logged_returns
from d3rl.ope.logs import Logs
from d3rl.ope.periods import Period, periods_of
from d3rl.types import NDArray

_BLOCKS = 20
_ROWS_AT_A_LIMIT = 5
_FADING = 1e-4  # 1 - discount. Much less would drown in the rounding of float32.


@dataclass(frozen=True)
class Estimand:
    """The quantity ``offset + scale * mean(V(starts))``, where V sums discounted ``rewards``.

    Attributes:
        rewards: (N,), what each row adds to V.
        starts: The rows from which the policy is thought to take over.
        units: (N,), the sampling unit of each row, from 0. Intervals treat units as samples.
        logged: The same quantity for the logged behaviour, with one value for each unit.
        period: The period of a long-run value, or ``None`` for the return of an episode.
        logged_range: The least and the most that rewards like the logged ones add up to.
        bounds: The ends of that range which are limits of the task, and infinity for any other.
    """

    rewards: NDArray
    discount: float
    starts: NDArray
    units: NDArray
    logged: Mean
    logged_range: tuple[float, float]
    bounds: tuple[float, float]
    period: Period | None = None
    period_steps: float = 0.0
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def of_episodes(cls, logs: Logs, gamma: float) -> "Estimand":
        steps = logs.steps
        returns = logged_returns(steps, logs.rewards, gamma)
        is_paid_once = not logs.rewards[steps.goes_on].any()
        payments = 1 if is_paid_once else (gamma ** np.arange(steps.horizon)).sum()
        return cls(
            logs.rewards, gamma, steps.first, steps.episode, returns, *_ranges(logs, payments)
        )

    @classmethod
    def of_long_run(cls, logs: Logs, period: Period) -> "Estimand":
        """The average reward is the limit of (1 - discount) V, from any start."""
        if logs.steps.horizon == 1:
            raise ValueError("per= is for series of rows, but each episode has one row. Drop it.")
        periods, size = periods_of(logs.steps, logs.times, logs.step_seconds, period)
        # Series that ran at the same time share their blocks, since they may share their weather.
        blocks = periods * min(_BLOCKS, periods.max() + 1) // (periods.max() + 1)
        rate = logs.rewards.mean()
        surplus = logs.rewards - rate
        shares = np.bincount(blocks, surplus) * (blocks.max() + 1) / len(logs)
        return cls(
            surplus,
            1 - _FADING,
            np.arange(len(logs)),
            blocks,
            Mean(size * (rate + shares)),
            *_ranges(logs, size),
            period=period,
            period_steps=size,
            scale=size * _FADING,
            offset=size * rate,
        )

    @property
    def n_units(self) -> int:
        return len(self.logged.per_episode)

    def influences(self, values: NDArray, corrections: NDArray) -> NDArray:
        """Return each unit's influence (n,) on ``mean(values) + sum(corrections)``, scaled.

        ``values`` belong to the starts, and ``corrections`` (N,) to all rows.
        """
        sums = np.bincount(self.units[self.starts], values - values.mean()) / len(values)
        sums += np.bincount(self.units, corrections)
        return np.asarray(self.scale * self.n_units * (sums - sums.mean()))


def _ranges(logs: Logs, payments: float) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return ``logged_range`` and ``bounds`` for a sum of at most ``payments`` rewards.

    A limit is 0, or a reward that many rows have. Any other extreme may be exceeded.
    """
    extremes = np.array([min(logs.rewards.min(), 0), max(logs.rewards.max(), 0)])
    is_limit = (extremes == 0) | ((logs.rewards[:, None] == extremes).sum(0) >= _ROWS_AT_A_LIMIT)
    low, high = (payments * extremes).tolist()
    return (low, high), (low if is_limit[0] else -np.inf, high if is_limit[1] else np.inf)
