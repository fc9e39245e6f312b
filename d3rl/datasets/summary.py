"""The statistics of a dataset, computed in one pass with one block in memory at a time."""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset import EpisodeBase, validation
from d3rl.dataset.action_space import Actions, describe_actions
from d3rl.dataset.components import extras_of, final_observation_of
from d3rl.dataset.final_rewards import Rewards
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table_schema import schema_of
from d3rl.datasets.formats.interface import Log
from d3rl.types import NDArray

_KEPT_ACTIONS = 20_000
_KEPT_FRAMES = 8


class Place(NamedTuple):
    """A step of an episode. A final observation counts as the step after the episode's last."""

    episode: int
    step: int


class Thinned:
    """An evenly spaced sample of a stream of rows whose length is not known in advance.

    ``rows`` keeps every ``stride``-th row. Once enough rows were added, it holds between ``limit /
    2`` and ``limit`` of them.
    """

    def __init__(self, limit: int) -> None:
        self.rows: list[NDArray] = []
        self.stride = 1
        self._limit, self._seen = limit, 0

    def add(self, rows: NDArray) -> None:
        while self._seen + len(rows) > self._limit * self.stride:
            self.rows, self.stride = self.rows[::2], self.stride * 2
        self.rows += map(np.array, rows[-self._seen % self.stride :: self.stride])
        self._seen += len(rows)


