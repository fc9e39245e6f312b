"""Turning a table into episodes for training, or into a model's inputs for prediction."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core.notices import warn
from d3rl.core.rules import one_of, optional
from d3rl.dataset.end_flags import jumps
from d3rl.dataset.flat_logs import cut_episodes
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.table_schema import Feature, TableSchema, check_same
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.table import actions, features
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.episodes import Divider
from d3rl.datasets.formats.table.roles import Roles, expected
from d3rl.datasets.formats.table.sources import open_frame
from d3rl.types import NDArray


def read_table(source: Any, request: Request, options: Mapping[str, Any]) -> Log:
    """Return the table's episodes. ``options`` are those of ``from_table``.

    The option ``like`` must already be a ``TableSchema`` or ``None``.
    """
    optional(one_of("cut", "join")).check("gaps", options["gaps"])
    frame = open_frame(source, expected(options), options["decimal"], options["encoding"])
    roles = Roles(frame.without_empty_rows(), options, request)
    frame, names = roles.frame, roles.names
    divider, present = Divider(roles), roles.columns("observations")
    with ThreadPoolExecutor(1) as pool:  # Arrow parses the numbers while the rows are sorted
        pool.map(lambda column: column.is_flags, present)
        rewards = roles.columns("reward")[0].matrix(request.check) if names["reward"] else None
        order, last, terminals = divider.arrange(rewards)

    places = np.empty_like(order)  # the position of each table row after sorting
    places[order] = np.arange(len(order))

    # A terminal row's next cells may be empty.
    goes_on = ~terminals[places] & bool(names["next_observations"])
    following = frame.only(goes_on).columns(names["next_observations"]) if goes_on.any() else []
    described = _features(roles, present, following)
    observations = features.encode(described, present, request.check, places)
    schema, chosen = _actions(roles, described)
    check_same(options["like"], schema, "The first")
    schema = replace(schema, masks=_masks(roles, schema))

    next_observations = None
    if following:
        next_observations = observations.copy()
        encoded = features.encode(described, following, request.check)
        next_observations[places[goes_on]] = encoded
        last = last | _jumps(observations, next_observations, last, frame.rows[order])

    store = cut_episodes(
        observations,
        chosen[order],
        np.zeros(len(order), np.float32) if rewards is None else rewards[order],
        terminals,
        last,
        {name: values[order] for name, values in _extras(roles, schema, chosen).items()},
        next_observations,
        ids=divider.ids(order[last]),
        copy=False,
        check_finite=False,  # the columns checked their values, with errors that name the row
    )
    block: Any = store
    if request.episodes is not None:
        block = [store[number] for number in request.chosen(len(store))]
    space = ActionSpace.CONTINUOUS if schema.labels is None else ActionSpace.DISCRETE
    size = schema.labels and len(schema.labels)
    return Log([block], space, size or None, rewards is not None, {"table": schema.to_json()})


def read_inputs(source: Any, schema: TableSchema, **options: Any) -> tuple[NDArray, Any]:
    """Return a table's features (N, F), encoded by ``schema``, and its action mask (N, A).

    The mask is ``None`` if the table has no mask columns. Empty rows are skipped only in a
    delimited text file. If that file has a single column, only the empty rows at its end are
    skipped, because any other could be a missing value.
    """
    names, flags = ([part.name for part in parts] for parts in (schema.features, schema.masks))
    frame = open_frame(source, names + flags, **options)
    if frame.is_delimited:
        filled = frame.without_empty_rows()
        frame = filled if len(frame.names) > 1 else frame.only(frame.rows <= filled.rows[-1])
    frame = frame.with_decimals_of([f.name for f in schema.features if f.categories is None])
    observations = features.encode(schema.features, frame.columns(names))
    if not frame.matches(flags):
        return observations, None
    allowed = actions.mask(schema.masks, columns := frame.columns(flags))
    columns[0].refuse(allowed.sum(axis=1) == 0, "The action_mask of that row allows no action.")
    return observations, allowed


def _features(roles: Roles, present: list[Column], following: list[Column]) -> list[Feature]:
    if (like := roles.options["like"]) is not None:
        if len(present) != len(like.features):
            raise ValueError("with like=, leave observations out, or give the same columns.")
        return [replace(f, name=c.name) for f, c in zip(like.features, present, strict=True)]
    return [
        features.describe([column, *following[i : i + 1]], roles.is_categorical(column.name))
        for i, column in enumerate(present)
    ]


def _actions(roles: Roles, described: list[Feature]) -> tuple[TableSchema, NDArray]:
    """Return the schema, and each row's action as an index (N, 1) or a vector (N, A)."""
    columns, like = roles.columns("action"), roles.options["like"]
    known, space = roles.options["action_labels"], roles.options["action_space"]
    if like is not None:
        known, space = like.labels, "continuous"
    if isinstance(known, str):
        raise ValueError(f"action_labels takes a list of all the actions, not {known!r}.")
    known_values = np.ravel(np.array([] if known is None else known, object))
    words = any(isinstance(value, str) for value in known_values)
    for column in columns if known is None else ():
        actions.check_labels(column, roles.is_categorical(column.name), roles.request)
    textual = [words or _is_text(roles, column, check=known is None) for column in columns]
    if known is not None or actions.are_discrete(columns, textual, space, roles.request):
        for column in columns:
            column.check_codes()
        labels, indices = actions.encode(columns, textual, known)
        return TableSchema(described, [Feature(c.name) for c in columns], labels), indices
    parts = [Feature(c.name, c.matrix(False).shape[1] if c.is_vector else None) for c in columns]
    vectors = features.encode(parts, columns, roles.request.check)
    return TableSchema(described, parts, None), vectors


