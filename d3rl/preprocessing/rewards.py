"""Reward scalers. They apply to each step's reward, before any sum over steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from d3rl.core.configs import register
from d3rl.core.notices import warn
from d3rl.core.rules import Finite, NonNegative
from d3rl.preprocessing import statistics
from d3rl.preprocessing.base import BuiltInScaler, Scaler, Values, all_chunks

_SMALLEST_WIDTH = float(np.finfo(np.float32).tiny)


@dataclass
class RewardScaler(Scaler, kind="reward scaler"):
    """Scales rewards, (B, 1). Learned values are in the scaled units."""

    _scales = "reward"


def register_reward_scaler(cls: type[RewardScaler]) -> None:
    """Let models that use ``cls`` be loaded."""
    register(cls)


@dataclass
class _LinearRewardScaler(BuiltInScaler, RewardScaler):
    """multiplier * (r - centre) / width, where a width of zero counts as one."""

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
        return centre, 1.0 if abs(width) < _SMALLEST_WIDTH else width, vars(self)["multiplier"]

    def _warn_if_equal(self, low: float, high: float, what: str) -> None:
        if low == high:
            warn(f"All {what} are {low}, so {type(self).__name__} has a zero range and takes 1.")


@dataclass
class MultiplyRewardScaler(_LinearRewardScaler, type_name="multiply"):
    """``multiplier`` * r."""

    multiplier: Finite = 1.0


@dataclass
class ClipRewardScaler(_LinearRewardScaler, type_name="clip"):
    """``multiplier`` * clip(r, ``low``, ``high``). The reverse undoes only the multiplier."""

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
    """``multiplier`` * (r - ``minimum``) / (``maximum`` - ``minimum``)."""

    _fitted = ("minimum", "maximum")

    minimum: float | None = None
    maximum: float | None = None
    multiplier: Finite = 1.0

    def _centre_and_width(self) -> tuple[Any, Any]:
        return self.minimum, (self.maximum or 0.0) - (self.minimum or 0.0)

    def _fit(self, values: Values) -> None:
        low, high = statistics.extremes(all_chunks(values))
        self.minimum, self.maximum = low.item(), high.item()
        self._warn_if_equal(low.item(), high.item(), "rewards")


@dataclass
class StandardRewardScaler(_LinearRewardScaler, type_name="standard"):
    """``multiplier`` * (r - ``mean``) / (``std`` + ``eps``)."""

    _fitted = ("mean", "std")

    mean: float | None = None
    std: float | None = None
    eps: NonNegative = 1e-3
    multiplier: Finite = 1.0

    def _centre_and_width(self) -> tuple[Any, Any]:
        return self.mean, (self.std or 0.0) + self.eps

    def _fit(self, values: Values) -> None:
        mean, std = statistics.moments(all_chunks(values))
        self.mean, self.std = mean.item(), std.item()
        if std.item() < self.eps:
            warn(
                f"The rewards vary by {self.std:.3g}, less than eps={self.eps}, so they will all "
                "be near 0. Lower eps, or use no reward scaler."
            )


@dataclass
class ReturnBasedRewardScaler(_LinearRewardScaler, type_name="return"):
    """``multiplier`` * r / (``return_max`` - ``return_min``), over the episodes' returns."""

    _fitted = ("return_max", "return_min")

    return_max: float | None = None
    return_min: float | None = None
    multiplier: Finite = 1.0

    def _centre_and_width(self) -> tuple[Any, Any]:
        return 0.0, (self.return_max or 0.0) - (self.return_min or 0.0)

    def _fit(self, values: Values) -> None:
        sums = ([np.sum(chunk, dtype=np.float64) for chunk in episode] for episode in values)
        low, high = statistics.extremes(np.array([sum(parts)]) for parts in sums if parts)
        self.return_min, self.return_max = low.item(), high.item()
        self._warn_if_equal(low.item(), high.item(), "returns")


@dataclass
class ConstantShiftRewardScaler(BuiltInScaler, RewardScaler, type_name="shift"):
    """``multiplier`` * (r + ``shift``); with ``multiply_first`` the shift comes last."""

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
