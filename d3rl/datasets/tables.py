"""``from_table``, which makes a dataset from a table with one row for each step."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from d3rl.constants import ActionSpace
from d3rl.dataset import ReplayBuffer, TrajectorySlicerProtocol, TransitionPickerProtocol
from d3rl.datasets import formats
from d3rl.datasets.files import as_dataset, load
from d3rl.datasets.formats.interface import Request

_One = str | Literal[False] | None
_Several = Sequence[str] | _One


def from_table(
    table: Any,
    *,
    episode: _Several = None,
    step: _One = None,
    observations: _Several = None,
    action: Sequence[str] | str | None = None,
    reward: _One = None,
    cost: _One = None,
    outcomes: _Several = None,
    terminal: _One = None,
    timeout: _One = None,
    next_observations: _Several = None,
    propensity: _One = None,
    action_mask: Mapping[Any, str] | _Several = None,
    ending: Literal["terminal", "timeout"] | None = None,
    gaps: Literal["cut", "join"] | None = None,
    categorical: Sequence[str] | str | None = None,
    action_space: ActionSpace | str | None = None,
    action_labels: Sequence[Any] | None = None,
    like: Any = None,
    unusual: Literal["keep", "empty"] | None = None,
    dates: Literal["mdy", "dmy", "ymd"] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
) -> ReplayBuffer:
    """Return the dataset in a table that has one row for each step.

    The observation columns become one vector (F,). They may hold numbers, flags, vectors, text,
    codes, dates and empty cells. Text actions become indices. A model keeps this encoding.

    If you do not name a column, d3rl looks for it under its usual names. Pass ``False`` to say that
    there is no such column. If the table is ambiguous, a ``ValueError`` names the option that
    settles the question.

    Args:
        table: A pandas, Polars or Arrow table, a dict of columns, a list of rows, or a file
            such as CSV, Excel, Parquet or JSON.
        episode: The column, or columns, with the episode's id. With ``False`` and no end flags,
            each row is an episode by itself.
        step: The column that orders the rows of an episode, as numbers or times. With this
            column, the rows may be shuffled. Without it, a column of times orders the rows.
            ``False`` keeps the rows in the table's order.
        observations: The columns that were known before the action was chosen. By default, these
            are the columns with names such as ``obs_0`` or ``state``. ``False`` says that there are
            none.
        action: The column, or columns, of the action.
        reward: The column of rewards. Without rewards, the dataset can only serve imitation.
        cost: The column of an outcome that should stay low. It becomes the extra column ``"cost"``.
        outcomes: The columns of further outcomes. They become extra columns of the same names.
        terminal: The column that flags the last row of an episode that terminated.
        timeout: The column that flags the last row of an episode that was cut off.
        next_observations: For each of ``observations``, the column with its next value.
        propensity: The column with the probability, or density, of the logged action under the
            behaviour policy.
        action_mask: The columns that say which actions were allowed. Pass ``{label: column of
            flags}``, a list of flag columns whose names contain the labels, or one column that
            lists the allowed labels, as in ``a|b``.
        ending: How an episode without a flag ends. This is required unless the data shows it.
        gaps: What to do where steps are missing. ``"cut"`` cuts the episode off there, and
            ``"join"`` treats the rows as consecutive. By default, a series at a fixed interval is
            cut.
        categorical: The columns whose values are labels, even if they look like numbers.
        action_space: ``"discrete"`` or ``"continuous"``, for actions that are numbers.
        action_labels: All possible actions, in the order of their indices.
        like: A dataset from another table, or a model trained on such a dataset. This table is then
            encoded in the same way, and its columns have the same roles.
        unusual: What to do with numbers far outside the table of ``like``. ``"keep"`` keeps them,
            and ``"empty"`` treats them as empty cells. By default they are kept with a warning.
        dates: The order of day, month and year in a date such as 01/02/2024, if no date shows it.
        decimal: The decimal mark, ``"."`` or ``","``, if the numbers do not show it.
        encoding: The text encoding of a file, if it is not recognised.
        sheet: The name of the sheet that holds the table, in a workbook with several.
    """
    options = dict(locals())
    readers = {name: options.pop(name) for name in ("transition_picker", "trajectory_slicer")}
    del options["table"]
    if isinstance(table, (str, os.PathLike)):
        return load(table, format="table", **readers, **options)
    log = formats.module("table").read(table, Request(), **options)
    return as_dataset(log, transition_picker, trajectory_slicer)
