"""Cuts flat arrays, which hold all the episodes end to end, into episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import validation
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.end_flags import Kind, combine
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table import concatenate
from d3rl.types import NDArray


def cut_at_flags(columns: dict[str, Any], terminals: Any, timeouts: Any) -> ColumnStore:
    """Return the episodes in N rows from ``as_columns``. Each terminal or timeout ends one."""
    flags = {"terminals": validation.as_flags(terminals, "terminals")}
    if timeouts is not None:
        flags["timeouts"] = validation.as_flags(timeouts, "timeouts")
    validation.check_lengths({"actions": columns["actions"], **flags})
    kinds = (Kind.TERMINAL, Kind.TIMEOUT)
    ends = combine(zip(kinds, flags.values(), strict=False), len(columns["actions"]))
    return cut_episodes(**columns, terminals=ends.terminal, last=ends.last)


def cut_episodes(
    observations: Any,
    actions: Any,
    rewards: Any,
    terminals: NDArray,
    last: NDArray,
    extras: Mapping[str, Any] | None = None,
    next_observations: NDArray | None = None,
    *,
    ids: NDArray | None = None,
    copy: bool = True,
    check_finite: bool = True,
) -> ColumnStore:
    """Validate N rows, and return their episodes. Each row that ``last`` marks ends one.

    Args:
        terminals: (N,) booleans, true where an episode terminated.
        last: (N,) booleans, true where an episode ends in any way.
        next_observations: (N, ...). Only each episode's last one is kept, as its final observation.
        ids: (E,), the id of each episode.
        copy: Whether to copy the arrays. A caller that owns them passes ``False``.
        check_finite: Whether to reject NaN and infinite values.
    """
    columns = validation.as_columns(observations, actions, rewards, extras)
    validation.check_lengths({"actions": columns["actions"], "terminals": terminals})
    if check_finite:
        validation.check_finite(columns)
    stop = episode_stops(last)
    length = np.diff(stop, prepend=0)
    spans = {
        "start": stop - length,
        "length": length,
        "terminated": terminals[stop - 1],
        "has_final": np.full(len(stop), next_observations is not None),
    }
    if ids is not None:
        spans["id"] = ids
    if next_observations is not None:
        columns = _with_final_rows(columns, stop, next_observations, check_finite)
        spans["start"] += np.arange(len(stop))
    elif copy:
        columns = trees.apply(concatenate, columns)
    return ColumnStore(columns, spans)


def episode_stops(ends: NDArray) -> NDArray:
    """Return the row after the end of each episode, (E,), given (N,) booleans that mark the ends.

    Any rows after the last end become one more episode, with a warning.
    """
    stops = np.flatnonzero(ends) + 1
    if ends[-1]:
        return stops
    tail = len(ends) - (stops[-1] if len(stops) else 0)
    warn(
        f"The last {tail} rows have no end flag and are kept as one truncated episode. "
        "Set terminals or timeouts on the last row of every episode."
    )
    return np.append(stops, len(ends))


def _with_final_rows(
    columns: dict[str, Any], stop: NDArray, next_observations: NDArray, check_finite: bool
) -> dict[str, Any]:
    """Return ``columns`` with one more row after each episode, for its final observation."""
    observations = columns["observations"]
    if next_observations.size != observations.size:
        raise ValueError(
            f"next_observations have shape {next_observations.shape}, "
            f"but observations have {observations.shape}."
        )
    finals = trees.take(columns, stop - 1)
    finals["observations"] = next_observations.reshape(observations.shape)[stop - 1]
    if check_finite:
        validation.check_finite({"the episodes' last next_observations": finals["observations"]})
    return dict(trees.apply(lambda old, new: np.insert(old, stop, new, axis=0), columns, finals))


class EpisodeGenerator:
    """Cuts N flat rows into episodes. See ``MDPDataset`` for the arguments."""

    def __init__(
        self, observations: Any, actions: Any, rewards: Any, terminals: Any, timeouts: Any = None
    ) -> None:
        columns = validation.as_columns(observations, actions, rewards, None)
        self._store = cut_at_flags(columns, terminals, timeouts)

    def __call__(self) -> Sequence[EpisodeBase]:
        """Return the episodes as a list."""
        return list(self._store)
