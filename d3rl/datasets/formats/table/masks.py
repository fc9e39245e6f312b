"""Reading the columns that say which actions each row allows."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from d3rl.dataset.table_schema import plain
from d3rl.dataset.tabular.features import Number, Text
from d3rl.datasets.formats.table.actions import Labels, key_of
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.roles import Roles
from d3rl.datasets.formats.table.words import as_text
from d3rl.types import NDArray


def describe(roles: Roles, labels: Labels | None) -> list[Number | Text]:
    """Return the ``masks`` of a ``TableSchema``, which say how to read the mask's columns."""
    columns, given, like = (
        roles.columns("action_mask"),
        roles.options["action_mask"],
        roles.options["like"],
    )
    if like and like.masks and given is None and roles.frame.has(m.name for m in like.masks):
        return list(like.masks)
    if not columns:
        return []
    if labels is None:
        raise ValueError("action_mask is for discrete actions, and these are continuous.")
    # Flags can be matched to actions by position only if the user knows the order of the labels.
    numbered = all(type(label[0]) is int for label in labels)
    ordered = numbered or roles.options["action_labels"] is not None or like
    names = [" ".join(key_of(label)) for label in labels]
    if len(columns) == 1 and not isinstance(given, Mapping):
        if not (columns[0].is_vector and _holds_flags(columns[0], len(names))):
            return [Text(columns[0].name, names)]
        if not ordered:
            columns[0].fail(0, "Say which flag is for which action, with action_labels.")
        return [Number(columns[0].name, width=len(names))]
    if isinstance(given, Mapping):
        owners = [" ".join(key_of(np.asarray(label, dtype=object).ravel())) for label in given]
    else:
        owners = [_label_in(column.name, names) for column in columns]
        owners = names if sorted(owners) != sorted(names) and ordered else owners
    if len(columns) != len(names) or sorted(owners) != sorted(names):
        raise ValueError(
            f"action_mask needs one column for each of the actions {names!r:.300}. "
            "Pass it as {label: column}, and list actions that were never taken in action_labels."
        )
    return [Number(c.name, is_flag=c.is_flags) for c in (columns[owners.index(n)] for n in names)]


def read(described: Sequence[Number | Text], columns: Sequence[Column]) -> NDArray:
    """Return (N, A) booleans that say which of the A actions each row allows."""
    first, column = described[0], columns[0]
    if isinstance(first, Text):
        return _listed_mask(column, [*map(str, first.categories)])
    if first.width is None:
        return np.stack([one.flags() for one in columns], axis=1)
    if not (column.is_vector and _holds_flags(column, first.width)):
        raise ValueError(f"each cell of {column.name!r} must be a list of {first.width} flags.")
    return column.matrix().astype(bool)


def _listed_mask(column: Column, names: list[str]) -> NDArray:
    """Return the mask (N, A) of a column in which each cell lists the allowed actions."""
    if column.is_vector:
        lists = [set(map(as_text, allowed or ())) for allowed in column.values.to_pylist()]
        codes = np.arange(len(lists))
    else:
        words, codes = column.labels()
        lists = [{part.strip() for part in re.split("[|;]", word)} for word in words]
    unknown = np.array([not allowed <= set(names) for allowed in lists])
    column.refuse(
        unknown[codes], f"List some of {names!r:.300} with | between, or pass action_labels."
    )
    return np.asarray(np.array([[name in allowed for name in names] for allowed in lists])[codes])


def _holds_flags(column: Column, count: int) -> bool:
    """Return whether each cell is a list of ``count`` flags, rather than a list of labels."""
    cells = pc.list_flatten(column.values).unique().to_pylist()
    lengths = pc.list_value_length(column.values).unique().to_pylist()
    return lengths == [count] and all(cell in (0, 1) for cell in cells)


def _label_in(column_name: str, names: list[str]) -> str:
    """Return the longest label that a column name such as ``can_give_aspirin`` ends with.

    If there is none, return the longest label that it starts with, or else an empty string.
    """
    name = plain(column_name)
    at_the_end = [label for label in names if name.endswith(plain(label))]
    at_the_start = [label for label in names if name.startswith(plain(label))]
    return max(at_the_end or at_the_start, key=len, default="")
