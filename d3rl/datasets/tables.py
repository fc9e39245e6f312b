"""A dataset from a table with one row for each step."""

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
    observations: Sequence[str] | str | None = None,
    action: Sequence[str] | str | None = None,
    reward: _One = None,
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
    decimal: str | None = None,
    encoding: str | None = None,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
) -> ReplayBuffer:
    """Observations become one vector (F,), with text one-hot. Text actions become indices.

    A column that you do not name is looked for under its usual name; ``False`` means none. Where
    the table could mean two things, a ``ValueError`` names the option that settles it.

    Args:
        table: A pandas, Polars or Arrow table, or a CSV, TSV, Parquet or JSON Lines file.
        episode: The column, or columns, of the episode's id.
        step: The order within an episode, as numbers or ISO dates. With it, rows may be shuffled.
            Without it, a column of times orders the rows. ``False`` keeps them as they stand.
        observations: What was known before the action; by default the columns whose names say
            so, such as ``obs_0`` or ``state``.
        action: One column, or several.
        reward: Without one, the dataset is for imitation.
        terminal: Flags a row after which nothing follows.
        timeout: Flags a row after which the log was cut off.
        next_observations: A column for each of ``observations``.
        propensity: The probability, or density, with which the action was chosen.
        action_mask: ``{label: column of flags}``, such columns with their labels in their names,
            or one column that lists the allowed labels, as in ``a|b``.
        ending: How an episode without a flag ends. It is needed unless the data shows it.
        gaps: Where steps are skipped, whether to cut the episode off or to join the rows.
        categorical: Columns whose values are labels, although some look like numbers.
        action_space: ``"discrete"`` or ``"continuous"``, for actions that are numbers.
        action_labels: All actions, in the order of their indices.
        like: A dataset from another table, or a model trained on one, whose encoding to use.
        decimal: ``"."`` or ``","``, where the numbers do not show it.
        encoding: That of a file that is neither Unicode nor cp1252.
    """
    options = dict(locals())
    readers = {name: options.pop(name) for name in ("transition_picker", "trajectory_slicer")}
    del options["table"]
    if isinstance(table, (str, os.PathLike)):
        return load(table, format="table", **readers, **options)
    log = formats.module("table").read(table, Request(), **options)
    return as_dataset(log, transition_picker, trajectory_slicer)