class Column:
    """Running statistics of one array of the dataset.

    Attributes:
        low: The smallest finite value of each element, in the shape of one row.
        high: The largest finite value of each element.
        non_finite: How many values are not finite in float32.
        first_non_finite: Where the first of those values is.
    """

    def __init__(self, like: NDArray) -> None:
        self.shape, self.dtype = like.shape[1:], like.dtype
        self.low, self.high = np.full(self.shape, np.inf), np.full(self.shape, -np.inf)
        self.non_finite = 0
        self.first_non_finite: Place | None = None

    def add(self, rows: NDArray, positions: NDArray, place: Callable[[int], Place]) -> None:
        """Include ``rows`` (N, ...). ``place(positions[i])`` is the episode and step of row i."""
        self.dtype = np.result_type(self.dtype, rows.dtype)
        if rows.dtype.kind == "f" and not (finite := np.abs(rows) <= validation.FLOAT32_MAX).all():
            self.non_finite += int(finite.size - np.count_nonzero(finite))
            first = place(positions[finite.argmin() // self.low.size])
            self.first_non_finite = self.first_non_finite or first
            rows = np.where(finite, rows, np.nan)
        self.low = np.fmin(self.low, np.fmin.reduce(rows))
        self.high = np.fmax(self.high, np.fmax.reduce(rows))


class Summary:
    """The statistics of a ``Log``. Values that ``load`` would refuse are counted, not refused.

    Args:
        numbers: The numbers by which to report the episodes, if they are not 0, 1 and so on.

    Attributes:
        columns: The statistics of each array, under names such as ``observations['arm']``. Final
            observations are included.
        action_counts: How often each action occurs, if the actions could be discrete.
        some_actions: An evenly spaced sample of the actions.
        frames: A few frames of each observation that is an image.
        lengths: (E,), the number of steps of each episode. ``returns``, ``terminated`` and
            ``has_final`` also have one value for each episode.
        rewards: The last reward of each episode, and the extremes of all other rewards.
    """

    def __init__(self, log: Log, numbers: Sequence[int] | None = None) -> None:
        self.has_rewards, self.metadata, self.flaws = log.has_rewards, log.metadata, log.flaws
        self.columns: dict[str, Column] = {}
        self.action_counts: Counter[float] = Counter()
        self.some_actions = Thinned(_KEPT_ACTIONS)
        self.frames: dict[str, Thinned] = {}
        # A reader may give more episodes than were chosen, if it splits some of them.
        all_numbers = itertools.chain(numbers or (), itertools.count(len(numbers or ())))
        self._numbers = (number for number in all_numbers if number not in log.flaws.causes)
        self._rewards: list[Rewards] = []
        self._may_be_indices = log.action_space != ActionSpace.CONTINUOUS
        self._stated = log.action_space, log.action_size

        parts = [self._add(store) for block in log.blocks for store in _stores(block)]
        if not parts:
            raise ValueError("there are no episodes.")
        spans = trees.concatenate(parts)
        self.lengths, self.returns = spans["length"], spans["return"]
        self.terminated, self.has_final = spans["terminated"], spans["has_final"]
        self.rewards = Rewards.joined(self._rewards)
        self.actions = self._describe_actions()

    def names(self, column: str) -> list[Any]:
        """Return the name of each element of a column, or its position if the source has none."""
        size, names = self.columns[column].low.size, element_names(self.metadata).get(column)
        return names if names and len(names) == size else list(range(size))

    def _add(self, store: ColumnStore) -> dict[str, NDArray]:
        """Include a block in the statistics, and return its episodes' spans and returns."""
        columns, spans = store.rows.columns, dict(store.spans.columns)
        counts = spans["length"] + spans["has_final"]
        episodes = np.repeat(np.arange(len(store)), counts)
        steps = np.arange(len(episodes)) - (np.cumsum(counts) - counts)[episodes]
        everything = np.arange(len(steps))
        rows = spans["start"][episodes] + steps
        acted = everything[steps < spans["length"][episodes]]  # all rows but final observations
        numbers = list(itertools.islice(self._numbers, len(store)))

        def place(i: int) -> Place:
            return Place(numbers[episodes[i]], int(steps[i]))

        if self.columns:
            known = {name: column.shape for name, column in self.columns.items()}
            validation.check_layout(columns, known, f"in episode {place(0).episode}, ")
        for name, array in validation.named_columns(columns):
            self.columns[name] = self.columns.get(name) or Column(array)
            wanted = everything if name.startswith("observations") else acted
            size = max(validation.rows_per_chunk(array), 16)
            for part in np.split(wanted, range(size, len(wanted), size)):
                values = array[rows[part]]
                self.columns[name].add(values, part, place)
                if name == "actions":
                    self._add_actions(values)
                elif name.startswith("observations") and is_image(values.shape[1:]):
                    self.frames.setdefault(name, Thinned(_KEPT_FRAMES)).add(values)

        rewards = np.asarray(columns["rewards"][rows[acted], 0])
        spans["return"] = np.bincount(episodes[acted], rewards)
        is_last = steps[acted] == spans["length"][episodes[acted]] - 1
        self._rewards.append(Rewards.of_rows(rewards, is_last))
        return spans

    def _add_actions(self, rows: NDArray) -> None:
        self.some_actions.add(rows)
        self._may_be_indices &= rows.shape[1] == 1
        if self._may_be_indices:
            values, counts = np.unique(rows[np.isfinite(rows)], return_counts=True)
            self.action_counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            if self._stated[0] is None and values.dtype.kind == "f" and (values % 1).any():
                self._may_be_indices = False

    def _describe_actions(self) -> Actions:
        """Return the action space that ``load`` would choose, but tolerate invalid indices."""
        (space, size), column = self._stated, self.columns["actions"]
        if not self._may_be_indices:
            return Actions(ActionSpace.CONTINUOUS, column.low.size)
        values = np.array(list(self.action_counts), float)
        if space is not None or size not in (None, 1) or column.dtype.kind != "f":
            valid = values[(values >= 0) & (values % 1 == 0)]
            return Actions(ActionSpace.DISCRETE, size or int(valid.max(initial=0)) + 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # summary_findings reports the same problems
            return describe_actions(values[:, None] if len(values) else np.ones((1, 1)), None, size)


def is_image(shape: Sequence[int]) -> bool:
    """Return whether rows of this shape can be shown as (C, H, W) images."""
    return len(shape) == 3 and min(shape[1:]) >= 8


def element_names(metadata: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the names of each column's elements, as far as the source names them."""
    if schema := schema_of(metadata):
        names = schema.names()
        return {"observations": names["feature_names"], "actions": names["action_names"]}
    robot = metadata.get("lerobot", {})
    found = {f"observations[{key!r}]": names for key, names in robot.get("names", {}).items()}
    return found | {"actions": robot.get("action_names") or []}


def action_labels(metadata: Mapping[str, Any]) -> dict[float, Any]:
    """Return the label of each action index, or an empty dict if the source has no labels."""
    schema = schema_of(metadata)
    return dict(enumerate(schema.names().get("action_labels", ()) if schema else ()))


def _stores(block: Sequence[EpisodeBase]) -> Iterator[ColumnStore]:
    """Yield the block as ``ColumnStore`` objects. Shapes are checked, but values are not."""
    if isinstance(block, ColumnStore):
        yield from [ColumnStore.of(block)] if block else []
        return
    for episode in block:
        steps = (episode.observations, episode.actions, episode.rewards, extras_of(episode))
        columns = validation.as_columns(*steps)
        if (final := final_observation_of(episode)) is not None:
            last = trees.take(columns, slice(-1, None))
            last["observations"] = trees.apply(lambda leaf: np.atleast_1d(leaf)[None], final)
            columns = trees.concatenate([columns, last])
        span = {"start": 0, "length": episode.size(), "terminated": bool(episode.terminated)}
        span["has_final"] = final is not None
        yield ColumnStore(columns, {name: np.array([value]) for name, value in span.items()})
