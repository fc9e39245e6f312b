"""When an estimate is not to be believed, and what its interval leaves out, in plain words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from d3rl.ope.estimators import Weights
from d3rl.ope.report import Estimate
from d3rl.types import NDArray

CANNOT_TELL = "These logs cannot tell how good the policy is."
FROM_RATIOS = ("is", "wis", "pdis", "wpdis")
FROM_MODEL = ("fqe", "dice")

_FEWEST_EPISODES, _ENOUGH_EPISODES = 10, 30
_FEWEST_FOR_A_SPREAD = 8
_MOST_VISITS_OFF = 2.0  # as a factor
_MOST_UNCOVERED = 0.1
_MOST_DISAGREEMENT = 0.5
_SMALLEST_DISCOUNT = 0.01  # later steps hardly count
_ROUNDING = 1e-6
_UNCONVERGED = "FQE did not converge: its value was still moving when it stopped."


@dataclass(frozen=True)
class ModelFit:
    """How FQE went. ``values`` are each fold's estimate, over all starts."""

    converged: bool
    values: list[float]
    scale: float  # the spread of the logged returns, or the gain on them if that is larger


@dataclass(frozen=True)
class Evidence:
    """``visits`` (N,) are DICE's weights."""

    weights: Weights
    gamma: float
    uncovered_share: float
    estimated: bool
    smoothed: bool
    fit: ModelFit | None
    visits: NDArray | None

    def reasons(self, key: str) -> list[str]:
        """Why the estimate is not reliable."""
        reasons = [self._coverage()]
        if self._n < _FEWEST_EPISODES:
            reasons.append(f"There are only {self._n} episodes.")
        elif key not in FROM_MODEL:
            reasons.append(self._few_episodes(key) or self._lost_weight() or self._heavy_tail(key))
        elif key == "dice":
            reasons.append(self._few_steps() or self._lost_visits())
        if key in FROM_MODEL:
            reasons.append(self._model())
        return [reason for reason in reasons if reason]

    def leaves_out(self, key: str, method: str) -> tuple[str, ...]:
        phrases = {
            "FQE's own error: only the spread over the first states is counted": key == "fqe",
            "the error that FQE and the DICE weights have in common": key == "dice",
            "the error of the estimated propensities": key != "fqe" and self.estimated,
            "the bias of the kernel that blurs the policy's actions": (
                key != "fqe" and self.smoothed
            ),
            "values beyond the range that these episodes happened to have": (
                method in ("hoeffding", "bernstein")
            ),
            "causes of the logged actions that are not in the observations": (
                key in FROM_MODEL or self.estimated
            ),
        }
        return tuple(phrase for phrase, applies in phrases.items() if applies)

    @property
    def _n(self) -> int:
        return len(self.weights.steps.lengths)

    def _coverage(self) -> str | None:
        if self.uncovered_share <= _MOST_UNCOVERED:
            return None
        return (
            f"{self.uncovered_share:.0%} of the policy's actions are ones that the logs hardly "
            "ever take in those states, so what follows them is a guess."
        )

    def _few_episodes(self, key: str) -> str | None:
        size = self._worth(self.weights, key)
        if size == 0:
            return "No logged episode follows the policy to its end."
        if size >= self._enough - _ROUNDING:
            return None
        return (
            f"Few logged episodes act like the policy: the {self._n} are worth {size:.1f}, "
            f"and {self._enough:.0f} are needed."
        )

    def _lost_weight(self) -> str | None:
        """Right weights average 1. Even ones can be wrong, if only short episodes match."""
        steps = self.weights.steps
        final = self.weights.values[
            steps.first + steps.lengths.clip(max=self._steps_that_count) - 1
        ]
        if abs(final.mean() - 1) <= max(0.1, 4 * final.std() / math.sqrt(self._n)):
            return None
        return (
            f"The importance weights average {final.mean():.2g} and not 1: the logs lack much of "
            "what the policy would do, or the propensities are wrong."
        )

    def _heavy_tail(self, key: str) -> str | None:
        """An interval rests on the squared weights, which need their own sample size."""
        if self._worth(self.weights.squared, key) >= _FEWEST_FOR_A_SPREAD:
            return None
        return (
            "A few episodes have far larger weights than the rest, and others as large may be "
            "missing, so the interval is probably too narrow."
        )

    def _worth(self, weights: Weights, key: str) -> float:
        sizes = weights.effective_sample_sizes
        return float(sizes[-1] if key in ("is", "wis") else sizes[: self._steps_that_count].min())

    def _few_steps(self) -> str | None:
        if self.visits is None or self.visits.sum() ** 2 > self._enough * (self.visits**2).sum():
            return None
        return "Few logged steps are like the policy's, so a handful decide the DICE estimate."

    def _lost_visits(self) -> str | None:
        """Every episode ends once, by its last step or by the discount."""
        if self.visits is None:
            return None
        ends = self.visits @ (1 - self.gamma * self.weights.steps.goes_on) / self._n
        if 1 / _MOST_VISITS_OFF <= ends <= _MOST_VISITS_OFF:
            return None
        return (
            "The policy spends its time in states that the logs hardly reach, so DICE cannot check "
            "FQE against the logged rewards."
        )

    def _model(self) -> str | None:
        if self.fit is None:
            return None
        if not self.fit.converged:
            return _UNCONVERGED
        low, high = min(self.fit.values), max(self.fit.values)
        if high - low <= _MOST_DISAGREEMENT * self.fit.scale:
            return None
        return f"FQE gives {low:.4g} from one half of the episodes, and {high:.4g} from the other."

    @property
    def _enough(self) -> float:
        return max(_FEWEST_EPISODES, min(_ENOUGH_EPISODES, self._n / 2))

    @property
    def _steps_that_count(self) -> int:
        steps = self.weights.steps
        return int(steps.t[self.gamma**steps.t >= _SMALLEST_DISCOUNT].max()) + 1


def warnings(
    evidence: Evidence, estimates: Mapping[str, Estimate], soften: float
) -> tuple[str, ...]:
    """What holds for the whole report, and then each reason once."""
    reliable = {key: estimate for key, estimate in estimates.items() if estimate.reliable}
    notes = [] if reliable else [CANNOT_TELL]
    if evidence.estimated:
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
