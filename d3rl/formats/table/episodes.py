"""Putting a table's rows in order, and finding where its episodes end."""

from dataclasses import dataclass

import numpy as np

from d3rl._notices import warn
from d3rl.dataset.table_schema import plain
from d3rl.formats.table.column import Column
from d3rl.formats.table.frame import Frame
from d3rl.formats.table.roles import Roles
from d3rl.types import NDArray


@dataclass(frozen=True)
class Arrangement:
    """``order`` has the table's rows by episode and step. The flags (N,) are in that order."""

    order: NDArray
    last: NDArray
    terminals: NDArray


def arrange(frame: Frame, roles: Roles, ending: str | None) -> Arrangement:
    """``ending`` is what ends an episode that no flag ends."""
    flags = {
        role: frame.column(names[0])
        for role, names in (("terminal", roles.terminal), ("timeout", roles.timeout))
        if names
    }
    if not (roles.episode or flags or roles.next_observations):
        raise ValueError(
            "nothing says where episodes end. Name a column with episode= or terminal=. "
            "If each row is an episode, add a column that numbers the rows."
        )
    ids = _episode_numbers(frame, roles.episode or [])
    steps = frame.column(roles.step[0]) if roles.step else None
    # Without ids, flags cut the rows as they stand, and the steps start again and again.
    order = _sort(ids, steps if roles.episode or not flags else None)
    _tell_of_reordering(ids, order, steps, "step" in roles.guessed)
    raised = {role: column.flags()[order] for role, column in flags.items()}
    flagged = np.logical_or.reduce([np.zeros(len(order), bool), *raised.values()])

    last = np.append(np.diff(ids[order]) != 0, True)
    if roles.episode:
        for role, column in flags.items():
            if (early := raised[role] & ~last).any():
                column.fail(order[early.argmax()], "But its episode goes on. Flag only last rows.")
    last |= flagged
    if steps is not None:
        _check_steps(steps, order, last)

    if "terminal" in roles.guessed and plain(flags["terminal"].name) == "done":
        if (both := raised["terminal"] & raised.get("timeout", False)).any():
            warn(
                f"In {both.sum()} rows, done is set with the timeout flag. They count as cut off. "
                "If they are terminals, pass terminal='done'."
            )
        raised["terminal"] &= ~both

    unflagged = last & ~flagged
    if ending is None and "terminal" not in flags and unflagged.any():
        warn(
            f"{unflagged.sum()} episodes have no end flag, so each ends in a terminal: nothing "
            "follows it. Pass ending='timeout' if they were cut off, or ending='terminal' to agree."
        )
    by_default = (ending or ("timeout" if "terminal" in flags else "terminal")) == "terminal"
    return Arrangement(order, last, raised.get("terminal", False) | (unflagged & by_default))


def _episode_numbers(frame: Frame, names: list[str]) -> NDArray:
    """In the order of the ids, so that the order of the rows does not matter."""
    numbers = np.zeros(len(frame), np.int64)
    for column in frame.columns(names):
        words, codes = column.labels()
        # Short before long puts 2 before 10, and leaves 007 apart from 7.
        ranks = np.argsort(np.argsort(list(map(len, words)), kind="stable"))
        numbers = numbers * len(words) + ranks[codes]
        if len(names) > 2:
            numbers = np.unique(numbers, return_inverse=True)[1]
    return numbers


def _sort(ids: NDArray, steps: Column | None) -> NDArray:
    if steps is None:
        return np.argsort(ids, kind="stable")
    span = int(steps.order.max()) - int(steps.order.min()) + 1
    if steps.order.dtype.kind == "i" and span * (int(ids.max()) + 1) < 2**62:
        return np.argsort(ids * span + (steps.order - steps.order.min()))  # far quicker
    return np.lexsort((steps.order, ids))


def _tell_of_reordering(ids: NDArray, order: NDArray, steps: Column | None, guessed: bool) -> None:
    if steps is None and np.count_nonzero(np.diff(ids)) > np.count_nonzero(np.diff(ids[order])):
        warn(
            "The rows of some episodes are not together, and are taken in the order in which they "
            "stand. If the table is shuffled, name the column that orders them with step=."
        )
    doubtful = steps is not None and guessed and plain(steps.name) == "t"
    if steps is not None and doubtful and not np.array_equal(order, _sort(ids, None)):
        first = np.append(True, np.diff(ids[order]) != 0)
        if not np.isin(steps.order[order][first], (0, 1)).all():  # it may be a temperature
            warn(f"The rows are sorted by {steps.name!r}. If that is no step, pass step=False.")


def _check_steps(steps: Column, order: NDArray, last: NDArray) -> None:
    gains, within = np.diff(steps.order[order]), ~last[:-1]
    if (repeated := within & (gains <= 0)).any():
        first, second = sorted(order[repeated.argmax() :][:2])
        steps.fail(
            second,
            f"Row {steps.rows[first]} of the same episode has that step, or a later one. "
            "Remove one of them, or check the episode column.",
        )
    skipped = within & (gains > 1)
    if skipped.any() and (gains[within] == 1).mean() >= 0.5:
        warn(
            f"Column {steps.name!r} skips steps in {skipped.sum()} places, first before row "
            f"{steps.rows[order[skipped.argmax() + 1]]}. The rows on both sides are joined."
        )
