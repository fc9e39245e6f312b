"""Lays out a chart of intervals, one below another, on the same axis as the logged return."""

import math
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from d3rl.ope.report.page.axis import Axis
from d3rl.ope.results import Estimate, Interval

_WILD = 4  # the axis reaches this many times the typical distance from the logged return


class Bar(NamedTuple):
    """One interval's positions in percent. ``dot`` is ``None`` if its value is off the chart."""

    start: float
    stop: float
    dot: float | None
    runs_off_left: bool
    runs_off_right: bool


class BarChart:
    """A chart whose axis suits the typical estimates.

    An extreme interval runs off the chart, so that it does not squeeze the others into a point.
    """

    def __init__(self, logged: Interval, estimates: Sequence[Estimate]) -> None:
        known = [e for e in estimates if math.isfinite(e.value)]
        trusted = [e for e in known if e.reliable]
        reaches = [_reach(e, logged.value) for e in trusted or known] or [0.0]
        usual = max(median_low(reaches), _reach(logged, logged.value))
        # A distant estimate that is reliable and narrow is a real finding, so it stays in view.
        firm = [_reach(e, logged.value) for e in trusted if e.high - e.low <= _WILD * usual]
        limit = max([_WILD * usual, *firm])
        numbers = [x for i in (logged, *known) for x in (i.low, i.value, i.high)]
        shown = [x for x in numbers if not abs(x - logged.value) > limit > 0]
        self.axis = Axis(np.array(shown))

    def bar(self, interval: Interval) -> Bar | None:
        """Return the positions of ``interval``, or ``None`` if it has no value."""
        if math.isnan(interval.value):
            return None
        ends = [interval.value if math.isnan(x) else x for x in (interval.low, interval.high)]
        start, stop, dot = self.axis.place(np.array([*ends, interval.value])).tolist()
        left, right = min(start, dot) == 0, max(stop, dot) == 100
        return Bar(start, stop, dot if 0 < dot < 100 else None, left, right)


class PlainBarChart(BarChart):
    """A chart whose axis shows all ``intervals`` in full."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        self.axis = Axis(np.array([x for i in intervals for x in (i.low, i.value, i.high)]))


def _reach(interval: Interval, centre: float) -> float:
    """Return the largest finite distance of the interval's value or ends from ``centre``."""
    numbers = (interval.low, interval.value, interval.high)
    return max((abs(x - centre) for x in numbers if math.isfinite(x)), default=0.0)
