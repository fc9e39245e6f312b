"""Converts between episodes and the rows of ``TransitionData``, which are whole transitions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.flat_logs import cut_episodes
from d3rl.dataset.store import ColumnStore
from d3rl.types import NDArray

BUILT_IN = ("state_set", "new_state_set", "action_set", "reward_set", "done_set")
TIMEOUTS = "timeout_set"


def extra_names(columns: Mapping[str, Any]) -> list[str]:
    """Return the names of the columns that are not built in."""
    return [name for name in columns if name not in (*BUILT_IN, TIMEOUTS)]


def from_episodes(episodes: Sequence[EpisodeBase], discrete: bool) -> dict[str, NDArray]:
    """Return the columns of a table with one row for each transition of ``episodes``.

    The new state after a terminal step is zeros, unless the episode has a final observation.
    """
    store = ColumnStore.of(episodes)
    columns, counts = store.rows.columns, store.transition_counts(use_final=True)
    if trees.structure(columns["observations"]) != trees.LEAF:
        raise ValueError("A table holds one array per state, but these are tuples or dicts.")
    if taken := [name for name in columns["extras"] if name in (*BUILT_IN, TIMEOUTS)]:
        raise ValueError(f"The extra column {taken[0]!r} has the name of a built-in one.")
    numbers = np.repeat(np.arange(len(store)), counts)
    index = np.arange(len(numbers)) - (np.cumsum(counts) - counts)[numbers]
    steps, last = store.select(numbers, index), index == counts[numbers] - 1
    actions = steps.take("actions", index)
    return {
        "state_set": steps.take("observations", index),
        "new_state_set": steps.take(
            "observations", index + 1, (index + 1 < steps.length) | steps.has_final
        ),
        "action_set": actions[:, 0].astype(np.int64) if discrete else actions,
        "reward_set": steps.take("rewards", index)[:, 0],
        "done_set": last & steps.terminated,
        TIMEOUTS: last & ~steps.terminated,
        **steps.take("extras", index),
    }


def to_episodes(rows: Mapping[str, NDArray]) -> ColumnStore:
    """Return the episodes that the rows form.

    An episode also ends where a row's new state differs from the next row's state, so that every
    transition keeps its own new state.
    """
    states, new_states, count = rows["state_set"], rows["new_state_set"], len(rows["done_set"])
    if states.shape != new_states.shape:
        raise ValueError(f"state_set is {states.shape}, but new_state_set is {new_states.shape}.")
    dtype = np.result_type(states, new_states)
    differs = (new_states[:-1] != states[1:]).any(axis=tuple(range(1, states.ndim)))
    ends = rows["done_set"] | rows[TIMEOUTS]
    store = cut_episodes(
        states.astype(dtype, copy=False),
        rows["action_set"].reshape(count, -1),
        rows["reward_set"],
        rows["done_set"],
        ends | np.append(differs, True),
        {name: rows[name] for name in extra_names(rows)},
        new_states,
    )
    if (jumps := np.flatnonzero(differs & ~ends[:-1])).size:
        warn(
            f"After {len(jumps)} rows, such as row {jumps[0]}, the next row starts in another "
            "state, so an episode is cut off there. The transitions are right, but returns are "
            "not if the rows were shuffled. Pass timeout=True for the last step before a reset."
        )
    return store
