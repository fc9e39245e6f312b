"""Dividing a table's rows into episodes, and deciding how each ends."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from d3rl.dataset.end_flags import Ends, combine
from d3rl.dataset.final_rewards import Rewards
from d3rl.dataset.spelling import option
from d3rl.datasets.formats.endings import infer_ending
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.order import Sorter
from d3rl.datasets.formats.table.roles import Roles
from d3rl.types import NDArray

_GAP = 1.5  # a gap is more than this many times the median distance between two steps


@dataclass
class Divider:
    """Finds the episodes of a table."""

    roles: Roles

    def arrange(self, rewards: NDArray | None) -> tuple[NDArray, NDArray, NDArray]:
        """Return the order of the N rows, and where and how the episodes end.

        The first array (N,) holds the table's row indices, sorted by episode and step. The other
        two are (N,) booleans in that order, which mark each episode's last row and the terminals.
        ``rewards`` (N, 1) are in the table's own order.
        """
        roles, episodes = self.roles, self._episode_numbers()
        has_ids, has_finals = bool(roles.names["episode"]), bool(roles.names["next_observations"])
        order = self._order(episodes)
        ends = self._ends(order)
        last_of_id = np.append(np.diff(episodes[order]) != 0, True)
        if has_ids:
            self._refuse_early_flags(order, last_of_id)
        roles.end_options.ask_about_others(
            roles.request, roles.unused(), lambda name: self._could_end(name, order, last_of_id)
        )
        if not (has_ids or roles.flags or has_finals):
            roles.request.ask(
                f"nothing says where episodes end. Name a column with {option('episode')} or "
                f"{option('terminal')}. If each row is an episode, add a column that numbers the "
                "rows."
            )

        last = last_of_id | ends.last
        gaps = self._check_steps(order, last)
        # Without ids, the rows after the last flag are an episode that the log's end cut off.
        finished = last if has_ids or roles.end_options.ending else ends.last
        if has_finals and ends.otherwise is None:
            ends = self._with_empty_next_cells(ends, order, finished)

        def infer() -> bool:
            paid = None if rewards is None else Rewards.of_rows(rewards[order, 0], last)
            return self._has_a_horizon(order, last) or infer_ending(roles.request, paid, has_finals)

        return order, last | gaps, roles.end_options.terminals(ends, finished, infer)

    def ids(self, rows: NDArray) -> NDArray | None:
        """Return the id of each of ``rows`` as text, if the table has ids."""
        parts = [np.array(words, object)[codes[rows]] for words, codes in self._id_labels]
        return sum(("/" + part for part in parts[1:]), parts[0]) if parts else None

    @cached_property
    def _id_labels(self) -> list[tuple[list[str], NDArray]]:
        columns = self.roles.columns("episode")
        for column in columns:
            column.check_codes()
            if not self.roles.is_categorical(column.name):
                advice = f"If it is an id, pass {option('categorical', [column.name])}."
                column.refuse(column.marked_missing, f"That stands for a missing id. {advice}")
        return [column.labels() for column in columns]

    @cached_property
    def _steps(self) -> Column | None:
        return next(iter(self.roles.columns("step")), None)

    @cached_property
    def _flags(self) -> dict[str, NDArray]:
        return {name: self.roles.frame.column(name).flags() for name in self.roles.flags}

    def _ends(self, order: NDArray, *names: str) -> Ends:
        """Return what the flags ``names``, by default all, say about the rows in this order."""
        kinds = self.roles.flags
        return combine([(kinds[n], self._flags[n][order]) for n in names or kinds], len(order))

    def _episode_numbers(self) -> NDArray:
        """Return (N,), a number for each row's episode.

        The numbers follow the sorted ids, so they do not depend on the order of the rows.
        """
        numbers = np.zeros(len(self.roles.frame), np.int64)
        for words, codes in self._id_labels:
            # Sorting shorter ids first puts 2 before 10, and still keeps 007 apart from 7.
            ranks = np.argsort(np.argsort(list(map(len, words)), kind="stable"))
            numbers = numbers * len(words) + ranks[codes]
            if len(self._id_labels) > 2:
                numbers = np.unique(numbers, return_inverse=True)[1]
        return numbers

    def _order(self, episodes: NDArray) -> NDArray:
        """Return (N,), the row indices sorted by episode and then by step."""
        roles = self.roles
        is_cut_by_flags = roles.flags and not roles.names["episode"]
        cuts = self._ends(np.arange(len(episodes))).last if is_cut_by_flags else None
        sorter = Sorter(episodes, cuts, roles.request)
        if self._steps is not None:
            is_named = roles.options["step"] is not None
            return sorter.by(self._steps.order) if is_named else sorter.by_usual_name(self._steps)
        order = sorter.as_they_stand()
        if roles.options["step"] is False:
            return order
        # In a shuffled table, flags are unlikely to fall on the last rows of most episodes.
        last = np.append(np.diff(episodes[order]) != 0, True)
        is_confirmed = roles.names["next_observations"] or self._ends(order).last[last].mean() > 0.5
        columns = roles.frame.all_named([*roles.unused(), *roles.names["observations"]])
        return sorter.without_a_step(columns, bool(is_confirmed))

    def _refuse_early_flags(self, order: NDArray, last: NDArray) -> None:
        for name in self.roles.flags:
            if (early := self._ends(order, name).last & ~last).any():
                self.roles.frame.column(name).fail(
                    order[early.argmax()],
                    "But its episode goes on. Flag only last rows. If the column is no end flag, "
                    f"pass {option('terminal', False)} or {option('timeout', False)}.",
                )

    def _could_end(self, name: str, order: NDArray, last: NDArray) -> bool:
        """Return whether the column has flags that would change where or how episodes end."""
        try:
            raised = self.roles.frame.column(name).flags()[order]
        except ValueError:
            return False
        if not raised.any() or any(np.array_equal(raised, f[order]) for f in self._flags.values()):
            return False
        return not (self.roles.names["episode"] and (raised & ~last).any())

    def _with_empty_next_cells(self, ends: Ends, order: NDArray, last: NDArray) -> Ends:
        """Return ``ends`` with a terminal at each last row whose next observation is empty.

        If there is such a row, all other episodes count as cut off.
        """
        columns = self.roles.columns("next_observations")
        empty = np.logical_and.reduce([column.empty for column in columns])[order] & last
        return ends._replace(terminal=empty, otherwise=False) if empty.any() else ends

    def _has_a_horizon(self, order: NDArray, last: NDArray) -> bool:
        """Return whether the task has a fixed horizon, so that its episodes count as terminated.

        That is so if the step is an observation, and several episodes all end at the same step. The
        logs then hold no later state from which a cut-off episode could bootstrap.
        """
        observed = self.roles.positions("observations")
        if self._steps is None or observed.isdisjoint(self.roles.positions("step")):
            return False
        final_steps = self._steps.order[order[last]]
        return len(final_steps) > 1 and bool((final_steps == final_steps[0]).all())

    def _check_steps(self, order: NDArray, last: NDArray) -> NDArray:
        """Refuse repeated steps. Return (N,) booleans that mark where a gap cuts an episode off."""
        nowhere, steps, gaps = np.zeros_like(last), self._steps, self.roles.options["gaps"]
        if steps is None:
            return nowhere
        gains, within = np.diff(steps.order[order]), ~last[:-1]
        if (repeated := within & (gains <= 0)).any():
            first, second = sorted(order[repeated.argmax() :][:2])
            steps.fail(
                second,
                f"Row {steps.rows[first]} of the same episode has that step, or a later one. "
                "Remove one of them, or check the episode column.",
            )
        skipped = within & (gains > 1)
        is_counter = skipped.any() and (gains[within] == 1).mean() >= 0.5
        # Next observations show by themselves whether a row is missing.
        if is_counter and gaps is None and not self.roles.names["next_observations"]:
            self.roles.request.ask(
                f"column {steps.name!r} skips steps in {skipped.sum()} places, first before row "
                f"{steps.rows[order[skipped.argmax() + 1]]}. If rows are missing there, pass "
                f"{option('gaps', 'cut')} to cut the episode off at each gap. If no decision was "
                f"made in between, pass {option('gaps', 'join')}."
            )
        if gaps != "cut" or not within.any():
            return nowhere
        usual = np.quantile(gains[within], 0.5, method="lower")
        return np.append(within & (gains > _GAP * usual), False)
