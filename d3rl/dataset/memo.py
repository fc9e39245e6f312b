"""A cache for per-transition values, such as returns-to-go, that are computed per episode."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from d3rl.dataset.batches import LazySequence
from d3rl.dataset.components import Transition
from d3rl.dataset.store import Selection
from d3rl.types import NDArray

# Takes a built-in picker and all the transitions of one episode, and returns a row for each.
Compute = Callable[[Any, Selection], NDArray]
# Maps an episode's first row in the store to the version of the episode and its cached values.
_Episodes = dict[int, tuple[Hashable, NDArray]]


class EpisodeMemo:
    """Computes values for a whole episode when one of its transitions is first looked up.

    The cache refers to datasets only weakly, so it keeps none alive. A copy or pickle of it is
    empty.
    """

    def __init__(self) -> None:
        self._key: Hashable = None
        self._columns: dict[int, tuple[weakref.ref[Any], _Episodes]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return EpisodeMemo, ()

    def look_up(
        self, transitions: Sequence[Transition], key: Hashable, compute: Compute
    ) -> NDArray | None:
        """Return the value of each transition, and call ``compute`` for episodes not yet cached.

        The result is ``None`` unless built-in pickers gathered all the transitions. ``key`` must
        cover everything else that ``compute`` depends on. A new key clears the cache.
        """
        if not isinstance(transitions, LazySequence) or not transitions.sources:
            return None
        if key != self._key:
            self._key, self._columns = key, {}
        rows = []
        for picker, steps in transitions.sources:
            episodes = self._episodes_in(steps.columns["rewards"])
            # When an episode grows, its length or one of its flags changes, and so its version.
            parts = (steps.start, steps.index, steps.length, steps.terminated, steps.has_final)
            for i, (start, index, *extent) in enumerate(np.stack(parts, axis=1).tolist()):
                version = (picker, *extent)
                if start not in episodes or episodes[start][0] != version:
                    episodes[start] = version, compute(picker, steps.whole_episode(i))
                rows.append(episodes[start][1][index])
        return np.array(rows)

    def _episodes_in(self, column: Any) -> _Episodes:
        """Return the cache of the store that owns ``column``.

        The caches of stores that have been garbage-collected are dropped first.
        """
        self._columns = {key: x for key, x in self._columns.items() if x[0]() is not None}
        return self._columns.setdefault(id(column), (weakref.ref(column), {}))[1]
