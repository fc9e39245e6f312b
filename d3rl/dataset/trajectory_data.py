"""``TrajectoryData``, a list with one table of transitions for each trajectory."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from d3rl.dataset.env_spec import EnvSpec
from d3rl.dataset.replay_buffer import ReplayBuffer
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.transition_data import MismatchError, TransitionData
from d3rl.types import NDArray


class TrajectoryData:
    """Holds ``trajectories``, a list with one ``TransitionData`` for each trajectory.

    See ``TransitionData`` for the arguments.
    """

    def __init__(
        self,
        env_spec: EnvSpec | None = None,
        obs_shape: Sequence[int] | None = None,
        action_shape: Sequence[int] | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        empty = TransitionData(env_spec, obs_shape, action_shape, seed=seed)
        self.env_spec, self._random = env_spec, empty._random
        self.obs_shape, self.action_shape = empty.obs_shape, empty.action_shape
        self.trajectories: list[TransitionData] = []

    @classmethod
    def from_replay_buffer(cls, dataset: ReplayBufferBase) -> "TrajectoryData":
        """Return a copy of ``dataset``, with one table for each episode that has a transition."""
        table = TransitionData.from_replay_buffer(dataset)
        stops = np.flatnonzero(table.done_set | table.timeout_set) + 1
        data = cls(None, table.obs_shape, table.action_shape)
        data.trajectories = [table._with_rows(rows) for rows in map(slice, [0, *stops], stops)]
        return data

    def to_replay_buffer(self) -> ReplayBuffer:
        """Return a replay buffer with a copy of each trajectory as an episode.

        See ``TransitionData.to_replay_buffer`` for the details.
        """
        return self.return_as_transition_data().to_replay_buffer()

    def __len__(self) -> int:
        return len(self.trajectories)

    def __repr__(self) -> str:
        return f"TrajectoryData({len(self)} trajectories, {sum(map(len, self.trajectories))} rows)"

    def append(self, transition_data: TransitionData) -> None:
        """Add a copy of the table as a trajectory, so the caller may reset and reuse the table."""
        self.trajectories.append(self._checked_copy(transition_data))

    def union(self, sample_data: "TrajectoryData") -> None:
        """Add copies of the trajectories of ``sample_data``."""
        if not isinstance(sample_data, TrajectoryData):
            raise TypeError(f"union takes a TrajectoryData, not {type(sample_data).__name__}.")
        self.trajectories += [self._checked_copy(table) for table in sample_data.trajectories]

    def reset(self) -> None:
        """Remove every trajectory."""
        self.trajectories = []

    def get_copy(self) -> "TrajectoryData":
        """Return a deep copy, which shares no table with this object."""
        data = copy.copy(self)
        data.trajectories = [table.get_copy() for table in self.trajectories]
        data._random = copy.deepcopy(self._random)
        return data

    def return_as_transition_data(self, shuffle_flag: bool = False) -> TransitionData:
        """Return all the trajectories as one new table, with the columns of the first one.

        The last row of a trajectory that did not terminate is marked as a timeout.
        """
        if not self.trajectories:
            raise IndexError("There are no trajectories.")
        joined = self.trajectories[0]._with_rows(slice(0))
        joined._random = self._random  # shared, so that no two calls draw the same order
        for table in filter(len, self.trajectories):
            joined.union(table)
            joined.timeout_set[-1] = not joined.done_set[-1]
        if shuffle_flag:
            joined.shuffle()
        return joined

    def get_mean_of(self, set_name: str) -> NDArray:
        """Return the mean of a column over all steps and elements, as a 0-d array."""
        return self.return_as_transition_data().get_mean_of(set_name)

    def get_sum_of(self, set_name: str) -> NDArray:
        """Return the sum of a column over all steps and elements, as a 0-d array."""
        return self.return_as_transition_data().get_sum_of(set_name)

    def apply_op(self, set_name: str, func: Callable[..., Any], **func_kwargs: Any) -> NDArray:
        """Return ``func`` of each trajectory's column, stacked into (trajectories, ...)."""
        results = [table.apply_op(set_name, func, **func_kwargs) for table in self.trajectories]
        if len(shapes := {result.shape for result in results}) > 1:
            raise ValueError(f"Results of the shapes {sorted(shapes)[:4]} cannot be stacked.")
        return np.array(results)

    def apply_transformation(
        self,
        set_name: str,
        func: Callable[..., Any],
        direct_apply: bool = False,
        **func_kwargs: Any,
    ) -> None:
        """Apply ``TransitionData.apply_transformation`` to each trajectory.

        With ``direct_apply`` the results are stored, but only if every trajectory succeeds.
        """
        drafts = [copy.copy(table) for table in self.trajectories]
        for draft in drafts:
            draft.apply_transformation(set_name, func, direct_apply, **func_kwargs)
        for table, draft in zip(self.trajectories, drafts, strict=True):
            vars(table).update(vars(draft))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Trajectories have no columns; use return_as_transition_data.")

    def sample_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise ``NotImplementedError``. Sample from ``return_as_transition_data()`` instead."""
        raise NotImplementedError("Sample from the table that return_as_transition_data gives.")

    def append_new_set(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise ``NotImplementedError``. Add the column to each of ``trajectories`` instead."""
        raise NotImplementedError("Add the column to each table in trajectories.")

    def _checked_copy(self, table: TransitionData) -> TransitionData:
        if not isinstance(table, TransitionData):
            raise MismatchError(f"A trajectory is a TransitionData, not {type(table).__name__}.")
        found, expected = (table.obs_shape, table.action_shape), (self.obs_shape, self.action_shape)
        if found != expected:
            raise MismatchError(f"States and actions must have the shapes {expected}, not {found}.")
        return table.get_copy()
