"""The column store, which keeps all episodes in flat arrays and each episode as a row range."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from d3rl.core import trees
from d3rl.dataset import validation
from d3rl.dataset.components import Episode, EpisodeBase, extras_of, final_observation_of, id_of
from d3rl.dataset.deferred import DeferredColumn, DeferredEpisode, Stretch
from d3rl.dataset.table import Table, concatenate
from d3rl.dataset.tabular.cells import Cells
from d3rl.types import NDArray

_OWN = (Episode, DeferredEpisode)


@dataclass(frozen=True)
class Selection:
    """B steps of a column store, from which a picker or a slicer gathers a batch.

    Attributes:
        columns: The store's flat arrays: observations, actions, rewards and extras.
        start: (B,), the row at which each step's episode starts.
        length: (B,), the number of steps in that episode.
        terminated: (B,), whether that episode terminated.
        has_final: (B,), whether that episode has a final observation.
        index: (B,), the index of each step within its episode.
    """

    columns: dict[str, Any]
    start: NDArray
    length: NDArray
    terminated: NDArray
    has_final: NDArray
    index: NDArray

    def episode(self, i: int) -> Episode:
        """Return the episode of step ``i``, as views of the columns."""
        return _view(
            self.columns, self.start[i], self.length[i], self.terminated[i], self.has_final[i]
        )

    def whole_episode(self, i: int) -> "Selection":
        """Return the selection of every transition in the episode of step ``i``."""
        count = self.length[i] - (not (self.terminated[i] or self.has_final[i]))
        return replace(self.part(np.full(count, i)), index=np.arange(count))

    def part(self, which: NDArray | slice) -> "Selection":
        """Return the selection of the steps that ``which`` picks from these B steps."""
        arrays = (self.start, self.length, self.terminated, self.has_final, self.index)
        return Selection(self.columns, *(array[which] for array in arrays))

    def take(self, name: str, steps: NDArray, valid: NDArray | None = None) -> Any:
        """Return the column ``name`` at ``steps``, with zeros where ``valid`` is false.

        ``steps`` (B, ...) are indices within each of the B episodes, and ``valid`` has the same
        shape.
        """
        rows = (steps.T + self.start).T
        blank = None if valid is None or valid.all() else np.nonzero(~valid)
        if blank:
            rows[blank] = 0

        def take(column: NDArray) -> NDArray:
            # ndarray.take is faster than indexing, but it copies a non-contiguous column first.
            contiguous = isinstance(column, np.ndarray) and column.flags.c_contiguous
            values = column.take(rows, axis=0) if contiguous else column[rows]
            if blank:
                values[blank] = 0
            return values

        return trees.apply(take, self.columns[name])

    def take_extra(self, name: str, steps: NDArray, valid: NDArray | None = None) -> Any:
        """Return the extra column ``name`` at ``steps``, as ``take`` does."""
        return replace(self, columns=self.columns["extras"]).take(name, steps, valid)

    def frames(self, steps: NDArray, n_frames: int, valid: NDArray | None = None) -> Any:
        """Return the observations at ``steps``, each stacked with the frames before it.

        An observation (C, ...) becomes (n_frames * C, ...), oldest frame first. Frames before the
        start of the episode are zeros.
        """
        if n_frames == 1:
            return self.take("observations", steps, valid)
        history = steps[..., None] + np.arange(1 - n_frames, 1)
        known = history >= 0 if valid is None else (history >= 0) & valid[..., None]
        return trees.apply(
            lambda leaf: leaf.reshape(*steps.shape, -1, *leaf.shape[steps.ndim + 2 :]),
            self.take("observations", history, known),
        )


def select(episode: EpisodeBase, indices: NDArray) -> Selection:
    """Return the selection of the steps ``indices`` of an episode that need not be in a store.

    The selection does not include the episode's final observation.
    """
    columns = _columns(episode) | {"observations": trees.as_arrays(episode.observations)}
    start, length, terminated, has_final = (
        np.full(len(indices), value) for value in (0, episode.size(), episode.terminated, False)
    )
    return Selection(columns, start, length, terminated, has_final, indices)


class ColumnStore(Sequence[EpisodeBase]):
    """A sequence of validated episodes, each of which is a view of shared flat columns.

    A final observation takes one more row after its episode, so that a next observation is always
    in the next row. The other columns repeat their last value in that row.

    An episode has a number, which stays the same when earlier episodes are released, and a
    position, which counts from the first episode that remains. Indexing the store uses positions.

    Attributes:
        rows: The table of steps, with observations, actions, rewards and extras.
        spans: The table of episodes, which says where each one lies in ``rows``.
        cells: If the rows came from a table and none was added, its observed cells.
    """

    def __init__(
        self,
        columns: dict[str, Any],
        spans: dict[str, NDArray],
        originals: dict[int, EpisodeBase] | None = None,
        cells: Cells | None = None,
    ) -> None:
        """Wrap columns that have already been validated.

        Args:
            spans: The arrays ``start``, ``length``, ``terminated`` and ``has_final``, with one
                entry per episode. An optional object array ``id`` holds strings or ``None``.
            originals: The episodes that are of a user's own class, by number.
        """
        self.rows, self.cells = Table(columns), cells
        self.spans = Table({"id": np.full(len(spans["start"]), None)} | spans)
        # A user's own episode class carries more than the columns, and their picker may need it.
        self._originals = originals or {}
        self._views: dict[int, EpisodeBase] = {}
        self._layout = validation.layout(columns)

    @classmethod
    def of(cls, episodes: Sequence[EpisodeBase]) -> "ColumnStore":
        """Return a store with validated copies of ``episodes``.

        If ``episodes`` is itself a store, the result shares its columns.
        """
        if isinstance(episodes, ColumnStore):
            return episodes.subset(np.arange(len(episodes)))
        columns = _checked_at_once(episodes) or _checked_one_by_one(episodes)
        length = np.array([episode.size() for episode in episodes])
        has_final = np.array([final_observation_of(episode) is not None for episode in episodes])
        spans = {
            "start": np.cumsum(length + has_final) - length - has_final,
            "length": length,
            "terminated": np.array([bool(episode.terminated) for episode in episodes]),
            "has_final": has_final,
            "id": np.array(list(map(id_of, episodes)), object),
        }
        originals = {i: e for i, e in enumerate(episodes) if type(e) not in _OWN}
        return cls(columns, spans, originals)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_views": {}}  # a pickled view would become a separate array

    def __len__(self) -> int:
        return len(self.spans)

    @overload
    def __getitem__(self, index: int) -> EpisodeBase: ...
    @overload
    def __getitem__(self, index: slice) -> list[EpisodeBase]: ...
    def __getitem__(self, index: int | slice) -> EpisodeBase | list[EpisodeBase]:
        chosen = range(self.spans.first, self.spans.stop)[index]
        return self.episode(chosen) if isinstance(chosen, int) else list(map(self.episode, chosen))

    def __iter__(self) -> Iterator[EpisodeBase]:
        return map(self.episode, range(self.spans.first, self.spans.stop))

    def episode(self, number: int) -> EpisodeBase:
        """Return the episode ``number``, as views of the columns.

        The same object is returned each time, until the episode grows or the columns are
        reallocated.
        """
        if number not in self._views:
            span = self.spans.at(number)
            span["start"] -= self.rows.base
            view = _view(self.rows.columns, **span)
            original = self._originals.get(number)
            self._views[number] = view if original is None else _in_place_of(original, view)
        return self._views[number]

    def select(self, numbers: NDArray, indices: NDArray) -> Selection:
        """Return the selection of step ``indices[i]`` of episode ``numbers[i]``, for each i."""
        spans = self.spans.at(numbers)
        spans["start"] -= self.rows.base
        del spans["id"]
        return Selection(self.rows.columns, index=indices, **spans)

    def step_rows(self) -> tuple[NDArray, NDArray]:
        """Return each step's row in the columns, and its index in its episode, both (N,)."""
        start, length = self.spans.live("start") - self.rows.base, self.spans.live("length")
        steps = np.arange(length.sum()) - np.repeat(np.cumsum(length) - length, length)
        return np.repeat(start, length) + steps, steps

    def transition_counts(self, use_final: bool) -> NDArray:
        """Return (E,), the number of transitions in each episode.

        With ``use_final``, a final observation gives a truncated episode one more transition.
        """
        complete = self.spans.live("terminated") | (self.spans.live("has_final") & use_final)
        counts: NDArray = self.spans.live("length") - ~complete
        for number, episode in self._originals.items():
            i = number - self.spans.first
            counts[i] = min(counts[i], episode.transition_count)
        return counts

    def subset(self, positions: NDArray) -> "ColumnStore":
        """Return a store of the episodes at ascending ``positions``, which shares the columns."""
        numbers = positions + self.spans.first
        spans = self.spans.at(numbers)
        spans["start"] -= self.rows.base
        # Without spare capacity, the subset reallocates before it appends, and so it never writes
        # into the shared arrays.
        stop = self.rows.stop - self.rows.base
        columns = trees.apply(lambda c: c if len(c) == stop else c[:stop], self.rows.columns)
        own = np.flatnonzero(np.isin(numbers, list(self._originals))).tolist()
        originals = {i: self._originals[numbers[i]] for i in own}
        return ColumnStore(columns, spans, originals, self.cells)

    def extend(self, other: "ColumnStore") -> None:
        """Append copies of the episodes of ``other``, which must be a newly created store."""
        validation.check_layout(other.rows.columns, self._layout, "The new episodes do not fit: ")
        spans = dict(other.spans.columns, start=other.spans.columns["start"] + self.rows.stop)
        self._extend_rows(other.rows.columns)
        self._originals |= {self.spans.stop + i: e for i, e in other._originals.items()}
        self.spans.extend(spans)

    def catch_up(self, episode: EpisodeBase) -> None:
        """Copy the steps that ``episode``, the store's last one, has gained since it was added.

        The steps are not validated again, because the episode's writer has done that.
        """
        spans, last = self.spans.columns, self.spans.stop - 1 - self.spans.base
        if spans["has_final"][last]:
            return
        if episode.size() > spans["length"][last]:
            self._extend_rows(trees.take(_columns(episode), slice(spans["length"][last], None)))
        if final_observation_of(episode) is not None:
            self._extend_rows(_final_row(episode, _columns(episode), ""))
            spans["has_final"][last] = True
        spans["length"][last], spans["terminated"][last] = episode.size(), episode.terminated
        self._views.pop(self.spans.stop - 1, None)

    def add_column_ahead(self, name: str, source: str) -> None:
        """Add the extra column ``name``, with the next step's value of the extra ``source``.

        The last step of each episode gets zeros.
        """
        columns = self.rows.columns
        ahead = np.roll(columns["extras"][source], -1, axis=0)
        last = self.spans.live("start") + self.spans.live("length") - 1
        ahead[last - self.rows.base] = 0
        self.rows.columns = columns | {"extras": columns["extras"] | {name: ahead}}
        self._layout = validation.layout(self.rows.columns)
        self._views.clear()

    def release(self, before: int) -> None:
        """Drop the episodes whose number is below ``before``."""
        for number in range(self.spans.first, before):
            self._originals.pop(number, None)
            self._views.pop(number, None)
        self.spans.first = before
        self.rows.first = int(self.spans.at(before)["start"])

    def _extend_rows(self, rows: dict[str, Any]) -> None:
        columns, self.cells = self.rows.columns, None
        self.rows.extend(rows)
        if self.rows.columns is not columns:
            self._views.clear()


