"""The three kinds of column, and how each one's cells become numbers for a network.

``fit`` decides which numbers a column gives, and ``refit`` keeps that layout but learns again from
other rows. Both take the cells of N rows in the order of their episodes, and ``starts`` (N,), which
marks each episode's first row. No row's numbers depend on another row, apart from what was learned.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from d3rl.dataset.tabular.calendar import DAY, FIRST_WEEKDAY, WEEKDAYS
from d3rl.dataset.validation import FLOAT32_MAX
from d3rl.types import NDArray

MOST_PLAIN_VALUES = 64  # a column with more different texts pools the rare ones
_MOST_VALUES, _MOST_PREFIXES, _PREFIX_LENGTHS = 1024, 256, (1, 2, 3)
_FEWEST_OCCURRENCES, _ROWS_PER_OCCURRENCE = 10, 100
_ROWS_FOR_QUANTILES, _FEWEST_ROWS_FOR_LIMITS = 50_000, 20
_NO_LIMIT = float(FLOAT32_MAX)
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # a code with leading zeros is text
_LOWEST_IF_NEVER_NEGATIVE = -98.0  # codes for a missing value begin at -99


@dataclass(frozen=True)
class Number:
    """A column of numbers, flags, or vectors of ``width`` numbers. Its cells are (N, width or 1).

    Attributes:
        marks_empty: Whether one more number says that the cell was empty, or NaN.
        fill: The median of each element, which takes the place of an empty one.
        low: For each element, the value below which it is far outside the logs. ``high`` is alike.
    """

    kind: ClassVar[str] = "number"

    name: str
    width: int | None = None
    is_flag: bool = False
    marks_empty: bool = False
    fill: list[float] | None = None
    low: list[float] | None = None
    high: list[float] | None = None

    @property
    def parts(self) -> list[str]:
        """The name of each number that encodes the column."""
        names = [f"{self.name}[{i}]" for i in range(self.width)] if self.width else [self.name]
        return names + [f"{self.name} is empty"] * self.marks_empty

    def fit(self, cells: NDArray, starts: NDArray) -> "Number":
        return replace(self, marks_empty=bool(np.isnan(cells).any())).refit(cells, starts)

    def refit(self, cells: NDArray, starts: NDArray) -> "Number":
        fill, low, high = zip(*map(_median_and_limits, cells.T), strict=True)
        return replace(self, fill=list(fill), low=list(low), high=list(high))

    def widened(self, other: "Number") -> "Number":
        """Return a copy whose limits also hold the values to which ``other`` was fitted."""
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return self if self.fill else replace(other, marks_empty=self.marks_empty)
        theirs = np.where(
            np.abs([other.low, other.high]) < _NO_LIMIT, [other.low, other.high], np.nan
        )
        low, high = np.fmin(self.low, theirs[0]), np.fmax(self.high, theirs[1])
        return replace(self, low=low.tolist(), high=high.tolist())

    def is_far(self, cells: NDArray) -> NDArray:
        """Return booleans shaped like ``cells``, true for the values far outside the logs."""
        return np.asarray((cells < (self.low or -np.inf)) | (cells > (self.high or np.inf)))

    def raw(self, cells: NDArray) -> Any:
        """Return the N values of a data frame's column, as the table had them."""
        if self.width:
            return list(cells.copy())
        has_empty_ones = self.marks_empty or np.isnan(cells).any()
        return cells[:, 0].astype(bool if self.is_flag and not has_empty_ones else float)

    def prepare(self, cells: NDArray) -> NDArray:
        """Return the compact array (N, ...) whose rows ``write`` takes."""
        return cells

    def write(self, rows: NDArray, out: NDArray) -> None:
        """Encode B prepared rows into ``out`` (B, parts), which holds zeros."""
        empty = np.isnan(rows)
        out[:, : rows.shape[1]] = (
            np.where(empty, self.fill or np.nan, rows) if empty.any() else rows
        )
        if self.marks_empty:
            out[:, -1] = empty.any(axis=1)


