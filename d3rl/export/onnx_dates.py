"""Reading dates and times inside an ONNX graph, as the table reader does in Python.

ONNX can split text and test it, but cannot extract a part. So a cell is split into words, and each
word is looked up.
"""

import numpy as np

from d3rl.dataset.tabular.calendar import DAY, FIRST_SHORT_YEAR, MONTHS
from d3rl.export.onnx_graph import DOUBLE, INT, Value

_FIRST_YEAR, _LAST_YEAR = 1900, 2199
_NAMED = 10_000  # is added to the number of a month that is given by its name
_WORDS = {
    **{f"{day}{end}": day for day in range(1, 32) for end in ("st", "nd", "rd", "th")},
    **{f"{number:0{width}}": number for number in range(100) for width in (1, 2)},
    **{str(year): year for year in range(_FIRST_YEAR, _LAST_YEAR + 1)},
    # A capital T separates the date from the time, so it also cuts a name.
    **{
        spelling.partition("T")[0]: _NAMED + number
        for name, number in MONTHS.items()
        for spelling in (name, name.title(), name.upper())
    },
}
_PART = r"(\d{1,2}(st|nd|rd|th)?|\d{4}|\pL{3,9})"
_DATE = rf"((mon|tue|wed|thu|fri|sat|sun)\pL*\W+)?{_PART}([-/., ]+{_PART}){{1,2}}\.?"
_ZONE = r"\s*(Z|UTC|GMT)?([+-]\d\d:?(\d\d)?)?"
_TIME = rf"\d\d?:[0-5]\d(:[0-6]\d([.,]\d+)?)?[\s\pZ]*([ap]\.?m\.?|uhr)?{_ZONE}"
_READABLE = rf"(?i)\d{{8}}|{_DATE}|({_DATE}[\sT,_]+)?{_TIME}"
_MONTH_STARTS = np.arange(f"{_FIRST_YEAR}", f"{_LAST_YEAR + 1}-02", dtype="M8[M]").astype("M8[D]")


def seconds(cells: Value, order: str | None) -> Value:
    """Return the local times (B, 1) of texts (B, 1), in seconds since 1970, or NaN."""
    pieces = cells.graph.constant(" ", cells.kind).apply("StringConcat", cells)
    pieces = pieces.apply("StringConcat", ":0:0").split(":")
    words = pieces.take([0], axis=1)
    for delimiter in " -/.,T_":
        words = words.split(delimiter)
    numbers = words.look_up(_WORDS, np.nan).cast(DOUBLE)
    is_number = (~numbers.is_nan()).cast(DOUBLE)
    ranks = is_number.apply("CumSum", cells.graph.constant(1, INT)) * is_number
    has_time, count = cells.matches(r".*\d:\d\d.*"), is_number.sum()

    def number(rank: int | Value) -> Value:
        return numbers.unless(~(ranks.equals(rank) & (ranks > 0)), 0).sum()

    hour = number(count)
    is_am, is_pm = (cells.matches(rf"(?i).*\d[\s\pZ]*{half}\.?m\b.*") for half in "ap")
    hour = hour.unless((is_am | is_pm) & hour.equals(12), 0) + is_pm.cast(DOUBLE) * 12
    minute, second = (_leading_number(pieces.take([i], axis=1)) for i in (1, 2))
    second = second.unless(~cells.matches(r"[^:]*:\d\d:.*"), 0)
    clock = (hour * 3600 + minute * 60 + second).unless(~has_time, 0)

    n_parts = count - has_time.cast(DOUBLE)
    days = _days(cells, [number(1), number(2), number(3)], n_parts, order)
    days = days.unless(cells.matches(r"\d\d?:.*"), 0)  # a time without a date
    return (days * DAY + clock).unless((clock > DAY) | ~cells.matches(_READABLE), np.nan)


def _leading_number(texts: Value) -> Value:
    """Return the number (B, 1) with which each text starts, as in ``05.25+02`` or ``30 PM``."""
    texts = texts.graph.constant("0", texts.kind).apply("StringConcat", texts)
    for delimiter in " \u202f+-,ZAPapUG":
        texts = texts.split(delimiter).take([0], axis=1)
    return texts.unless(~texts.matches(r"\d{1,3}(\.\d+)?"), "nan").cast(DOUBLE)


def _days(cells: Value, parts: list[Value], n_parts: Value, order: str | None) -> Value:
    """Return the days (B, 1) from 1970 to the dates that have these parts, or NaN."""
    a, b, c = parts
    is_compact = cells.matches(r"(19|20)\d{6}")
    digits = cells.unless(~is_compact, "0").cast(DOUBLE)
    starts_with_year = (a > 99) & (a < _NAMED)
    is_month = n_parts.equals(2)  # as in 2024-12 or Dec 2024
    a, b = (x.unless(is_month & ~starts_with_year, y) for x, y in ((a, b), (b, a)))
    a = a.unless(is_compact, (digits / 10_000).floor())
    b = b.unless(is_compact, (digits / 100).floor() - a * 100)
    c = c.unless(is_month, 1).unless(is_compact, digits - a * 10_000 - b * 100)

    by_spelling = [
        (a > 99) & (a < _NAMED),
        a > _NAMED,
        (b > _NAMED) | cells.matches(r"[^:]*\d\.\s?\d+\..*"),
    ]
    is_open = ~(by_spelling[0] | by_spelling[1] | by_spelling[2])
    if order is None:  # only a day above 12 shows the order
        by_value = [a < 0, (b > 12) | a.equals(b), a > 12]
    else:
        by_value = [is_open if order == each else a < 0 for each in ("ymd", "mdy", "dmy")]
    is_ymd, is_mdy, is_dmy = (x | (is_open & y) for x, y in zip(by_spelling, by_value, strict=True))

    year, month, day = (
        c.unless(is_ymd, a),
        b.unless(is_mdy, a),
        a.unless(is_mdy, b).unless(is_ymd, c),
    )
    year = year.unless(year < 100, (year + 1900).unless(year < FIRST_SHORT_YEAR, year + 2000))
    month = month.unless(month > _NAMED, month - _NAMED)
    is_valid = (is_ymd | is_mdy | is_dmy) & (n_parts.equals(3) | is_month | is_compact)
    is_valid &= (month > 0) & (month < 13) & (day > 0) & (year < _LAST_YEAR + 1)
    index = ((year - _FIRST_YEAR) * 12 + month - 1).unless(~is_valid, 0).cast(INT)
    starts = cells.graph.constant(_MONTH_STARTS.astype(int), DOUBLE)
    days = starts.take(index, axis=0) + day - 1
    return days.unless(~(is_valid & (days < starts.take(index + 1, axis=0))), np.nan)
