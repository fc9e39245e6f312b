"""Buffers, which decide which of the stored transitions can be sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from d3rl.core.rules import COUNT, check, whole
from d3rl.dataset.components import EpisodeBase
from d3rl.dataset.store import ColumnStore, Selection
from d3rl.dataset.table import Table
from d3rl.dataset.writers import EpisodeWriter
from d3rl.types import NDArray

_MOST_WAITING = 2048  # transitions or episodes, before those of one more episode may wait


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


@dataclass(slots=True)
class _Run:
    """The transitions of ``episode`` that start at the steps from ``first`` up to ``stop``."""

    episode: EpisodeBase
    first: int
    stop: int


class ColumnBuffer:
    """A buffer of the newest ``limit`` transitions of a ``ColumnStore``, or of all of them.

    Transitions are numbered in the order of their arrival. The index has one entry for each run of
    consecutive steps, so it costs only a few numbers per episode. An entry has the number of its
    ``episode``, the transition number at which the run ``ends`` (exclusive), and the ``offset``
    that turns a step's index in the episode into its transition number.

    Single steps wait until the buffer is next read, and are then stored and indexed together.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._store: ColumnStore | None = None
        self._waiting: list[_Run] = []  # each of another episode
        self._n_waiting = 0  # their transitions
        self._most_waiting = min(limit or _MOST_WAITING, _MOST_WAITING)
        self.followed: EpisodeWriter | None = None
        self._next_step = 0  # of its running episode, the first whose transition is not recorded
        self._runs = Table({name: np.empty(0, int) for name in ("episode", "ends", "offset")})
        self._total = 0  # the transitions ever indexed, including the evicted ones
        self._growing: EpisodeBase | None = None  # the episode whose steps were stored last
        # Only the store's last episode can grow. If ``extend`` interrupts a running episode, the
        # next ``append`` stores that episode again, and ``episodes`` omits the superseded copy.
        self._interrupted: tuple[EpisodeBase, int] | None = None
        self._superseded: set[int] = set()
        self._episodes: list[EpisodeBase] | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self) | {"_episodes": None}

    def __len__(self) -> int:
        return self.transition_count

    @property
    def transition_count(self) -> int:
        """The number of transitions that can be sampled."""
        self._pull()
        total = self._total + self._n_waiting
        return total if self._limit is None else min(total, self._limit)

    @property
    def store(self) -> ColumnStore | None:
        """The store of the buffer's steps, or ``None`` if nothing has been added."""
        self._settle()
        return self._store

    @property
    def episodes(self) -> Sequence[EpisodeBase]:
        """The episodes in the buffer. Each stays complete until its last transition is evicted."""
        self._settle()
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
        if self._waiting and (last := self._waiting[-1]).episode is episode and last.stop == index:
            last.stop += 1
            self._n_waiting += 1
            return
        # An episode that may be invalid is stored at once, and apart from the others.
        self._settle()
        is_new = episode is not self._growing
        self.record(episode, index, index + 1)
        if is_new:
            self._settle()

    def record(self, episode: EpisodeBase, first: int, stop: int) -> None:
        """Add the transitions at the steps from ``first`` up to ``stop`` of a validated episode."""
        last = self._waiting[-1] if self._waiting else None
        if last and last.episode is episode and last.stop == first:
            last.stop = stop
        else:
            is_full = max(self._n_waiting, len(self._waiting)) >= self._most_waiting
            if last and (last.episode is episode or is_full):
                self._settle()
            self._waiting.append(_Run(episode, first, stop))
        self._n_waiting += stop - first
        if self._growing is None:  # it is not yet known whether such steps fit the store
            self._settle()

    def follow(self, writer: EpisodeWriter) -> None:
        """Take the writer's further steps without a call for each, until the next ``extend``."""
        self.followed, self._next_step = writer, writer.size - 1

    def end_followed(self, episode: EpisodeBase, stop: int) -> None:
        """Add the rest of the ``stop`` transitions of the episode that the writer has finished."""
        first, self._next_step = self._next_step, 0
        self.record(episode, first, stop)

    def extend(self, episodes: ColumnStore, counts: NDArray) -> None:
        """Add the first ``counts[i]`` transitions of each episode i of a new store.

        The buffer takes ownership of the store ``episodes``.
        """
        if self.store is not None and self._growing is not None:
            self._interrupted = self._growing, self.store.spans.stop - 1
        store = self._add_rows(episodes)
        self._add_runs(store, counts, first_steps=0)
        self._growing = self.followed = None
        self._grow(store, int(counts.sum()))

    def add_column_ahead(self, name: str, source: str) -> None:
        """Add the extra column ``name``; see ``ColumnStore.add_column_ahead``."""
        if self.store is not None:
            self.store.add_column_ahead(name, source)
            self._episodes = None

    def _pull(self) -> None:
        """Record the transitions that the followed writer's new steps have completed."""
        if (writer := self.followed) and writer.size - 1 > self._next_step:
            first, self._next_step = self._next_step, writer.size - 1
            self.record(writer.episode, first, self._next_step)

    def _settle(self) -> None:
        """Store and index the steps that are waiting."""
        self._pull()
        if not self._waiting:
            return
        runs, self._waiting, self._n_waiting = self._waiting, [], 0
        if self._store is not None and runs[0].episode is self._growing:
            self._continue(self._store, runs.pop(0))
        if runs:
            store = self._add_rows(ColumnStore.of([run.episode for run in runs]))
            self._growing = runs[-1].episode
            if self._interrupted and self._interrupted[0] is runs[0].episode:
                self._superseded.add(self._interrupted[1])
            firsts, stops = np.array([(run.first, run.stop) for run in runs]).T
            self._add_runs(store, stops - firsts, firsts)
            self._grow(store, int(sum(stops - firsts)))

    def _continue(self, store: ColumnStore, run: _Run) -> None:
        """Add a further run of the store's last episode."""
        store.catch_up(run.episode)
        count = run.stop - run.first
        if self._runs.live("offset")[-1] == self._total - run.first:
            self._runs.live("ends")[-1] += count
        else:
            self._add_runs(store, np.array([count]), run.first)
        self._grow(store, count)

    def _add_rows(self, episodes: ColumnStore) -> ColumnStore:
        if self._store is None:
            self._store = episodes
        else:
            self._store.extend(episodes)
        return self._store

    def _add_runs(self, store: ColumnStore, counts: NDArray, first_steps: NDArray | int) -> None:
        """Index ``counts[i]`` steps from ``first_steps[i]`` on, for each of the newest episodes."""
        ends = self._total + np.cumsum(counts)
        numbers = np.arange(store.spans.stop - len(counts), store.spans.stop)
        offsets = ends - counts - first_steps
        self._runs.extend({"episode": numbers, "ends": ends, "offset": offsets})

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
