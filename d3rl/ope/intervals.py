"""Two-sided confidence intervals that treat whole episodes, or blocks of time, as the samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from d3rl.ope.estimators import Statistic
from d3rl.ope.results import Interval
from d3rl.types import NDArray

_RESAMPLES = 2000
_ROUNDING = 1e-12
_MOST_LIKENESS = 0.8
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


def batch_means(values: NDArray, alpha: float) -> float:
    """Return the half-width for consecutive blocks, widened if neighbours resemble each other."""
    centred = values - values.mean()
    likeness = centred[1:] @ centred[:-1] / (centred @ centred or 1) + 1 / len(values)
    likeness = np.clip(likeness, 0, _MOST_LIKENESS)
    return student(values, alpha) * math.sqrt((1 + likeness) / (1 - likeness))


# Each returns the half-width of an interval for the mean of values (n,), at the level 1 - alpha.
_MARGINS = {"t": student, "hoeffding": hoeffding, "bernstein": bernstein}
METHODS = ("bootstrap", *_MARGINS)  # those that a user can choose
BATCH_MEANS = "batch means"
_MARGINS[BATCH_MEANS] = batch_means


@dataclass(frozen=True)
class Draws:
    """An estimate ``value``, and the samples ``spread`` from which its interval is made.

    The samples are resampled estimates for the bootstrap, and otherwise the episodes' values. All
    draws from one ``Intervals`` are paired, so subtracting two gives the draws of their difference,
    which has its own, narrower interval. ``error`` is the standard deviation of a model's own
    error, which the samples do not show.
    """

    value: float
    spread: NDArray
    error: float = 0.0

    def __sub__(self, other: "Draws") -> "Draws":
        gaps = self.spread - other.spread
        if (
            not (self.error or other.error)
            and abs(gaps).max() <= _ROUNDING * abs(self.spread).max()
        ):
            return Draws(0.0, np.zeros_like(gaps))
        return Draws(self.value - other.value, gaps, math.hypot(self.error, other.error))


@dataclass(frozen=True)
class Intervals:
    """Makes intervals by one of ``METHODS``, with the same resamples for every statistic.

    ``horizon``, the length of the longest episode, limits how many resamples are in memory at once.
    """

    method: str
    confidence: float
    seed: int
    horizon: int = 1

    @property
    def quantile(self) -> float:
        """The half-width of a normal interval, in standard deviations."""
        return NormalDist().inv_cdf((1 + self.confidence) / 2)

    def draws(self, *statistics: Statistic) -> list[Draws]:
        """Return the ``Draws`` of each of ``statistics``."""
        values = spreads = np.stack([statistic.per_episode for statistic in statistics])
        if self.method == "bootstrap":
            blocks = self._counts(values.shape[1])
            spreads = np.hstack([[s.resampled(counts) for s in statistics] for counts in blocks])
        return list(map(Draws, values.mean(1).tolist(), spreads))

    def around(self, draws: Draws) -> Interval:
        """Return the estimate of ``draws`` with its interval, which always contains it."""
        value, alpha = draws.value, 1 - self.confidence
        if self.method == "bootstrap":
            low, high = np.quantile(draws.spread, [alpha / 2, 1 - alpha / 2]).tolist()
            below, above = max(value - low, 0), max(high - value, 0)
        else:
            below = above = _MARGINS[self.method](draws.spread, alpha)
        own = self.quantile * draws.error
        return Interval(value, value - math.hypot(below, own), value + math.hypot(above, own))

    def _counts(self, n: int) -> Iterator[NDArray]:
        """Yield how often each resample contains each episode, in blocks (resamples, n).

        Every call yields the same counts.
        """
        rng, some = (
            np.random.default_rng(self.seed),
            max(_COUNTS_AT_ONCE // max(n, self.horizon), 1),
        )
        for done in range(0, _RESAMPLES, some):
            rows = range(min(some, _RESAMPLES - done))
            counts = [np.bincount(rng.integers(n, size=n), minlength=n) for _ in rows]
            yield np.array(counts, float, order="F")  # the order that sparse products read
