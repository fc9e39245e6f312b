"""Buffers, which decide which of the stored transitions can be sampled."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from d3rl.core.rules import COUNT, check, whole
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.store import ColumnStore, Selection
from d3rl.dataset.table import Table
from d3rl.types import NDArray


class BufferProtocol(Protocol):
    """The interface of a buffer, which holds each transition as an episode and a step index."""

    def append(self, episode: EpisodeBase, index: int) -> None:
        """Add the transition that starts at step ``index`` of ``episode``."""

    def __getitem__(self, index: int) -> tuple[EpisodeBase, int]:
        """Return the episode and the step index of the transition at position ``index``."""

    @property
    def episodes(self) -> Sequence[EpisodeBase]:
        """The episodes that the buffer's transitions belong to."""

    @property
    def transition_count(self) -> int:
        """The number of transitions in the buffer."""


class ColumnBuffer:
    """A buffer of the newest ``limit`` transitions of a ``ColumnStore``, or of all of them.

    Transitions are numbered in the order of their arrival. The index has one entry for each run of
    consecutive steps, so it costs only a few numbers per episode. An entry has the number of its
    ``episode``, the transition number at which the run ``ends`` (exclusive), and the ``offset``
    that turns a step's index in the episode into its transition number.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self.store: ColumnStore | None = None
        self._runs = Table({name: np.empty(0, int) for name in ("episode", "ends", "offset")})
        self._total = 0  # the transitions ever added, including the evicted ones
        self._growing: EpisodeBase | None = None  # the episode that ``append`` was last given
        # Only the store's last episode can grow. If ``extend`` interrupts a running episode, the
        # next ``append`` stores that episode again, and ``episodes`` omits the superseded copy.
        self._interrupted: tuple[EpisodeBase, int] | None = None
        self._superseded: set[int] = set()
        self._episodes: list[EpisodeBase] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_episodes": None}

    def __len__(self) -> int:
        return self.transition_count

    @property
    def transition_count(self) -> int:
        """The number of transitions that can be sampled."""
        return self._total if self._limit is None else min(self._total, self._limit)

    @property
    def episodes(self) -> Sequence[EpisodeBase]:
        """The episodes in the buffer. Each stays complete until its last transition is evicted."""
        if self._episodes is None:
            self._episodes = list(self.listed or ())
        return self._episodes

    @property
    def listed(self) -> ColumnStore | None:
        """A store of exactly the buffer's ``episodes``, or ``None`` if nothing has been added."""
        if self.store is None or not self._superseded:
            return self.store
        numbers = np.arange(self.store.spans.first, self.store.spans.stop)
        return self.store.subset(np.flatnonzero(~np.isin(numbers, list(self._superseded))))

    def __getitem__(self, index: int) -> tuple[EpisodeBase, int]:
        store, episodes, steps = self._locate(np.array([range(len(self))[index]]))
        return store.episode(int(episodes[0])), int(steps[0])

    def select(self, indices: NDArray) -> Selection:
        """Return the steps at which the transitions at the positions ``indices`` (B,) start."""
        store, episodes, steps = self._locate(indices)
        return store.select(episodes, steps)

    def append(self, episode: EpisodeBase, index: int) -> None:
        """Add the transition at step ``index``. The episode may have grown since the last call."""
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
            self._add_runs(store, np.array([1]), first_step=index)
        self._grow(store, 1)

    def extend(self, episodes: ColumnStore, counts: NDArray) -> None:
        """Add the first ``counts[i]`` transitions of each episode i of a new store.

        The buffer takes ownership of the store ``episodes``.
        """
        if self.store is not None and self._growing is not None:
            self._interrupted = self._growing, self.store.spans.stop - 1
        store = self._add_rows(episodes)
        self._add_runs(store, counts, first_step=0)
        self._growing = None
        self._grow(store, int(counts.sum()))

    def add_column_ahead(self, name: str, source: str) -> None:
        """Add the extra column ``name``; see ``ColumnStore.add_column_ahead``."""
        if self.store is not None:
            self.store.add_column_ahead(name, source)
            self._episodes = None

    def _add_rows(self, episodes: ColumnStore) -> ColumnStore:
        if self.store is None:
            self.store = episodes
        else:
            self.store.extend(episodes)
        return self.store

    def _add_runs(self, store: ColumnStore, counts: NDArray, first_step: int) -> None:
        """Index ``counts[i]`` steps from ``first_step`` on, for each of the newest episodes."""
        ends = self._total + np.cumsum(counts)
        numbers = np.arange(store.spans.stop - len(counts), store.spans.stop)
        self._runs.extend({"episode": numbers, "ends": ends, "offset": ends - counts - first_step})

    def _grow(self, store: ColumnStore, count: int) -> None:
        """Count ``count`` new transitions, and evict the oldest ones beyond the limit."""
        self._total += count
        self._episodes = None
        if evicted := self._total - len(self):
            self._runs.first += int(self._runs.live("ends").searchsorted(evicted, side="right"))
            store.release(int(self._runs.live("episode")[0]))

    def _locate(self, indices: NDArray) -> tuple[ColumnStore, NDArray, NDArray]:
        """Return the store, and the episode number and step index at each of ``indices``."""
        if self.store is None:
            raise IndexError("The buffer is empty.")
        numbers = indices + (self._total - len(self))
        position = self._runs.live("ends").searchsorted(numbers, side="right")
        runs = self._runs.at(position + self._runs.first)
        return self.store, runs["episode"], numbers - runs["offset"]


class InfiniteBuffer(ColumnBuffer):
    """A buffer that keeps every transition."""

    def __init__(self) -> None:
        super().__init__(limit=None)


class FIFOBuffer(ColumnBuffer):
    """A buffer that keeps the newest ``limit`` transitions."""

    def __init__(self, limit: int) -> None:
        limit = whole(limit)
        check(COUNT, limit=limit)
        super().__init__(limit)


def capacity(buffer: BufferProtocol) -> int | None:
    """Return the most transitions that ``buffer`` keeps, or ``None`` if no limit is known."""
    return getattr(buffer, "_limit", None)
