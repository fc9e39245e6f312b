"""Turning a table into episodes for training."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import one_of, optional
from d3rl.dataset.flat_logs import episode_stops
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table_schema import TableSchema, check_same
from d3rl.dataset.tabular.calendar import ORDERS
from d3rl.dataset.tabular.encoded import EncodedRows
from d3rl.dataset.time_split import TIME
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.table import actions, inheritance, masks
from d3rl.datasets.formats.table.dates import check_stated_order
from d3rl.datasets.formats.table.episodes import Divider
from d3rl.datasets.formats.table.observations import Observations
from d3rl.datasets.formats.table.roles import Roles, expected
from d3rl.datasets.formats.table.sources import open_frame
from d3rl.datasets.formats.table.steps import Steps
from d3rl.types import NDArray

_CHOICES = {"gaps": ("cut", "join"), "dates": ORDERS, "unusual": ("keep", "empty")}


def read_table(source: Any, request: Request, options: Mapping[str, Any]) -> Log:
    """Return the table's episodes. ``options`` are those of ``from_table``.

    The option ``like`` must already be a ``TableSchema`` or ``None``.
    """
    for name, choices in _CHOICES.items():
        optional(one_of(*choices)).check(name, options[name])
    of_file = (options[name] for name in ("decimal", "encoding", "sheet"))
    if not len(frame := open_frame(source, expected(options), *of_file).without_empty_rows()):
        raise ValueError("the table has no rows.")
    roles = Roles(frame, options, request)
    inheritance.check_nothing_is_lost(options, roles.names, request)
    check_stated_order([*roles.columns("step"), *roles.columns("observations")], options["dates"])
    # A column keeps what it has parsed, so another thread can parse while this one sorts the rows.
    with ThreadPoolExecutor(1) as pool:
        numeric = [*roles.columns("reward"), *roles.columns("observations")]
        pool.map(attrgetter("are_plain_numbers"), numeric)
        store, schema = _episodes(roles)
    check_same(options["like"], schema, "The first")
    block: Any = store
    if request.episodes is not None:
        block = [store[number] for number in request.chosen(len(store))]
    space = ActionSpace.CONTINUOUS if schema.labels is None else ActionSpace.DISCRETE
    size, has_rewards = len(schema.labels or ()) or None, bool(roles.names["reward"])
    return Log([block], space, size, has_rewards, {"table": schema.to_json()})


def _episodes(roles: Roles) -> tuple[ColumnStore, TableSchema]:
    """Divide the rows into episodes, read each role's columns, and encode them."""
    divider = Divider(roles)
    steps = Steps(divider, roles.columns("action")[0], roles.request.check)
    rewards = next(map(steps.outcomes, roles.columns("reward")), None)
    terminals = divider.terminals(rewards)
    chosen = actions.read(roles, list(map(steps.of_actions, roles.columns("action"))))
    described = masks.describe(roles, chosen.labels)
    rewards = np.zeros(len(terminals), np.float32) if rewards is None else rewards
    of_steps = {
        "actions": chosen.values[divider.in_order],
        "rewards": rewards[:, None],
        "extras": _extras(roles, divider, steps, described, chosen),
    }

    last = divider.last | (divider.cuts_at_gaps(terminals) & ~np.roll(steps.is_final, -1))
    observations = Observations(roles, divider, terminals)
    last |= observations.breaks(last)
    spans, rows, states = _spans(last, terminals, steps.is_final, observations.following)
    if (ids := divider.ids_at(np.flatnonzero(last))) is not None:
        spans["id"] = ids
    features, cells = observations.fitted(states, spans["start"])

    columns = {"observations": EncodedRows(features, cells).column(), **trees.take(of_steps, rows)}
    store = ColumnStore(columns, spans, cells=cells)
    if not spans["length"].all():  # a lone state is no episode
        store = store.subset(np.flatnonzero(spans["length"]))
    options = inheritance.to_pass_on(
        {**roles.options, "dates": observations.date_order}, roles.names, roles.flags
    )
    is_inherited = roles.options["like"] is not None
    return store, TableSchema(
        features, chosen.columns, chosen.labels, described, options, is_inherited
    )


def _spans(
    last: NDArray, terminals: NDArray, is_final: NDArray, following: NDArray | None
) -> tuple[dict[str, NDArray], Any, Any]:
    """Return a store's spans, and for each of its rows the position of its step and of its state.

    The arguments are (N,) for the sorted rows, as ``Steps`` and ``Observations`` give them.
    """
    stops = episode_stops(last)
    counts, has_final = np.diff(stops, prepend=0), is_final[stops - 1]
    spans = {"length": counts - has_final, "terminated": terminals[stops - 1]}
    rows: Any = slice(len(last))
    states = rows
    if following is not None:  # an episode's last next observation gets a row of its own
        ends, positions = stops[~has_final], np.arange(len(last))
        rows, states = (np.insert(positions, ends, new) for new in (ends - 1, following[ends - 1]))
        counts, has_final = counts + ~has_final, np.ones_like(has_final)
    return spans | {"start": np.cumsum(counts) - counts, "has_final": has_final}, rows, states


def _extras(
    roles: Roles, divider: Divider, steps: Steps, described: list[Any], chosen: actions.Actions
) -> dict[str, NDArray]:
    """Return the extra columns for the sorted rows, checked against the ``chosen`` actions."""
    extras, order = {}, divider.in_order
    for column in map(steps.of_actions, roles.columns("propensity")):
        values = column.numbers()
        column.refuse(values <= 0, "A logged action must have a propensity above 0.")
        column.refuse((values > 1) & bool(chosen.labels), "A probability is at most 1.")
        extras["propensity"] = values[order]
    if described:
        columns = roles.frame.columns([part.name for part in described])
        allowed = masks.read(described, list(map(steps.of_states, columns)))
        forbidden = ~np.take_along_axis(allowed, chosen.values, axis=1)[:, 0]
        action = steps.of_actions(roles.columns("action")[0])
        action.refuse(forbidden, "But the action_mask of that row forbids it.")
        extras[ACTION_MASK] = allowed[order]
    for column in roles.columns("cost"):
        extras["cost"] = steps.outcomes(column)
    if divider.seconds:
        extras[TIME] = divider.seconds.utc[order]
    for column in roles.columns("outcomes"):
        if column.name in ("reward", "propensity", ACTION_MASK, TIME, *extras):
            raise ValueError(f"The outcome {column.name!r} has a name that d3rl uses. Rename it.")
        extras[column.name] = steps.outcomes(column)
    return dict(sorted(extras.items()))
