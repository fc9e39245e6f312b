"""The checks that decide whether an estimate is reliable, and the sentences that explain them.

In shapes, N is the number of logged steps. A single check returns its reason as a sentence if it
fails, and ``None`` if it passes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from d3rl.ope.estimators import Weights, logged_returns
from d3rl.ope.logs import Logs
from d3rl.ope.results import Estimate
from d3rl.types import NDArray

CANNOT_TELL = "These logs cannot tell how good the policy is."
FROM_RATIOS = ("is", "wis", "pdis", "wpdis")
FROM_MODEL = ("fqe", "dice")

_FEWEST_EPISODES, _ENOUGH_EPISODES = 10, 30
_FEWEST_FOR_A_SPREAD = 8
_FEWEST_EVENTS = 5
_MOST_UNCOVERED, _MOST_UNCOVERED_AT_A_STEP = 0.1, 0.5
_MOST_VISITS_OFF = 2.0  # the factor by which DICE's count of episode ends may be wrong
_MOST_DISAGREEMENT = 0.5
_NOTABLE_SHARE = 0.02
_SMALLEST_DISCOUNT = 1e-3  # the checks ignore steps that are discounted more than this
_ROUNDING = 1e-6
_UNCONVERGED = "FQE did not converge: its value was still moving when it stopped."
_IN_SAMPLE = (
    "The policy was trained on these episodes, so its estimates are too optimistic. "
    "Evaluate it on held-out episodes, from dataset.split or d3rl train --held-out."
)


@dataclass(frozen=True)
class ModelFit:
    """The predictions of the fitted critics, and what the checks need to know about the fit.

    Attributes:
        q: Q(s, a) of each step, (N,), from a critic that did not train on the step's episode.
        v: V(s) of each step, (N,), from the same critic.
        converged: Whether FQE converged in every fold.
        values: Each fold's FQE estimate, averaged over the first states of all episodes.
        scale: The standard deviation of the logged returns, or the size of the estimated gain over
            them if that is larger.
        visits: The DICE weight of each step, (N,).
    """

    q: NDArray
    v: NDArray
    converged: bool
    values: list[float]
    scale: float
    visits: NDArray

    @property
    def tolerance(self) -> float:
        """The largest difference between the folds' estimates that passes the check."""
        return _MOST_DISAGREEMENT * self.scale


@dataclass(frozen=True)
class Evidence:
    """The facts about one policy and one dataset on which the checks are run.

    Attributes:
        weights: The cumulative importance weights.
        logs: The dataset.
        gamma: The discount factor.
        uncovered: At each step, the probability that the policy takes an action which the logs
            hardly ever take in that state, (N,).
        smoothed: Whether a kernel stands in for the policy's density.
        fit: The facts about the critics, if any were fitted.
    """

    weights: Weights
    logs: Logs
    gamma: float
    uncovered: NDArray
    smoothed: bool = False
    fit: ModelFit | None = None

    @property
    def uncovered_share(self) -> float:
        return float(self.uncovered.mean())

    def sample_size(self, key: str, weights: Weights | None = None) -> float:
        """Return the smallest effective sample size among the steps that estimator ``key`` uses."""
        sizes = (weights or self.weights).effective_sample_sizes
        return float(sizes[-1] if key in ("is", "wis") else sizes[: self._steps_that_count].min())

    def reasons(self, key: str) -> list[str]:
        """Return the reasons why the estimate ``key`` is not reliable. There are none if it is."""
        reasons = [_IN_SAMPLE if self.logs.is_in_sample else None, self._coverage()]
        if self._n < _FEWEST_EPISODES:
            reasons.append(f"There are only {self._n} episodes.")
        elif key not in FROM_MODEL:
            returns = logged_returns(self.logs.steps, self.logs.rewards, self.gamma).per_episode
            reasons.append(
                self._few_episodes(key)
                or self._lost_weight(key)
                or self._heavy_tail(key)
                or self._lost_long_episodes()
                or _rare_rewards(self.weights.normalised[self._last_that_count], returns)
            )
        elif key == "dice" and self.fit:
            visits = self.fit.visits
            reasons.append(self._lost_visits(visits) or _rare_rewards(visits, self.logs.rewards))
        if key in FROM_MODEL and self.fit:
            reasons.append(_unsteady(self.fit))
        return [reason for reason in reasons if reason]

    def leaves_out(self, key: str, method: str) -> tuple[str, ...]:
        """Return the sources of error that the interval of estimator ``key`` does not count."""
        estimated, uses_ratios = self.logs.propensities is None, key != "fqe"
        phrases = {
            "FQE's own error: only the spread over the first states is counted": key == "fqe",
            "the error that FQE and the DICE weights have in common": key == "dice",
            "the error of the estimated propensities": uses_ratios and estimated,
            "the bias of the kernel that blurs the policy's actions": (
                uses_ratios and self.smoothed
            ),
            "what follows the actions that the logs hardly cover": (
                self.uncovered_share > _NOTABLE_SHARE
            ),
            "values beyond the range that these episodes happened to have": (
                method in ("hoeffding", "bernstein")
            ),
            "causes of the logged actions that are not in the observations": (
                key in FROM_MODEL or estimated
            ),
        }
        return tuple(phrase for phrase, applies in phrases.items() if applies)

    def _coverage(self) -> str | None:
        """Check that the logs cover the policy's actions, both overall and at each step."""
        by_step = self._per_episode_at_each_step(self.uncovered)
        if self.uncovered_share > _MOST_UNCOVERED:
            which = f"{self.uncovered_share:.0%} of the policy's actions are"
        elif by_step.max() > _MOST_UNCOVERED_AT_A_STEP:
            which = f"At step {by_step.argmax() + 1}, most of the policy's actions are"
        else:
            return None
        return (
            f"{which} ones that the logs hardly ever take in those states, so what follows them "
            "is a guess."
        )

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

    def _lost_visits(self, visits: NDArray) -> str | None:
        """Check the DICE weights' effective sample size, and that they account for each episode."""
        if _sample_size(visits) < self._enough - _ROUNDING:
            return "Few logged steps are like the policy's, so a handful decide the DICE estimate."
        # Each episode ends once, at its last step or through the discount, so this should be 1.
        ends = visits @ (1 - self.gamma * self.logs.steps.goes_on) / self._n
        if 1 / _MOST_VISITS_OFF <= ends <= _MOST_VISITS_OFF:
            return None
        return (
            "The policy spends its time in states that the logs hardly reach, so DICE cannot check "
            "FQE against the logged rewards."
        )

    def _per_episode_at_each_step(self, values: NDArray) -> NDArray:
        """Return the sum of ``values`` (N,) at each time step, over the number of episodes."""
        sums = np.bincount(self.logs.steps.t, values)
        return np.asarray(sums[: self._steps_that_count] / self._n)

    @property
    def _n(self) -> int:
        return len(self.logs.steps.lengths)

    @property
    def _enough(self) -> float:
        """The effective sample size that an estimate needs."""
        return max(_FEWEST_EPISODES, min(_ENOUGH_EPISODES, self._n / 2))

    @property
    def _last_that_count(self) -> NDArray:
        """The row of each episode's last step that the discount has not made negligible."""
        steps = self.logs.steps
        return np.asarray(steps.last.clip(max=steps.first + self._steps_that_count - 1))

    @property
    def _steps_that_count(self) -> int:
        return int((self.gamma ** np.arange(self.logs.steps.horizon) >= _SMALLEST_DISCOUNT).sum())


