"""Records an episode step by step, and preprocesses each step before it is stored."""

import math
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from d3rl.core import trees
from d3rl.dataset import validation
from d3rl.dataset.action_space import check_indices, takes_indices
from d3rl.dataset.components import DatasetInfo, Episode, nested
from d3rl.dataset.setters import Setter, number_setter, setter
from d3rl.dataset.table import Table
from d3rl.types import NDArray, Observation

_BLOCK_BYTES = 1 << 18  # many short episodes share one allocation
_NO_ROWS = np.empty(0)


class WriterPreprocessProtocol(Protocol):
    """The interface of a preprocessor, which changes each step before a buffer stores it."""

    def process_observation(self, observation: Observation) -> Observation:
        """Return the observation to store."""

    def process_action(self, action: NDArray) -> NDArray:
        """Return the action to store."""

    def process_reward(self, reward: NDArray) -> NDArray:
        """Return the reward to store."""


class BasicWriterPreprocess:
    """A preprocessor that stores each step unchanged."""

    def process_observation(self, observation: Observation) -> Observation:
        return observation

    def process_action(self, action: NDArray) -> NDArray:
        return action

    def process_reward(self, reward: NDArray) -> NDArray:
        return reward


class LastFrameWriterPreprocess(BasicWriterPreprocess):
    """A preprocessor that stores only the newest of stacked frames: (n, H, W) becomes (1, H, W)."""

    def process_observation(self, observation: Observation) -> Observation:
        last: Observation = trees.take(observation, slice(-1, None))
        return last


class EpisodeWriter:
    """Validates steps and copies them into ``episode``, which grows in place until it ends.

    Attributes:
        size: The number of steps in the running episode.
    """

    def __init__(
        self, info: DatasetInfo, preprocess: WriterPreprocessProtocol, extras: Mapping[str, NDArray]
    ) -> None:
        """Start an empty episode.

        ``extras`` has example rows (n, ...) of each extra column that the steps must provide.
        """
        self._preprocess = None if type(preprocess) is BasicWriterPreprocess else preprocess
        signatures = {
            "observations": info.observation_signature,
            "actions": info.action_signature,
            "rewards": info.reward_signature,
        }
        empty: dict[str, Any] = {"extras": {k: v[:0] for k, v in extras.items()}}
        for name, signature in signatures.items():
            pairs = zip(signature.shape, signature.dtype, strict=True)
            parts = [np.empty((0, *(shape or (1,))), dtype) for shape, dtype in pairs]
            empty[name] = nested(signature, parts)
        self._rows = Table(empty)  # its live rows are the running episode
        self._n_actions = info.action_size if takes_indices(info) else None
        self._setters: tuple[Setter, ...] = ()
        self._room = 0  # the rows that the setters can still write
        self._begin()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_setters": (), "_room": 0}

    @property
    def episode(self) -> Episode:
        """The running episode. It is one object, which is brought up to date by reading this."""
        rows, fields = self._rows, vars(self._episode)
        live = itemgetter(slice(rows.first - rows.base, rows.stop - rows.base))
        for name, column in rows.columns.items():
            if len(column):  # most episodes have no extras
                fields[name] = trees.apply(live, column)
        return self._episode

    def takes(self, extras: Mapping[str, Any]) -> bool:
        """Return whether ``extras`` has exactly the names of the extra columns."""
        return bool(extras.keys() == self._rows.columns["extras"].keys())

    def write(
        self, observation: Observation, action: Any, reward: Any, extras: Mapping[str, Any] | None
    ) -> None:
        """Preprocess, validate and append one step."""
        if preprocess := self._preprocess:
            observation = preprocess.process_observation(trees.as_arrays(observation))
            action = preprocess.process_action(np.atleast_1d(action))
            reward = preprocess.process_reward(np.atleast_1d(reward))
        if not self._room:
            self._make_room()
        put_observation, put_action, put_reward, put_extras = self._setters
        at = (rows := self._rows).stop - rows.base
        if (
            put_observation(at, observation)
            and put_action(at, action)
            and put_reward(at, reward)
            and (put_extras(at, extras) if extras else not rows.columns["extras"])
        ):
            rows.stop += 1
        else:
            self._write_carefully(observation, action, reward, extras or {})
        self._room -= 1
        self.size += 1

    def finish(self, terminated: bool, final_observation: Observation | None) -> Episode:
        """End the running episode and return it. The writer then starts a new, empty episode."""
        final = None if final_observation is None else self._final(final_observation)
        episode = self.episode
        vars(episode).update(terminated=bool(terminated), final_observation=final)
        self._begin()
        return episode

    def _begin(self) -> None:
        self._rows.first, self.size = self._rows.stop, 0
        self._episode = Episode(_NO_ROWS, _NO_ROWS, _NO_ROWS, terminated=False)

    def _make_room(self) -> None:
        arrays = trees.leaves(self._rows.columns)
        row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)
        self._room = self.size // 2 + _BLOCK_BYTES // row_bytes + 1
        self._rows.reserve(self._room)
        columns = self._rows.columns
        setters = {name: setter(column) for name, column in columns.items()}
        if self._n_actions:
            check_indices(columns["actions"][:0], self._n_actions)  # only their width
            setters["actions"] = number_setter(columns["actions"], self._n_actions)
        self._setters = itemgetter("observations", "actions", "rewards", "extras")(setters)

    def _write_carefully(
        self, observation: Any, action: Any, reward: Any, extras: Mapping[str, Any]
    ) -> None:
        """Append a step that needs converting or a wider column, or say what is wrong with it."""
        columns = self._rows.columns
        arrays = {name: np.asarray(value) for name, value in extras.items()}
        others = {"actions": np.ravel(action), "rewards": np.ravel(reward), "extras": arrays}
        self._rows.extend(self._checked(observation, others))
        if self._rows.columns is not columns:
            self._room = 1  # the next step gets setters for the new columns

    def _final(self, observation: Any) -> Any:
        """Return a preprocessed and validated copy of a final observation."""
        if self._preprocess:
            observation = self._preprocess.process_observation(trees.as_arrays(observation))
        if not self._room:
            self._make_room()
        at, put_observation = self._rows.stop - self._rows.base, self._setters[0]
        if put_observation(at, observation):  # into the next free row, which stays free
            return trees.apply(lambda leaf: leaf[at].copy(), self._rows.columns["observations"])
        row = self._checked(observation, {})["observations"]
        return trees.apply(lambda leaf: leaf[0].copy(), row)

    def _checked(self, observation: Any, others: dict[str, Any]) -> dict[str, Any]:
        """Return the step as validated columns of one row."""
        where = f"Cannot append step {self.size} of the episode: "
        if isinstance(observation, tuple) and isinstance(self._rows.columns["observations"], tuple):
            observation = tuple(np.atleast_1d(x) if np.isscalar(x) else x for x in observation)
        row = {"observations": trees.apply(np.atleast_1d, trees.as_arrays(observation)), **others}
        row = trees.apply(lambda leaf: validation.as_numbers(leaf, where + "values")[None], row)
        expected = validation.layout({name: self._rows.columns[name] for name in row})
        validation.check_layout(row, expected, where)
        validation.check_finite(row, where)
        if "actions" in row and self._n_actions:
            check_indices(row["actions"], self._n_actions, where)
        return dict(row)