def _is_text(roles: Roles, column: Column, check: bool) -> bool:
    """Return whether an action column holds labels rather than numbers."""
    if roles.is_categorical(column.name) or column.is_flags:
        return True
    if check and not column.is_numeric:
        column.check_categories(actions.MOST_NUMBERED_ACTIONS)  # allow labels such as "5 mg"
    return not column.is_numeric or column.is_beyond_floats


def _masks(roles: Roles, schema: TableSchema) -> list[Feature]:
    if not roles.names["action_mask"]:
        return []
    if schema.labels is None:
        raise ValueError("action_mask is for discrete actions, and these are continuous.")
    numbered = all(type(label[0]) is int for label in schema.labels)
    ordered = numbered or roles.options["action_labels"] is not None or roles.options["like"]
    columns = roles.columns("action_mask")
    return actions.describe_mask(columns, roles.options["action_mask"], schema.labels, ordered)


def _extras(roles: Roles, schema: TableSchema, chosen: NDArray) -> dict[str, NDArray]:
    """Return the propensities and the action mask, checked against the ``chosen`` actions."""
    extras = {}
    for column in roles.columns("propensity"):
        values = extras["propensity"] = column.numbers()
        column.refuse(values <= 0, "A logged action must have a propensity above 0.")
        column.refuse((values > 1) & bool(schema.labels), "A probability is at most 1.")
    if schema.masks:
        columns = roles.frame.columns([part.name for part in schema.masks])
        allowed = extras[ACTION_MASK] = actions.mask(schema.masks, columns)
        forbidden = ~np.take_along_axis(allowed, chosen, axis=1)[:, 0]
        action = roles.frame.column(schema.actions[0].name)
        action.refuse(forbidden, "But the action_mask of that row forbids it.")
    return extras


def _jumps(observations: NDArray, following: NDArray, last: NDArray, rows: NDArray) -> NDArray:
    """Return (N,) booleans, true where a row's next observation differs from the following row."""
    found: NDArray = np.append(jumps(following[:-1], observations[1:]), False) & ~last
    if found.any():
        warn(
            f"In {found.sum()} places, first in row {rows[found.argmax()]}, the next observation "
            "is not the observation of the next row. Episodes are cut off there."
        )
    return found
