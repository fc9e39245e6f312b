"""Q-learning in which a chunk of L actions is one action, and L steps are one transition."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from d3rl.agent.chunked.stateful import StatefulChunkWrapper
from d3rl.agent.config import Config
from d3rl.agent.q_learning import Impl, QLearningAlgoBase
from d3rl.core import trees
from d3rl.dataset import ReplayBufferBase, TransitionMiniBatch
from d3rl.dataset.samplers.base import Sampler
from d3rl.dataset.samplers.chunks import CHUNK, chunk_transitions
from d3rl.types import GymEnv, NDArray, Observation, TorchObservation


class ChunkedQLearningBase(QLearningAlgoBase[Impl, Config], Generic[Impl, Config]):
    """A model whose learner takes flat chunks (B, L * A) as actions. L is its ``chunk_size``.

    ``save_policy`` exports ``predict_chunk``. ``fit_online`` and ``collect`` plan at every step.
    """

    required_extra = CHUNK

    def predict_chunk(self, x: Observation) -> NDArray:
        """Return the next L raw actions, (B, L, A), for raw observations (B, ...)."""
        with torch.no_grad():
            return self._exported_actions(self.data_interface.observations(x)).cpu().numpy()

    def predict_value(self, x: Observation, action: NDArray) -> NDArray:
        """Return the critics' mean Q, (B,), of raw chunks (B, L, A)."""
        if np.ndim(action) != 3 or np.shape(action)[1] != self._length:
            raise ValueError(
                f"The critics value chunks (B, {self._length}, A), as predict_chunk gives them, "
                f"and not actions of shape {np.shape(action)}."
            )
        observations = self.data_interface.observations(self._from_rows(x)[0])
        count, interface = trees.row_count(observations), self.data_interface
        steps = [interface.actions(step, count, False) for step in np.swapaxes(action, 0, 1)]
        with torch.no_grad():
            values = self.built_learner.predict_value(observations, torch.cat(steps, dim=1))
        return interface.raw_values(values)

    def as_stateful_wrapper(
        self, *, replan_every: int | None = None, smoothing: float | None = None
    ) -> StatefulChunkWrapper:
        """Return a policy for one env. By default it plays whole chunks, as the critics assume."""
        whole = self._length if replan_every is None and smoothing is None else replan_every
        return StatefulChunkWrapper(self, whole, smoothing)

    def wrapper_for_rows(self, is_live: bool, **options: Any) -> Callable[[], Any] | None:
        if is_live:
            return partial(self.as_stateful_wrapper, **options)
        return super().wrapper_for_rows(is_live, **options)

    def sampler_for(self, dataset: ReplayBufferBase) -> Sampler[TransitionMiniBatch]:
        return chunk_transitions(dataset, self._length, self.gamma)

    def check_training_data(self, dataset: ReplayBufferBase) -> None:
        super().check_training_data(dataset)
        self._check_length(max(episode.transition_count for episode in dataset.episodes))

    def prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        if limit := getattr(getattr(env, "spec", None), "max_episode_steps", None):
            self._check_length(limit)
        super().prepare_online(env, buffer)

    @property
    def _length(self) -> int:
        config: Any = self._config
        return int(config.chunk_size)

    def _check_length(self, longest: int) -> None:
        if longest < self._length:
            raise ValueError(
                f"chunk_size is {self._length}, but no episode has more than {longest} "
                "transitions, so no chunk is ever whole. Lower it."
            )

    def _exported_actions(self, x: TorchObservation) -> Tensor:
        size = self.built_learner.action_size
        steps = self.built_learner.predict_best_action(x).reshape(-1, size)
        return self.data_interface.raw_actions(steps).reshape(-1, self._length, size)

    def _act(self, choose: Any, x: Observation, mask: NDArray | None) -> NDArray:
        size = self.built_learner.action_size
        return super()._act(lambda scaled: choose(scaled)[:, :size], x, mask)
