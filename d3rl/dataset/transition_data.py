"""``TransitionData``, a table of transitions with named columns for use with NumPy."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import COUNT, check, optional
from d3rl.dataset import transition_rows
from d3rl.dataset.action_space import takes_indices
from d3rl.dataset.buffers import InfiniteBuffer
from d3rl.dataset.env_spec import EnvSpec
from d3rl.dataset.replay_buffer import ReplayBuffer
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.spaces import is_a
from d3rl.dataset.table import Table
from d3rl.dataset.transition_rows import BUILT_IN, TIMEOUTS, extra_names
from d3rl.dataset.validation import as_flags, as_numbers
from d3rl.types import NDArray

_STATES_AND_ACTIONS = BUILT_IN[:3]
_FLAGS = ("done_set", TIMEOUTS)


class TransformationResultedToDifferentShapeError(ValueError):
    """A transformation changed the number of rows of a column, or the shape of its rows."""


class MismatchError(AssertionError, ValueError):
    """An argument has the wrong type or shape."""


class UnknownColumnError(KeyError, ValueError):
    """The table has no column of the requested name."""

    __str__ = ValueError.__str__  # a KeyError would put the message in quotes


def _column(name: str) -> Any:
    """Return a read-only property for the column ``name`` of a ``TransitionData``."""
    return property(lambda table: table(name))


class TransitionData:
    """A table of n transitions with named columns. It needs ``env_spec``, or else both shapes.

    ``state_set`` and ``new_state_set`` are (n, *obs_shape), ``action_set`` is (n, *action_shape),
    and ``reward_set`` and ``done_set`` are (n,). States and actions have the dtype of their space,
    or else of the first row. A column of integers is widened when it cannot hold a new value. A
    call that fails leaves the table unchanged.

    Args:
        seed: The seed for ``shuffle`` and ``sample_batch``. By default it derives from
            ``d3rl.seed``.
    """

    state_set: NDArray = _column("state_set")
    """The states in which the actions were taken, (n, *obs_shape)."""

    new_state_set: NDArray = _column("new_state_set")
    """The states that the actions led to, (n, *obs_shape)."""

    action_set: NDArray = _column("action_set")
    """The actions, (n, *action_shape)."""

    reward_set: NDArray = _column("reward_set")
    """The rewards, (n,)."""

    done_set: NDArray = _column("done_set")
    """The flags (n,) that are true where an episode terminated."""

    timeout_set: NDArray = _column(TIMEOUTS)
    """The flags (n,) that are true where an episode was truncated.

    Batches leave this column out, unless ``return_generator`` is given its name.
    """

    def __init__(
        self,
        env_spec: EnvSpec | None = None,
        obs_shape: Sequence[int] | None = None,
        action_shape: Sequence[int] | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        state_type, action_type = np.dtype(float), np.dtype(float)
        if env_spec is not None:
            if not isinstance(env_spec, EnvSpec):
                raise MismatchError(f"env_spec must be an EnvSpec, but it is {env_spec!r}.")
            obs_shape, action_shape = env_spec.obs_shape, env_spec.action_shape
            state_type, action_type = env_spec._dtypes
        elif obs_shape is None or action_shape is None:
            raise ValueError("A table needs an env_spec, or both obs_shape and action_shape.")
        self.env_spec = env_spec
        states = np.empty((0, *_as_shape(obs_shape, "obs_shape")), state_type)
        actions = np.empty((0, *_as_shape(action_shape, "action_shape")), action_type)
        columns = (states, states, actions, np.empty(0), np.empty(0, bool), np.empty(0, bool))
        self._table = Table(dict(zip((*BUILT_IN, TIMEOUTS), columns, strict=True)))
        self._random = RandomStreams("cpu", seed)
        self._has_rewards = True
        space = env_spec and env_spec.action_space
        # The arguments of ``ReplayBuffer`` that describe the data.
        self._description: dict[str, Any] = {}
        if is_a(space, "Box") or is_a(space, "Discrete"):
            self._description["action_space"] = space
        self._first_action = int(getattr(space, "start", 0)) if self._description else 0

    @classmethod
    def from_replay_buffer(cls, dataset: ReplayBufferBase) -> "TransitionData":
        """Return a table with copies of the dataset's one-step transitions and extra columns."""
        info = dataset.dataset_info
        if not dataset.episodes:
            raise ValueError("The dataset has no episodes.")
        rows = transition_rows.from_episodes(dataset.episodes, takes_indices(info))
        table = cls(None, rows["state_set"].shape[1:], rows["action_set"].shape[1:])
        table._table, table._has_rewards = Table(rows), info.has_rewards
        table._description = {"metadata": info.metadata}
        if not info.ambiguous_actions:
            table._description.update(action_space=info.action_space, action_size=info.action_size)
        return table

    def to_replay_buffer(self) -> ReplayBuffer:
        """Return a replay buffer with a copy of each row. Added columns become its extras.

        An episode ends at a ``done``, at a ``timeout``, or at a row whose new state is not the next
        row's state.
        """
        self._require_rows()
        rows = self._columns()
        if self._first_action:
            rows["action_set"] = rows["action_set"] - self._first_action
        return ReplayBuffer(
            InfiniteBuffer(),
            episodes=transition_rows.to_episodes(rows),
            has_rewards=self._has_rewards or bool(self.reward_set.any()),
            **self._description,
        )

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return f"TransitionData({len(self)} rows of {self.shapes})"

    def __call__(self, set_name: str) -> NDArray:
        """Return the column ``set_name``, (n, ...).

        The array shares the table's memory until rows are added or reordered.
        """
        if set_name not in self._table.columns:
            raise UnknownColumnError(f"There is no column {set_name!r}, only {list(self.shapes)}.")
        column: NDArray = self._table.live(set_name)
        return column

    @property
    def shapes(self) -> dict[str, list[int]]:
        """The shape of one row of each column, by name and in the columns' order."""
        columns = self._table.columns
        return {name: list(columns[name].shape[1:]) for name in columns if name != TIMEOUTS}

    @property
    def obs_shape(self) -> list[int]:
        """The shape of one state."""
        return self.shapes["state_set"]

    @property
    def action_shape(self) -> list[int]:
        """The shape of one action."""
        return self.shapes["action_set"]

    @property
    def cumulative_reward(self) -> float:
        """The sum of all the rewards."""
        return float(self.get_sum_of("reward_set"))

    def append(
        self,
        state: Any,
        action: Any,
        new_state: Any,
        done: Any,
        reward: Any,
        *,
        timeout: Any = False,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a row. Each value is reshaped to its column's shape.

        Args:
            done: Whether the episode terminated, like gymnasium's ``terminated``.
            timeout: Whether it was truncated, like ``truncated``. It is ignored if ``done`` is
                true.
            extras: A value for each column that ``append_new_set`` added. If the table is empty,
                the added columns that get no value are removed.
        """
        extras = extras or {}
        added = extra_names(self._table.columns)
        if unknown := [name for name in extras if name not in added]:
            raise UnknownColumnError(f"No column {unknown[0]!r} was added with append_new_set.")
        if len(self) and (missing := [name for name in added if name not in extras]):
            raise ValueError(f"The row needs a value in extras for each of the columns {missing}.")
        values = dict(zip(BUILT_IN, (state, new_state, action, reward, done), strict=True))
        values |= {TIMEOUTS: timeout, **extras}
        row = {
            name: self._as_row(name, values[name]) for name in self._table.columns if name in values
        }
        row["reward_set"] = row["reward_set"].astype(float)
        row[TIMEOUTS] &= ~row["done_set"]
        self._extend(row)

    def append_new_set(self, name: str, data_set: Any, shape: Sequence[int]) -> None:
        """Add or replace the column ``name``, with a copy of ``data_set`` (n, *shape)."""
        if not isinstance(name, str):
            raise MismatchError(f"name must be a string, but it is {name!r}.")
        column, expected = as_numbers(data_set, name), (len(self), *_as_shape(shape, "shape"))
        if column.shape != expected:
            raise MismatchError(f"{name} must have the shape {expected}, not {column.shape}.")
        before = self.action_set
        self._table = Table(self._columns() | {name: _owned(name, column)})
        if (self.action_set.shape, self.action_set.dtype.kind) != (before.shape, before.dtype.kind):
            self._description, self._first_action = {}, 0  # the old action space no longer applies
        elif name in _STATES_AND_ACTIONS:  # the source's column names and labels no longer apply
            self._description = self._description | {"metadata": {}}

    def union(self, sample_data: "TransitionData") -> None:
        """Append the rows of ``sample_data``. Columns that this table lacks are ignored."""
        if not isinstance(sample_data, TransitionData):
            raise MismatchError(f"union takes a TransitionData, not {type(sample_data).__name__}.")
        for name, shape in self.shapes.items():
            if (found := list(sample_data(name).shape[1:])) != shape:
                raise MismatchError(f"A row of {name} has the shape {shape}, not {found}.")
        if len(sample_data):
            if not len(self) and self.env_spec is None:
                self._description = sample_data._description
                self._first_action = sample_data._first_action
            self._has_rewards &= sample_data._has_rewards
            self._extend({name: sample_data(name) for name in self._table.columns})

    def get_copy(self) -> "TransitionData":
        """Return an independent copy of the table, with all its columns."""
        return self._with_rows(slice(None))

    def reset(self) -> None:
        """Remove every row. The columns keep their names and shapes."""
        self._table, self._has_rewards = self._with_rows(slice(0))._table, True

    def shuffle(self, index: Sequence[int] | NDArray | None = None) -> None:
        """Reorder the rows by ``index``, a permutation of the row numbers, or else at random."""
        order = np.asarray(() if index is None else index)
        if not order.size:
            order = self._generator().permutation(len(self))
        elif order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), range(len(self))):
            raise ValueError(f"index must have each row number from 0 to {len(self) - 1} once.")
        self._table = Table({name: column[order] for name, column in self._columns().items()})

    def sample_batch(
        self, batch_size: int, shuffle_flag: bool = True, **ignored: Any
    ) -> dict[str, NDArray]:
        """Return each column at ``batch_size`` random rows, drawn with replacement.

        Each array is (batch_size, ...), and all of them come from the same rows.
        """
        if not shuffle_flag:
            raise NotImplementedError("For rows in their order, use return_generator.")
        check(COUNT, batch_size=batch_size)
        self._require_rows()
        rows = self._generator().integers(len(self), size=batch_size)
        return {name: self(name)[rows] for name in self.shapes}

    def return_generator(
        self,
        batch_size: int | None = None,
        shuffle_flag: bool = False,
        assigned_keys: Sequence[str] | None = None,
        infinite_run: bool = False,
    ) -> Iterator[list[Any]]:
        """Yield copies of the rows in order, each time as a list with one entry per column.

        Args:
            batch_size: The number of rows in a batch; the last batch may be shorter. By default,
                single rows are yielded, without a batch axis.
            shuffle_flag: Whether the table itself is shuffled first.
            assigned_keys: The columns to yield; by default state, new state, action, reward and
                done.
            infinite_run: Whether to start again at row 0 after the last row.
        """
        check(optional(COUNT), batch_size=batch_size)
        names = BUILT_IN if assigned_keys is None else assigned_keys
        for name in names:
            self(name)  # raises for an unknown column, before the table is shuffled
        if shuffle_flag:
            self.shuffle()
        while True:
            if infinite_run:
                self._require_rows()
            columns = [self(name) for name in names]
            for start in range(0, len(self), batch_size or 1):
                rows = slice(start, start + batch_size) if batch_size else start
                parts = (column[rows] for column in columns)
                yield [part.copy() if part.ndim else part.item() for part in parts]
            if not infinite_run:
                return

    def apply_op(self, set_name: str, func: Callable[..., Any], **func_kwargs: Any) -> NDArray:
        """Return ``func`` of a copy of the column, as an array of any shape."""
        return np.asarray(func(self(set_name).copy(), **func_kwargs))

    def get_mean_of(self, set_name: str) -> NDArray:
        """Return the mean of all the column's elements, as a 0-d array."""
        column = self(set_name)
        self._require_rows()
        return np.asarray(column.mean(dtype=float))

    def get_sum_of(self, set_name: str) -> NDArray:
        """Return the sum of all the column's elements, as a 0-d array."""
        return np.asarray(self(set_name).sum(dtype=float))

    def apply_transformation(
        self,
        set_name: str,
        func: Callable[..., Any],
        direct_apply: bool = False,
        **func_kwargs: Any,
    ) -> NDArray:
        """Return ``func`` of a copy of the column. The result must have the column's shape.

        With ``direct_apply``, the result also replaces the column.
        """
        shape, result = self(set_name).shape, self.apply_op(set_name, func, **func_kwargs)
        if result.shape[:1] != shape[:1] or _long_axes(result.shape) != _long_axes(shape):
            raise TransformationResultedToDifferentShapeError(
                f"{set_name} has the shape {shape}, but the transformation gave {result.shape}. "
                "To change the shape of a row, use append_new_set."
            )
        result = result.reshape(shape)
        if direct_apply:
            self.append_new_set(set_name, result, shape[1:])
        return result

    def _columns(self) -> dict[str, NDArray]:
        return {name: self(name) for name in self._table.columns}

    def _with_rows(self, rows: slice) -> "TransitionData":
        table = copy.copy(self)
        table._table = Table({name: part[rows].copy() for name, part in self._columns().items()})
        table._random = copy.deepcopy(self._random)
        return table

    def _as_row(self, name: str, value: Any) -> NDArray:
        array, shape = as_numbers(value, name), self._table.columns[name].shape[1:]
        try:
            row = array.reshape(1, *shape)
        except ValueError:
            raise ValueError(f"A row of {name} has the shape {shape}, not {array.shape}.") from None
        return as_flags(row, name) if name in _FLAGS else row

    def _extend(self, rows: dict[str, NDArray]) -> None:
        if not len(self):
            typed = _STATES_AND_ACTIONS if self.env_spec else ()
            like = {name: self(name) if name in typed else rows[name] for name in rows}
            self._table = Table({name: column[:0].copy() for name, column in like.items()})
        self._table.extend(rows)

    def _require_rows(self) -> None:
        if not len(self):
            raise ValueError("The table is empty.")

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self._random.next_seed("rows"))


def _as_shape(shape: Any, name: str) -> tuple[int, ...]:
    if isinstance(shape, (list, tuple)) and all(map(COUNT.holds, shape)):
        return tuple(shape)
    raise MismatchError(f"{name} must be a list or tuple of sizes, but it is {shape!r}.")


def _long_axes(shape: Sequence[int]) -> list[int]:
    """Return the shape of a row without its axes of size 1."""
    return [size for size in shape[1:] if size != 1]


def _owned(name: str, column: NDArray) -> NDArray:
    if name in _FLAGS:
        return as_flags(column, name) if len(column) else np.empty(0, bool)
    return np.array(column, order="C")
