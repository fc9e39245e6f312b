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


def weekends_before(seconds: NDArray) -> NDArray | int:
    """Return the seconds of weekend before each local time (N,), or 0 if any falls on one."""
    for some in (seconds[:: 1 + len(seconds) // _SAMPLE], seconds):  # a sample mostly settles it
        weeks, weekdays = np.divmod(some // DAY + FIRST_WEEKDAY, 7)
        if weekdays.max() >= 5:
            return 0
    return 2 * DAY * weeks if _median(np.abs(np.diff(seconds))) <= DAY else 0


def through_the_repeated_hour(seconds: NDArray, episodes: NDArray) -> NDArray:
    """Return local times (N,) in which the hour that repeats when the clocks go back is in order.

    The two passes, in the table's own order, are squeezed into the halves of that hour.
    """
    days, hours = np.divmod(seconds // 3600, 24)
    months = days.astype("M8[D]").astype("M8[M]").astype(int) % 12 + 1
    is_sunday = (days + FIRST_WEEKDAY) % 7 == 6
    rows = np.flatnonzero(is_sunday & np.isin(hours, (1, 2, 3)) & np.isin(months, (3, 4, 10, 11)))
    nights = np.column_stack([episodes[rows], seconds[rows] // 3600])
    seconds = seconds.astype(float)
    for night in np.unique(nights, axis=0):
        within = rows[(nights == night).all(axis=1)]
        if len(turns := np.flatnonzero(np.diff(seconds[within]) <= 0)) == 1:
            is_second = np.arange(len(within)) > turns[0]
            seconds[within] += 1800 * is_second - seconds[within] % 3600 / 2
    return seconds


def _median(values: NDArray) -> float:
    # Most values are equal, and NumPy then sorts faster than it selects.
    return float(np.sort(values)[(len(values) - 1) // 2])
