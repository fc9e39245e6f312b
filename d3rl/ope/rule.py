"""A hand-written policy, which reads a table's raw rows and answers in its labels or units."""

from collections.abc import Callable
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.dataset.masks import takes, with_mask
from d3rl.dataset.table_schema import TableSchema
from d3rl.dataset.tabular.cells import Cells
from d3rl.types import NDArray


class Rule:
    """A policy that is a function of the raw rows of a table, for ``evaluate`` and ``rank``.

    Args:
        function: Takes a pandas frame with B rows of the observed columns, and decides each row by
            itself. It returns labels or amounts, (B,) or (B, action columns). For discrete actions,
            it may instead return a frame of probabilities, whose columns are labels. If it has a
            parameter ``action_mask``, it gets a frame of flags with such columns.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ValueError(f"A Rule takes a function of a frame of rows, not {function!r:.100}.")
        require("pandas", "pandas")
        self.function = function
        self.__name__ = getattr(function, "__name__", "rule")

    def act(self, schema: TableSchema, cells: Cells, allowed: NDArray | None) -> NDArray:
        """Return actions (B,) or (B, A), or probabilities (B, A), given the masks (B, A) if any."""
        pandas = require("pandas", "pandas")
        rows = pandas.DataFrame({f.name: f.raw(column) for f, column in cells.of(schema.features)})
        mask = None
        if allowed is not None and takes(self.function):
            mask = pandas.DataFrame(allowed, columns=_labels(schema))
        output = with_mask(self.function, mask)(rows)

        if isinstance(output, pandas.Series | pandas.DataFrame):
            output = _unsorted(output)
        if isinstance(output, pandas.DataFrame):
            names = [action.name for action in schema.actions]
            if set(output) == set(names):
                output = output[names]
            elif schema.labels is not None:
                return _probabilities(schema, output)
            else:
                raise ValueError(f"The rule must give the columns {names}, not {list(output)}.")
        return schema.encode_actions(output)


def _labels(schema: TableSchema) -> list[Any]:
    return [row[0] if len(row) == 1 else tuple(row) for row in schema.labels or ()]


def _unsorted(output: Any) -> Any:
    """Undo any sorting or grouping, which pandas records in the index."""
    is_reordered = set(output.index) == set(range(len(output)))
    return output.sort_index() if is_reordered else output


def _probabilities(schema: TableSchema, frame: Any) -> NDArray:
    table = np.zeros((len(frame), len(_labels(schema))))
    table[:, schema.encode_actions(list(frame))] = frame.to_numpy(float)
    return table
