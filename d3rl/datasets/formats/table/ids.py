"""The episode ids of a table's rows."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from d3rl.dataset.spelling import option
from d3rl.datasets.formats.table.column import Column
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
                column.check_codes()
                if not is_categorical(column.name):
                    advice = f"If it is an id, pass {option('categorical', [column.name])}."
                    column.refuse(column.marked_missing, f"That stands for a missing id. {advice}")
            texts, numbers = column.as_ids()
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
