"""The length of time, or the number of steps, that a long-run value refers to."""

import re
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from d3rl.core.rules import COUNT
from d3rl.dataset.flat_steps import Steps
from d3rl.types import NDArray

PeriodLike = int | str | timedelta

_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_ABBREVIATIONS = {"w": "week", "d": "day", "h": "hour", "min": "minute", "s": "second"}
_ROUNDING = 1e-9
_LENGTH = re.compile(r"\s*(\d+\.?\d*)?\s*([a-z]*)\s*")


@dataclass(frozen=True)
class Period:
    """A ``count`` of one ``unit``, which is ``"step"`` or a unit of time such as ``"day"``."""

    count: float
    unit: str

    @classmethod
    def of(cls, given: PeriodLike) -> "Period":
        """Read a number of steps, a ``timedelta``, or a text such as "1D", "15min" or "2 weeks"."""
        if isinstance(given, timedelta) and (seconds := given.total_seconds()) > 0:
            unit = next((name for name, size in _SECONDS.items() if not seconds % size), "second")
            return cls(seconds / _SECONDS[unit], unit)
        if COUNT.holds(given) and not isinstance(given, bool):
            given = f"{given} steps"
        if isinstance(given, str) and given.strip() and (match := _LENGTH.fullmatch(given.lower())):
            count, word = float(match[1] or 1), match[2] or "step"
            unit = _ABBREVIATIONS.get(word, word.removesuffix("s"))
            if count and unit in (*_SECONDS, "step"):
                return cls(count, unit)
        raise ValueError(
            "per must be a number of steps, or a length of time such as '15min', '8h', '1D' or "
            f"'2W', not {given!r}."
        )

    def __str__(self) -> str:
        return self.unit if self.count == 1 else f"{self.count:g} {self.unit}s"

    def n_steps(self, step_seconds: float | None) -> float:
        """Return how many steps the period has, if one step takes ``step_seconds``."""
        if self.unit == "step":
            return self.count
        if step_seconds is None:
            raise ValueError(
                f"The dataset has no times that tell how many steps there are per {self}. Give "
                "per as a number of steps, or name a column of times as the step of from_table."
            )
        return self.count * _SECONDS[self.unit] / step_seconds


def periods_of(
    steps: Steps, times: NDArray | None, step_seconds: float | None, period: Period
) -> tuple[NDArray, float]:
    """Return the number (N,) of each row's period, from 0, and how many steps a period has.

    A length of time has only the steps that it usually has in the logs. The day of a shop that
    closes at night has its opening hours.
    """
    size = period.n_steps(step_seconds)
    if times is None or step_seconds is None:
        clock = np.arange(len(steps.t), dtype=float)
    else:
        clock = (times - times.min()) / step_seconds
    numbers, periods = np.unique(np.floor(clock / size + _ROUNDING), return_inverse=True)
    if len(numbers) < 2:
        raise ValueError(f"The logs are no longer than per={str(period)!r}. Use a shorter period.")
    if period.unit == "step":
        return periods, size
    starts, stops = clock[steps.first], clock[steps.last] + 1
    before, after = (_time_logged(starts, stops, size * (numbers + i)) for i in (0, 1))
    return periods, float(np.median(after - before))


def _time_logged(starts: NDArray, stops: NDArray, until: NDArray) -> NDArray:
    """Return for how long at least one of the spans had been running, at each time ``until``."""
    edges = np.concatenate([starts, stops])
    order = np.argsort(edges, kind="stable")
    running = np.cumsum(np.where(order < len(starts), 1, -1))[:-1] > 0
    totals = np.append(0, np.cumsum(np.diff(edges[order]) * running))
    return np.asarray(np.interp(until, edges[order], totals))
