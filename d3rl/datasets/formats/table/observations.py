"""Reading the observed columns of a table of logs, and fitting their encoding."""

from dataclasses import replace
from typing import Any

import numpy as np

from d3rl.core.notices import warn
from d3rl.core.threads import in_threads
from d3rl.dataset.end_flags import jumps
from d3rl.dataset.tabular import unusual
from d3rl.dataset.tabular.calendar import DAY
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.tabular.features import Codes, Feature, Number, Time, widened
from d3rl.datasets.formats.table import features
from d3rl.datasets.formats.table.episodes import Divider
from d3rl.datasets.formats.table.roles import Roles
from d3rl.types import NDArray

_YEARS_OF_BIRTHS = 10


class Observations:
    """The states in a table's N sorted rows, followed by the next observations that are needed.

    Attributes:
        following: (N,), the position of each row's next observation among the states, if the table
            has such columns. A terminal row needs none, and has its own position.
    """

    def __init__(self, roles: Roles, divider: Divider, terminals: NDArray) -> None:
        self._roles, order, columns = roles, divider.order, roles.columns("observations")
        self._reader = features.CellReader(
            roles.options["dates"] or (divider.seconds and divider.seconds.order), roles.request
        )
        if (like := roles.options["like"]) is None:
            self._features = [features.kind_of(c, roles.is_categorical(c.name)) for c in columns]
        elif len(columns) == len(like.features):
            self._features = [
                replace(f, name=c.name) for f, c in zip(like.features, columns, strict=True)
            ]
        else:
            raise ValueError("with like=, leave observations out, or give the same columns.")

        positions, rows = np.arange(len(order)), roles.frame.rows[divider.in_order]
        cells = list(map(self._reader.read, self._features, columns))
        cells = in_threads(lambda values: values[divider.in_order], cells, len(order))
        before = np.where(np.roll(divider.last, 1), -1, positions - 1)
        self.following: NDArray | None = None
        if roles.names["next_observations"] and (going := np.flatnonzero(~terminals)).size:
            later = (column.taken(order[going]) for column in roles.columns("next_observations"))
            cells = list(map(features.joined, cells, map(self._reader.read, self._features, later)))
            self.following = np.where(terminals, positions, len(order) + np.cumsum(~terminals) - 1)
            rows, before = np.append(rows, rows[going]), np.append(before, going)
        features.add_intervals(self._features, cells, before)
        self._cells = Cells(cells, rows)

    @property
    def date_order(self) -> str | None:
        """The order of day, month and year in the table's dates, if it matters."""
        return self._reader.date_order

    def breaks(self, last: NDArray) -> NDArray:
        """Return (N,) booleans, true where a next observation differs from the following row."""
        found = np.zeros_like(last)
        if self.following is None:
            return found
        for feature, cells in self._cells.of(self._features):
            values = _comparable(feature, cells)
            promised, actual = values[self.following[:-1]], values[1 : len(last)]
            is_unknown = np.isnan(promised) | np.isnan(actual)
            found[:-1] |= jumps(np.where(is_unknown, actual, promised), actual)
        if (found := found & ~last).any():
            warn(
                f"In {found.sum()} places, first in row {self._cells.rows[found.argmax()]}, the "
                "next observation is not the observation of the next row. Episodes are cut off "
                "there."
            )
        return found

    def fitted(self, states: Any, first_rows: NDArray) -> tuple[list[Feature], Cells]:
        """Return the features, and the cells at the positions ``states``.

        ``first_rows`` (E,) are the places among them at which an episode begins.
        """
        cells, known = self._cells[states], self._features
        starts = np.zeros(len(cells), bool)
        starts[first_rows] = True
        if self._roles.options["like"] is not None:
            cells = unusual.for_dataset(known, cells, self._roles.options["unusual"])
            return widened(known, cells.refit(known, starts)), cells
        for pair in cells.of(known):
            _warn_of_fixed_dates(*pair)
        if self._roles.options["unusual"] != "keep":
            cells = replace(cells, columns=[_without_codes(*pair) for pair in cells.of(known)])
        return in_threads(lambda p: p[0].fit(p[1], starts), cells.of(known), len(cells)), cells


def _comparable(feature: Feature, cells: Any) -> NDArray:
    """Return the cells as numbers (N, ...), with NaN for an empty one."""
    if isinstance(cells, Codes):
        return np.where(np.equal(cells.words, "")[cells.indices], np.nan, cells.indices)
    return np.asarray(cells[:, 0] if isinstance(feature, Time) else cells)


def _warn_of_fixed_dates(feature: Feature, cells: Any) -> None:
    """Warn of a date such as that of a birth, whose weekday says nothing."""
    is_fixed = isinstance(feature, Time) and np.fmax.reduce(np.abs(cells[:, 1])) == 0
    if is_fixed and np.nanmax(cells[:, 0]) - np.nanmin(cells[:, 0]) > _YEARS_OF_BIRTHS * 365 * DAY:
        warn(
            f"The column {feature.name!r} is one date for each episode, and the model sees only "
            "its weekday and time of day. If you mean an age, add a column with that number."
        )


def _without_codes(feature: Feature, cells: Any) -> Any:
    is_number = isinstance(feature, Number)
    return unusual.without_missing_codes(feature.name, cells) if is_number else cells