def _rare_rewards(weights: NDArray, outcomes: NDArray) -> str | None:
    """Check that the weighted data has enough outcomes that differ from the median one.

    Seeing few of them is informative only if many were to be expected, so the check passes if
    either the seen or the expected number is large enough.
    """
    events = outcomes != np.quantile(outcomes, 0.5, method="lower")
    seen, expected = _sample_size(weights[events]), _sample_size(weights) * events.mean()
    if not events.any() or max(seen, expected) >= _FEWEST_EVENTS:
        return None
    return "Nearly all rewards are the same, and too few of the rest follow the policy's actions."


def _unsteady(fit: ModelFit) -> str | None:
    """Check that FQE converged, and that its folds agree."""
    if not fit.converged:
        return _UNCONVERGED
    low, high = min(fit.values), max(fit.values)
    if high - low <= fit.tolerance:
        return None
    return f"FQE gives {low:.4g} from one half of the episodes, and {high:.4g} from the other."


def _sample_size(weights: NDArray) -> float:
    """Return the effective sample size, (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def warnings(
    evidence: Evidence, estimates: Mapping[str, Estimate], soften: float
) -> tuple[str, ...]:
    """Return a report's warnings: first the general ones, then each estimate's reasons, once."""
    reliable = {key: estimate for key, estimate in estimates.items() if estimate.reliable}
    logs = evidence.logs
    notes = [] if reliable else [CANNOT_TELL]
    if logs.n_seen and not logs.is_in_sample:
        notes.append(f"The {logs.n_seen:,} episodes that were used in training are left out.")
    if logs.may_have_seen:
        notes.append(
            "The model has no record of its training episodes, so they could not be left out. "
            "If any of these are among them, it looks better than it is."
        )
    if logs.propensities is None:
        notes.append(
            "No propensities were logged, so they are estimated by a model of the logged "
            "behaviour. The intervals are approximate."
        )
    if soften:
        notes.append(f"The policy was softened by {soften:g}. The estimates are of that policy.")
    if reliable:
        lowest = min(reliable, key=lambda key: reliable[key].high)
        highest = max(reliable, key=lambda key: reliable[key].low)
        if reliable[highest].low - reliable[lowest].high > _ROUNDING * abs(reliable[highest].low):
            notes.append(
                f"The intervals of {lowest} and {highest} do not overlap, so at least one of them "
                "has an error that it leaves out."
            )
    if evidence.fit and not evidence.fit.converged:
        notes.append(_UNCONVERGED)
    notes += [reason for key in estimates for reason in evidence.reasons(key)]
    return tuple(dict.fromkeys(notes))
