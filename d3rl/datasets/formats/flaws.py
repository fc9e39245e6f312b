"""Leaving out a dataset's flawed episodes, in the same way for every format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from d3rl.core import trees
from d3rl.core.extras import MissingExtraError
from d3rl.core.notices import warn
from d3rl.dataset import EpisodeBase, validation
from d3rl.dataset.components import extras_of, final_observation_of
from d3rl.dataset.spelling import option
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats.guards import FileError
from d3rl.types import NDArray, PathLike

T = TypeVar("T")

LEFT_OUT = "left_out_episodes"  # the key in a dataset's metadata

_MOST_SHARE = 0.2
_MOST_LISTED = 10
# These say nothing about an episode, which another machine may read well.
_NOT_FLAWS = (MemoryError, PermissionError, MissingExtraError, Warning)


class NoStepsError(ValueError):
    """An episode is empty. Leaving it out loses no data, so any number of them may be left out."""

    def __init__(self, message: str = "it has no steps.") -> None:
        super().__init__(message)


class Flaws:
    """The flawed episodes that one reading of a dataset has found.

    Args:
        skip: Whether to leave them out, or to raise an error. ``None`` leaves out only a few.

    Attributes:
        total: How many episodes are being read.
        causes: Why each episode is left out, by the number that ``episodes=`` would take.
    """

    def __init__(self, source: PathLike = "The dataset", skip: bool | None = False) -> None:
        self._source, self.skip, self.total = source, skip, 0
        self.causes: dict[int, str] = {}
        self._lost: list[int] = []  # the flawed episodes that are not just empty
        self._error_type: type[Exception] = FileError

    def sift(self, numbers: Sequence[int], read: Callable[[int], T]) -> Iterator[tuple[int, T]]:
        """Yield (number, ``read(number)``) for each episode that has shown no flaw, then or before.

        An error from ``read`` is that episode's flaw.
        """
        self.total = max(self.total, len(numbers))
        for number in numbers:
            if number not in self.causes:
                try:
                    result = read(number)
                except Exception as error:  # each library has its own classes for bad input
                    self.add(number, error)
                else:
                    yield number, result

    def passing(self, numbers: Sequence[int], check: Callable[[int], object]) -> list[int]:
        """Return the numbers that ``sift`` would yield."""
        return [number for number, _ in self.sift(numbers, check)]

    def finite(self, block: ColumnStore, numbers: Any, in_file: Any = None) -> ColumnStore:
        """Return a reader's block without the episodes that have a value that is not finite.

        Args:
            numbers: (E,), the number of each episode. The parts of a stored episode share theirs.
            in_file: (E,), the row of a flat file at which each episode starts, for the message.
        """
        columns, spans = block.rows.columns, block.spans.columns
        with suppress(ValueError):
            validation.check_finite(columns)
            return block
        edges = np.append(spans["start"], len(block.rows))
        for i in np.unique(edges.searchsorted(_non_finite_rows(columns), "right") - 1).tolist():
            where = "" if in_file is None else f"counting from row {in_file[i]}, "
            try:
                validation.check_finite(trees.take(columns, slice(*edges[i : i + 2])), where)
            except ValueError as error:
                self.add(int(numbers[i]), error)
        kept, sizes = ~np.isin(numbers, list(self.causes)), np.diff(edges)
        spans = trees.take(spans, kept) | {"start": np.cumsum(sizes[kept]) - sizes[kept]}
        return ColumnStore(trees.take(columns, kept.repeat(sizes)), spans)

    def add(self, number: int, error: Exception) -> None:
        """Leave out an episode because of ``error``, or raise an error if that is not allowed."""
        if isinstance(error, _NOT_FLAWS) or isinstance(error.__cause__, MemoryError):
            raise error
        if number in self.causes:
            return
        is_ours = isinstance(error, (ValueError, FileNotFoundError))
        self.causes[number] = str(error) if is_ours else f"it is damaged ({error!r:.200})."
        if not isinstance(error, NoStepsError):
            if not self._lost and isinstance(error, FileNotFoundError):
                self._error_type = FileNotFoundError
            self._lost.append(number)
        if len(self.causes) >= self.total:
            advice = " No other episode is sound either." if self.total > 1 else ""
        elif self.skip is False or not tolerates(self.skip, len(self._lost), self.total):
            advice = f" {self._extent()}{way_out()}"
        else:
            return
        first = self._lost[0] if self._lost else number
        raise self._error_type(
            f"{self._source}: episode {first}: {self.causes[first]}{advice}"
        ) from error

    @property
    def are_few(self) -> bool:
        """Whether so few episodes are flawed that ``load`` leaves them out by default."""
        return tolerates(None, len(self._lost), self.total)

    def listed(self) -> list[dict[str, Any]]:
        """Return each episode that is left out with its cause, as JSON values."""
        return [{"episode": n, "cause": cause} for n, cause in sorted(self.causes.items())]

    def describe(self) -> str:
        """Return how many episodes are left out, and the first few causes."""
        count, some = len(self.causes), sorted(self.causes)[:_MOST_LISTED]
        verb = "is flawed and" if count == 1 else "are flawed and"
        causes = "".join(f" Episode {number}: {self.causes[number]}" for number in some)
        return f"{count:,} of the {self.total:,} episodes {verb} left out.{causes}"

    def report(self) -> None:
        """Issue the one notice about all the episodes that are left out."""
        if self.causes:
            rest = f" dataset_info.metadata[{LEFT_OUT!r}] lists them all."
            warn(f"{self._source}: {self.describe()}{rest * (len(self.causes) > _MOST_LISTED)}")

    def _extent(self) -> str:
        if self.skip is False:
            return ""
        return (
            f"At least {len(self._lost):,} of the {self.total:,} episodes are flawed, which is too "
            "many to leave out unasked. If a download or copy was cut off, repeat it. "
        )


def tolerates(skip: bool | None, count: int, total: int) -> bool:
    """Return whether ``count`` of ``total`` episodes may be left out. ``Flaws`` explains ``skip``.

    A few are a fifth of the episodes, or a single one among three or four.
    """
    return count <= {False: 0, None: max(_MOST_SHARE * total, total > 2), True: total - 1}[skip]


def way_out() -> str:
    """Return the sentence that ends an error about flawed episodes."""
    return f"To load only the sound episodes, pass {option('skip_flawed', True)}."


def warn_of_stale(name: str, declared: Any, found: int) -> None:
    """Warn that a total in the metadata disagrees with the data."""
    warn(f"The metadata is out of date: {name} is {declared!r:.20}, but the data has {found}.")


def checked(episode: EpisodeBase, finite: bool) -> EpisodeBase:
    """Return the episode if its arrays have one length and, with ``finite``, only finite values."""
    if np.shape(episode.actions)[:1] == np.shape(episode.rewards)[:1] == (0,):
        raise NoStepsError
    steps = (episode.observations, episode.actions, episode.rewards, extras_of(episode))
    columns = validation.as_columns(*steps)
    if (final := final_observation_of(episode)) is not None:
        columns["final_observation"] = trees.apply(lambda leaf: np.atleast_1d(leaf)[None], final)
    if finite:
        validation.check_finite(columns)
    return episode


def _non_finite_rows(columns: Mapping[str, Any]) -> NDArray:
    """Return the rows at which ``validation.check_finite`` would stop."""
    bad = np.zeros(len(columns["actions"]), bool)
    for array in trees.leaves(dict(columns, extras={})):
        for start, chunk in validation.chunks(array) if array.dtype.kind == "f" else ():
            is_finite = np.abs(chunk.reshape(len(chunk), -1)) <= validation.FLOAT32_MAX
            bad[start : start + len(chunk)] |= ~is_finite.all(axis=1)
    return np.flatnonzero(bad)
