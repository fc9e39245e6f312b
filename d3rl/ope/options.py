"""The options that ``evaluate``, ``rank`` and ``OffPolicyEvaluator`` share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from tqdm import tqdm

from d3rl.core.devices import DeviceArg, check_available, device_name
from d3rl.core.randomness import check_seed
from d3rl.core.rules import FINITE, FRACTION, Rule, check, one_of, optional
from d3rl.ope.intervals import METHODS
from d3rl.ope.periods import Period, PeriodLike

T = TypeVar("T")

_LEVEL = Rule("a number between 0 and 1, such as 0.95", lambda x: FINITE.holds(x) and 0 < x < 1)
_FLAG = Rule("True or False", lambda value: value in (True, False))
_SECONDS_BEFORE_A_BAR = 1


@dataclass(frozen=True)
class Options:
    """The checked keyword arguments of ``evaluate``, which describes them."""

    outcome: str = "reward"
    lower_is_better: bool | None = None
    per: PeriodLike | None = None
    gamma: float = 1.0
    soften: float = 0.0
    sample: bool = False
    target_return: float | None = None
    bandwidth: Any = None
    interval: str = "bootstrap"
    confidence: float = 0.95
    seed: int = 0
    device: DeviceArg = False
    show_progress: bool = True

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Return the options in ``given``, or raise ``TypeError`` for an unknown name."""
        names = [entry.name for entry in fields(cls)]
        if unknown := sorted(given.keys() - names):
            raise TypeError(
                f"There is no option {unknown[0]}. There are: estimator, {', '.join(names)}."
            )
        return cls(**given)

    def __post_init__(self) -> None:
        check(FRACTION, gamma=self.gamma, soften=self.soften)
        check(optional(FINITE), target_return=self.target_return)
        check(optional(_FLAG), lower_is_better=self.lower_is_better)
        check(one_of(*METHODS), interval=self.interval)
        check(_LEVEL, confidence=self.confidence)
        check_seed(self.seed)
        check_available(device_name(self.device))
        if self.bandwidth is not None and (self.soften or self.sample):
            raise ValueError("A bandwidth is for a policy without noise. Drop soften and sample.")
        if self.period and (self.gamma != 1 or self.interval != "bootstrap"):
            raise ValueError(
                "per= gives a long-run average, with intervals of its own. Drop gamma and interval."
            )

    @property
    def period(self) -> Period | None:
        return None if self.per is None else Period.of(self.per)

    @property
    def direction(self) -> int:
        """1 if more of the outcome is better, and -1 if less is."""
        is_cost = self.outcome == "cost" if self.lower_is_better is None else self.lower_is_better
        return -1 if is_cost else 1

    def progress(self, items: Iterable[T], task: str) -> Iterable[T]:
        """Return ``items``, with a bar on standard error once they have taken a while."""
        return tqdm(
            items, task, leave=False, delay=_SECONDS_BEFORE_A_BAR, disable=not self.show_progress
        )
