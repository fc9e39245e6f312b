"""Reading a table's actions: discrete ones as indices, and continuous ones as vectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core.notices import warn
from d3rl.dataset.spelling import option
from d3rl.dataset.table_schema import Label
from d3rl.dataset.tabular.features import Number
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.labels import check_categories, check_codes, twins
from d3rl.datasets.formats.table.roles import Roles
from d3rl.datasets.formats.table.words import as_text, is_text
from d3rl.types import NDArray

# For each action index, the action's value in each action column.
Labels = list[list[Label]]

# A column of whole numbers is taken as discrete if it has at most this many different values.
MOST_NUMBERED_ACTIONS = 64
_MOST_UNNAMED_LABELS = 10_000


class Actions(NamedTuple):
    """The action columns, their ``labels`` if they are discrete, and ``values`` (N, 1 or A)."""

    columns: list[Number]
    labels: Labels | None
    values: NDArray


def read(roles: Roles, columns: list[Column]) -> Actions:
    """Return the actions in the N rows of ``columns``."""
    known, space = roles.options["action_labels"], roles.options["action_space"]
    if (like := roles.options["like"]) is not None:
        known, space = like.labels, "continuous"
    if isinstance(known, str):
        raise ValueError(f"action_labels takes a list of all the actions, not {known!r}.")
    if known is not None:
        return with_labels(columns, known, [roles.is_categorical(c.name) for c in columns])
    for column in columns:
        _check_labels(column, roles.is_categorical(column.name), roles.request)
    textual = [_is_text(c, roles.is_categorical(c.name), check=True) for c in columns]
    if _are_discrete(columns, textual, space, roles.request):
        return _encode(columns, textual, None)
    values = [column.matrix(roles.request.check) for column in columns]
    widths = (v.shape[1] if c.is_vector else None for c, v in zip(columns, values, strict=True))
    return Actions([*map(Number, (c.name for c in columns), widths)], None, np.hstack(values))


def with_labels(columns: list[Column], known: Any, categorical: Sequence[bool]) -> Actions:
    """Return the discrete actions in ``columns``, as indices into the labels ``known``."""
    words = any(isinstance(value, str) for value in np.ravel(np.array(known, object)))
    pairs = zip(columns, categorical, strict=True)
    return _encode(columns, [words or _is_text(*pair, check=False) for pair in pairs], known)


def _is_text(column: Column, is_categorical: bool, check: bool) -> bool:
    """Return whether an action column holds labels rather than numbers."""
    if is_categorical or column.is_flags:
        return True
    if check and not column.is_numeric:
        check_categories(column, MOST_NUMBERED_ACTIONS)  # allow labels such as "5 mg"
        if (count := len(column.labels()[0])) > _MOST_UNNAMED_LABELS:
            raise ValueError(
                f"column {column.name!r} has {count} distinct values, like an id. If these are "
                f"the actions, pass {option('categorical', [column.name])}."
            )
    return not column.is_numeric or column.is_beyond_floats


def _check_labels(column: Column, is_categorical: bool, request: Request) -> None:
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


def _are_discrete(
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


def _encode(
    columns: Sequence[Column], textual: Sequence[bool], known: Sequence[Any] | None
) -> Actions:
    """Return discrete actions. Their labels are ``known``, or else the logged ones in order."""
    for column in columns:
        check_codes(column)
    names = [Number(column.name) for column in columns]
    parts = [_labels(column, text) for column, text in zip(columns, textual, strict=True)]
    sizes = [len(values) for values, _ in parts]
    used, rows = np.arange(sizes[0]), parts[0][1]
    if len(parts) > 1:
        joint = np.ravel_multi_index([codes for _, codes in parts], sizes)
        used, rows = np.unique(joint, return_inverse=True)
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
        return Actions(names, logged, rows[:, None].astype(np.int64))

    labels = [np.asarray(label, dtype=object).ravel().tolist() for label in known]
    labels = [[v.item() if isinstance(v, np.generic) else v for v in label] for label in labels]
    number = {key_of(label): i for i, label in enumerate(labels)}
    if len(number) < len(labels) or any(len(label) != len(columns) for label in labels):
        raise ValueError("action_labels must be distinct, with a value for each action column.")
    indices = np.array([number.get(key_of(label), -1) for label in logged])[rows]
    columns[0].refuse(indices < 0, f"The known actions are {list(known)!r:.300}.")
    return Actions(names, labels, indices[:, None])


def _labels(column: Column, textual: bool) -> tuple[list[Label], NDArray]:
    """Return the column's distinct values in sorted order, and each row's index (N,) into them."""
    if not textual:
        values = np.unique(numbers := column.numbers())
        codes = values.searchsorted(numbers)
        return [int(value) if value % 1 == 0 else value for value in values.tolist()], codes
    words, codes = column.labels()
    if set(words) <= {"true", "false"}:
        flags, codes = np.unique(column.flags(), return_inverse=True)
        return flags.tolist(), codes
    return list(words), codes


def key_of(label: Any) -> tuple[str, ...]:
    """Return an action's value in each column, in the spelling by which actions are compared."""
    return tuple(map(as_text, label))