def _in_place_of(original: EpisodeBase, view: Episode) -> EpisodeBase:
    """Return a copy of ``original``, of a user's subclass, that uses the arrays of ``view``.

    An episode that is not an ``Episode`` at all is returned as it is.
    """
    if not isinstance(original, Episode):
        return original
    episode = copy.copy(original)
    vars(episode).update(vars(view), id=original.id)
    return episode


def _view(
    columns: dict[str, Any],
    start: int,
    length: int,
    terminated: bool,
    has_final: bool,
    id: str | None = None,
) -> Episode:
    final = trees.take(columns["observations"], start + length) if has_final else None
    kind, rows = Episode, slice(start, start + length)
    if isinstance(column := columns["observations"], DeferredColumn):
        steps = trees.take(columns | {"observations": None}, rows)
        kind, steps["observations"] = DeferredEpisode, Stretch(column, start, length)
    else:
        steps = trees.take(columns, rows)
    return kind(**steps, terminated=bool(terminated), final_observation=final, id=id)


def _columns(episode: EpisodeBase) -> dict[str, Any]:
    names = ("observations", "actions", "rewards")
    return {name: getattr(episode, name) for name in names} | {"extras": extras_of(episode)}


def _checked_at_once(episodes: Sequence[Any]) -> dict[str, Any] | None:
    """Concatenate the episodes and then validate the columns, which is fast for short episodes.

    The result is ``None`` if anything is unusual or invalid. The caller then falls back on
    ``_checked_one_by_one``, whose errors name the episode.
    """
    if len(episodes) < 2 or any(type(episode) not in _OWN for episode in episodes):
        return None

    def join(*arrays: NDArray) -> Any:
        plain = all(type(array) is np.ndarray for array in arrays)
        if not plain or [array.shape[:1] for array in arrays] != sizes:
            raise ValueError
        return concatenate(*arrays)

    with suppress(ValueError, TypeError, AttributeError, IndexError):
        parts = []
        for episode in episodes:
            parts.append(_columns(episode))
            if episode.final_observation is not None:
                final = trees.take(episode.final_observation, np.newaxis)
                parts.append(trees.take(parts[-1], slice(-1, None)) | {"observations": final})
        sizes = [(len(part["actions"]) or -1,) for part in parts]
        columns = validation.as_columns(**trees.apply(join, *parts))
        validation.check_finite(columns)
        return columns
    return None


def _checked_one_by_one(episodes: Sequence[EpisodeBase]) -> dict[str, Any]:
    """Validate each episode, and return the concatenated columns."""
    parts: list[dict[str, Any]] = []
    for i, episode in enumerate(episodes):
        where = f"Episode {i}: "
        columns = validation.as_columns(**_columns(episode), where=where)
        validation.check_finite(columns, where)
        if parts:
            validation.check_layout(columns, validation.layout(parts[0]), where)
        parts.append(columns)
        if final_observation_of(episode) is not None:
            parts.append(_final_row(episode, columns, where))
    return dict(trees.apply(concatenate, *parts))


def _final_row(episode: EpisodeBase, columns: dict[str, Any], where: str) -> dict[str, Any]:
    """Return the validated extra row that holds the episode's final observation."""
    where += "at final_observation, "
    row = dict(trees.take(columns, slice(-1, None)))
    row["observations"] = trees.apply(
        lambda leaf: np.atleast_1d(leaf)[None], final_observation_of(episode)
    )
    validation.check_layout(row, validation.layout(columns), where)
    validation.check_finite(row, where)
    return row
