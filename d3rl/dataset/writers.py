"""Records an episode step by step, and preprocesses each step before it is stored."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from d3rl.core import trees
from d3rl.dataset import validation
from d3rl.dataset.action_space import check_indices, takes_indices
from d3rl.dataset.components import DatasetInfo, Episode, nested
from d3rl.dataset.table import Table
from d3rl.types import NDArray, Observation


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
    """Validates steps and copies them into ``episode``, which grows in place until it ends."""

    def __init__(
        self, info: DatasetInfo, preprocess: WriterPreprocessProtocol, extras: Mapping[str, NDArray]
    ) -> None:
        """Start an empty episode.

        ``extras`` has example rows (n, ...) of each extra column that the steps must provide.
        """
        self._info, self._preprocess = info, preprocess
        signatures = {
            "observations": info.observation_signature,
            "actions": info.action_signature,
            "rewards": info.reward_signature,
        }
        self._empty: dict[str, Any] = {"extras": {k: v[:0] for k, v in extras.items()}}
        for name, signature in signatures.items():
            pairs = zip(signature.shape, signature.dtype, strict=True)
            parts = [np.empty((0, *(shape or (1,))), dtype) for shape, dtype in pairs]
            self._empty[name] = nested(signature, parts)
        self._layout = validation.layout(self._empty)
        self._begin()

    def write(
        self, observation: Observation, action: Any, reward: Any, extras: Mapping[str, Any]
    ) -> Episode:
        """Preprocess, validate and append one step, and return the running episode."""
        step = {
            "observations": self._observation(observation),
            "actions": np.ravel(self._preprocess.process_action(np.atleast_1d(action))),
            "rewards": np.ravel(self._preprocess.process_reward(np.atleast_1d(reward))),
            "extras": {name: np.asarray(value) for name, value in extras.items()},
        }
        self._rows.extend(self._checked(step, self._layout))
        vars(self.episode).update({name: self._rows.live(name) for name in step})
        return self.episode

    def finish(self, terminated: bool, final_observation: Observation | None) -> Episode:
        """End the running episode and return it. The writer then starts a new, empty episode."""
        episode = self.episode
        if final_observation is not None:
            expected = validation.layout({"observations": episode.observations})
            row = self._checked({"observations": self._observation(final_observation)}, expected)
            vars(episode)["final_observation"] = trees.apply(
                lambda leaf: leaf[0].copy(), row["observations"]
            )
        vars(episode)["terminated"] = bool(terminated)
        self._begin()
        return episode

    def _begin(self) -> None:
        self._rows = Table(self._empty)
        self.episode = Episode(**self._empty, terminated=False)

    def _observation(self, observation: Observation) -> Any:
        if isinstance(observation, tuple) and isinstance(self._empty["observations"], tuple):
            observation = tuple(np.atleast_1d(x) if np.isscalar(x) else x for x in observation)
        processed = self._preprocess.process_observation(trees.as_arrays(observation))
        return trees.apply(np.atleast_1d, trees.as_arrays(processed))

    def _checked(self, step: dict[str, Any], layout: Mapping[str, Any]) -> dict[str, Any]:
        where = f"Cannot append step {len(self._rows)} of the episode: "
        row = trees.apply(lambda leaf: validation.as_numbers(leaf, where + "values")[None], step)
        validation.check_layout(row, layout, where)
        validation.check_finite(row, where)
        if "actions" in row and takes_indices(self._info):
            check_indices(row["actions"], self._info.action_size, where)
        return dict(row)
