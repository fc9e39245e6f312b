"""Finding where rows are missing from a series that has a fixed interval."""

import numpy as np

from d3rl.dataset.tabular.calendar import DAY, FIRST_WEEKDAY
from d3rl.types import NDArray

_SAMPLE = 10_007
_GAP = 1.5  # a gap is more than this many times the median interval
_JITTER = 0.25  # how far a regular interval may be from the median, as a share of it
# How many of the intervals must be regular. An episode that terminates loses the link to its
# outcome where it is cut, so it takes more evidence.
_REGULAR_IN_A_SERIES, _REGULAR_IN_ANY_EPISODE = 2 / 3, 0.9


def long_intervals(intervals: NDArray, within: NDArray) -> NDArray:
    """Return (N - 1,) booleans that mark the gaps, given the ``intervals`` between N sorted rows.

    ``within`` (N - 1,) marks the intervals that lie inside an episode.
    """
    return np.asarray(within & (intervals > _GAP * _median(intervals[within])))


def outages(intervals: NDArray, within: NDArray, terminates: NDArray) -> NDArray:
    """Return the ``long_intervals`` of the episodes whose other intervals are regular.

    ``terminates`` (E,) says which of the episodes terminate.
    """
    usual = _median(intervals[within])
    is_regular = within & (np.abs(intervals - usual) <= _JITTER * usual)
    share = is_regular.sum() / within.sum()
    if share == 1 or share < _REGULAR_IN_A_SERIES:
        return np.zeros_like(within)
    episodes = np.cumsum(~within) - ~within
    regular, total = (np.bincount(episodes, x, len(terminates)) for x in (is_regular, within))
    # An episode with few regular intervals has a rhythm of its own.
    is_series = (2 * regular >= total) & (~terminates | (share >= _REGULAR_IN_ANY_EPISODE))
    return np.asarray(long_intervals(intervals, within) & is_series[episodes])


def without_weekends(seconds: NDArray) -> NDArray:
    """Return the times (N,) on a clock that stops at weekends, if no row falls on one."""
    for some in (seconds[:: 1 + len(seconds) // _SAMPLE], seconds):  # a sample mostly settles it
        weeks, weekdays = np.divmod(some // DAY + FIRST_WEEKDAY, 7)
        if weekdays.max() >= 5:
            return seconds
    return seconds - 2 * DAY * weeks if _median(np.abs(np.diff(seconds))) <= DAY else seconds


def _median(values: NDArray) -> float:
    # Most values are equal, and NumPy then sorts faster than it selects.
    return float(np.sort(values)[(len(values) - 1) // 2])
