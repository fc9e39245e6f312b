"""The checks that decide whether an estimate is reliable, and the sentences that explain them.

In shapes, N is the number of logged steps. A single check returns its reason as a sentence if it
fails, and ``None`` if it passes.
"""

import math
from dataclasses import dataclass

import numpy as np

from d3rl.ope.estimand import Estimand
from d3rl.ope.estimators import Weights
from d3rl.ope.logs import Logs
from d3rl.ope.model.ensemble import ModelFit
from d3rl.ope.model.simulator import Simulated
from d3rl.ope.results import FROM_MODEL
from d3rl.types import NDArray

FEWEST_UNITS, _ENOUGH_EPISODES = 10, 30
_FEWEST_FOR_A_SPREAD = 8
_FEWEST_EVENTS = 5
_MOST_UNCOVERED, _MOST_UNCOVERED_AT_A_STEP = 0.1, 0.5
_MOST_DRIFT = 8  # standard deviations
# The limit for the TD errors' autocorrelations, summed over the lags with fading weights, and the
# standard errors by which it must be exceeded. Errors far below the rewards do not count.
_MOST_CORRELATION, _FADING_OF_LAGS, _SURELY, _NEGLIGIBLE = 0.15, 0.85, 3, 0.01
_NOTABLE_SHARE = 0.02
_SMALLEST_DISCOUNT = 1e-3  # the checks ignore steps that are discounted more than this
_ROUNDING = 1e-6
_IN_SAMPLE = (
    "The policy was trained on these episodes, so its estimates are too optimistic. "
    "Evaluate it on held-out episodes, from dataset.split or d3rl train --held-out."
)
_ESTIMATED = (
    "No propensities were logged, and the interval cannot count the error of estimating them."
)
_DRIFTS = "Over time, the policy leads to situations far from any in the logs."
_NOT_MECHANICAL = (
    "The simulator is for long episodes in which a row and its action fix the next row, and for "
    "policies without memory."
)
_SMOOTHED = "A kernel blurs the policy's actions, and the interval cannot count the bias from that."


