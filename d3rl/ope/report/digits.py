"""Formats returns with as many digits as their intervals justify, at any scale of reward."""

import math
from collections.abc import Iterable
from statistics import median_low

from d3rl.ope.results import Interval

MISSING = "no estimate"
_MOST_DIGITS = 6
_WILD = 1e4  # a number this many times the typical size is written with an exponent


class Digits:
    """One number format for all ``intervals``, to two digits of their median half-width."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        intervals = list(intervals)
        margin = _usual(i.high / 2 - i.low / 2 for i in intervals)
        size = max(_usual(abs(i.value) for i in intervals), margin) or 1.0
        finest = _MOST_DIGITS - 1 - _exponent(size)
        self._decimals = min(1 - _exponent(margin or size / 100), finest)
        self._plain = self._decimals <= 6 and size < 1e7
        self._limit = _WILD * size

    def number(self, x: float, sign: str = "") -> str:
        """Return ``x`` as text. With ``sign="+"``, a positive number has a plus sign."""
        if not math.isfinite(x):
            return MISSING if math.isnan(x) else f"{x:{sign}}"
        if abs(x) > self._limit:
            return f"{x:{sign}.1e}"
        if round(x, self._decimals) == 0:  # a rounded zero is written without a sign
            return f"{0:.{max(self._decimals, 0) if self._plain else 0}f}"
        if self._plain:
            return f"{x:{sign},.{max(self._decimals, 0)}f}"
        places = min(max(_exponent(abs(x)) + self._decimals, 0), _MOST_DIGITS - 1)
        return f"{x:{sign}.{places}e}"

    def ends(self, interval: Interval, sign: str = "") -> str:
        """Return the text "low to high", or an empty string if the ends are unknown."""
        if math.isnan(interval.low) or math.isnan(interval.high):
            return ""
        return f"{self.number(interval.low, sign)} to {self.number(interval.high, sign)}"


def percent(share: float) -> str:
    """Return ``share`` as a percentage, which is never rounded to exactly 0% or 100%."""
    if math.isnan(share):
        return "unknown"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{round(100 * share, 1):g}%"


def count(n: float) -> str:
    """Return an effective number of episodes as text, with one decimal below 10."""
    if not math.isfinite(n):
        return "unknown"
    return f"{n:,.0f}" if n >= 10 else f"{round(n, 1):g}"


def _usual(values: Iterable[float]) -> float:
    """Return the median of the positive finite ``values``, or 0 if there are none."""
    return median_low([x for x in values if 0 < x < math.inf] or [0.0])


def _exponent(x: float) -> int:
    return math.floor(math.log10(x))