def _median_and_limits(values: NDArray) -> tuple[float, float, float]:
    """Return the median of ``values`` (N,), and the limits beyond which a value is far from them.

    Each limit lies half the range beyond the extreme, or further if that side has a long tail or
    there are few values. A constant has no limits, since the model has learned nothing about it.
    """
    some = values[:: 1 + len(values) // _ROWS_FOR_QUANTILES]
    if not len(some := some[~np.isnan(some)]) and not len(some := values[~np.isnan(values)]):
        return 0.0, -_NO_LIMIT, _NO_LIMIT
    first, median, last = np.quantile(some, [0.01, 0.5, 0.99]).tolist()
    most = _end_of_tail(values[values > last], first, last)
    least = -_end_of_tail(-values[values < first], -last, -first)
    margin = (most - least) * (0.5 + _FEWEST_ROWS_FOR_LIMITS / len(some))
    if not margin or len(some) < _FEWEST_ROWS_FOR_LIMITS:
        margin = _NO_LIMIT
    low, high = least - max(margin, 5 * (first - least)), most + max(margin, 5 * (most - last))
    lowest = _LOWEST_IF_NEVER_NEGATIVE if least >= 0 else -_NO_LIMIT
    return median, max(low, lowest), min(high, _NO_LIMIT)


def _end_of_tail(tail: NDArray, first: float, last: float) -> float:
    """Return the largest of the values ``tail`` above ``last``, unless it stands far apart.

    A value that doubles the range from ``first`` in one jump is taken for a typing error.
    """
    tail = np.append(last, np.sort(tail))
    is_apart = (np.diff(tail) > tail[:-1] - first) & (first < last)
    return float(tail[is_apart.argmax() if is_apart.any() else -1])


@dataclass(frozen=True)
class Codes:
    """N cells of text, as the distinct ``words`` and each row's index (N,) into them."""

    words: Sequence[str]
    indices: NDArray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Any) -> "Codes":
        return Codes(self.words, self.indices[rows])


@dataclass(frozen=True)
class Text:
    """A column of labels or codes. Its cells are ``Codes``, in which an empty cell is ``""``.

    Attributes:
        categories: The values that each have a flag of their own. Any other value sets none.
        prefixes: In a column with many values, the beginnings that each have a flag too. Rare and
            new codes share these flags with their relatives.

    ``refit`` puts ``None`` in the place of a value or a prefix that its rows do not support.
    """

    kind: ClassVar[str] = "text"

    name: str
    categories: Sequence[str | None] = ()
    prefixes: Sequence[str | None] | None = None

    @property
    def parts(self) -> list[str]:
        """The name of each flag, such as ``colour=red`` or ``diagnosis=J1*``."""
        values = [*self.categories, *(p and f"{p}*" for p in self.prefixes or ())]
        special = {"": f"{self.name} is empty", None: f"{self.name} (unused)"}
        return [special.get(value) or f"{self.name}={value}" for value in values]

    def fit(self, cells: Codes, starts: NDArray) -> "Text":
        counts = _occurrences(cells, starts)
        if len(counts) <= MOST_PLAIN_VALUES:
            return Text(self.name, sorted(counts))
        stem = os.path.commonprefix([word for word in counts if word])  # noqa: RUF071
        families = _families(counts, stem)
        return Text(self.name, _frequent(counts, _MOST_VALUES), _frequent(families, _MOST_PREFIXES))

    def refit(self, cells: Codes, starts: NDArray) -> "Text":
        if self.prefixes is None:
            return self
        counts, totals = _occurrences(cells, starts), np.zeros(len(self.parts) + 1)
        np.add.at(totals, self._flags_of(list(counts)), np.array([*counts.values()])[:, None])
        values = [*self.categories, *self.prefixes]
        kept = [
            v if n >= _FEWEST_OCCURRENCES else None for v, n in zip(values, totals, strict=False)
        ]
        return Text(self.name, kept[: len(self.categories)], kept[len(self.categories) :])

    def is_new(self, cells: Codes) -> NDArray:
        """Return (N,) booleans that mark unknown values. A column with many values expects them."""
        is_new = (self._flags_of(cells.words)[:, 0] < 0) & (self.prefixes is None)
        return np.asarray(is_new[cells.indices])

    def raw(self, cells: Codes) -> NDArray:
        if all(_WHOLE_NUMBER.fullmatch(word) for word in cells.words if word):
            values = np.array([int(word) if word else np.nan for word in cells.words])
        else:
            values = np.array([word or None for word in cells.words], object)
        return np.asarray(values[cells.indices])

    def prepare(self, cells: Codes) -> NDArray:
        return np.asarray(self._flags_of(cells.words)[cells.indices])

    def write(self, rows: NDArray, out: NDArray) -> None:
        row, slot = np.nonzero(rows >= 0)
        out[row, rows[row, slot]] = 1

    def _flags_of(self, words: Sequence[str]) -> NDArray:
        """Return (words, slots): the flag of each word's value, then of its prefixes, or -1."""
        of_value = {value: i for i, value in enumerate(self.categories)}
        of_prefix = {p: i for i, p in enumerate(self.prefixes or (), len(self.categories)) if p}
        slots = [[of_value.get(word, -1) for word in words]]
        for length in sorted({len(prefix) for prefix in of_prefix}):
            slots.append([of_prefix.get(word[:length], -1) for word in words])
        return np.array(slots, np.min_scalar_type(-1 - len(self.parts))).T