@dataclass(frozen=True)
class Evidence:
    """The facts about one policy and one dataset on which the checks are run.

    Attributes:
        weights: The cumulative importance weights.
        logs: The dataset.
        estimand: What is estimated.
        uncovered: At each step, the probability that the policy takes an action which the logs
            hardly ever take in that state, (N,).
        smoothed: Whether a kernel stands in for the policy's density.
        fit: The models' estimate, if they were fitted.
        simulated: The simulator's estimate, if it suits the task and the policy.
    """

    weights: Weights
    logs: Logs
    estimand: Estimand
    uncovered: NDArray
    smoothed: bool = False
    fit: ModelFit | None = None
    simulated: Simulated | None = None

    @property
    def uncovered_share(self) -> float:
        return min(float(self.uncovered.mean()), 1.0)

    def sample_size(self, key: str, weights: Weights | None = None) -> float:
        """Return the smallest effective sample size among the steps that estimator ``key`` uses."""
        sizes = (weights or self.weights).effective_sample_sizes
        return float(sizes[-1] if key in ("is", "wis") else sizes[: self._steps_that_count].min())

    @property
    def lacks_coverage(self) -> bool:
        return self._coverage() is not None

    def reasons(self, key: str) -> list[str]:
        """Return the reasons why the estimate ``key`` is not reliable. There are none if it is."""
        reasons = [_IN_SAMPLE if self.logs.is_in_sample else None, self._coverage(), self.flaw(key)]
        if key not in FROM_MODEL:
            reasons += [_ESTIMATED] * (self.logs.propensities is None) + [_SMOOTHED] * self.smoothed
        return [reason for reason in reasons if reason]

    def flaw(self, key: str) -> str | None:
        """Check that enough of the logs carry weight in the estimate ``key``."""
        if self._n < FEWEST_UNITS:
            things = "periods" if self.estimand.period else "episodes"
            return f"There are only {self._n} {things}."
        if not self.logs.rewards.any():
            return "The outcome is 0 in every row, so the logs cannot tell what else it might be."
        if key == "sim":
            return self._simulation()
        if self.fit and key in FROM_MODEL:
            return (
                self._drift(self.fit)
                or self._misfit(self.fit)
                or _rare_rewards(abs(self.fit.visits), self.logs.rewards)
            )
        return (
            self._few_episodes(key)
            or self._lost_weight(key)
            or self._heavy_tail(key)
            or self._lost_long_episodes()
            or _rare_rewards(
                self.weights.normalised[self._last_that_count], self.estimand.logged.per_episode
            )
        )

    def _coverage(self) -> str | None:
        """Check that the logs cover the policy's actions, both overall and at each step."""
        by_step = self._per_episode_at_each_step(self.uncovered)
        if self.uncovered_share > _MOST_UNCOVERED:
            which = f"{self.uncovered_share:.0%} of the policy's actions are"
        elif by_step.max() > _MOST_UNCOVERED_AT_A_STEP and not self.estimand.period:
            which = f"At step {by_step.argmax() + 1}, most of the policy's actions are"
        else:
            return None
        return (
            f"{which} ones that the logs hardly ever take in those states, so what follows them "
            "is a guess."
        )

    def _drift(self, fit: ModelFit) -> str | None:
        """Check that the policy stays near the logged states. Small steps can add up to far."""
        low, high = self.estimand.logged_range
        value = np.clip(fit.corrected, *self.estimand.bounds)
        return None if fit.drift <= _MOST_DRIFT and low <= value <= high else _DRIFTS

    def _misfit(self, fit: ModelFit) -> str | None:
        """Check that a TD error does not foretell the next ones, as that of a right Q cannot.

        Where there is a simulator, its distance from the linear models counts in their error.
        """
        if self.simulated:
            return None
        errors, steps = fit.td_errors, self.logs.steps
        products = errors * steps.following(steps.tail_sums(errors, _FADING_OF_LAGS))
        surely = products.sum() - _SURELY * np.sqrt(products @ products)
        least = (
            _MOST_CORRELATION * (errors @ errors)
            + _NEGLIGIBLE * len(errors) * self.logs.rewards.var()
        )
        if surely <= least:
            return None
        return "The task is too intricate for the fitted models, whose errors are not random."

    def _simulation(self) -> str | None:
        """Check that the simulator ran, and that its episodes stay among the logged rows."""
        if not self.simulated:
            return _NOT_MECHANICAL
        return _DRIFTS if self.simulated.strayed > _MOST_UNCOVERED else None

    def _few_episodes(self, key: str) -> str | None:
        """Check that the effective sample size is large enough."""
        if (size := self.sample_size(key)) == 0:
            return "No logged episode follows the policy to its end."
        if size >= self._enough - _ROUNDING:
            return None
        return (
            f"Few logged episodes act like the policy: the effective sample size is {size:.1f} "
            f"of {self._n:,}, and {self._enough:.0f} are needed."
        )

    def _lost_weight(self, key: str) -> str | None:
        """Check that the importance weights average 1, as correct ones do.

        Weights can be even, and so pass the check of the sample size, and still be wrong. That
        happens if only the short episodes match the policy.
        """
        final = self.weights.values[self._last_that_count]
        slack = 0.1 if key.startswith("w") else 1e-3  # self-normalising corrects a small error
        if abs(final.mean() - 1) <= max(slack, 4 * final.std() / math.sqrt(self._n)):
            return None
        return (
            f"The importance weights average {final.mean():.3g} and not 1: the logs lack some of "
            "what the policy would do, or the propensities are wrong."
        )

    def _heavy_tail(self, key: str) -> str | None:
        """Check the effective sample size of the squared weights, on which an interval depends."""
        if self.sample_size(key, self.weights.squared) >= _FEWEST_FOR_A_SPREAD:
            return None
        return (
            "A few episodes have far larger weights than the rest, and others as large may be "
            "missing, so the interval is probably too narrow."
        )

    def _lost_long_episodes(self) -> str | None:
        """Check that enough long episodes resemble the policy at each step that it reaches.

        Without this check, many short episodes could supply the whole effective sample size.
        """
        now = self.weights.normalised
        arriving = np.where(self.logs.steps.t > 0, np.roll(now, 1), 1.0)
        reached, logged, sums, squares = (
            self._per_episode_at_each_step(part) for part in (arriving, 1 + 0 * now, now, now**2)
        )
        sizes = self._n * sums**2 / np.maximum(squares, np.finfo(float).tiny)
        few = sizes < np.minimum(_FEWEST_EVENTS, self._n * logged / 4)
        if not (few & (reached >= _NOTABLE_SHARE)).any():
            return None
        return "Among the long episodes, hardly any act like the policy."

    def _per_episode_at_each_step(self, values: NDArray) -> NDArray:
        """Return the sum of ``values`` (N,) at each time step, over the number of episodes."""
        sums = np.bincount(self.logs.steps.t, values)
        return np.asarray(sums[: self._steps_that_count] / self._n)

    @property
    def _n(self) -> int:
        return self.estimand.n_units

    @property
    def _enough(self) -> float:
        """The effective sample size that an estimate needs."""
        return max(FEWEST_UNITS, min(_ENOUGH_EPISODES, self._n / 2))

    @property
    def _last_that_count(self) -> NDArray:
        """The row of each episode's last step that the discount has not made negligible."""
        steps = self.logs.steps
        return np.asarray(steps.last.clip(max=steps.first + self._steps_that_count - 1))

    @property
    def _steps_that_count(self) -> int:
        return int(
            (
                self.estimand.discount ** np.arange(self.logs.steps.horizon) >= _SMALLEST_DISCOUNT
            ).sum()
        )


def _rare_rewards(weights: NDArray, outcomes: NDArray) -> str | None:
    """Check that the weighted data has enough outcomes that differ from the median one.

    Seeing few of them is informative only if many were to be expected, so the check passes if
    either the seen or the expected number is large enough.
    """
    events = outcomes != np.quantile(outcomes, 0.5, method="lower")
    size, share = _sample_size(weights), weights[events].sum() / (weights.sum() or 1)
    seen, expected = min(_sample_size(weights[events]), size * share), size * events.mean()
    if not events.any() or max(seen, expected) >= _FEWEST_EVENTS:
        return None
    return "Nearly all rewards are the same, and too few of the rest follow the policy's actions."


def _sample_size(weights: NDArray) -> float:
    """Return the effective sample size, (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
