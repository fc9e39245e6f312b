"""Deciding what kind of feature each observed column is, and reading its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from d3rl.core.notices import warn
from d3rl.dataset.tabular.features import MOST_PLAIN_VALUES, Codes, Feature, Number, Text, Time
from d3rl.dataset.tabular.unusual import UNREADABLE
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table import dates
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.labels import check_categories, check_codes, twins
from d3rl.datasets.formats.table.times import names_a_timestamp
from d3rl.datasets.formats.table.words import is_text
from d3rl.logging import LOG
from d3rl.types import NDArray


def kind_of(column: Column, is_categorical: bool) -> Feature:
    """Return the column's feature, which is not fitted yet."""
    name = column.name
    if column.is_vector:
        return Number(name, width=column.measurements().shape[1])
    if is_categorical:
        check_codes(column)
    elif column.is_flags:
        return Number(name, is_flag=True)
    elif time := _as_time(column):
        LOG.info("A column is read as times", column=name)
        return time
    elif column.is_words:
        check_categories(column)
    else:
        return Number(name)
    words = column.codes().words
    if len(words) <= MOST_PLAIN_VALUES and (pair := twins(words)):
        warn(f"Column {name!r} has both {pair[0]!r} and {pair[1]!r}, which count as two values.")
    return Text(name)


def _as_time(column: Column) -> Time | None:
    """Return the column's feature if it holds times. Plain numbers need a name that says so."""
    is_named = names_a_timestamp(column.name)
    if dates.holds_times(column) or (is_named and dates.are_compact(column)):
        return Time(column.name)
    return Time(column.name, unit) if is_named and (unit := dates.unix_unit(column)) else None


def is_usable(column: Column) -> bool:
    """Return whether the column could be a feature without any further option."""
    try:
        CellReader(None, Request()).read(kind_of(column, False), column)
    except ValueError:
        return False
    return True


@dataclass
class CellReader:
    """Reads the cells of features.

    Attributes:
        date_order: The order of day, month and year, as given or as the first column showed it.
        request: Without its ``check``, a cell that cannot be read gives ``UNREADABLE``.
    """

    date_order: str | None
    request: Request

    def read(self, feature: Feature, column: Column) -> Any:
        """Return the column's N cells in the feature's form. Those of a ``Time`` lack intervals."""
        if isinstance(feature, Text):
            return column.codes()
        if isinstance(feature, Time):
            return np.column_stack(
                [self._seconds(feature, column), np.full(len(column.rows), np.nan)]
            )
        if feature.width and not column.is_vector and column.lacks_a_number.all():
            values = np.full((len(column.rows), feature.width), np.nan)
        elif feature.is_flag and not column.is_vector:
            values = column.optional_flags(self.request.check)[:, None]
        else:
            values = column.measurements(self.request.check)
        if values.shape[1] != (feature.width or 1):
            column.fail(0, f"It needs {feature.width or 1} numbers in each row.")
        return values

    def _seconds(self, feature: Time, column: Column) -> NDArray:
        if feature.per_second and not dates.holds_times(column):
            return np.asarray(column.measurements(self.request.check)[:, 0] / feature.per_second)
        if not (column.is_integer or is_text(column.values.type) or dates.holds_times(column)):
            column.refuse(~column.lacks_a_number, "That is not a date or a time.")
            return np.full(len(column.rows), np.nan)
        found = dates.readings(column, self.date_order)
        if self.request.check:
            dates.refuse_unreadable(column, found[0])
        if len(found) > 1:
            self.request.ask(dates.ambiguity(column, found))
        self.date_order = self.date_order or found[0].order
        unread = np.isnan(local := found[0].local)
        return (
            np.where(unread & ~column.lacks_a_number, UNREADABLE, local) if unread.any() else local
        )


def add_intervals(features: Sequence[Feature], columns: Sequence[Any], before: NDArray) -> None:
    """Fill in the time since the previous row. ``before`` (N,) is that row's position, or -1."""
    for feature, cells in zip(features, columns, strict=True):
        if isinstance(feature, Time):
            times = np.where(np.isinf(cells[:, 0]), np.nan, cells[:, 0])
            cells[:, 1] = np.where(before < 0, np.nan, times - times[before])


def joined(first: Any, second: Any) -> Any:
    """Return one feature's cells ``first``, followed by its cells ``second``."""
    if not isinstance(first, Codes):
        return np.concatenate([first, second])
    number = {word: i for i, word in enumerate(dict.fromkeys([*first.words, *second.words]))}
    later = np.array([number[word] for word in second.words])[second.indices]
    return Codes(list(number), np.concatenate([first.indices, later]))