def _occurrences(cells: Codes, starts: NDArray) -> dict[str, float]:
    """Return how much evidence there is about each word that occurs.

    A code that stays the same through an episode is one case, however many rows repeat it. So a run
    counts once, and once more for every hundred rows.
    """
    is_run = starts | (np.diff(cells.indices, prepend=-1) != 0)
    runs, rows = (
        np.bincount(i, minlength=len(cells.words)) for i in (cells.indices[is_run], cells.indices)
    )
    counts = (runs + rows / _ROWS_PER_OCCURRENCE).tolist()
    return {word: count for word, count in zip(cells.words, counts, strict=True) if count}


def _families(counts: Mapping[str, float], stem: str) -> dict[str, float]:
    """Return the count of each prefix that joins several words, and fewer than a shorter one."""
    totals: dict[str, float] = defaultdict(float)
    members: Counter[str] = Counter()
    for word, count in counts.items():
        for prefix in {word[: len(stem) + n] for n in _PREFIX_LENGTHS if word[len(stem) :]}:
            totals[prefix] += count
            members[prefix] += 1
    is_useful = {p: count > 1 and count != members[p[:-1]] for p, count in members.items()}
    return {prefix: total for prefix, total in totals.items() if is_useful[prefix]}


def _frequent(counts: Mapping[str, float], most: int) -> list[str]:
    frequent = sorted(word for word, count in counts.items() if count >= _FEWEST_OCCURRENCES)
    return sorted(sorted(frequent, key=lambda word: -counts[word])[:most])


@dataclass(frozen=True)
class Time:
    """A column of dates or times, which gives the time of day, the weekday and the time passed.

    Its cells are (N, 2): the seconds since 1970 on the local clock, and the seconds since the
    episode's previous row. Either is NaN if it is not known.

    Attributes:
        per_second: For Unix times, how many of the column's units make a second.
        fill: The median time between rows, which stands in where there is no previous row.
    """

    kind: ClassVar[str] = "time"

    name: str
    per_second: float | None = None
    marks_empty: bool = False
    fill: float = 0.0

    @property
    def parts(self) -> list[str]:
        aspects = ["sin(time of day)", "cos(time of day)", *WEEKDAYS, "log(1 + seconds since last)"]
        return [f"{self.name}: {a}" for a in aspects] + [f"{self.name} is empty"] * self.marks_empty

    def fit(self, cells: NDArray, starts: NDArray) -> "Time":
        return replace(self, marks_empty=bool(np.isnan(cells[:, 0]).any())).refit(cells, starts)

    def refit(self, cells: NDArray, starts: NDArray) -> "Time":
        return replace(self, fill=_median_and_limits(cells[:, 1])[0])

    def is_far(self, cells: NDArray) -> NDArray:
        """Return booleans shaped like ``cells``, true for a time that could not be read."""
        return np.isinf(cells)

    def raw(self, cells: NDArray) -> NDArray:
        if self.per_second:
            return cells[:, 0] * self.per_second
        return np.asarray(np.round(cells[:, 0] * 1e6).astype("datetime64[us]"))

    def prepare(self, cells: NDArray) -> NDArray:
        return cells

    def write(self, rows: NDArray, out: NDArray) -> None:
        (known,) = np.nonzero(np.isfinite(rows[:, 0]))
        days, seconds = np.divmod(rows[known, 0], DAY)
        angles = (2 * np.pi / DAY * seconds).astype(np.float32)
        out[known, 0], out[known, 1] = np.sin(angles), np.cos(angles)
        out[known, 2 + (days.astype(int) + FIRST_WEEKDAY) % 7] = 1
        out[:, 9] = np.log1p(np.where(np.isnan(rows[:, 1]), self.fill, rows[:, 1]).clip(0))
        if self.marks_empty:
            out[:, -1] = np.isnan(rows[:, 0])


Feature = Number | Text | Time


def widened(ours: Sequence[Feature], theirs: Sequence[Feature]) -> list[Feature]:
    """Return ``ours`` with the limits of each number widened to hold those of ``theirs``."""
    return [
        a.widened(b) if isinstance(a, Number) and isinstance(b, Number) else a
        for a, b in zip(ours, theirs, strict=True)
    ]


def to_json(feature: Feature) -> dict[str, Any]:
    """Return the feature as plain JSON values."""
    return {"kind": feature.kind} | asdict(feature)


def from_json(content: Mapping[str, Any]) -> Any:
    """Return the feature that ``to_json`` described. Version 1 of the files states no kind."""
    fields = {name: value for name, value in content.items() if value is not None}
    kind = fields.pop("kind", "text" if "categories" in fields else "number")
    return {each.kind: each for each in (Number, Text, Time)}[kind](**fields)
