"""Reading one column's cells as numbers, flags or labels. Errors name the column and the row."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.spelling import option
from d3rl.dataset.validation import FLOAT32_MAX
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.types import NDArray

_TRUE, _FALSE = ["true", "yes", "t", "y"], ["false", "no", "f", "n"]
_FILL = "Fill it in, or remove that episode."
# Matches amounts, measures with units, dates and times, which would lose their order as categories.
_QUANTITY = re.compile(r"[(+-]?([$€£¥]|[A-Z]{3} )?\s*-?\d[\d\s.,/:'-]*(T[\d:.+-]+)?\D{0,12}")
# Matches a list, a dict or a tensor that was printed into a cell.
_SPELLED_OUT = re.compile(r"\[.*\d.*\]|\{.*\}|tensor\(.*", re.DOTALL)
_MOST_CATEGORIES = 256
_FIRST_ROWS = 16
# What R, SAS, databases and spreadsheets write for a missing value. "None" is not included, because
# it is a common label.
_MISSING = frozenset(
    {"na", "n/a", "<na>", "nan", "-nan", "nat", "null", r"\n", ".", "?"}
    | {"#n/a", "#na", "#null!", "#value!", "#ref!", "#div/0!", "#name?", "#num!"}
)
# A spreadsheet shows a number of twelve digits or more like 1.23E+11, and saves what it shows.
_SHORTENED = r"^\s*\d([.,]\d{1,9})?[eE]\+(1[1-9]|[2-9]\d)\s*$"
_QUOTED = (r'^\s+"(.*)"\s*$', r"\1")  # after a space, a CSV parser keeps the quotes
# Programs spell the same value differently. Each pattern is replaced by one standard spelling.
_SPELLINGS = {
    r"\x00+$": "",
    r"^(-?\d+)\.0+$": r"\1",
    "^(?i:true)$": "true",
    "^(?i:false)$": "false",
}


def is_text(kind: pa.DataType) -> bool:
    return str(kind) in ("string", "large_string")


@dataclass(frozen=True)
class Column:
    """One column of a table, with N cells.

    Attributes:
        rows: (N,), the row number that an error message gives for each cell.
        decimals: How the table writes its numbers.
    """

    name: str
    values: pa.ChunkedArray
    rows: NDArray
    decimals: Decimals

    def refuse(self, wrong: NDArray, problem: str) -> None:
        """Raise a ``ValueError`` about the first row where ``wrong`` (N,) is true, if any."""
        if wrong.any():
            self.fail(int(wrong.argmax()), problem)

    def fail(self, position: int, problem: str) -> NoReturn:
        raise ValueError(self.blame(position, problem))

    def blame(self, position: int, problem: str) -> str:
        """Return a message that names the column, the cell and its row, and then the problem."""
        value = self.values[position].as_py()
        cell = "is empty" if value is None or not str(value).strip() else f"has {value!r:.60}"
        return f"column {self.name!r} {cell} in row {self.rows[position]}. {problem}"

    @property
    def is_vector(self) -> bool:
        """Whether each cell is a list."""
        return "list" in str(self.values.type).partition("<")[0]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column is not text, or has any number. Its other text is then an error."""
        if not is_text(self.values.type) or self._plain_numbers is not None:
            return True
        return bool(np.isfinite(self._parsed).any())

    @cached_property
    def is_flags(self) -> bool:
        """Whether the column holds booleans, or words such as ``true`` and ``no``."""
        if not is_text(self.values.type) or self._plain_numbers is not None:
            return bool(pa.types.is_boolean(self.values.type))
        words = {word.lower() for word in self._distinct[0]} - {""}
        return bool(words) and words <= {*_TRUE[:2], *_FALSE[:2], "0", "1"}

    @property
    def has_a_flag(self) -> bool:
        """Whether any cell is a flag. Any other value in the column is then an error."""
        is_nested = pa.types.is_nested(self.values.type)
        return not is_nested and any(_flag(word) >= 0 for word in self._distinct[0])

    @property
    def marked_missing(self) -> NDArray:
        """(N,) booleans, true where a cell has a word for a missing value, such as ``NA``."""
        if not is_text(self.values.type):
            return np.zeros(len(self.rows), bool)
        words, codes = self._distinct
        return np.isin(codes, [i for i, word in enumerate(words) if word.lower() in _MISSING])

    def start(self) -> "Column":
        """Return the first few rows, which are enough to tell what kind of column it is."""
        return replace(self, values=self.values[:_FIRST_ROWS], rows=self.rows[:_FIRST_ROWS])

    @property
    def is_beyond_floats(self) -> bool:
        """Whether any number is so large that float64 cannot tell it from its neighbours."""
        return not self.is_vector and bool((np.abs(self._parsed) >= 2**53).any())

    def numbers(self, check: bool = True) -> NDArray:
        """Return the cells as (N,) float64, refusing any that is not a finite number.

        If ``check`` is false, only text is refused, and an empty cell becomes NaN.
        """
        values = self._parsed
        wrong = ~(np.abs(values) <= FLOAT32_MAX)
        if not wrong.any():
            return values
        if check:
            self.refuse(self.empty, _FILL)
        elif is_text(self.values.type):
            written = np.asarray(pc.equal(pc.utf8_lower(self._trimmed), "nan").fill_null(True))
            wrong = np.isnan(values) & ~(written | self.empty)
        else:
            return values
        if wrong.any():
            self.refuse(self.marked_missing, f"That stands for a missing value. {_FILL}")
        self.refuse(wrong, f"That is not a finite number. Correct it. {self._if_labels}")
        return values

    @property
    def _if_labels(self) -> str:
        return f"If these are labels, pass {option('categorical', [self.name])}."

    def matrix(self, check: bool = True) -> NDArray:
        """Return (N, width) float64, from cells that are numbers, flags, or lists of one length."""
        if not self.is_vector:
            return (self.flags().astype(float) if self.is_flags else self.numbers(check))[:, None]
        self.refuse(self.empty, _FILL)
        lengths = pc.list_value_length(self.values).to_numpy()
        wrong = (lengths != lengths[0]) | (lengths == 0)
        self.refuse(wrong, "Each row needs a list of the same length, with at least one number.")
        flat = pc.list_flatten(self.values)
        cells = Column(self.name, flat, self.rows.repeat(lengths[0]), self.decimals)
        return cells.matrix(check).reshape(len(lengths), -1)

    def flags(self) -> NDArray:
        """Return the cells as (N,) booleans, refusing any that is not a flag."""
        words, codes = self.labels()
        flags = np.array(list(map(_flag, words)), np.int8)[codes]
        self.refuse(flags < 0, "A flag is 1 or 0, true or false, or yes or no.")
        return flags.astype(bool)

    def labels(self) -> tuple[list[str], NDArray]:
        """Return the distinct cells as sorted strings, and each row's index (N,) into them.

        An empty cell is refused.
        """
        words, codes = self._distinct
        if "" in words:
            self.refuse(codes == words.index(""), _FILL)
        return words, codes

    def check_codes(self) -> None:
        """Refuse long numeric ids or codes that were rounded, since distinct ones may be merged."""
        if is_text(self.values.type):
            shortened = pc.match_substring_regex(self._encoded.dictionary, _SHORTENED)
            rounded = np.asarray(shortened.fill_null(False))[self._encoded.indices.to_numpy()]
        elif pa.types.is_floating(self.values.type):
            rounded = _are_rounded(np.nan_to_num(np.asarray(self.values), posinf=0, neginf=0))
        else:
            return
        self.refuse(
            rounded,
            "That number was rounded, so different ids or codes may have become the same. "
            "Export the table again from its source, with this column as text.",
        )

    def check_categories(self, most_quantities: int = 0) -> None:
        """Refuse a text column that does not look categorical.

        That is a column of printed lists, of very many distinct values, or mostly of amounts or
        dates. Up to ``most_quantities`` distinct amounts are accepted as labels.
        """
        words, codes = self.labels()
        advice = self._if_labels
        spelled = np.array([bool(_SPELLED_OUT.fullmatch(word)) for word in words])
        self.refuse(spelled[codes], f"Give each number a column, or use Parquet. {advice}")
        amounts = np.array([bool(_QUANTITY.fullmatch(word)) for word in words])
        if amounts.mean() >= 0.5 and amounts.sum() > most_quantities:
            problem = "That looks like an amount or a date. Make it a plain number."
            self.refuse(amounts[codes], f"{problem} {advice}")
        if len(words) > _MOST_CATEGORIES:
            raise ValueError(
                f"column {self.name!r} has {len(words)} distinct values, like an id. {advice}"
            )

    @cached_property
    def order(self) -> NDArray:
        """(N,) numbers that sort as the cells do. Cells may be numbers or ISO dates.

        Integers stay exact.
        """
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if not self.values.null_count:
                return np.asarray(self.values.cast(pa.int64()))
        self.refuse(self.empty, _FILL)
        kinds = [pa.int64()]
        if pa.types.is_temporal(self.values.type):
            return np.asarray(self.values.cast(f"int{self.values.type.bit_width}"))
        if is_text(self.values.type) and not self.is_numeric:
            kinds = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
        for kind in kinds:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return np.asarray(self._trimmed.cast(kind).cast(pa.int64()))
        self.refuse(~np.isfinite(self._parsed), "A step is a number, or a date as in 2024-12-31.")
        return self._parsed

    @cached_property
    def _trimmed(self) -> Any:
        return pc.utf8_trim_whitespace(self.values) if is_text(self.values.type) else self.values

    @cached_property
    def empty(self) -> NDArray:
        """(N,) booleans, true where a cell holds nothing."""
        if is_text(self.values.type):
            return np.asarray(pc.equal(self._trimmed, "").fill_null(True))
        return np.asarray(pc.is_null(self.values, nan_is_null=True))

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self.values, null_encoding="encode").combine_chunks()

    @cached_property
    def _distinct(self) -> tuple[list[str], NDArray]:
        """The distinct cells as sorted, normalised strings, and each row's index into them."""
        if pa.types.is_nested(self.values.type):
            self.fail(0, "This column takes one value in each row.")
        encoded = self._encoded
        texts = encoded.dictionary
        if not (is_text(texts.type) or pa.types.is_integer(texts.type)):
            texts = pa.array(map(as_text, texts.to_pylist()), pa.string())
        texts = texts.cast(pa.string()).fill_null("")
        texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, *_QUOTED))
        if not pc.all(pc.string_is_ascii(texts)).as_py():  # older pyarrow cannot normalise to NFC
            texts = pa.array([unicodedata.normalize("NFC", t) for t in texts.to_pylist()], "string")
        for pattern, canonical in _SPELLINGS.items():
            texts = pc.replace_substring_regex(texts, pattern, canonical)
        words = texts.unique().sort()
        return words.to_pylist(), np.asarray(pc.index_in(texts, words))[encoded.indices.to_numpy()]

    @cached_property
    def _plain_numbers(self) -> NDArray | None:
        """The cells as float64 if Arrow can cast them directly, which is fast, or else ``None``."""
        if is_text(self.values.type) and not self.decimals.reads_points:
            return None
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            self.values[:64].cast(pa.float64(), safe=False)  # fail early if the column is text
            return np.asarray(self.values.cast(pa.float64(), safe=False))
        return None

    @cached_property
    def _parsed(self) -> NDArray:
        """The cells as (N,) float64, with NaN where a cell is not a number."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        if not is_text(self.values.type):
            self.fail(0, f"That is a {self.values.type}, not a number. Convert the column.")
        cells = pc.utf8_trim_whitespace(self._encoded.dictionary)
        codes = self._encoded.indices.to_numpy()
        decimals = self.decimals.learn([cells])
        doubtful = np.asarray(decimals.ambiguous(cells).fill_null(False))
        self.refuse(
            doubtful[codes],
            f"That could be a fraction or thousands. Pass {option('decimal', '.')} or "
            f"{option('decimal', ',')}, whichever comes before a fraction.",
        )
        return np.asarray(decimals.parse(cells).to_numpy(zero_copy_only=False)[codes])


def as_text(value: Any) -> str:
    """Return a cell's standard spelling, which is the same for a typed table and a text file."""
    if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT")):
        return ""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text = unicodedata.normalize("NFC", text.strip())
    for pattern, canonical in _SPELLINGS.items():
        text = re.sub(pattern, canonical, text)
    return text


def _are_rounded(numbers: NDArray) -> NDArray:
    """Return (N,) booleans that mark the floats that have probably lost digits.

    A float is marked if its dtype cannot hold every integer of that size. Numbers from 1e11 are
    also marked if none of them has more than six significant digits.
    """
    is_long = numbers >= 1e11
    is_shortened = all(float(f"{number:.5e}") == number for number in numbers[is_long].tolist())
    return np.asarray((np.spacing(np.abs(numbers)) > 1) | (is_long & is_shortened))


def _flag(word: str) -> int:
    """Return 1 if the word means true, 0 if it means false, and otherwise -1."""
    with suppress(ValueError):
        return {1.0: 1, 0.0: 0}.get(float(word.replace(",", ".")), -1)
    return 1 if word.lower() in _TRUE else 0 if word.lower() in _FALSE else -1
