"""Buffers decide which transitions can be sampled."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from d3rl.core.rules import COUNT, check, whole
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.store import ColumnStore, Selection
from d3rl.dataset.table import Table
from d3rl.types import NDArray


class BufferProtocol(Protocol):
    """A collection of transitions, each an episode and the index of a step in it."""

    def append(self, episode: EpisodeBase, index: int) -> None: ...

    def __getitem__(self, index: int) -> tuple[EpisodeBase, int]: ...

    @property
    def episodes(self) -> Sequence[EpisodeBase]: ...

    @property
    def transition_count(self) -> int: ...


class ColumnBuffer:
    """The newest ``limit`` transitions of a column store, or all of them.

    Transitions are numbered as they arrive, and kept as runs of consecutive steps, so that the
    index costs a few numbers per episode. A run has its ``episode``, the number at which it
    ``ends``, and the ``offset`` from a step's index to its transition's number.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self.store: ColumnStore | None = None
        self._runs = Table({name: np.empty(0, int) for name in ("episode", "ends", "offset")})
        self._total = 0
        self._growing: EpisodeBase | None = None
        # An episode that grows on after ``extend`` is stored anew. Its first copy is not listed.
        self._interrupted: tuple[EpisodeBase, int] | None = None
        self._superseded: set[int] = set()
        self._episodes: list[EpisodeBase] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_episodes": None}

    def __len__(self) -> int:
        return self.transition_count

    @property
    def transition_count(self) -> int:
        return self._total if self._limit is None else min(self._total, self._limit)

    @property
    def episodes(self) -> Sequence[EpisodeBase]:
        """The episodes, each whole as long as any of its transitions is held."""
        if self._episodes is None:
            self._episodes = list(self.listed or ())
        return self._episodes

    @property
    def listed(self) -> ColumnStore | None:
        """The store of ``episodes``."""
        if self.store is None or not self._superseded:
            return self.store
        numbers = np.arange(self.store.spans.first, self.store.spans.stop)
        return self.store.subset(np.flatnonzero(~np.isin(numbers, list(self._superseded))))

    def __getitem__(self, index: int) -> tuple[EpisodeBase, int]:
        store, episodes, steps = self._locate(np.array([range(len(self))[index]]))
        return store.episode(int(episodes[0])), int(steps[0])

    def select(self, indices: NDArray) -> Selection:
        store, episodes, steps = self._locate(indices)
        return store.select(episodes, steps)

    def append(self, episode: EpisodeBase, index: int) -> None:
        """Add one transition. Its episode may have grown since the previous call."""
        continues = False
        if self.store is None or episode is not self._growing:
            store = self._add_rows(ColumnStore.of([episode]))
            self._growing = episode
            if self._interrupted and self._interrupted[0] is episode:
                self._superseded.add(self._interrupted[1])
        else:
            store = self.store
            store.catch_up(episode)
            continues = self._runs.live("offset")[-1] == self._total - index
        if continues:
            self._runs.live("ends")[-1] += 1
        else:
            run = {
                "episode": store.spans.stop - 1,
                "ends": self._total + 1,
                "offset": self._total - index,
            }
            self._runs.extend({name: np.array([value]) for name, value in run.items()})
        self._grow(store, 1)

    def extend(self, episodes: ColumnStore, counts: NDArray) -> None:
        """Take over a new store, and add the first ``counts`` transitions of its episodes."""
        if self.store is not None and self._growing is not None:
            self._interrupted = self._growing, self.store.spans.stop - 1
        store = self._add_rows(episodes)
        ends = self._total + np.cumsum(counts)
        numbers = np.arange(store.spans.stop - len(counts), store.spans.stop)
        self._runs.extend({"episode": numbers, "ends": ends, "offset": ends - counts})
        self._growing = None
        self._grow(store, int(counts.sum()))

    def add_column_ahead(self, name: str, source: str) -> None:
        """As the store's."""
        if self.store is not None:
            self.store.add_column_ahead(name, source)
            self._episodes = None

    def _add_rows(self, episodes: ColumnStore) -> ColumnStore:
        if self.store is None:
            self.store = episodes
        else:
            self.store.extend(episodes)
        return self.store

    def _grow(self, store: ColumnStore, count: int) -> None:
        self._total += count
        self._episodes = None
        if evicted := self._total - len(self):
            self._runs.first += int(self._runs.live("ends").searchsorted(evicted, side="right"))
            store.release(int(self._runs.live("episode")[0]))

    def _locate(self, indices: NDArray) -> tuple[ColumnStore, NDArray, NDArray]:
        if self.store is None:
            raise IndexError("The buffer is empty.")
        numbers = indices + (self._total - len(self))
        position = self._runs.live("ends").searchsorted(numbers, side="right")
        runs = self._runs.at(position + self._runs.first)
        return self.store, runs["episode"], numbers - runs["offset"]


class InfiniteBuffer(ColumnBuffer):
    """Holds every transition."""

    def __init__(self) -> None:
        super().__init__(limit=None)


class FIFOBuffer(ColumnBuffer):
    """Holds the newest ``limit`` transitions."""

    def __init__(self, limit: int) -> None:
        limit = whole(limit)
        check(COUNT, limit=limit)
        super().__init__(limit)


def capacity(buffer: BufferProtocol) -> int | None:
    """Return the most transitions that ``buffer`` keeps, or ``None`` if no limit is known."""
    return getattr(buffer, "_limit", None)
