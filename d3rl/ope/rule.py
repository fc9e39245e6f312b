"""A hand-written policy, which reads a table's raw rows and answers in its labels or units."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.dataset.masks import takes, with_mask
from d3rl.dataset.table_schema import TableSchema
from d3rl.ope.logs import Logs
from d3rl.types import NDArray


class Rule:
    """A policy that is a function of the raw rows of a table, for ``evaluate`` and ``rank``.

    Args:
        function: Takes a pandas frame with B rows of the observed columns, and decides each row by
            itself. It returns labels or amounts, (B,) or (B, action columns), or one for all
            rows. For discrete actions,
            it may instead return a frame of probabilities, whose columns are labels. If it has a
            parameter ``action_mask``, it gets a frame of flags with such columns.

    A function with a parameter ``memory`` is called once for each step, in order, with that step's
    row of every episode. ``memory`` is a frame with the same index. Its columns ``last_action`` and
    ``last_reward`` tell what was logged one step earlier, and are empty at the first step. Any
    column that the function writes into it is still there at the next step.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ValueError(f"A Rule takes a function of a frame of rows, not {function!r:.100}.")
        require("pandas", "pandas")
        self.function = function
        self.__name__ = getattr(function, "__name__", "rule")

    @property
    def has_memory(self) -> bool:
        return "memory" in signature(self.function).parameters

    def act(self, logs: Logs, rows: NDArray, **memory: Any) -> NDArray:
        """Return actions (B,) or (B, A), or probabilities (B, A), for ``rows`` of the logs."""
        pandas, (schema, cells) = require("pandas", "pandas"), logs.cells(rows)
        frame = pandas.DataFrame(
            {f.name: f.raw(column) for f, column in cells.of(schema.features)}, range(len(rows))
        )
        mask = None
        if logs.discrete and takes(self.function):
            mask = pandas.DataFrame(logs.allowed(rows), columns=_labels(schema))
        output = with_mask(partial(self.function, **memory), mask)(frame)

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
        return schema.encode_actions([output] * len(rows) if np.isscalar(output) else output)

    def replay(
        self, logs: Logs, rows_by_step: Iterable[NDArray]
    ) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield the rows of each step in turn, with what ``act`` gives, and carry the memory on."""
        memory = require("pandas", "pandas").DataFrame(index=range(len(logs.steps.lengths)))
        memory["last_action"], memory["last_reward"] = None if logs.discrete else np.nan, np.nan
        for rows in rows_by_step:
            yield rows, self.act(logs, rows, memory=memory)
            memory["last_action"] = list(logs.cells(rows)[0].decode(logs.actions[rows]))
            memory["last_reward"] = logs.paid[rows]
            memory = memory[logs.steps.goes_on[rows]].reset_index(drop=True)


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
