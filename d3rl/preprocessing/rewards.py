"""Reward scalers. They apply to each step's reward, before any sum over steps."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from d3rl.core.configs import register
from d3rl.core.notices import warn
from d3rl.core.rules import Finite, NonNegative
from d3rl.preprocessing import statistics
from d3rl.preprocessing.affine import FLOAT32_TINY
from d3rl.preprocessing.base import BuiltInScaler, Scaler, Values


@dataclass
class RewardScaler(Scaler, kind="reward scaler"):
    """The base of scalers for rewards (B, 1). The learned values are in the scaled units."""

    _scales = "reward"


def register_reward_scaler(cls: type[RewardScaler]) -> None:
    """Register a subclass under its ``get_type()``, so that models which use it can be loaded."""
    register(cls)


@dataclass
class _LinearRewardScaler(BuiltInScaler, RewardScaler):
    """Computes multiplier * (r - centre) / width, where a width of zero counts as one."""

    def _centre_and_width(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def _forward(self, x: Any) -> Any:
        centre, width, multiplier = self._constants()
        return (x - centre) / width * multiplier

    def _backward(self, x: Any) -> Any:
        centre, width, multiplier = self._constants()
        return x / multiplier * width + centre

    def _constants(self) -> tuple[float, float, float]:
        centre, width = (np.asarray(x).item() for x in self._centre_and_width())
        return centre, 1.0 if abs(width) < FLOAT32_TINY else width, vars(self)["multiplier"]

    def _range_of(self, chunks: Any, what: str) -> tuple[float, float]:
        low, high = (x.item() for x in statistics.extremes(chunks))
        if low == high:
            warn(f"All {what} are {low}, so {type(self).__name__} replaces its zero range by 1.")
        return low, high


@dataclass
class MultiplyRewardScaler(_LinearRewardScaler, type_name="multiply"):
    """Computes ``multiplier`` * r."""

    multiplier: Finite = 1.0


@dataclass
class ClipRewardScaler(_LinearRewardScaler, type_name="clip"):
    """Computes ``multiplier`` * clip(r, ``low``, ``high``).

    ``reverse_transform`` undoes only the multiplier.
    """

    low: float | None = None
    high: float | None = None
    multiplier: Finite = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"low is {self.low}, which is above high, {self.high}.")

    def _forward(self, x: Any) -> Any:
        unbounded = self.low is None and self.high is None
        return super()._forward(x if unbounded else x.clip(self.low, self.high))


@dataclass
class MinMaxRewardScaler(_LinearRewardScaler, type_name="min_max"):
    """Computes ``multiplier`` * (r - ``minimum``) / (``maximum`` - ``minimum``)."""

    _fitted = ("minimum", "maximum")

    minimum: float | None = None
    maximum: float | None = None
    multiplier: Finite = 1.0

    def _centre_and_width(self) -> tuple[Any, Any]:
        return self.minimum, (self.maximum or 0.0) - (self.minimum or 0.0)

    def _fit(self, values: Values) -> None:
        self.minimum, self.maximum = self._range_of(chain.from_iterable(values), "rewards")


@dataclass
class StandardRewardScaler(_LinearRewardScaler, type_name="standard"):
    """Computes ``multiplier`` * (r - ``mean``) / (``std`` + ``eps``)."""

    _fitted = ("mean", "std")

    mean: float | None = None
    std: float | None = None
    eps: NonNegative = 1e-3
    multiplier: Finite = 1.0

    def _centre_and_width(self) -> tuple[Any, Any]:
        return self.mean, (self.std or 0.0) + self.eps

    def _fit(self, values: Values) -> None:
        self.mean, self.std = (x.item() for x in statistics.moments(chain.from_iterable(values)))
        if self.std < self.eps:
            warn(
                f"The rewards vary by {self.std:.3g}, less than eps={self.eps}, so they will all "
                "be near 0. Lower eps, or use no reward scaler."
            )


@dataclass
class ReturnBasedRewardScaler(_LinearRewardScaler, type_name="return"):
    """Computes ``multiplier`` * r / (``return_max`` - ``return_min``).

    Fitting sets the two to the highest and the lowest undiscounted return of an episode.
    """

    _fitted = ("return_max", "return_min")

    return_max: float | None = None
    return_min: float | None = None
    multiplier: Finite = 1.0

    def _centre_and_width(self) -> tuple[Any, Any]:
        return 0.0, (self.return_max or 0.0) - (self.return_min or 0.0)

    def _fit(self, values: Values) -> None:
        sums = ([np.sum(chunk, dtype=np.float64) for chunk in episode] for episode in values)
        returns = (np.array([sum(parts)]) for parts in sums if parts)
        self.return_min, self.return_max = self._range_of(returns, "returns")


@dataclass
class ConstantShiftRewardScaler(BuiltInScaler, RewardScaler, type_name="shift"):
    """Computes ``multiplier`` * (r + ``shift``).

    With ``multiply_first``, it computes ``multiplier`` * r + ``shift``.
    """

    shift: Finite
    multiplier: Finite = 1.0
    multiply_first: bool = False

    def _forward(self, x: Any) -> Any:
        if self.multiply_first:
            return self.multiplier * x + self.shift
        return self.multiplier * (x + self.shift)

    def _backward(self, x: Any) -> Any:
        if self.multiply_first:
            return (x - self.shift) / self.multiplier
        return x / self.multiplier - self.shift
