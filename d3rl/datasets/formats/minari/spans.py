"""Splitting a stored episode where its flags show that the env's episode ended earlier."""

import numpy as np

from d3rl.dataset.end_flags import Kind, combine
from d3rl.types import NDArray

# A part's first step and length, whether it terminated, and whether it has a final observation.
Span = tuple[int, int, bool, bool]


def spans_of(terminations: NDArray, truncations: NDArray, has_final: bool) -> list[Span]:
    """Return the parts of a stored episode, given its (T,) flags. Usually there is one part.

    Only the last part can have a final observation. The observation after an earlier flag may come
    from a reset.
    """
    count = len(terminations)
    if not (np.count_nonzero(terminations[:-1]) or np.count_nonzero(truncations[:-1])):
        return [(0, count, bool(terminations[-1]), has_final)]
    # An env that is stepped past its time limit sets truncated at every further step. Only the last
    # of those steps ends the episode.
    truncated = (truncations != 0) & np.append(truncations[1:] == 0, True)
    ends = combine([(Kind.TERMINATED, terminations != 0), (Kind.TIMEOUT, truncated)], count)
    stops = [*(np.flatnonzero(ends.last[:-1]) + 1).tolist(), count]
    return [
        (start, stop - start, bool(ends.terminal[stop - 1]), has_final and stop == count)
        for start, stop in zip([0, *stops], stops, strict=False)
    ]
