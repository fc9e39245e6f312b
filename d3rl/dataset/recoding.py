"""Encoding a store's observations again, from the cells of the table that it came from."""

from dataclasses import replace
from operator import is_
from typing import Any

import numpy as np

from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table_schema import TableSchema, first_difference, plain
from d3rl.dataset.tabular import unusual
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.tabular.encoded import EncodedRows
from d3rl.dataset.tabular.features import Feature, widened
from d3rl.types import NDArray


def fitted_to_first(
    first: ColumnStore, second: ColumnStore, old: TableSchema | None
) -> tuple[ColumnStore, ColumnStore, TableSchema | None]:
    """Return two parts of one store, in an encoding that is learned from ``first`` alone.

    Logs that were encoded like earlier ones keep that encoding.
    """
    if old is None or old.is_inherited or (cells := first.cells) is None:
        return first, second, old
    rows, steps = first.step_rows()
    new = replace(old, features=cells[rows].refit(old.features, steps == 0))
    if not first_difference(old, new):
        return first, second, new
    columns = first.rows.columns | {"observations": EncodedRows(new.features, cells).column()}
    a, b = (ColumnStore(columns, side.spans.columns, cells=cells) for side in (first, second))
    return a, b, new


def adapted(
    store: ColumnStore, ours: TableSchema, theirs: TableSchema
) -> tuple[ColumnStore, TableSchema] | None:
    """Return the store and the schema that loading it with ``like=theirs`` would have given.

    The result is ``None`` if there is nothing to do, or if the store lacks its cells or a column,
    or has an action that ``theirs`` does not know.
    """
    is_alike = not first_difference(ours, theirs)
    if store.cells is None or (is_alike and (ours.is_inherited or ours == theirs)):
        return None
    by_key = {_key(feature): cells for feature, cells in store.cells.of(ours.features)}
    known = theirs.labels or []
    if (
        by_key.keys() != set(map(_key, theirs.features))
        or list(map(_key, ours.actions)) != list(map(_key, theirs.actions))
        or bool(known) != bool(ours.labels)
        or any(label not in known for label in ours.labels or ())
    ):
        return None
    found = Cells([by_key[_key(feature)] for feature in theirs.features], store.cells.rows)
    rows, steps = store.step_rows()
    fitted = unusual.for_dataset(theirs.features, found[rows], None).refit(
        theirs.features, steps == 0
    )
    schema = replace(theirs, features=widened(theirs.features, fitted), is_inherited=True)
    cells, columns = unusual.for_dataset(theirs.features, found, "keep"), store.rows.columns
    if ours.labels == theirs.labels:
        schema = replace(schema, masks=ours.masks)
    else:
        columns = _renumbered(columns, np.array([*map(known.index, ours.labels or ())]), len(known))
    if not (is_alike and all(map(is_, cells.columns, found.columns))):
        columns = columns | {"observations": EncodedRows(schema.features, cells).column()}
    return ColumnStore(columns, store.spans.columns, cells=cells), schema


def _renumbered(columns: dict[str, Any], places: NDArray, count: int) -> dict[str, Any]:
    """Return the columns with action i as action ``places[i]`` of ``count``."""
    extras = dict(columns["extras"])
    if (masks := extras.get(ACTION_MASK)) is not None:
        extras[ACTION_MASK] = np.zeros((len(masks), count), bool)
        extras[ACTION_MASK][:, places] = masks
    return columns | {"actions": places[columns["actions"]], "extras": extras}


def _key(feature: Feature) -> tuple[Any, ...]:
    return plain(feature.name), feature.kind, getattr(feature, "width", None)
