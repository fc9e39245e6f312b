"""Checks on a column whose cells are taken as labels: ids, codes or discrete actions."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.table_schema import plain
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.words import is_text
from d3rl.types import NDArray

# Matches amounts, measures with units, dates and times, which would lose their order as categories.
_QUANTITY = r"[(+-]?([$€£¥]|[A-Z]{3} )?[\s\pZ]*-?\d[\d\s\pZ.,/:'-]*(T[\d:.+-]+)?\D{0,12}"
# Matches a list, a dict or a tensor that was printed into a cell.
_SPELLED_OUT = r"\[.*\d.*\]|\{.*\}|tensor\(.*"
# A spreadsheet shows a number of twelve digits or more like 1.23E+11, and saves what it shows.
_SHORTENED = r"^\s*\d([.,]\d{1,9})?[eE]\+(1[1-9]|[2-9]\d)\s*$"


def check_codes(column: Column) -> None:
    """Refuse long numeric ids or codes that were rounded, since distinct ones may be merged."""
    problem = (
        "That number was rounded, so different ids or codes may have become the same. "
        "Export the table again from its source, with this column as text."
    )
    if is_text(column.values.type):
        _refuse_matches(column, _SHORTENED, problem)
    elif pa.types.is_floating(column.values.type):
        numbers = np.nan_to_num(np.asarray(column.values), posinf=0, neginf=0)
        column.refuse(_are_rounded(numbers), problem)


def check_categories(column: Column, most_quantities: int = 0) -> None:
    """Refuse a text column of printed lists, or mostly of amounts or dates.

    Up to ``most_quantities`` distinct amounts are accepted as labels.
    """
    advice, words = column.if_labels, column.words[0]
    _refuse_matches(column, _SPELLED_OUT, f"Give each number a column, or use Parquet. {advice}")
    amounts = _matches(column, _QUANTITY).sum()
    if amounts > most_quantities and 2 * amounts >= pc.sum(pc.not_equal(words, "")).as_py():
        problem = f"That looks like an amount or a date. Make it a plain number. {advice}"
        _refuse_matches(column, _QUANTITY, problem)


def twins(words: Collection[str]) -> tuple[str, str] | None:
    """Return two of the words that differ only in letter case, spaces or a last full stop."""
    spellings: dict[str, str] = {}
    for word in words:
        if (twin := spellings.setdefault(plain(word).rstrip("."), word)) != word:
            return twin, word
    return None


def _matches(column: Column, pattern: str) -> NDArray:
    return np.asarray(pc.match_substring_regex(column.words[0], f"(?s)^({pattern})$"))


def _refuse_matches(column: Column, pattern: str, problem: str) -> None:
    if (found := _matches(column, pattern)).any():
        column.refuse(found[column.words[1]], problem)


def _are_rounded(numbers: NDArray) -> NDArray:
    """Return (N,) booleans that mark the floats that have probably lost digits.

    A float is marked if its dtype cannot hold every integer of that size. Numbers from 1e11 are
    also marked if none of them has more than six significant digits.
    """
    is_long = numbers >= 1e11
    is_shortened = all(float(f"{number:.5e}") == number for number in numbers[is_long].tolist())
    return np.asarray((np.spacing(np.abs(numbers)) > 1) | (is_long & is_shortened))
