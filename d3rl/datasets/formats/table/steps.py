"""Pairing each action with the state before it, in a table where some rows hold only a state."""

import numpy as np

from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.episodes import Divider
from d3rl.types import NDArray

_NO_ACTION = (
    "Fill it in, or remove that episode. A row may hold only a state if it is the last of its "
    "episode, or if every episode starts with such a row."
)


class Steps:
    """The decisions in a table's N sorted rows.

    An episode may end with a row that holds only its final state. Or it may start with a row that
    holds only its first state, and then each later row has an action and the state after it.

    Attributes:
        is_final: (N,) booleans that mark the rows whose state is a final one, and starts no step.
    """

    def __init__(self, divider: Divider, action: Column, check: bool) -> None:
        self._order, self._last, self._check = divider.order, divider.last, check
        self._in_order = divider.in_order
        self._first, idle = np.roll(self._last, 1), divider.idle
        self._is_shifted = bool(np.array_equal(idle, self._first) and (idle & ~self._last).any())
        self.is_final = self._last if self._is_shifted else idle
        if (wrong := self.is_final & (~self._last | idle.all())).any():
            action.fail(self._order[wrong.argmax()], _NO_ACTION)

    def of_actions(self, column: Column) -> Column:
        """Return a column that describes the action, with each cell in the row of its state."""
        return self.of_states(column, ahead=self._is_shifted)

    def of_states(self, column: Column, ahead: int = 0) -> Column:
        """Return the column with the cell of an earlier step in the row of each final state."""
        if not self.is_final.any():
            return column
        positions = np.arange(len(self._order))
        steps = np.maximum.accumulate(np.where(self.is_final, self.is_final.argmin(), positions))
        rows = np.empty_like(self._order)
        rows[self._order] = self._order[steps + ahead]
        return column.taken(rows)

    def outcomes(self, column: Column) -> NDArray:
        """Return (N,), the reward or the cost that follows the action in each sorted row."""
        values = column.measurements() if self._check else column.matrix(check=False)
        if values.shape[1] != 1:
            column.fail(0, "This column takes one number in each row.")
        values = np.array(values[:, 0][self._in_order])
        empty, acted = np.isnan(values), ~self.is_final
        if acted.all() and not empty.any():
            return values
        if self._is_shifted and (early := self._first & (np.nan_to_num(values) != 0)).any():
            column.fail(self._order[early.argmax()], "But no action has been taken before it.")
        if self._is_shifted or (
            np.array_equal(self.is_final, self._last) and np.array_equal(empty, self._first)
        ):
            values = np.roll(values, -1)  # each row has what followed the action in the row before
        elif (late := np.flatnonzero(self.is_final & ~self._first & ~empty)).size:
            values[late - 1] = np.nan_to_num(values[late - 1]) + values[late]
        closing = acted & (self._last | np.roll(self.is_final & ~self._first, -1))
        empty = np.isnan(values)
        # An outcome that is known only at the end is written only there.
        needed = closing if empty[acted & ~closing].all() else acted
        if self._check and (missing := empty & needed).any():
            problem = "That stands for a missing value. Write 0 if nothing was gained or lost."
            column.fail(self._order[missing.argmax() + self._is_shifted], problem)
        return np.where(acted & ~(empty & ~needed), values, 0)
