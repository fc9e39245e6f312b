"""Reading dates and times in their usual spellings, as seconds since 1970."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.spelling import option
from d3rl.dataset.tabular.calendar import DAY, MONTHS, ORDERS, full_year
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.words import is_text
from d3rl.types import NDArray

_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_PART = r"(\d{1,2}(?:st|nd|rd|th)?|\d{4}|[^\W\d_]{3,9})"
_DATE = re.compile(rf"{_PART}([-/. ])[ ]?{_PART}(?:[-/., ]+{_PART})?\.?")
_BEFORE_COLON = r"^(?P<date>.*?)[\sT,_]*(?P<hour>\d\d?)$"
_AFTER_COLON = (
    r"(?i)^(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"[\s\pZ]*(?:(?P<half>[ap])\.?m\.?|uhr)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?)?$"
)
_ZONES = {
    "CEST": 2,
    "CET": 1,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
}
# Rarer spellings, and how each is rewritten as a usual one.
_DAY_AND_HOUR = r"^((?:19|20)\d{6})T?(\d\d)"
_REWRITES = {
    _DAY_AND_HOUR + "$": r"\1 \2:00",
    _DAY_AND_HOUR + r"(\d\d)(\D.*)?$": r"\1 \2:\3\4",
    _DAY_AND_HOUR + r"(\d\d)(\d\d)(\D.*)?$": r"\1 \2:\3:\4\5",
    r"^(\d\d?)/?([A-Za-z]{3})/?(\d{4}|\d\d)(?::(\d\d:)|( |$))": r"\1-\2-\3 \4",  # SAS and Apache
    **{f" {zone}$": f"{hours:+03}:00" for zone, hours in _ZONES.items()},
}
_UNIX_SECONDS = (1e9, 4e9)  # from 2001 to 2096
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Times(NamedTuple):
    """One way to read N cells. Both arrays are (N,) seconds, with NaN where a cell is no time.

    Attributes:
        local: The time on the clock that the cell shows.
        utc: The same without the offset of the cell's time zone, if it has one.
        order: The order of the day, the month and the year, if another gives other times.
    """

    local: NDArray
    utc: NDArray
    order: str | None = None


def holds_times(column: Column) -> bool:
    """Return whether the column has the type of times, or mostly starts with such text."""
    if not is_text(kind := column.values.type):
        return bool(pa.types.is_temporal(kind) and not pa.types.is_duration(kind))
    start = column.start()
    if not len(start.rows) or start.are_plain_numbers:
        return False
    return bool(np.isfinite(readings(start, None)[0].local).mean() >= 0.5)


def unix_unit(column: Column) -> float | None:
    """Return how many units make a second, if the first cells could be Unix times."""
    with suppress(ValueError):
        values = column.start().numbers()
        for unit in _PER_SECOND.values() if len(values) else ():
            if ((_UNIX_SECONDS[0] < values / unit) & (values / unit < _UNIX_SECONDS[1])).all():
                return unit
    return None


def are_compact(column: Column) -> bool:
    """Return whether the first cells are dates such as 20241231."""
    start = column.start()
    return start.are_digits and bool(np.isfinite(readings(start, None)[0].local).all())


def readings(column: Column, order: str | None) -> list[Times]:
    """Return the different readings that understand the most cells. ``order`` allows only one."""
    cells = column.values
    if column.is_integer:
        cells = cells.cast(pa.string())
    if not is_text(cells.type):
        return [_typed(cells)]
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(pa.timestamp("us"))  # fail early if the cells are not ISO's
        return [_typed(cells.cast(pa.timestamp("us")))]
    texts, numbers, clock, offsets = _split(_rewritten(cells))
    usual = ORDERS if _may_start_with_a_short_year(texts) else ORDERS[:2]
    days = {o: np.array([_days(text, o) for text in texts]) for o in ([order] if order else usual)}
    counts = np.bincount(numbers, minlength=len(texts))
    most = max(counts @ np.isfinite(each) for each in days.values())
    best = {each.tobytes(): o for o, each in days.items() if counts @ np.isfinite(each) == most}
    matters = len({each.tobytes() for each in days.values()}) > 1
    found = ((DAY * days[o][numbers] + clock, o) for o in best.values())
    return [Times(local, local - offsets, o if matters else order) for local, o in found]


def check_stated_order(columns: Iterable[Column], order: str | None) -> None:
    """Refuse dates with points, which always have the day first, if the user has said otherwise."""
    for column in columns if order in ("mdy", "ymd") else ():
        if is_text(column.values.type) and holds_times(start := column.start()):
            dotted = np.asarray(pc.match_substring_regex(start.values, r"^\s*\d\d?\.\s?\d\d?\."))
            start.refuse(dotted, "A date with points has its day first. Write it with slashes.")


def refuse_unreadable(column: Column, times: Times) -> None:
    """Raise a ``ValueError`` for the first cell that is neither a time nor empty."""
    if (unread := np.isnan(times.local)).any():
        how = f" in the order {times.order}, which {option('dates')} sets" if times.order else ""
        column.refuse(unread & ~column.lacks_a_number, f"That is not a date or a time{how}.")


def ambiguity(column: Column, found: list[Times]) -> str:
    """Return the question about a column that has several readings."""
    first = int(np.flatnonzero(np.nan_to_num(found[0].local - found[1].local))[0])
    choices = " or ".join(
        f"{option('dates', t.order)} for {np.datetime64(int(t.local[first] // DAY), 'D')}"
        for t in found
    )
    return column.blame(
        first, f"No date in the column shows which part is the day. Pass {choices}."
    )


def _typed(cells: Any) -> Times:
    """Return the times in an Arrow column of dates, times of day or timestamps."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("s"))
    local = pc.local_timestamp(cells) if getattr(cells.type, "tz", None) else cells
    unit, kind = _PER_SECOND[getattr(cells.type, "unit", "s")], f"int{cells.type.bit_width}"
    return Times(
        *(np.asarray(c.cast(kind).cast("float64", safe=False)) / unit for c in (local, cells))
    )


