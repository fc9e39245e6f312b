"""Finding the columns that may say when each row happened."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from d3rl.dataset.end_flags import words_of
from d3rl.datasets.formats.table import dates
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.words import is_text
from d3rl.types import NDArray

_TIME_WORD = re.compile(
    r"\b(time|ts|date|year|month|week|day|hour|minute|second|sec|ms|tick|clock|elapsed"
    r"|period|round|visit|turn|frame|step|seq|sequence)s?\b"
)
_COUNTDOWN = re.compile(r"\b(left|remaining|to|until)\b")
_TIMESTAMP = re.compile(r"\b(time ?stamps?|date ?time)\b")


class Clock(NamedTuple):
    """A column that holds, or may hold, each row's time.

    Attributes:
        readings: Arrays of (N,) numbers that sort as the times do, with NaN for an unreadable cell.
            There are several arrays if a date such as 01/02/2024 can be read in several ways.
        is_time: Whether the column certainly holds times. Numbers in a column called ``day`` could
            be any quantity.
        times: The same readings as seconds, if the cells are dates, times or Unix times.
    """

    column: Column
    readings: list[NDArray]
    is_time: bool
    times: list[dates.Times]

    @property
    def is_step(self) -> bool:
        """Whether every cell can be read, as the option ``step`` requires."""
        return not np.isnan(self.readings[0]).any()

    @property
    def is_timestamp(self) -> bool:
        """Whether the name says that this is the row's own time, which ``next_visit`` does not."""
        return names_a_timestamp(self.column.name)


def names_a_timestamp(name: str) -> bool:
    """Return whether a column of this name holds the time of its row."""
    words = words_of(name)
    return bool(_TIMESTAMP.search(words)) or words in ("time", "date", "ts")


def as_step(column: Column, order: str | None) -> Clock:
    """Return the column as a ``Clock``, or raise an error about its first unreadable cell."""
    if not (dates.holds_times(column) or dates.are_compact(column)):
        unit, steps = dates.unix_unit(column), column.order
        return Clock(
            column, [steps], False, [dates.Times(steps / unit, steps / unit)] if unit else []
        )
    clock = _of_dates(column, order)
    dates.refuse_unreadable(column, clock.times[0])
    column.refuse(np.isnan(clock.readings[0]), "Each row needs its step.")
    return clock


def as_clock(column: Column, order: str | None) -> Clock | None:
    """Return the column as a ``Clock``, unless its name and its first cells rule that out."""
    kind, words = column.values.type, words_of(column.name)
    if dates.holds_times(column):
        return _of_dates(column, order)
    if not (is_text(kind) or column.is_integer or pa.types.is_floating(kind)):
        return None
    is_time = bool(_TIMESTAMP.search(words))
    is_named = is_time or (_TIME_WORD.search(words) and not _COUNTDOWN.search(words))
    if is_named or dates.unix_unit(column) or dates.are_compact(column):
        with suppress(ValueError):
            return as_step(column, order)._replace(is_time=is_time)
        with suppress(ValueError):
            return Clock(column, [column.numbers(check=False)], is_time, [])
    return None


def _of_dates(column: Column, order: str | None) -> Clock:
    times = dates.readings(column, order)
    return Clock(column, [_exact(each.utc) for each in times], True, times)


def _exact(seconds: NDArray) -> NDArray:
    """Return whole seconds as integers, which sort faster."""
    return seconds.astype(np.int64) if (np.floor(seconds) == seconds).all() else seconds
