"""Dividing a table's rows into episodes, and deciding how each ends."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from d3rl.dataset.end_flags import Ends, Kind, combine
from d3rl.dataset.final_rewards import Rewards
from d3rl.dataset.spelling import option
from d3rl.dataset.tabular.calendar import DAY
from d3rl.datasets.formats.endings import infer_ending
from d3rl.datasets.formats.table import dates, gaps, ids, times
from d3rl.datasets.formats.table.inheritance import EARLIER_ENDING
from d3rl.datasets.formats.table.order import Sorter
from d3rl.datasets.formats.table.roles import Roles
from d3rl.logging import LOG
from d3rl.types import NDArray


class Divider:
    """Finds the episodes of a table of N rows. Arrays other than ``order`` are in that order.

    Attributes:
        order: (N,), the table's row indices, sorted by episode and step.
        last: (N,) booleans that mark each episode's last row, before any is cut off at a gap.
        in_order: ``order``, or a slice if the rows are sorted already, which copies nothing.
        idle: (N,) booleans that mark the rows without an action.
    """

    def __init__(self, roles: Roles) -> None:
        self._roles, self._has_ids = roles, bool(roles.names["episode"])
        self._has_finals = bool(roles.names["next_observations"])
        self._no_action = _rows_without_an_action(roles)
        self._ids = ids.Ids(roles.columns("episode"), roles.is_categorical, len(roles.frame))
        self._clock, self.order = self._sorted()
        self.in_order: Any = self.order if (np.diff(self.order) < 0).any() else slice(None)
        self.idle = self._no_action[self.in_order]
        self._last_of_id = np.append(np.diff(self._ids.numbers[self.in_order]) != 0, True)
        self._ends = self._ends_in(self.in_order)
        self._check_flags()
        self.last: NDArray = self._last_of_id | self._ends.last | self._unmarked_ends()
        self._refuse_repeats()

    def terminals(self, rewards: NDArray | None) -> NDArray:
        """Return (N,) booleans that mark the terminals, given the rewards (N,)."""
        roles, ends, last = self._roles, self._ends, self.last
        # Without ids, the rows after the last flag are an episode that the log's end cut off.
        is_open = not (self._has_ids or roles.end_options.ending) and (
            roles.flags or self._has_finals
        )
        finished = ends.last if is_open else last
        if self._has_finals and ends.otherwise is None and not roles.end_options.ending:
            cells = (c.empty | c.marked_missing for c in roles.columns("next_observations"))
            empty = np.logical_and.reduce(list(cells))[self.order]
            # If such cells are also empty within episodes, they say nothing about the ends.
            if empty.any() and not (self._has_ids and (empty & ~last).any()):
                ends = ends._replace(terminal=empty & finished, otherwise=False)

        def infer() -> bool:
            if earlier := roles.options[EARLIER_ENDING]:
                return bool(earlier == "terminal")
            paid = None if rewards is None else Rewards.of_rows(rewards, last)
            has_finals = self._has_finals or bool(self.idle.any())
            return self._has_a_horizon() or infer_ending(roles.request, paid, has_finals)

        return roles.end_options.terminals(ends, finished, infer)

    def cuts_at_gaps(self, terminals: NDArray) -> NDArray:
        """Return (N,) booleans that mark the rows after which a gap cuts an episode off."""
        clock, choice = self._clock, self._roles.options["gaps"]
        # Next observations show by themselves whether a row is missing.
        if not clock or self.last.all() or choice == "join" or (self._has_finals and not choice):
            return np.zeros_like(self.last)
        found = [self._gaps_in(clock, steps[self.in_order], terminals) for steps in clock.readings]
        if any(not np.array_equal(found[0], other) for other in found):
            self._roles.request.ask(dates.ambiguity(clock.column, clock.times))
        if found[0].any() and not choice:
            advice = f"To join the rows on both sides of a gap, pass {option('gaps', 'join')}"
            LOG.warning(f"Episodes are cut off at {found[0].sum():,} gaps. {advice}")
        return np.append(found[0], False)

    def ids_at(self, positions: NDArray) -> NDArray | None:
        """Return the ids of the sorted rows at ``positions`` as text, if the table has ids."""
        return self._ids.texts(self.order[positions])

    @property
    def seconds(self) -> dates.Times | None:
        """The times of the rows in the table's own order, if they are known beyond doubt."""
        return self._clock.times[0] if self._clock and len(self._clock.times) == 1 else None

    def _sorted(self) -> tuple[times.Clock | None, NDArray]:
        """Return the column that orders the rows, if any, and the order."""
        roles, numbers = self._roles, self._ids.numbers
        is_cut_by_flags = roles.flags and not self._has_ids
        cuts = self._ends_in(np.arange(len(numbers))).last if is_cut_by_flags else None
        sorter = Sorter(numbers, cuts, roles.request)
        clock = next(
            (times.as_step(c, roles.options["dates"]) for c in roles.columns("step")), None
        )
        if clock is None and roles.options["step"] is not False and not roles.has_single_rows:
            # In a shuffled table, flags are unlikely to fall on the last rows of most episodes.
            order = sorter.as_they_stand()
            flagged = self._ends_in(order).last[np.append(np.diff(numbers[order]) != 0, True)]
            columns = roles.frame.all_named([*roles.unused(), *roles.names["observations"]])
            clocks = filter(None, (times.as_clock(c, roles.options["dates"]) for c in columns))
            clock = sorter.find_step(clocks, self._has_finals or flagged.mean() > 0.5)
        if clock is None:
            return None, sorter.as_they_stand()
        order, *others = map(sorter.by, clock.readings)
        if any(not np.array_equal(order, other) for other in others):
            roles.request.ask(dates.ambiguity(clock.column, clock.times))
        if clock.is_time and clock.times and not roles.has_single_rows:
            clock, order = self._mended(clock, sorter, order)
        if roles.names["step"] and roles.options["step"] is None:
            sorter.check_usual_name(clock, order)
        return clock, order

    def _mended(
        self, clock: times.Clock, sorter: Sorter, order: NDArray
    ) -> tuple[times.Clock, NDArray]:
        """Return the clock and the order, allowing for a local clock that starts again."""
        seconds = clock.readings[0]
        intervals = np.diff(seconds[order])[np.diff(self._ids.numbers[order]) == 0]
        if 0 <= seconds.min() <= seconds.max() <= DAY and (intervals > DAY / 2).any():
            self._roles.request.ask(
                f"column {clock.column.name!r} has times without dates, and an episode may go past "
                f"midnight. Add the dates, or pass {option('step', False)} to keep the rows' order."
            )
        if not intervals.all():
            readings = [
                gaps.through_the_repeated_hour(r, self._ids.numbers) for r in clock.readings
            ]
            return clock._replace(readings=readings), sorter.by(readings[0])
        return clock, order

    @cached_property
    def _flags(self) -> dict[str, NDArray]:
        columns = self._roles.frame.columns(list(self._roles.flags))
        return {column.name: column.flags(may_be_empty=self._no_action) for column in columns}

    def _ends_in(self, order: NDArray | slice, *names: str) -> Ends:
        """Return what the flags ``names``, by default all, say about the rows in this order."""
        kinds, idle, flags = self._roles.flags, self._no_action[order], []
        for name in names or kinds:
            raised = self._flags[name][order]
            if idle.any() and not idle[0] and kinds[name] not in (Kind.FIRST, Kind.NOT_DONE):
                # An episode ends with the row of its final state, not with the action before it.
                early = raised & np.append(idle[1:], False)
                raised = (raised & ~early) | np.roll(early, 1)
            flags.append((kinds[name], raised))
        return combine(flags, len(idle))

    def _check_flags(self) -> None:
        roles = self._roles
        for name in roles.flags if self._has_ids else ():
            if (early := self._ends_in(self.in_order, name).last & ~self._last_of_id).any():
                roles.frame.column(name).fail(
                    self.order[early.argmax()],
                    "But its episode goes on. Flag only last rows. If the column is no end flag, "
                    f"pass {option('terminal', False)} or {option('timeout', False)}.",
                )
        roles.end_options.ask_about_others(roles.request, roles.unused(), self._could_end)

    def _could_end(self, name: str) -> bool:
        """Return whether the column has flags that would change where or how episodes end."""
        try:
            raised = self._roles.frame.column(name).flags()
        except ValueError:
            return False
        if not raised.any() or any(map(partial(np.array_equal, raised), self._flags.values())):
            return False
        if self._roles.has_single_rows:
            return False
        return not (self._has_ids and (raised[self.order] & ~self._last_of_id).any())

    def _unmarked_ends(self) -> Any:
        """Return the last rows of the episodes of a table that has neither ids nor flags."""
        roles = self._roles
        if self._has_ids or roles.flags or self._has_finals:
            return False
        if roles.has_single_rows:
            return True
        if self.idle[0] and self.idle.sum() > 1:  # each episode opens with its first state
            return np.roll(self.idle, -1)
        if not (
            self._clock and "timeout" in (roles.options["ending"], roles.options[EARLIER_ENDING])
        ):
            roles.request.ask(
                f"nothing says where episodes end. Name a column with {option('episode')} or "
                f"{option('terminal')}. If each row is one decision by itself, pass "
                f"{option('episode', False)}. If the table is one series, pass its times as "
                f"{option('step')}, and {option('ending', 'timeout')}."
            )
        return False

    def _has_a_horizon(self) -> bool:
        """Return whether the task has a fixed horizon, so that its last steps are terminals.

        That is so if the step is an observation, and several episodes all end at the same step. The
        logs then hold no later state from which a cut-off episode could bootstrap.
        """
        observed, steps = (self._roles.positions(role) for role in ("observations", "step"))
        if self._clock is None or self._clock.times or observed.isdisjoint(steps):
            return False
        final_steps = self._clock.readings[0][self.order[self.last]]
        return len(final_steps) > 1 and bool((final_steps == final_steps[0]).all())

    def _refuse_repeats(self) -> None:
        if self._clock is None:
            return
        column, order = self._clock.column, self.order
        if (
            wrong := ~self.last[:-1] & (np.diff(self._clock.readings[0][self.in_order]) <= 0)
        ).any():
            earlier, later = sorted(order[wrong.argmax() :][:2])
            column.fail(
                later,
                f"Row {column.rows[earlier]} of the same episode has the same step, or a later "
                f"one. Remove repeats, or check {option('episode')} and {option('step')}.",
            )

    def _gaps_in(self, clock: times.Clock, steps: NDArray, terminals: NDArray) -> NDArray:
        within: NDArray = ~self.last[:-1]
        if clock.is_time and clock.times:
            offsets = (clock.times[0].local - clock.times[0].utc)[self.in_order]
            steps = steps - gaps.weekends_before(steps + offsets)
        intervals = np.diff(steps)
        if self._roles.options["gaps"] == "cut":
            return gaps.long_intervals(intervals, within)
        if not (clock.times or self._roles.names["step"]):  # these numbers only showed the order
            return np.zeros_like(within)
        if clock.times or (intervals[within] == 1).mean() < 0.5:
            return gaps.outages(intervals, within, terminals[self.last])
        if (skipped := within & (intervals > 1)).any():
            self._roles.request.ask(
                f"column {clock.column.name!r} skips steps in {skipped.sum()} places, first before "
                f"row {clock.column.rows[self.order[skipped.argmax() + 1]]}. If rows are missing "
                f"there, pass {option('gaps', 'cut')} to cut the episode off at each gap. If no "
                f"decision was made in between, pass {option('gaps', 'join')}."
            )
        return np.zeros_like(within)


def _rows_without_an_action(roles: Roles) -> NDArray:
    """Return (N,) booleans. ``NA`` may be an action, so it counts only beside a missing reward."""
    columns = roles.columns("action")
    idle = np.logical_and.reduce([column.empty for column in columns])
    marked = np.logical_and.reduce([column.marked_missing for column in columns])
    for reward in roles.columns("reward") if marked.any() else ():
        idle |= marked & reward.lacks_a_number
    return np.asarray(idle)
