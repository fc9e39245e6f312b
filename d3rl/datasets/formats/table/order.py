"""Putting a table's rows in order: by episode, and within an episode by time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from d3rl.dataset.spelling import option
from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.times import Clock, as_clock
from d3rl.logging import LOG
from d3rl.types import NDArray


@dataclass(frozen=True)
class Sorter:
    """Each method returns the N row numbers in order.

    Args:
        episodes: (N,), the number of each row's episode, or zeros if the table has no ids.
        cuts: In a table that has end flags but no ids, (N,) booleans that mark the flagged rows.
    """

    episodes: NDArray
    cuts: NDArray | None
    request: Request

    def as_they_stand(self) -> NDArray:
        return np.argsort(self.episodes, kind="stable")

    def by(self, steps: NDArray) -> NDArray:
        """Sort by (N,) ``steps``."""
        if self.cuts is not None:  # the steps may start again after each flag
            is_newest_first = (np.diff(steps) < 0).all() and self._within().any()
            return self.as_they_stand()[:: -1 if is_newest_first else 1]
        span = int(steps.max()) - int(steps.min()) + 1
        if steps.dtype.kind == "i" and span * (int(self.episodes.max()) + 1) < 2**62:
            return np.argsort(self.episodes * span + (steps - steps.min()))  # far quicker
        return np.lexsort((steps, self.episodes))

    def by_usual_name(self, steps: Column) -> NDArray:
        """Sort by a column that the user did not name. One called ``T`` may be a temperature."""
        order = self.by(steps.order)
        if plain(steps.name) == "t" and not np.array_equal(order, self.as_they_stand()):
            first = np.append(True, np.diff(self.episodes[order]) != 0)
            if not np.isin(steps.order[order][first], (0, 1)).all():
                self._ask_about(steps)
        return order

    def without_a_step(self, columns: Sequence[Column], is_confirmed: bool) -> NDArray:
        """Keep the rows as they stand, unless one of ``columns`` shows that they are out of order.

        Args:
            is_confirmed: Whether anything else shows that interleaved episodes are in order.
        """
        order, within = self.as_they_stand(), self._within()
        clocks = filter(None, map(as_clock, columns)) if within.any() else ()
        trends = [(clock, _trend(clock, order, within)) for clock in clocks]
        of_times = {trend for clock, trend in trends if clock.is_time}
        if "forward" in of_times and "backward" not in of_times:
            return order
        if against := [pair for pair in trends if self._speaks_against(*pair)]:
            (clock, trend), *_ = sorted(against, key=lambda pair: not pair[0].is_time)
            is_alone = sum(c.is_time and t != "constant" for c, t in trends) == 1
            is_clear = is_alone and clock.is_time and (trend == "backward" or clock.is_timestamp)
            if is_clear and clock.is_step and self._has_one_order(steps := clock.readings[0]):
                LOG.info("The rows are put in order of time", column=clock.column.name)
                return self.by(steps)
            self._ask_about(clock.column, clock.is_step)
        elif not (is_confirmed or any(trend == "forward" for _, trend in trends)):
            self._ask_if_interleaved(order)
        return order

    def _within(self, order: NDArray | None = None) -> NDArray:
        """Return (N - 1,) booleans, true where a row and the next are of one episode."""
        order = self.as_they_stand() if order is None else order
        same = np.diff(self.episodes[order]) == 0
        return np.asarray(same if self.cuts is None else same & ~self.cuts[order][:-1])

    def _gains(self, steps: NDArray) -> NDArray:
        order = self.by(steps)
        return np.asarray(np.diff(steps[order])[self._within(order)])

    def _has_one_order(self, steps: NDArray) -> bool:
        return bool((self._gains(steps) > 0).all())

    def _speaks_against(self, clock: Clock, trend: str) -> bool:
        if trend != "mixed":
            return trend == "backward"
        # A number that rises and falls is a feature, unless it counts the steps once it is sorted.
        return clock.is_time or (
            clock.is_step and bool((self._gains(clock.readings[0]) == 1).all())
        )

    def _ask_about(self, column: Column, is_step: bool = True) -> None:
        first = "" if is_step else "fill each cell with a number or a date as in 2024-12-31, and "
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
    """Return how the times move within episodes, under the reading that suits the order best."""
    gains = [np.diff(reading[order])[within] for reading in clock.readings]
    moves = {(bool((gain > 0).any()), bool((gain < 0).any())) for gain in gains}
    names = {(False, False): "constant", (True, False): "forward", (False, True): "backward"}
    return next((name for move, name in names.items() if move in moves), "mixed")
