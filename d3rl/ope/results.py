"""The results of an evaluation. All values are returns, in the units of the logged rewards."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

ESTIMATORS = {
    "fqe": "fitted Q evaluation",
    "is": "importance sampling",
    "wis": "weighted importance sampling",
    "pdis": "per-decision importance sampling",
    "wpdis": "weighted per-decision importance sampling",
    "dr": "doubly robust",
    "wdr": "weighted doubly robust",
    "dice": "DICE, doubly robust",
    "sim": "learned simulator",
}
CROSS_FITTED = "cross-fitted"  # the key of the answer of ``learn``
NAMES = ESTIMATORS | {CROSS_FITTED: "the mean of the answers on two halves of the logs"}
FROM_MODEL = ("fqe", "dice", "sim")
FROM_RATIOS = ("is", "wis", "pdis", "wpdis")
DOUBLY_ROBUST = ("dr", "wdr")


@dataclass(frozen=True)
class Interval:
    """A ``value`` with its interval, ``low`` to ``high``. All are NaN without an estimate."""

    value: float
    low: float
    high: float

    def within(self, least: float, most: float) -> "Interval":
        """Return the part between two bounds. It never shrinks to a point on one of them."""
        value = min(max(self.value, least), most)
        low = max(min(self.low, value - (self.value - self.low) / 2), least)
        high = min(max(self.high, value + (self.high - self.value) / 2), most)
        return Interval(value, low, high)


@dataclass(frozen=True)
class Estimate(Interval):
    """One estimator's estimate of a policy's return, with its interval.

    Attributes:
        difference: The estimate minus the logged return, with a paired interval over the same
            episodes.
        reason: Sentences that say why the estimate is not ``reliable``. It is empty if it is.
    """

    difference: Interval
    reason: str

    @property
    def reliable(self) -> bool:
        """Whether the estimate passed all checks. That does not guarantee that it is right."""
        return not self.reason

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate as plain JSON values, with ``None`` for a missing number."""
        return dict(as_json(asdict(self)), reliable=self.reliable)


@dataclass(frozen=True)
class ReportData(Mapping[str, Estimate]):
    """The fields of a ``Report``. That subclass documents them, and adds text and HTML output."""

    policy: str
    estimates: Mapping[str, Estimate]
    estimator: str
    logged_interval: Interval
    outcome: str
    lower_is_better: bool
    per: str
    uses_history: bool
    effective_sample_sizes: tuple[float, ...] = field(repr=False)
    uncovered_share: float
    propensities: str
    n_episodes: int
    n_steps: int
    gamma: float
    interval: str
    confidence: float
    warnings: tuple[str, ...]
    hidden_cause: float | None = None
    advice: str = ""

    def __getitem__(self, key: str) -> Estimate:
        if key not in self.estimates:
            raise KeyError(f"There is no estimate {key!r}. There are: {', '.join(self)}.")
        return self.estimates[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    @property
    def estimate(self) -> Estimate:
        """The one estimate to believe. It is ``reliable`` if any estimate is."""
        return self[self.estimator]

    @property
    def verdict(self) -> str:
        """``"better"``, ``"worse"`` or ``"unknown"``, against the logged behaviour."""
        gain = self.estimate.difference
        if not self.estimate.reliable or not (gain.low > 0 or gain.high < 0):
            return "unknown"
        return "worse" if (gain.low > 0) == self.lower_is_better else "better"

    @property
    def logged_return(self) -> float:
        """The mean discounted return of the logged episodes."""
        return self.logged_interval.value

    @property
    def effective_sample_size(self) -> float:
        """The effective sample size of the whole episodes' weights, from 0 to ``n_episodes``."""
        return self.effective_sample_sizes[-1]

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain JSON values, with ``None`` for a missing number."""
        return dict(
            {"verdict": self.verdict, "estimate": self.estimate.to_dict()} | as_json(asdict(self)),
            estimates={key: estimate.to_dict() for key, estimate in self.items()},
            logged_return=self.logged_return,
            effective_sample_size=self.effective_sample_size,
        )


R = TypeVar("R", bound=ReportData, covariant=True)


@dataclass(frozen=True)
class Candidate(Generic[R]):
    """One policy in a ``Ranking``.

    Attributes:
        policy: The object that was passed to ``rank``, or the path of a run's checkpoint.
        report: The policy's full report.
        estimate: The report's ``estimate``.
        score: The number that sets the order. It lies a quarter of the way from the estimate to
            the lower end of its interval. It is then moved towards the worst logged return by the
            fraction of the policy's actions that the logs do not cover, or all the way if it rests
            on flawed importance weights. If lower is better, this applies to the negated outcome.
        shortfall: By how much the first candidate's estimate is better, with a paired interval.
        tied: Whether the logs cannot distinguish this policy from the first. It is true for the
            first itself.
    """

    policy: Any
    report: R
    estimate: Estimate
    score: float
    shortfall: Interval
    tied: bool

    @property
    def name(self) -> str:
        return self.report.policy


@dataclass(frozen=True)
class RankingData(Generic[R]):
    """The fields of a ``Ranking``. That subclass documents them, and adds text and HTML output."""

    candidates: tuple[Candidate[R], ...]
    estimator: str | None
    warnings: tuple[str, ...]

    def __iter__(self) -> Iterator[Candidate[R]]:
        return iter(self.candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    @property
    def best(self) -> Any:
        """The top policy as it was passed to ``rank``, or for a run the path of its checkpoint."""
        return self.candidates[0].policy

    @property
    def decisive(self) -> bool:
        """Whether the logs show that the first policy is better than each of the others."""
        return not any(candidate.tied for candidate in self.candidates[1:])

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as plain JSON values, with ``None`` for a missing number."""
        return {
            "best": self.candidates[0].name,
            "decisive": self.decisive,
            "estimator": self.estimator,
            "warnings": list(self.warnings),
            "candidates": [
                as_json({"name": c.name, "score": c.score, "shortfall": asdict(c.shortfall)})
                | {"tied": c.tied, "report": c.report.to_dict()}
                for c in self
            ],
        }


Result = ReportData | RankingData[ReportData]


def as_json(value: Any) -> Any:
    """Return nested data with lists for tuples, and ``None`` for NaN and infinite numbers."""
    if isinstance(value, Mapping):
        return {key: as_json(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_json(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
