"""Reading one column's cells as numbers, flags or labels. Errors name the column and the row."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.spelling import option
from d3rl.dataset.tabular.features import Codes
from d3rl.dataset.tabular.unusual import UNREADABLE
from d3rl.dataset.validation import FLOAT32_MAX
from d3rl.datasets.formats.table.decimals import Decimals
from d3rl.datasets.formats.table.words import (
    MISSING,
    NO_NUMBER,
    PLAIN_FLAGS,
    as_flag,
    is_text,
    standard,
)
from d3rl.types import NDArray

FILL = "Fill it in, or remove that episode."
_NO_FLAG = "A flag is 1 or 0, true or false, or yes or no."
_FIRST_ROWS, _ROWS_TO_SEARCH_FIRST = 16, 1024
_OFTEN_FOR_NO_NUMBER = pa.array(["", "NA", "N/A", "n/a", "NULL", "null", "#N/A", "?"])
_ROWS_PER_CAST = 1 << 16
MOST_DIGITS = 17  # with one more digit, a whole number still fits in int64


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
        if not is_text(self.values.type):
            return True
        numbers = self._distinct_numbers if self._plain_numbers is None else self._plain_numbers
        return bool(np.isfinite(numbers).any())

    @property
    def are_plain_numbers(self) -> bool:
        """Whether every filled cell is a number in the simplest spelling."""
        return self._plain_numbers is not None

    @cached_property
    def is_words(self) -> bool:
        """Whether most of the different cells are text, as with codes of which a few are digits."""
        if not is_text(self.values.type) or self._plain_numbers is not None:
            return False
        words = pc.utf8_trim_whitespace(self._encoded.dictionary)
        numbers = self.decimals.learn([words]).parse(words)
        count = int(len(numbers) - numbers.null_count)
        others = [w for w in words.filter(numbers.is_null()).to_pylist() if w]
        # A column with nothing but the word None is a label, and one with only NA has no values.
        return sum(w.lower() not in (NO_NUMBER if count else MISSING) for w in others) > 3 * count

    @cached_property
    def is_flags(self) -> bool:
        """Whether the column holds booleans, or words such as ``true`` and ``no``."""
        if not is_text(self.values.type) or self._plain_numbers is not None:
            return bool(pa.types.is_boolean(self.values.type))
        if len(self._encoded.dictionary) > len(NO_NUMBER):
            return False
        words = {word.lower() for word in self._distinct[0]} - MISSING - {""}
        return bool(words - {"0", "1"}) and words <= PLAIN_FLAGS

    @property
    def has_a_flag(self) -> bool:
        """Whether any cell is a flag. Any other value in the column is then an error."""
        is_nested = pa.types.is_nested(self.values.type)
        parts = () if is_nested else (self.start(), self)  # the start mostly settles it
        return any(as_flag(word) >= 0 for part in parts for word in part.codes().words)

    @property
    def marked_missing(self) -> NDArray:
        """(N,) booleans, true where a cell has a word for a missing value, such as ``NA``."""
        if not is_text(self.values.type):
            return np.zeros(len(self.rows), bool)
        return self._is_one_of(MISSING)

    @cached_property
    def lacks_a_number(self) -> NDArray:
        """(N,) booleans, true where a cell is empty, or says that a number is missing."""
        return self._is_one_of(NO_NUMBER) if is_text(self.values.type) else self.empty

    def _is_one_of(self, words: frozenset[str]) -> NDArray:
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(self._encoded.dictionary.fill_null("")))
        found = np.asarray(pc.is_in(cells, pa.array(words, cells.type)))
        return self._for_rows(found)

    def _for_rows(self, marks: NDArray) -> NDArray:
        """Return (N,) booleans, given one for each of the distinct raw cells."""
        if not marks.any():
            return np.zeros(len(self.rows), bool)
        return np.asarray(marks[self._encoded.indices.to_numpy()])

    def taken(self, rows: NDArray) -> "Column":
        """Return the column of the cells at the positions ``rows``."""
        return replace(self, values=self.values.take(rows), rows=self.rows[rows])

    def start(self) -> "Column":
        """Return the first few filled cells, which are enough to tell the kind of the column."""
        first = replace(self, values=self.values[:_FIRST_ROWS], rows=self.rows[:_FIRST_ROWS])
        if not first.empty.any():
            return first
        for stop in (_ROWS_TO_SEARCH_FIRST, None):
            part = replace(self, values=self.values[:stop], rows=self.rows[:stop])
            if len(filled := np.flatnonzero(~part.empty)) >= _FIRST_ROWS:
                break
        return part.taken(filled[:_FIRST_ROWS])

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
            self.refuse(self.empty, FILL)
        elif is_text(self.values.type):
            written = np.asarray(pc.equal(pc.utf8_lower(self._trimmed), "nan").fill_null(True))
            wrong = np.isnan(values) & ~(written | self.empty)
        else:
            return values
        if wrong.any():
            self.refuse(self.marked_missing, f"That stands for a missing value. {FILL}")
        self.refuse(wrong, f"That is not a finite number. Correct it. {self.if_labels}")
        return values

    def measurements(self, check: bool = True) -> NDArray:
        """Return (N, width) float64 as ``matrix`` does, but with NaN for each missing number.

        Without ``check``, a cell that is no number gives infinity, and is not refused.
        """
        if self.is_vector:
            return self._vectors(lambda cells: cells.measurements(check), may_be_empty=True)
        if self.is_flags:
            return self.optional_flags()[:, None]
        values = self._parsed
        if self._plain_numbers is None:
            values = np.where(np.isnan(values) & ~self.lacks_a_number, UNREADABLE, values)
        if check and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > FLOAT32_MAX:
            problem = f"That is not a finite number. Correct it. {self.if_labels}"
            self.refuse(np.abs(values) > FLOAT32_MAX, problem)
        return values[:, None]

    @property
    def if_labels(self) -> str:
        """The advice for a column that may have been taken for numbers by mistake."""
        return f"If these are labels, pass {option('categorical', [self.name])}."

    def matrix(self, check: bool = True) -> NDArray:
        """Return (N, width) float64, from cells that are numbers, flags, or lists of one length."""
        if not self.is_vector:
            return (self.flags().astype(float) if self.is_flags else self.numbers(check))[:, None]
        return self._vectors(lambda cells: cells.matrix(check), may_be_empty=False)

    def _vectors(self, read: Callable[["Column"], NDArray], may_be_empty: bool) -> NDArray:
        """Return (N, width), where ``read`` converts the elements. An empty cell gives NaN."""
        filled = ~self.empty
        self.refuse(~filled & ~(may_be_empty & filled.any()), FILL)
        lengths = pc.list_value_length(self.values).fill_null(0).to_numpy()
        width = lengths[filled.argmax()]
        wrong = ((lengths != width) | (lengths == 0)) & filled
        self.refuse(wrong, "Each row needs a list of the same length, with at least one number.")
        flat, rows = pc.list_flatten(self.values), self.rows[filled].repeat(width)
        values = read(Column(self.name, flat, rows, self.decimals)).reshape(filled.sum(), -1)
        if filled.all():
            return values
        matrix = np.full((len(filled), values.shape[1]), np.nan)
        matrix[filled] = values
        return matrix

    def flags(self, may_be_empty: NDArray | bool = False) -> NDArray:
        """Return the cells as (N,) booleans. A cell that ``may_be_empty``, and is, gives false."""
        words, codes = self._distinct
        if min(flags := list(map(as_flag, words)), default=0) >= 0:
            return np.array(flags, bool).take(codes)
        values = self.optional_flags()
        if (missing := np.isnan(values) & ~np.asarray(may_be_empty)).any():
            self.refuse(missing & self.empty, FILL)
            self.refuse(missing, _NO_FLAG)
        return np.asarray(values == 1)

    def optional_flags(self, check: bool = True) -> NDArray:
        """Return the cells as (N,) 0 or 1. Other cells are treated as ``measurements`` does."""
        words, codes = self._distinct
        flags = np.array([np.nan if w.lower() in NO_NUMBER else as_flag(w) for w in words])[codes]
        self.refuse((flags < 0) & check, _NO_FLAG)
        return np.where(flags < 0, UNREADABLE, flags)

    def labels(self) -> tuple[list[str], NDArray]:
        """Return the distinct cells as sorted strings, and each row's index (N,) into them.

        An empty cell is refused.
        """
        words, codes = self._distinct
        if words[:1] == [""]:
            self.refuse(codes == 0, FILL)
        return words, codes

    def codes(self) -> Codes:
        """Return the cells as ``labels`` does, but with ``""`` for an empty one."""
        return Codes(*self._distinct)

    @cached_property
    def are_digits(self) -> bool:
        """Whether every cell is a whole number that is written with digits alone."""
        if self.values.null_count or not (is_text(self.values.type) or self.is_integer):
            return False
        texts = self.values.cast(pa.large_string()) if self.is_integer else self.values
        longest = pc.max(pc.binary_length(texts)).as_py() or 0
        return longest <= MOST_DIGITS and bool(pc.all(pc.ascii_is_decimal(texts)).as_py())

    @property
    def is_integer(self) -> bool:
        return bool(pa.types.is_integer(self.values.type))

    @cached_property
    def order(self) -> NDArray:
        """The cells as (N,) numbers, of which integers stay exact."""
        for trims in () if self.values.null_count else (False, True):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return np.asarray((self._trimmed if trims else self.values).cast(pa.int64()))
        self.refuse(self.empty, FILL)
        self.refuse(~np.isfinite(self._parsed), "A step is a number, a date or a time.")
        return self._parsed

    @cached_property
    def _trimmed(self) -> Any:
        return pc.utf8_trim_whitespace(self.values) if is_text(self.values.type) else self.values

    @cached_property
    def empty(self) -> NDArray:
        """(N,) booleans, true where a cell holds nothing."""
        if is_text(self.values.type):
            is_blank = pc.or_(pc.equal(self.values, ""), pc.utf8_is_space(self.values))
            return np.asarray(is_blank.fill_null(True))
        return np.asarray(pc.is_null(self.values, nan_is_null=True))

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self.values, null_encoding="encode").combine_chunks()

    @cached_property
    def _distinct(self) -> tuple[list[str], NDArray]:
        words, codes = self.words
        return words.to_pylist(), codes

    @cached_property
    def words(self) -> tuple[pa.Array, NDArray]:
        """The distinct cells as sorted, normalised text, and each row's index (N,) into them."""
        if pa.types.is_nested(self.values.type):
            self.fail(0, "This column takes one value in each row.")
        texts = standard(self._encoded.dictionary)
        order = np.asarray(pc.sort_indices(texts))
        texts = texts.take(order)
        is_first = np.append(True, np.asarray(pc.not_equal(texts[1:], texts[:-1])))[: len(texts)]
        places = np.empty(len(texts), np.int32)
        places[order] = np.cumsum(is_first) - 1
        return texts.filter(is_first), places.take(self._encoded.indices.to_numpy())

    @cached_property
    def _plain_numbers(self) -> NDArray | None:
        """The cells as float64 if Arrow can cast them directly, which is fast, or else ``None``."""
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            self._cast(self.values[:_FIRST_ROWS])  # fail early if the column is text
            # Casting a piece at a time reuses the memory of the pieces.
            numbers = np.empty(len(self.values))
            for start in range(0, len(numbers), _ROWS_PER_CAST):
                rows = slice(start, start + _ROWS_PER_CAST)
                numbers[rows] = np.asarray(self._cast(self.values[rows]))
            return numbers
        return None

    def _cast(self, cells: Any) -> Any:
        if not is_text(cells.type):
            return cells.cast(pa.float64(), safe=False)
        if not self.decimals.reads_points:
            has_points = pc.any(pc.match_substring(cells, ".")).as_py()
            if has_points:  # they may group thousands
                raise pa.ArrowInvalid
            cells = pc.replace_substring(cells, ",", ".") if self.decimals.mark else cells
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
        is_missing = pc.is_in(cells, _OFTEN_FOR_NO_NUMBER.cast(cells.type))
        return pc.if_else(is_missing, None, cells).cast(pa.float64())

    @cached_property
    def _parsed(self) -> NDArray:
        """The cells as (N,) float64, with NaN where a cell is not a number."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        if not is_text(self.values.type):
            self.fail(0, f"That is a {self.values.type}, not a number. Convert the column.")
        return np.asarray(self._distinct_numbers[self._encoded.indices.to_numpy()])

    @cached_property
    def _distinct_numbers(self) -> NDArray:
        cells = pc.utf8_trim_whitespace(self._encoded.dictionary)
        decimals = self.decimals.learn([cells])
        doubtful = np.asarray(decimals.ambiguous(cells).fill_null(False))
        self.refuse(
            self._for_rows(doubtful),
            f"That could be a fraction or thousands. Pass {option('decimal', '.')} or "
            f"{option('decimal', ',')}, whichever comes before a fraction.",
        )
        return np.asarray(decimals.parse(cells).to_numpy(zero_copy_only=False))
