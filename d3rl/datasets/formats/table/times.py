"""Finding the columns that may say when each row happened."""

import itertools
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.end_flags import words_of
from d3rl.datasets.formats.table.column import Column, is_text
from d3rl.types import NDArray

_TIME_WORD = re.compile(
    r"\b(time|ts|date|year|month|week|day|hour|minute|second|sec|ms|tick|clock|elapsed"
    r"|period|round|visit|turn|frame|step|seq|sequence)s?\b"
)
_COUNTDOWN = re.compile(r"\b(left|remaining|to|until)\b")
_TIMESTAMP = re.compile(r"\b(time ?stamps?|date ?time)\b")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_UNIX_SECONDS = (1e9, 4e9)  # from 2001 to 2096

# The formats of dates and times, after ``_TIDYING`` has replaced each separator by a hyphen.
_DATES = ("%Y-%m-%d", "%m-%d-%Y", "%d-%m-%Y", "%d-%b-%Y", "%b-%d-%Y", "%Y-%m", "%b-%Y")
_TIMES = ("%H:%M", "%H:%M:%S", "%I:%M-%p", "%I:%M:%S-%p")
_FORMATS = (*_DATES, *_TIMES, *map("-".join, itertools.product(_DATES, _TIMES)))
_TIDYING = {
    r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ": "",
    r"(:\d\d)([.,]\d+)? ?(Z|UTC|GMT|[+-]\d\d:?\d\d)?$": r"\1",
    r"(\d)T(\d)": r"\1-\2",
    r"[/.,\s]+": "-",
}


class Clock(NamedTuple):
    """A column that may hold each row's time.

    Attributes:
        readings: Arrays of (N,) numbers that sort as the times do, with NaN for an unreadable cell.
            There are several arrays if a date such as 01/02/2024 can be read in several ways.
        is_time: Whether the column certainly holds times. Numbers in a column called ``day`` could
            be any quantity.
        is_step: Whether every cell is a number or an ISO date, as the option ``step`` requires.
    """

    column: Column
    readings: list[NDArray]
    is_time: bool
    is_step: bool

    @property
    def is_timestamp(self) -> bool:
        """Whether the name says that this is the row's own time, which ``next_visit`` does not."""
        words = words_of(self.column.name)
        return bool(_TIMESTAMP.search(words)) or words in ("time", "date", "ts")


def as_clock(column: Column) -> Clock | None:
    """Return the column as a ``Clock``, unless its name and its first cells rule that out."""
    kind, words = column.values.type, words_of(column.name)
    if pa.types.is_temporal(kind) and not pa.types.is_duration(kind):
        numbers = column.values.cast(f"int{kind.bit_width}").cast(pa.float64(), safe=False)
        return Clock(column, [np.asarray(numbers)], True, not column.values.null_count)
    if not (is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return None
    start = column.start()
    formats = _formats_of(start) if is_text(kind) else []
    is_time = bool(formats or _TIMESTAMP.search(words))
    if is_time or (_TIME_WORD.search(words) and not _COUNTDOWN.search(words)) or _is_coded(start):
        with suppress(ValueError):
            return Clock(column, [column.order], is_time, True)
        if formats:
            return Clock(column, _best_readings(column, formats), True, False)
        with suppress(ValueError):
            return Clock(column, [column.numbers(check=False)], is_time, False)
    return None


def _is_coded(start: Column) -> bool:
    """Return whether the cells could be dates like 20240131, or Unix times in s, ms, µs or ns."""
    with suppress(ValueError):
        low, high = np.outer(_UNIX_SECONDS, [1, 1e3, 1e6, 1e9])
        values = start.numbers()[:, None]
        is_date = all(_COMPACT_DATE.fullmatch(f"{value:.9g}") for value in values[:, 0])
        return is_date or bool(((low < values) & (values < high)).all(axis=0).any())
    return False


def _formats_of(start: Column) -> list[str]:
    """Return the formats in which most of the cells are dates or times."""
    cells = _tidied(start)
    return [f for f in _FORMATS if 2 * _parsed(cells, f).null_count < len(cells)]


def _best_readings(column: Column, formats: list[str]) -> list[NDArray]:
    """Return the column's times under each of the formats that can parse the most cells."""
    cells = _tidied(column)
    parsed = [_parsed(cells, format) for format in formats]
    fewest = min(times.null_count for times in parsed)
    best = (times for times in parsed if times.null_count == fewest)
    return [np.asarray(times.cast(pa.int64()).cast(pa.float64())) for times in best]


def _tidied(column: Column) -> Any:
    cells = pc.utf8_trim_whitespace(column.values)
    for pattern, replacement in _TIDYING.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _parsed(cells: Any, format: str) -> Any:
    return pc.strptime(cells, format, "s", error_is_null=True)
