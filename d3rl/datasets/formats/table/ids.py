"""The episode ids of a table's rows."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.spelling import option
from d3rl.datasets.formats.table.column import FILL, MOST_DIGITS, Column
from d3rl.datasets.formats.table.labels import check_codes
from d3rl.types import NDArray


class Ids:
    """The ids that ``columns`` give to N rows. Without columns, all rows have the same.

    Attributes:
        numbers: (N,), a number for each row's id, which does not depend on the order of the rows.
    """

    def __init__(
        self, columns: Sequence[Column], is_categorical: Callable[[str], bool], count: int
    ) -> None:
        self.numbers = np.zeros(count, np.int64)
        self._texts: list[pa.Array] = []
        for column in columns:
            if not column.are_digits:
                check_codes(column)
                if not is_categorical(column.name):
                    advice = f"If it is an id, pass {option('categorical', [column.name])}."
                    column.refuse(column.marked_missing, f"That stands for a missing id. {advice}")
            texts, numbers = _as_ids(column)
            if self._texts:  # renumber densely, so that the product cannot overflow
                first, second = (
                    np.unique(n, return_inverse=True)[1] for n in (self.numbers, numbers)
                )
                numbers = first * count + second
            self.numbers = numbers
            self._texts.append(texts)

    def texts(self, rows: NDArray) -> NDArray | None:
        """Return the ids of ``rows`` as strings, with ``/`` between columns, if there are ids."""
        if not self._texts:
            return None
        parts = [texts.take(rows).cast(pa.string()) for texts in self._texts]
        joined = pc.binary_join_element_wise(*parts, "/") if parts[1:] else parts[0]
        return np.asarray(joined, object)


def _as_ids(column: Column) -> tuple[pa.Array, NDArray]:
    """Return the cells as text, and (N,) numbers from 0 that tell them apart.

    Shorter ids have lower numbers, which puts 2 before 10, and still keeps 007 apart from 7.
    """
    if column.are_digits:  # the usual case needs no search for the distinct cells
        texts = column.values.cast(pa.large_string()) if column.is_integer else column.values
        firsts = (10 ** np.arange(MOST_DIGITS + 1)).take(np.asarray(pc.binary_length(texts)))
        numbers = firsts + np.asarray(column.values.cast(pa.int64()))
        return texts, numbers - numbers.min()
    words, codes = column.words
    column.refuse(np.asarray(pc.equal(words, ""))[codes], FILL)
    ranks = np.argsort(np.argsort(np.asarray(pc.utf8_length(words)), kind="stable"))
    return pa.DictionaryArray.from_arrays(codes, words), ranks[codes]
