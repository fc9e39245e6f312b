"""Values of transitions that are worked out once for each episode, and then looked up."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from d3rl.dataset.batches import LazySequence
from d3rl.dataset.components import Transition
from d3rl.dataset.store import Selection
from d3rl.types import NDArray

# From a built-in picker and all the transitions of one episode to one row for each.
Compute = Callable[[Any, Selection], NDArray]
_Episodes = dict[int, tuple[Hashable, NDArray]]


class EpisodeMemo:
    """It keeps no dataset alive, and a copy of it is empty."""

    def __init__(self) -> None:
        self._key: Hashable = None
        self._columns: dict[int, tuple[weakref.ref[Any], _Episodes]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return EpisodeMemo, ()

    def look_up(
        self, transitions: Sequence[Transition], key: Hashable, compute: Compute
    ) -> NDArray | None:
        """One row for each transition, or ``None`` unless built-in pickers gathered them all.

        ``key`` stands for all that ``compute`` depends on. A new key forgets the old values.
        """
        if not isinstance(transitions, LazySequence) or not transitions.sources:
            return None
        if key != self._key:
            self._key, self._columns = key, {}
        rows = []
        for picker, steps in transitions.sources:
            episodes = self._episodes_in(steps.columns["rewards"])
            # An episode that is still being written changes one of the last three.
            parts = (steps.start, steps.index, steps.length, steps.terminated, steps.has_final)
            for i, (start, index, *extent) in enumerate(np.stack(parts, axis=1).tolist()):
                version = (picker, *extent)
                if start not in episodes or episodes[start][0] != version:
                    episodes[start] = version, compute(picker, steps.whole_episode(i))
                rows.append(episodes[start][1][index])
        return np.array(rows)

    def _episodes_in(self, column: Any) -> _Episodes:
        self._columns = {key: x for key, x in self._columns.items() if x[0]() is not None}
        return self._columns.setdefault(id(column), (weakref.ref(column), {}))[1]
