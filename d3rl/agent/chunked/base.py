"""The base of models that plan a chunk of actions from the latest observations."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from d3rl.agent.chunked.stateful import StatefulChunkWrapper
from d3rl.agent.config import LearnableConfig
from d3rl.agent.interface import by_step
from d3rl.agent.learnable import LearnableBase
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import Multiple
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.samplers.base import Sampler
from d3rl.dataset.samplers.chunks import ChunkMiniBatch, chunks
from d3rl.engine import BaseLearner
from d3rl.engine.batches import scale, to_tensors, unscale
from d3rl.types import NDArray, Observation, PathLike, TorchObservation


@dataclass
class ChunkedConfig(LearnableConfig):
    """The settings of a policy that plans several actions.

    Args:
        chunk_size: L, how many actions are planned at once.
        history_size: H, how many of the latest observations the policy sees.
    """

    chunk_size: Multiple = 5
    history_size: Multiple = 1


Config = TypeVar("Config", bound=ChunkedConfig)


class ChunkLearner(BaseLearner[Config]):
    """A learner that plans a chunk of actions from a history of observations."""

    needs_rewards = False

    def predict_chunk(self, histories: TorchObservation) -> Tensor:
        self.set_training(False)
        return self.inner_predict_chunk(histories)

    @abstractmethod
    def inner_predict_chunk(self, histories: TorchObservation) -> Tensor:
        """Return scaled actions (B, L, A) for scaled histories (B, H, ...)."""


Impl = TypeVar("Impl", bound=ChunkLearner[Any])


class ChunkedAlgoBase(LearnableBase[Impl, Config], Generic[Impl, Config]):
    """A model that takes raw observations (B, ...), or (B, H, ...) if it keeps a history."""

    action_type, batch_type = ActionSpace.CONTINUOUS, ChunkMiniBatch

    def predict_chunk(self, x: Observation) -> NDArray:
        """Draw the next L raw actions, (B, L, A). A history has its oldest observation first."""
        with torch.no_grad():
            return self._chunk(to_tensors(self._given(x), self._device)).cpu().numpy()

    def predict(self, x: Observation) -> NDArray:
        """Return the first action (B, A) of a drawn chunk. In an env, use a stateful wrapper."""
        return self.predict_chunk(x)[:, 0]

    def sample_action(self, x: Observation) -> NDArray:
        """The same as ``predict``."""
        return self.predict(x)

    def as_stateful_wrapper(
        self, *, replan_every: int | None = None, smoothing: float | None = None
    ) -> StatefulChunkWrapper:
        """Return a policy for one env, which keeps the history and the plan.

        Args:
            replan_every: How many actions of a chunk are taken. By default half of them, rounded
                up, or 1 with ``smoothing``.
            smoothing: Average the chunks that cover a step, the i-th oldest with the weight
                exp(-smoothing * i); 0.01 is usual. Between two modes, that is the middle.
        """
        return StatefulChunkWrapper(self, replan_every, smoothing)

    def wrapper_for_rows(self, is_live: bool, **options: Any) -> Callable[[], Any] | None:
        if is_live:
            return partial(self.as_stateful_wrapper, **options)
        super().wrapper_for_rows(is_live, **options)
        return partial(self.as_stateful_wrapper, replan_every=1) if self._history_axis else None

    def sampler_for(self, dataset: ReplayBufferBase) -> Sampler[ChunkMiniBatch]:
        return chunks(dataset, self._config.history_size, self._config.chunk_size)

    def save_policy(
        self, fname: PathLike, action_mask: bool | None = None, *, raw_columns: bool | None = None
    ) -> None:
        """Export ``predict_chunk``, scalers included: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2``.

        The file takes raw float32 arrays, one argument for each, and draws its own noise.
        ``raw_columns`` is as in ``QLearningAlgoBase.save_policy``.
        """
        self.data_interface.example_mask(action_mask)  # continuous actions refuse one
        history, row = self._history_axis, self.data_interface.observation_shape
        shape = trees.map_shape(lambda part: (*history, *part), row)
        inputs, structure = self.data_interface.example_inputs(shape, "input")
        self.data_interface.export(
            fname, lambda *x: self._chunk(structure.unflatten(x)), inputs, raw_columns
        )

    @property
    def _history_axis(self) -> tuple[int, ...]:
        return () if self._config.history_size == 1 else (self._config.history_size,)

    def _given(self, x: Observation) -> Any:
        arrays = self.data_interface.checked(x, 1 + len(self._history_axis))
        if (
            self._history_axis
            and (given := trees.leaves(arrays)[0].shape[1]) != self._history_axis[0]
        ):
            raise ValueError(f"history_size is {self._history_axis[0]}, but x has {given} steps.")
        return arrays

    def _chunk(self, x: Any) -> Tensor:
        histories = x if self._history_axis else trees.take(x, np.s_[:, None])
        scaled = by_step(scale, self.data_interface.observation_map, histories)
        chunk = self.built_learner.predict_chunk(scaled)
        actions: Tensor = by_step(unscale, self.action_scaler, chunk)
        return actions
