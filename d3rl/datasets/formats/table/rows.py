"""Reading the raw rows on which a trained model is asked to act."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from d3rl.core.rules import one_of, optional
from d3rl.dataset.end_flags import Kind, combine
from d3rl.dataset.table_schema import TableSchema
from d3rl.dataset.tabular.calendar import ORDERS
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.tabular.features import Number
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table import actions, masks, times
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.dates import check_stated_order
from d3rl.datasets.formats.table.features import CellReader, add_intervals
from d3rl.datasets.formats.table.frame import Frame
from d3rl.datasets.formats.table.ids import Ids
from d3rl.datasets.formats.table.sources import open_frame
from d3rl.types import NDArray

_NO_FILL = "The model was saved without a value for such a cell. Correct it, or train again."


@dataclass
class Rows:
    """N rows with a model's feature columns. Every array is in the table's own order."""

    frame: Frame
    schema: TableSchema
    date_order: str | None

    @classmethod
    def read(
        cls, source: Any, schema: TableSchema, dates: str | None = None, **options: Any
    ) -> "Rows":
        """Open a table. ``options`` are ``decimal``, ``encoding`` and ``sheet``.

        Empty rows are skipped only in a delimited text file. If that file has a single column, only
        those at its end are skipped, because any other could be a missing value.
        """
        optional(one_of(*ORDERS)).check("dates", dates)
        names = [part.name for part in (*schema.features, *schema.masks)]
        frame = open_frame(source, names, **{"decimal": None, "encoding": None} | options)
        if frame.is_delimited:
            filled = frame.without_empty_rows()
            frame = filled if len(frame.names) > 1 else frame.only(frame.rows <= filled.rows[-1])
        numbers = [f.name for f in schema.features if isinstance(f, Number)]
        check_stated_order(frame.all_named(names), dates)
        return cls(frame.with_decimals_of(numbers), schema, dates or schema.options.get("dates"))

    def __len__(self) -> int:
        return len(self.frame)

    def cells(self, check: bool) -> Cells:
        """Return the observed cells. With ``check``, one that cannot be read is refused."""
        reader, features, columns = (
            CellReader(self.date_order, Request(check=check)),
            self.schema.features,
            [],
        )
        for feature in features:
            columns.append(reader.read(feature, column := self.frame.column(feature.name)))
            if isinstance(feature, Number) and feature.fill is None:
                column.refuse(np.asarray(~np.isfinite(columns[-1]).all(axis=1)), _NO_FILL)
        if self.schema.has_times:
            add_intervals(features, columns, self.before)
        return Cells(columns, self.frame.rows)

    def masks(self) -> NDArray | None:
        """Return (N, A) booleans for the allowed actions, unless the table has no such columns."""
        if not self.frame.matches(names := [part.name for part in self.schema.masks]):
            return None
        allowed = masks.read(self.schema.masks, columns := self.frame.columns(names))
        columns[0].refuse(allowed.sum(axis=1) == 0, "The action_mask of that row allows no action.")
        return allowed

    @cached_property
    def ids(self) -> NDArray | None:
        """(N,), each row's episode id, or ``None`` if each row has to stand alone.

        If the training table had no ids, its end flags divide the rows, where they are present.
        """
        if "episode" not in self.schema.options:
            kinds = self.schema.options.get("flags", {})
            names = list(kinds) if self.frame.has(kinds) else []
            flags = [
                (Kind[kinds[c.name]], c.flags(may_be_empty=True)) for c in self.frame.columns(names)
            ]
            last = combine(flags, len(self)).last
            return np.asarray((np.cumsum(last) - last).astype(str), object)
        return Ids(self._columns("episode"), lambda _: True, len(self)).texts(np.arange(len(self)))

    @cached_property
    def order(self) -> NDArray:
        """(N,), the positions of the rows, sorted by episode and then by step."""
        if self.ids is None or len(self) == 1:
            return np.arange(len(self))
        steps = [times.as_step(c, self.date_order).readings[0] for c in self._columns("step")]
        return np.asarray(np.lexsort([*steps, np.unique(self.ids.astype(str), False, True)[1]]))

    @cached_property
    def before(self) -> NDArray:
        """(N,), the position of the previous row of each row's episode, or -1."""
        before, order = np.full(len(self), -1), self.order
        if self.ids is not None:
            goes_on = self.ids[order[1:]] == self.ids[order[:-1]]
            before[order[1:]] = np.where(goes_on, order[:-1], -1)
        return before

    def rewards(self) -> NDArray:
        """Return the logged rewards (N,), with 0 where there is none."""
        found = [column.measurements()[:, 0] for column in self._columns("reward")]
        return np.nan_to_num(found[0]) if found else np.zeros(len(self))

    def actions(self) -> dict[int, NDArray]:
        """Return the logged actions, each (1,) or (A,), by the positions of the rows with one."""
        names, labels = [part.name for part in self.schema.actions], self.schema.labels
        if not self.frame.has(names):
            return {}
        columns = self.frame.columns(names)
        if not (filled := np.flatnonzero(~np.logical_or.reduce([c.empty for c in columns]))).size:
            return {}
        columns = [column.taken(filled) for column in columns]
        if labels is None:
            values = np.hstack([column.matrix() for column in columns])
        else:
            values = actions.with_labels(columns, labels, [False] * len(columns)).values
        return dict(zip(filled.tolist(), values, strict=True))

    def _columns(self, role: str) -> list[Column]:
        """Return the columns that had the role in training, or none if the table lacks any."""
        names = self.schema.options.get(role) or []
        return self.frame.columns(names) if self.frame.has(names) else []
