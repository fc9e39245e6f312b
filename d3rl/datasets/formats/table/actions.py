"""Encoding a table's discrete actions as indices, and reading its action masks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from d3rl.constants import ActionSpace
from d3rl.core.notices import warn
from d3rl.dataset.spelling import option
from d3rl.dataset.table_schema import Feature, Label, plain
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table.column import Column, as_text, is_text
from d3rl.datasets.formats.table.features import twins
from d3rl.types import NDArray

# For each action index, the action's value in each action column.
Labels = list[list[Label]]

# A column of whole numbers is taken as discrete if it has at most this many different values.
MOST_NUMBERED_ACTIONS = 64


def check_labels(column: Column, is_categorical: bool, request: Request) -> None:
    """Ask the user about cells that would become separate actions but are probably mistakes.

    These are markers of a missing value, such as ``NA``, and two spellings of one label.
    """
    if column.is_vector or not is_text(column.values.type):
        return
    listing = f"list all the actions in {option('action_labels')}"
    if (missing := column.marked_missing).any():
        problem = "That stands for a missing action. Fill it in, or remove that episode."
        request.ask(
            column.blame(int(missing.argmax()), f"{problem} If it is an action, {listing}.")
        )
    elif not (is_categorical or column.is_numeric) and (pair := twins(column.labels()[0])):
        request.ask(
            f"column {column.name!r} has both {pair[0]!r} and {pair[1]!r}. If they are one action, "
            f"spell them alike. If they are two, {listing}."
        )


def are_discrete(
    columns: Sequence[Column], textual: Sequence[bool], stated: Any, request: Request
) -> bool:
    """Return whether the actions are discrete, as the user ``stated`` or as their values show.

    The columns' types are ignored, so that 1 and 1.0 mean the same in every kind of table.
    ``textual`` says which columns hold labels.
    """
    if stated is not None:
        name = stated.name if isinstance(stated, ActionSpace) else str(stated).upper()
        if name not in ("DISCRETE", "CONTINUOUS"):
            raise ValueError(f"action_space must be 'discrete' or 'continuous', not {stated!r}.")
        return name == "DISCRETE"
    numeric = [column for column, text in zip(columns, textual, strict=True) if not text]
    values = [column.matrix(check=False) for column in numeric]
    whole = all(np.array_equal(part, np.floor(part), equal_nan=True) for part in values)
    advice = f"Pass {option('action_space', 'discrete')} or {option('action_space', 'continuous')}."
    if any(textual) and not whole:
        raise ValueError(f"some action columns have labels, and others fractions. {advice}")
    if any(textual) or not whole:
        return any(textual)
    single = len(values) == 1 and values[0].shape[1] == 1
    if single and len(np.unique(values[0])) <= MOST_NUMBERED_ACTIONS:
        return True
    request.ask(f"the actions are whole numbers, so they may be choices or amounts. {advice}")
    return False


def encode(
    columns: Sequence[Column], textual: Sequence[bool], known: Sequence[Any] | None
) -> tuple[Labels, NDArray]:
    """Return the actions' labels, and each row's action index (N, 1).

    The labels are ``known`` if it is given, and otherwise the logged actions in sorted order.
    """
    parts = [_labels(column, text) for column, text in zip(columns, textual, strict=True)]
    sizes = [len(values) for values, _ in parts]
    joint = np.ravel_multi_index([codes for _, codes in parts], sizes)
    used, rows = (np.arange(sizes[0]), joint) if len(parts) == 1 else np.unique(joint, False, True)
    places = zip(*np.unravel_index(used, sizes), strict=True)
    logged = [[values[i] for (values, _), i in zip(parts, place, strict=True)] for place in places]
    if known is None:
        is_numbered = len(parts) == 1 and all(type(row[0]) is int for row in logged)
        if is_numbered and logged != [[i] for i in used]:
            warn(
                f"The actions {[row[0] for row in logged]!r:.200} become the indices from 0. "
                "predict returns the indices, and predict_table returns your numbers. "
                "Pass action_labels to choose the order."
            )
        return logged, rows[:, None]

    labels = [np.asarray(label, dtype=object).ravel().tolist() for label in known]
    labels = [[v.item() if isinstance(v, np.generic) else v for v in label] for label in labels]
    number = {_key(label): i for i, label in enumerate(labels)}
    if len(number) < len(labels) or any(len(label) != len(columns) for label in labels):
        raise ValueError("action_labels must be distinct, with a value for each action column.")
    indices = np.array([number.get(_key(label), -1) for label in logged])[rows]
    columns[0].refuse(indices < 0, f"The known actions are {list(known)!r:.300}.")
    return labels, indices[:, None]


def describe_mask(
    columns: Sequence[Column], given: Any, labels: Labels, ordered: bool
) -> list[Feature]:
    """Return the ``masks`` of a ``TableSchema``, which say how to read the mask's columns.

    Args:
        given: The option ``action_mask``, as the user passed it.
        ordered: Whether the user knows the order of the labels, so that flags can be matched to
            actions by position.
    """
    names = [" ".join(_key(label)) for label in labels]
    if len(columns) == 1 and not isinstance(given, Mapping):
        if not (columns[0].is_vector and _holds_flags(columns[0], len(names))):
            return [Feature(columns[0].name, categories=names)]
        if not ordered:
            columns[0].fail(0, "Say which flag is for which action, with action_labels.")
        return [Feature(columns[0].name, width=len(names))]
    if isinstance(given, Mapping):
        owners = [" ".join(_key(np.asarray(label, dtype=object).ravel())) for label in given]
    else:
        owners = [_label_in(column.name, names) for column in columns]
        owners = names if sorted(owners) != sorted(names) and ordered else owners
    if len(columns) != len(names) or sorted(owners) != sorted(names):
        raise ValueError(
            f"action_mask needs one column for each of the actions {names!r:.300}. "
            "Pass it as {label: column}, and list actions that were never taken in action_labels."
        )
    return [Feature(columns[owners.index(name)].name) for name in names]


def mask(described: Sequence[Feature], columns: Sequence[Column]) -> NDArray:
    """Return (N, A) booleans that say which of the A actions each row allows."""
    first, column = described[0], columns[0]
    if first.categories is not None:
        return _listed_mask(column, first.categories)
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


def _labels(column: Column, textual: bool) -> tuple[list[Label], NDArray]:
    """Return the column's distinct values in sorted order, and each row's index (N,) into them."""
    if not textual:
        values, codes = np.unique(column.numbers(), return_inverse=True)
        return [int(value) if value % 1 == 0 else value for value in values.tolist()], codes
    words, codes = column.labels()
    if set(words) <= {"true", "false"}:
        flags, codes = np.unique(column.flags(), return_inverse=True)
        return flags.tolist(), codes
    return list(words), codes


def _key(label: Any) -> tuple[str, ...]:
    return tuple(map(as_text, label))


def _label_in(column_name: str, names: list[str]) -> str:
    """Return the longest label that a column name such as ``can_give_aspirin`` ends with.

    If there is none, return the longest label that it starts with, or else an empty string.
    """
    name = plain(column_name)
    at_the_end = [label for label in names if name.endswith(plain(label))]
    at_the_start = [label for label in names if name.startswith(plain(label))]
    return max(at_the_end or at_the_start, key=len, default="")