def _rewritten(cells: Any) -> Any:
    """Return trimmed cells, in which the rarer spellings that some of them show are rewritten."""
    cells = pc.utf8_trim_whitespace(cells.fill_null(""))
    some = cells.take(np.linspace(0, len(cells) - 1, min(len(cells), 64), dtype=int)).to_pylist()
    for pattern, usual in _REWRITES.items():
        if any(re.search(pattern, cell) for cell in some):
            cells = pc.utf8_rtrim_whitespace(pc.replace_substring_regex(cells, pattern, usual))
    return cells


def _may_start_with_a_short_year(texts: list[str]) -> bool:
    """Return whether dates are like 24-12-31, or like 24/12/31 with a 24 that seldom changes."""
    parts = [m.groups() for text in texts if (m := re.fullmatch(r"(\d\d)([-/])\d\d.(\d\d)", text))]
    firsts, separators, lasts = ({part[i] for part in parts} for i in range(3))
    return "-" in separators or len(firsts) < len(lasts)


def _split(cells: Any) -> tuple[list[str], NDArray, NDArray, NDArray]:
    """Return the distinct dates as text, and each row's date, time of day and offset, all (N,).

    A cell is cut at its first colon into a head and a tail. These repeat far more often than whole
    cells do, so each distinct one is parsed only once.
    """
    pieces = pc.split_pattern(cells, ":", max_splits=1).combine_chunks()
    starts, has_time = np.asarray(pieces.offsets)[:-1], np.diff(pieces.offsets) == 2
    heads = pieces.values.take(starts).dictionary_encode()
    tails = pieces.values.take(starts[has_time] + 1).dictionary_encode()
    head, matches = np.asarray(heads.indices), pc.extract_regex(heads.dictionary, _BEFORE_COLON)
    clock, offsets = np.zeros((2, len(head)))
    clock[has_time], offsets[has_time] = _clock(_numbers(matches, "hour")[head[has_time]], tails)
    clock[np.asarray(pc.equal(cells, ""))] = np.nan

    # A head is a date by itself, or a date and an hour. Only the readings in use are listed.
    both = pa.concat_arrays([heads.dictionary, pc.struct_field(matches, "date").fill_null("?")])
    used = head + has_time * len(heads.dictionary)
    dates = pc.if_else(np.bincount(used, minlength=len(both)) > 0, both, "").dictionary_encode()
    return dates.dictionary.to_pylist(), np.asarray(dates.indices)[used], clock, offsets


def _clock(hours: NDArray, tails: pa.DictionaryArray) -> tuple[NDArray, NDArray]:
    """Return the seconds of the day and of the zone's offset, from the hours and what follows."""
    matches, tail = pc.extract_regex(tails.dictionary, _AFTER_COLON), np.asarray(tails.indices)
    half = pc.utf8_lower(matches.field("half"))
    is_am, is_pm = (np.asarray(pc.equal(half, letter).fill_null(False))[tail] for letter in "ap")
    hours = np.where(hours > np.where(is_am | is_pm, 12, 24), np.nan, hours)
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    seconds = 60 * _numbers(matches, "minute") + _numbers(matches, "second")
    zone = _numbers(matches, "hours")
    offsets = 3600 * zone + np.copysign(60, zone) * _numbers(matches, "minutes")
    return 3600 * hours + seconds[tail], offsets[tail]


def _numbers(matches: Any, name: str) -> NDArray:
    """Return a pattern's group as numbers: 0 where it is left out, and NaN without a match."""
    texts = pc.replace_substring(pc.struct_field(matches, name), ",", ".")
    return np.asarray(pc.if_else(pc.equal(texts, ""), "0", texts).cast(pa.float64()))


def _days(text: str, order: str) -> float:
    """Return the days from 1970 to a date, or NaN. A time of day without a date has 0."""
    text = _WEEKDAY.sub("", text.casefold())
    with suppress(ValueError, KeyError):
        return (date(*_fields(text, order)) - date(1970, 1, 1)).days if text else 0.0
    return np.nan


def _fields(text: str, order: str) -> tuple[int, int, int]:
    """Return a date's year, month and day. ``order`` counts only where the spelling allows it."""
    if compact := _COMPACT.fullmatch(text):
        return int(compact[1]), int(compact[2]), int(compact[3])
    if not (match := _DATE.fullmatch(text)):
        raise ValueError
    first, separator, second, third = match.groups()
    is_year = len(first) == 4 and first.isdigit()
    if third is None:  # a month, as in 2024-12 or Dec 2024
        year, month = (first, second) if is_year else (second, first)
        if separator == "." or not re.fullmatch(r"(19|20)\d\d", year):
            raise ValueError
        return int(year), MONTHS.get(month) or int(month), 1
    if is_year or first in MONTHS or second in MONTHS or separator == ".":
        order = "ymd" if is_year else "mdy" if first in MONTHS else "dmy"
    parts = dict(zip(order, (first, second, third), strict=True))
    if len(parts["y"]) not in (2, 4):
        raise ValueError
    month, day = MONTHS.get(parts["m"]) or int(parts["m"]), int(parts["d"].rstrip("stndrh"))
    return full_year(int(parts["y"])), month, day
