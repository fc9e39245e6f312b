"""What an evaluation tells. All values are returns, in the units of the logged rewards."""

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
}


@dataclass(frozen=True)
class Interval:
    """A ``value`` between ``low`` and ``high``. All three are NaN if the logs give no number."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate(Interval):
    """One estimator's return for a policy.

    Attributes:
        difference: The estimate minus the logged return, on the same episodes.
        reason: Why it is not ``reliable``, in sentences; empty if it is.
        leaves_out: The errors that the interval does not count, as phrases.
    """

    difference: Interval
    reason: str
    leaves_out: tuple[str, ...]

    @property
    def reliable(self) -> bool:
        """Whether the logs support the estimate. It passed the checks; that is no guarantee."""
        return not self.reason

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with ``None`` for a missing number."""
        return dict(as_json(asdict(self)), reliable=self.reliable)


@dataclass(frozen=True)
class ReportData(Mapping[str, Estimate]):
    """The contents of a ``Report``, which documents them and adds the ways to show them."""

    policy: str
    estimates: Mapping[str, Estimate]
    logged_interval: Interval
    effective_sample_sizes: tuple[float, ...] = field(repr=False)
    uncovered_share: float
    propensities: str
    n_episodes: int
    n_steps: int
    gamma: float
    interval: str
    confidence: float
    warnings: tuple[str, ...]

    def __getitem__(self, key: str) -> Estimate:
        if key not in self.estimates:
            raise KeyError(f"There is no estimate {key!r}. There are: {', '.join(self)}.")
        return self.estimates[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    @property
    def logged_return(self) -> float:
        return self.logged_interval.value

    @property
    def effective_sample_size(self) -> float:
        """That of whole episodes, from 0 to ``n_episodes``."""
        return self.effective_sample_sizes[-1]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with ``None`` for a missing number."""
        return dict(
            as_json(asdict(self)),
            estimates={key: estimate.to_dict() for key, estimate in self.items()},
            logged_return=self.logged_return,
            effective_sample_size=self.effective_sample_size,
        )


R = TypeVar("R", bound=ReportData, covariant=True)


@dataclass(frozen=True)
class Candidate(Generic[R]):
    """One policy in a ``Ranking``.

    Attributes:
        policy: What was passed for it, or the path of a run's checkpoint.
        estimate: That of the ranking's estimator.
        score: The lower end of its interval, with the uncovered share of the policy's actions
            counted at no more than the worst logged return; all of them, if it rests on importance
            weights that are not reliable.
        shortfall: The first candidate's estimate minus this one's, on the same episodes.
        tied: Whether the logs cannot tell it from the first. True for the first itself.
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
    """The contents of a ``Ranking``, which documents them and adds the ways to show them."""

    candidates: tuple[Candidate[R], ...]
    estimator: str
    warnings: tuple[str, ...]

    def __iter__(self) -> Iterator[Candidate[R]]:
        return iter(self.candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    @property
    def best(self) -> Any:
        """The first policy, as it was passed; for a run, the path of that checkpoint."""
        return self.candidates[0].policy

    @property
    def decisive(self) -> bool:
        """Whether the logs tell the first policy from each of the others."""
        return not any(candidate.tied for candidate in self.candidates[1:])

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with ``None`` for a missing number."""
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


def as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: as_json(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_json(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
