"""Q-learning in which a chunk of L actions is one action, and L steps are one transition."""

from dataclasses import replace
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.chunked.stateful import StatefulChunkWrapper
from d3rl.algos.policy_base import Impl
from d3rl.base import Config
from d3rl.core import trees
from d3rl.dataset import ReplayBufferBase, TransitionMiniBatch, raw_inputs
from d3rl.dataset.chunks import CHUNK, sample_chunk_transitions
from d3rl.engine.batches import TorchMiniBatch, to_tensors, unscale
from d3rl.types import GymEnv, NDArray, Observation, TorchObservation


class ChunkedQLearningBase(QLearningAlgoBase[Impl, Config], Generic[Impl, Config]):
    """For a learner whose actions are flat chunks (B, L * A), with L as ``config.chunk_size``.

    ``save_policy`` exports ``predict_chunk``. ``fit_online`` and ``collect`` plan at every step.
    """

    def predict_chunk(self, x: Observation) -> NDArray:
        """The next L raw actions, (B, L, A), for raw observations (B, ...)."""
        with torch.no_grad():
            return self._exported_actions(self._scaled(x)).cpu().numpy()

    def predict_value(self, x: Observation, action: NDArray) -> NDArray:
        """The critics' mean Q, (B,), of raw chunks (B, L, A)."""
        if np.ndim(action) != 3 or np.shape(action)[1] != self._length:
            raise ValueError(
                f"The critics value chunks (B, {self._length}, A), as predict_chunk gives them, "
                f"and not actions of shape {np.shape(action)}."
            )
        observations = self._scaled(x)
        count = trees.row_count(observations)
        steps = [
            raw_inputs.actions(step, count, self._built.action_size, discrete=False)
            for step in np.swapaxes(action, 0, 1)
        ]
        with torch.no_grad():
            values = self._built.predict_value(observations, self._flat(np.stack(steps, axis=1)))
        return self._in_reward_units(values)

    def as_stateful_wrapper(
        self, *, replan_every: int | None = None, smoothing: float | None = None
    ) -> StatefulChunkWrapper:
        """A policy for one env, as FlowBC's. By default it takes whole chunks, as Q supposes."""
        whole = self._length if replan_every is None and smoothing is None else replan_every
        return StatefulChunkWrapper(self, whole, smoothing)

    def sample_batch(self, dataset: ReplayBufferBase) -> TransitionMiniBatch:
        """What ``update`` takes: transitions over up to L steps, with their actions as an extra."""
        return sample_chunk_transitions(dataset, self.batch_size, self._length, self.gamma)

    @property
    def _length(self) -> int:
        config: Any = self._config
        return int(config.chunk_size)

    def _check_episodes(self, dataset: ReplayBufferBase) -> None:
        self._check_length(max(episode.transition_count for episode in dataset.episodes))

    def _prepare_online(self, env: GymEnv, buffer: ReplayBufferBase) -> None:
        if limit := getattr(getattr(env, "spec", None), "max_episode_steps", None):
            self._check_length(limit)
        super()._prepare_online(env, buffer)

    def _check_length(self, longest: int) -> None:
        if longest < self._length:
            raise ValueError(
                f"chunk_size is {self._length}, but no episode has more than {longest} "
                "transitions, so no chunk is ever whole. Lower it."
            )

    def _to_tensors(self, batch: TransitionMiniBatch) -> TorchMiniBatch:
        self._require_own_batch(CHUNK in batch.extras)
        return replace(super()._to_tensors(batch), actions=self._flat(batch.extras[CHUNK]))

    def _flat(self, chunks: NDArray) -> Tensor:
        steps: Tensor = to_tensors(np.concatenate(chunks), self._device, self.action_scaler)
        return steps.view(len(chunks), -1)

    def _exported_actions(self, x: TorchObservation) -> Tensor:
        size = self._built.action_size
        steps = self._built.predict_best_action(x).reshape(-1, size)
        return unscale(self.action_scaler, steps).reshape(-1, self._length, size)

    def _act(self, choose: Any, x: Observation, action_mask: NDArray | None) -> NDArray:
        size = self._built.action_size
        return super()._act(lambda scaled: choose(scaled)[:, :size], x, action_mask)
