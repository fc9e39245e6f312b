"""Two-sided confidence intervals that treat whole episodes as the independent samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from d3rl.ope.estimators import Statistic
from d3rl.ope.results import Interval
from d3rl.types import NDArray

_RESAMPLES = 2000
_ROUNDING = 1e-12
_COUNTS_AT_ONCE = 4_000_000


def student(values: NDArray, alpha: float) -> float:
    """Return the half-width of Student's t interval for the mean of ``values``."""
    from scipy.special import stdtrit

    n = len(values)
    return float(stdtrit(n - 1, 1 - alpha / 2) * values.std(ddof=1) / math.sqrt(n))


def hoeffding(values: NDArray, alpha: float) -> float:
    """Return the half-width by Hoeffding's inequality, with the observed range as the bound."""
    return float(np.ptp(values) * math.sqrt(math.log(2 / alpha) / (2 * len(values))))


def bernstein(values: NDArray, alpha: float) -> float:
    """Return the half-width by the empirical Bernstein inequality, with the observed range."""
    n, level = len(values), math.log(4 / alpha)
    spread = math.sqrt(2 * values.var(ddof=1) * level / n)
    return float(spread + 7 * np.ptp(values) * level / (3 * (n - 1)))


# Each returns the half-width of an interval for the mean of values (n,), at the level 1 - alpha.
_MARGINS = {"t": student, "hoeffding": hoeffding, "bernstein": bernstein}
METHODS = ("bootstrap", *_MARGINS)


@dataclass(frozen=True)
class Draws:
    """An estimate ``value``, and the samples ``spread`` from which its interval is made.

    The samples are resampled estimates for the bootstrap, and otherwise the episodes' values. All
    draws from one ``Intervals`` are paired, so subtracting two gives the draws of their difference,
    which has its own, narrower interval.
    """

    value: float
    spread: NDArray

    def __sub__(self, other: "Draws") -> "Draws":
        gaps = self.spread - other.spread
        if abs(gaps).max() <= _ROUNDING * abs(self.spread).max():
            return Draws(0.0, np.zeros_like(gaps))
        return Draws(self.value - other.value, gaps)


@dataclass(frozen=True)
class Intervals:
    """Makes intervals by one of ``METHODS``, with the same resamples for every statistic."""

    method: str
    confidence: float
    seed: int

    def draws(self, statistic: Statistic, horizon: int = 1) -> Draws:
        """Return the ``Draws`` of ``statistic``.

        ``horizon`` is the length of the longest episode. It limits how many resamples are in memory
        at once.
        """
        values = spread = statistic.per_episode
        if self.method == "bootstrap":
            resamples = self._counts(len(values), horizon)
            spread = np.concatenate([statistic.resampled(counts) for counts in resamples])
        return Draws(float(values.mean()), spread)

    def around(self, draws: Draws) -> Interval:
        """Return the estimate of ``draws`` with its interval, which always contains it."""
        value, alpha = draws.value, 1 - self.confidence
        if self.method != "bootstrap":
            margin = _MARGINS[self.method](draws.spread, alpha)
            return Interval(value, value - margin, value + margin)
        low, high = np.quantile(draws.spread, [alpha / 2, 1 - alpha / 2]).tolist()
        return Interval(value, min(low, value), max(high, value))

    def _counts(self, n: int, horizon: int) -> Iterator[NDArray]:
        """Yield how often each resample contains each episode, in blocks (resamples, n).

        Every call yields the same counts.
        """
        rng, some = np.random.default_rng(self.seed), max(_COUNTS_AT_ONCE // max(n, horizon), 1)
        for done in range(0, _RESAMPLES, some):
            rows = range(min(some, _RESAMPLES - done))
            yield np.array([np.bincount(rng.integers(n, size=n), minlength=n) for _ in rows], float)
