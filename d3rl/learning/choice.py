"""Chooses a candidate by its scores, and measures how much its estimate gains from being chosen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from d3rl.learning.scores import Score
from d3rl.types import NDArray

_MARGIN = 1.64  # standard deviations by which a cost must stay below the budget
_TOLERABLE_UNCOVERED = 0.1
_JITTER, _N_JITTERS = 0.5, 4000


@dataclass(frozen=True)
class Choice:
    """The outcome of choosing among C candidates.

    Attributes:
        order: Their positions, (C,), with the chosen one first.
        optimism: By how much the first one's estimate is expected to be too high.
        keeps_budget: (C,), whether the logs show that each one stays within the budget.
    """

    order: NDArray
    optimism: float
    keeps_budget: NDArray


def choose(
    rewards: Sequence[Score],
    promises: Sequence[float],
    costs: Sequence[Score] = (),
    budget: float | None = None,
) -> Choice:
    """Prefer the highest expected gain within the budget, or else the lowest cost."""
    gains, errors = np.array([(score.gain, score.gain_error) for score in rewards]).T
    is_reliable = np.array([not score.reason for score in rewards])
    # Each estimate is shrunk towards its candidate's promise, the more the noisier it is.
    some = is_reliable if is_reliable.any() else ~is_reliable
    variance = max(np.mean(gains[some] ** 2 - errors[some] ** 2), np.median(errors[some]) ** 2 / 2)
    trust = is_reliable * (variance or 1) / ((variance or 1) + errors**2)
    priors = variance**0.5 * np.array(promises)
    # An unreliable estimate counts only against a candidate, and it is taken pessimistically.
    uncovered = np.array([score.uncovered_share for score in rewards])
    guesses = np.minimum(gains - errors, priors * (_TOLERABLE_UNCOVERED - uncovered))
    merits = np.where(is_reliable, trust * gains + (1 - trust) * priors, guesses)
    # A promise does not outweigh an estimated loss. Cloning promises nothing, but is taken to do
    # at least as well as the logs.
    merits = np.where(priors == 0, merits.clip(0), np.where(gains < 0, gains, merits))

    if budget is None:
        keeps, excess = np.ones(len(gains), bool), np.zeros(len(gains))
    else:
        excess = np.array([cost.value + _MARGIN * cost.value_error - budget for cost in costs])
        keeps = (excess <= 0) & [not cost.reason for cost in costs]
    order = np.lexsort([-merits, np.where(keeps, 0, excess), ~keeps & ~is_reliable, ~keeps])

    # Efron's covariance penalty: the mean error of whichever wins if the estimates are jittered.
    noise = _errors_like(rewards) * errors
    winners = np.where(keeps, merits + trust * _JITTER * noise, -np.inf).argmax(1)
    optimism = noise[np.arange(len(noise)), winners].mean() / _JITTER
    return Choice(order, max(float(optimism), 0.0), keeps)


def _errors_like(scores: Sequence[Score]) -> NDArray:
    """Return standard normal draws (R, C), as correlated as the scores' errors, and with mean 0."""
    resampled = np.array([score.resampled for score in scores])
    correlations = resampled @ resampled.T / resampled.shape[1]
    np.fill_diagonal(correlations, 1)
    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(scores)), correlations, _N_JITTERS // 2, check_valid="ignore"
    )
    return np.concatenate([draws, -draws])
