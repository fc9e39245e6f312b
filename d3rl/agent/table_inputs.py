"""The way from a table's raw rows to a model's observations."""

import os
from collections import deque
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from d3rl.core.rules import one_of
from d3rl.dataset.schema import Schema
from d3rl.dataset.table_schema import plain
from d3rl.dataset.tabular import unusual
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.tabular.encoded import EncodedRows
from d3rl.dataset.tabular.features import Time
from d3rl.datasets.formats.guards import blaming
from d3rl.types import NDArray

if TYPE_CHECKING:
    from d3rl.datasets.formats.table.rows import Rows


class Inputs(NamedTuple):
    """The ``observations`` (N, F) of N ``rows``, and their action ``masks`` (N, A) if any."""

    rows: "Rows"
    observations: Any
    masks: NDArray | None


@dataclass
class Past:
    """What the encoding of a row needs from the earlier rows of its episode."""

    times: dict[str, float] = field(default_factory=dict)  # by column
    frames: deque[NDArray] = field(default_factory=deque)


class TableReader:
    """Encodes rows as a model's training table was. ``predict_table`` describes the options."""

    def __init__(self, schema: Schema, unusual: str = "empty", **options: Any) -> None:
        one_of("empty", "keep", "refuse").check("unusual", unusual)
        self._table, self._n_frames = schema.known_table, schema.n_frames
        self._unusual, self._options = unusual, options

    @property
    def needs_the_past(self) -> bool:
        """Whether a row's observation depends on the earlier rows of its episode."""
        return self._n_frames > 1 or self._table.has_times

    def open(self, table: Any) -> tuple["Rows", Cells, NDArray | None]:
        """Return a table's rows, their observed cells, and their masks if it has any."""
        from d3rl.datasets.formats.table.rows import Rows  # it imports pyarrow

        with blaming(table) if isinstance(table, (str, os.PathLike)) else nullcontext():
            rows = Rows.read(table, self._table, **self._options)
            return rows, rows.cells(check=self._unusual != "empty"), rows.masks()

    def unusual_rows(self, table: Any) -> dict[str, NDArray]:
        """Return the positions of the unusual cells, by column."""
        return unusual.by_column(unusual.find(self._table.features, self.open(table)[1]))

    def read(self, table: Any, pasts: dict[str, Past] | None = None) -> Inputs:
        """Return a table's observations. ``pasts`` are those of earlier calls by id, and grow."""
        rows, cells, masks = self.open(table)
        cells = unusual.for_prediction(self._table.features, cells, self._unusual)
        if self._n_frames == 1 and (pasts is None or not self.needs_the_past):
            return Inputs(rows, EncodedRows(self._table.features, cells).column(), masks)
        pasts = {} if pasts is None else pasts
        ids = [None] * len(rows) if rows.ids is None else rows.ids
        of_rows = [Past() if id is None else pasts.setdefault(id, Past()) for id in ids]
        for feature, times in cells.of(self._table.features):
            for i in rows.order if isinstance(feature, Time) else ():
                times[i, 1] = times[i, 0] - of_rows[i].times.get(feature.name, np.nan)
                of_rows[i].times[feature.name] = times[i, 0]
        encoded = np.asarray(EncodedRows(self._table.features, cells))
        stacked = np.empty((len(rows), self._n_frames * encoded.shape[1]))
        for i in rows.order:
            frames = of_rows[i].frames = of_rows[i].frames or deque(
                [0 * encoded[i]] * self._n_frames, self._n_frames
            )
            frames.append(encoded[i].copy())
            stacked[i] = np.concatenate(frames)
        return Inputs(rows, stacked, masks)


def are_raw_rows(x: Any, schema: Schema) -> bool:
    """Return whether ``x`` is a table for a model that was trained on one, and not observations."""
    if schema.table is None or isinstance(x, np.ndarray):
        return False
    if hasattr(x, "columns"):  # a frame may also hold encoded observations, under other names
        names = {plain(str(name)) for name in getattr(x, "column_names", x.columns)}
        found = [plain(feature.name) in names for feature in schema.table.features]
        width = len(schema.table.names()["feature_names"])
        return len(names) != width or all(found) or (any(found) and len(found) == width)
    first = x[0] if isinstance(x, (list, tuple)) and x else x
    return isinstance(first, Mapping) or isinstance(x, (str, os.PathLike))
