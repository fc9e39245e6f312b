"""A candidate's estimate on one half of the logs, and the combination of both halves'."""

import math
from dataclasses import dataclass
from itertools import zip_longest
from statistics import NormalDist, fmean

import numpy as np

from d3rl.ope.results import Estimate, Interval
from d3rl.ope.study import Findings

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_RESAMPLES = 200
# Each half trains the policy that the other half judges, so their errors are not independent. The
# correlation is 0 if both learn the same policy, and nears 1 if both learn only noise.
_CORRELATION = 0.5


@dataclass(frozen=True)
class Score:
    """An estimate of one outcome, in plain JSON values.

    Attributes:
        gain: ``value`` minus that of the logged behaviour.
        value_error: The standard deviation of the error of ``value``. ``gain_error`` is alike.
        model_error: The part of both that more logs would not average out.
        resampled: Standardised draws of the gain's error, which are paired between candidates.
        reason: Why the estimate is not reliable, if it is not.
    """

    value: float
    gain: float
    value_error: float
    gain_error: float
    model_error: float
    resampled: list[float]
    reason: str
    uncovered_share: float
    hidden_cause: float | None
    uses_history: bool
    sample_sizes: list[float]

    @classmethod
    def of(cls, findings: Findings) -> "Score":
        report, draws = findings.report, findings.gain.spread[:_RESAMPLES]
        estimate, gain = report.estimate, report.estimate.difference
        if not all(map(math.isfinite, (estimate.low, estimate.high, gain.low, gain.high))):
            raise ValueError("Its estimate is not a finite number.")
        return cls(
            value=estimate.value,
            gain=gain.value,
            value_error=_error_of(estimate),
            gain_error=_error_of(gain),
            model_error=findings.gain.error,
            resampled=((draws - draws.mean()) / (draws.std() or 1)).tolist(),
            reason=estimate.reason,
            uncovered_share=report.uncovered_share,
            hidden_cause=report.hidden_cause,
            uses_history=report.uses_history,
            sample_sizes=list(report.effective_sample_sizes),
        )

    def joined(self, other: "Score") -> "Score":
        """Return the cross-fitted score, from those of the two halves."""
        both = self, other
        model_error = fmean(half.model_error for half in both)
        # If the halves differ by more than their errors, so may the policy from all the logs.
        excess = (self.gain - other.gain) ** 2 - self.gain_error**2 - other.gain_error**2
        shared = math.hypot(model_error, math.sqrt(max(excess, 0) / 4))

        def error(first: float, second: float) -> float:
            chance = max((first**2 + second**2) / 2 - model_error**2, 0)
            return math.sqrt(chance * (1 + _CORRELATION) / 2 + shared**2)

        causes = [half.hidden_cause for half in both if half.hidden_cause]
        return Score(
            value=fmean(half.value for half in both),
            gain=fmean(half.gain for half in both),
            value_error=error(self.value_error, other.value_error),
            gain_error=error(self.gain_error, other.gain_error),
            model_error=shared,
            resampled=self.resampled + other.resampled,
            reason=self.reason or other.reason,
            uncovered_share=fmean(half.uncovered_share for half in both),
            hidden_cause=min(causes) if len(causes) == len(both) else None,
            uses_history=self.uses_history or other.uses_history,
            sample_sizes=[
                *map(sum, zip_longest(self.sample_sizes, other.sample_sizes, fillvalue=0))
            ],
        )

    def estimate(self, bounds: tuple[float, float], optimism: float = 0.0) -> Estimate:
        """Return the score less ``optimism``, with intervals. The value stays within ``bounds``."""
        value, gain = (
            Interval(*(middle - optimism + _Z * error * np.array([0, -1, 1])).tolist())
            for middle, error in ((self.value, self.value_error), (self.gain, self.gain_error))
        )
        return Estimate(**vars(value.within(*bounds)), difference=gain, reason=self.reason)


def _error_of(interval: Interval) -> float:
    return max(interval.high - interval.value, interval.value - interval.low) / _Z
