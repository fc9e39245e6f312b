"""Reading arrays that have all episodes end to end, whole or a part at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from d3rl.core import trees
from d3rl.dataset import validation
from d3rl.dataset.action_space import describe_actions
from d3rl.dataset.flat_logs import cut_episodes, episode_stops
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.interface import Request
from d3rl.types import NDArray

_BLOCK_BYTES = 32 << 20


def blocks(
    columns: Mapping[str, Any], terminals: NDArray, last: NDArray, request: Request
) -> Iterator[ColumnStore]:
    """Yield the requested episodes in blocks. An episode ends after each ``last`` row.

    Args:
        columns: Further arguments of ``cut_episodes``, such as ``observations``, by name. Their
            arrays need only ``shape``, ``dtype`` and slicing, so h5py's datasets work.
        terminals: (N,) booleans that mark the rows at which an episode terminated.
        last: (N,) booleans that mark the last row of each episode.
    """
    named = dict(validation.named_columns(columns))
    validation.check_lengths(named | {"terminals": terminals})
    row_bytes = sum(
        math.prod(guards.check_step_shape(array.shape[1:], name)) * array.dtype.itemsize
        for name, array in named.items()
    )
    stops = episode_stops(last)
    ends = np.zeros_like(terminals)
    ends[stops - 1] = True

    most_rows = _BLOCK_BYTES // max(row_bytes, 1) if request.stream else len(ends)
    chosen = request.chosen(len(stops))
    request.flaws.total = len(chosen)
    for rows in _runs(stops, chosen, most_rows):
        guards.check_memory([rows.stop - rows.start], row_bytes, "the data")
        with guards.prefixed(f"counting from row {rows.start}, " if rows.start else ""):
            block = cut_episodes(
                **trees.take(dict(columns), rows),
                terminals=terminals[rows],
                last=ends[rows],
                copy=False,
                check_finite=False,
            )
        numbers = stops.searchsorted(rows.start, "right") + np.arange(len(block))
        starts = stops[numbers] - block.spans.columns["length"]
        yield request.flaws.finite(block, numbers, starts) if request.check else block


def _runs(stops: NDArray, chosen: Sequence[int], most_rows: int) -> Iterator[slice]:
    """Yield slices of the chosen episodes' rows.

    Adjacent episodes share a slice, as long as it has at most ``most_rows`` rows.
    """
    edges = [0, *stops.tolist()]
    start = stop = edges[chosen[0]]
    for number in chosen:
        if stop > start and (edges[number] != stop or edges[number + 1] - start > most_rows):
            yield slice(start, stop)
            start = edges[number]
        stop = edges[number + 1]
    yield slice(start, stop)


def actions_of_all(parts: Iterable[Any], request: Request) -> dict[str, Any]:
    """Return the ``action_space`` and ``action_size`` that all of a file's actions imply.

    This is for a file that states no action space, where the requested episodes alone could suggest
    the wrong one. The result is empty if the loaded episodes can be left to decide.

    Args:
        parts: Arrays that together hold all the actions.
    """
    if request.episodes is None:
        return {}
    columns = []
    for part in parts:
        if math.prod(part.shape[1:]) != 1:
            return {}  # vectors are continuous, whichever episodes are chosen
        columns.append(guards.read_whole(part, "actions").reshape(-1, 1))
    found = describe_actions(np.concatenate(columns), None, None)
    return {} if found.ambiguous else {"action_space": found.space, "action_size": found.size}
