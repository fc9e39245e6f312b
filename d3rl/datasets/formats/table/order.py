"""Putting a table's rows in order: by episode, and within an episode by time."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from d3rl.dataset.spelling import option
from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.times import Clock
from d3rl.logging import LOG
from d3rl.types import NDArray


@dataclass(frozen=True)
class Sorter:
    """Sorts a table's N rows. An order is (N,) row indices.

    Args:
        episodes: (N,), the number of each row's episode, or zeros if the table has no ids.
        cuts: In a table that has end flags but no ids, (N,) booleans that mark the flagged rows.
    """

    episodes: NDArray
    cuts: NDArray | None
    request: Request

    def as_they_stand(self) -> NDArray:
        """Group the rows by episode, and keep the table's order within each episode."""
        return np.argsort(self.episodes, kind="stable")

    def by(self, steps: NDArray) -> NDArray:
        """Sort by episode, and then by ``steps`` (N,)."""
        if self.cuts is not None:  # the steps may start again after each flag
            is_newest_first = (np.diff(steps) < 0).all() and self._within().any()
            return self.as_they_stand()[:: -1 if is_newest_first else 1]
        span = int(steps.max()) - int(steps.min()) + 1
        if steps.dtype.kind == "i" and span * (int(self.episodes.max()) + 1) < 2**62:
            keys = self.episodes * span + (steps - steps.min())  # one key is faster than lexsort
            return np.argsort(keys) if (keys[1:] < keys[:-1]).any() else np.arange(len(keys))
        return np.lexsort((steps, self.episodes))

    def check_usual_name(self, steps: Clock, order: NDArray) -> None:
        """Check the ``order`` of a step column that was found by its name, and not named.

        A column called ``T`` may be a temperature. So if sorting by it moves rows, and it does not
        start at 0 or 1 in every episode, the user is asked.
        """
        is_doubtful = plain(steps.column.name) == "t" and not steps.times
        if is_doubtful and not np.array_equal(order, self.as_they_stand()):
            first = np.append(True, np.diff(self.episodes[order]) != 0)
            if not np.isin(steps.readings[0][order][first], (0, 1)).all():
                self._ask_about(steps.column)

    def find_step(self, clocks: Iterable[Clock], is_confirmed: bool) -> Clock | None:
        """Return the one of ``clocks`` that orders the rows, or ``None`` to keep their order.

        The user is asked if a clock speaks against that order, and its meaning is not clear.

        Args:
            is_confirmed: Whether anything else shows that interleaved episodes are in order.
        """
        order, within = self.as_they_stand(), self._within()
        trends = [(c, _trend(c, order, within)) for c in (clocks if within.any() else ())]
        moving = [
            (clock, trend) for clock, trend in trends if clock.is_time and trend != "constant"
        ]
        of_times = {trend for _, trend in moving}
        if "forward" in of_times and "backward" not in of_times:
            return moving[0][0] if len(moving) == 1 and self._can_order(moving[0][0]) else None
        if against := [pair for pair in trends if self._speaks_against(*pair)]:
            (clock, trend), *_ = sorted(against, key=lambda pair: not pair[0].is_time)
            is_clear = len(moving) == 1 and clock.is_time
            if is_clear and (trend == "backward" or clock.is_timestamp) and self._can_order(clock):
                LOG.info("The rows are put in order of time", column=clock.column.name)
                return clock
            self._ask_about(clock.column, clock.is_step)
        elif not (is_confirmed or any(trend == "forward" for _, trend in trends)):
            self._ask_if_interleaved(order)
        return None

    def _can_order(self, clock: Clock) -> bool:
        """Return whether the times are all different, and give one order however they are read."""
        if not (clock.is_step and (self._gains(clock.readings[0]) > 0).all()):
            return False
        return all(np.array_equal(self.by(a), self.by(b)) for a, b in pairwise(clock.readings))

    def _within(self, order: NDArray | None = None) -> NDArray:
        """Return (N - 1,) booleans, true where a row and the next belong to the same episode."""
        order = self.as_they_stand() if order is None else order
        same = np.diff(self.episodes[order]) == 0
        return np.asarray(same if self.cuts is None else same & ~self.cuts[order][:-1])

    def _gains(self, steps: NDArray) -> NDArray:
        """Return the differences between consecutive steps of an episode, after sorting."""
        order = self.by(steps)
        return np.asarray(np.diff(steps[order])[self._within(order)])

    def _speaks_against(self, clock: Clock, trend: str) -> bool:
        """Return whether the clock suggests that the rows are out of order."""
        if trend != "mixed":
            return trend == "backward"
        # A number that rises and falls is a feature, unless it counts the steps once it is sorted.
        return clock.is_time or (
            clock.is_step and bool((self._gains(clock.readings[0]) == 1).all())
        )

    def _ask_about(self, column: Column, is_step: bool = True) -> None:
        first = "" if is_step else "fill each cell with a number or a date, and "
        self.request.ask(
            f"the rows of an episode are not in the order of the column {column.name!r}. To sort "
            f"them by it, {first}pass {option('step', column.name)}. If they are in order as they "
            f"stand, pass {option('step', False)}."
        )

    def _ask_if_interleaved(self, order: NDArray) -> None:
        changes = (np.count_nonzero(np.diff(ids)) for ids in (self.episodes, self.episodes[order]))
        if next(changes) > next(changes):
            self.request.ask(
                "the rows of some episodes are not together, so the table may be shuffled. Name "
                f"the column that orders them with {option('step')}. If they are in order as they "
                f"stand, pass {option('step', False)}."
            )


def _trend(clock: Clock, order: NDArray, within: NDArray) -> str:
    """Return how times move within episodes: constant, forward, backward or mixed.

    If the dates can be read in several ways, the reading that best fits ``order`` counts.
    """
    gains = [np.diff(reading[order])[within] for reading in clock.readings]
    moves = {(bool((gain > 0).any()), bool((gain < 0).any())) for gain in gains}
    names = {(False, False): "constant", (True, False): "forward", (False, True): "backward"}
    return next((name for move, name in names.items() if move in moves), "mixed")
