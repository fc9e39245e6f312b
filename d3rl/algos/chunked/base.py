"""What policies that plan a chunk of actions share, around their loss."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from d3rl import export
from d3rl.algos.chunked.stateful import StatefulChunkWrapper
from d3rl.algos.learner import Planned
from d3rl.algos.offline import OfflineBase
from d3rl.base import LearnableConfig
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import Count
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.cameras import check_levels
from d3rl.dataset.chunks import ChunkMiniBatch, sample_chunks
from d3rl.engine.batches import TorchBatch, scale, to_tensors, unscale
from d3rl.preprocessing import (
    Scaler,
)
from d3rl.types import NDArray, Observation, PathLike, TorchObservation


@dataclass
class ChunkedConfig(LearnableConfig):
    """The settings of a policy that plans several actions.

    Args:
        chunk_size: L, how many actions are planned at once.
        history_size: H, how many of the latest observations the policy sees.
    """

    chunk_size: Count = 5
    history_size: Count = 1


Config = TypeVar("Config", bound=ChunkedConfig)


@dataclass(frozen=True)
class Chunks(TorchBatch):
    """A ``ChunkMiniBatch`` on a device, scaled."""

    observations: TorchObservation
    actions: Tensor
    masks: Tensor
    device: str
    numpy_batch: ChunkMiniBatch | None = None


class ChunkLearner(Planned[Config]):
    needs_rewards = False

    def update(self, batch: Chunks, grad_step: int) -> dict[str, float]:
        self._set_training(True)
        return self.inner_update(batch, grad_step)

    def predict_chunk(self, histories: TorchObservation) -> Tensor:
        self._set_training(False)
        return self.inner_predict_chunk(histories)

    @abstractmethod
    def inner_predict_chunk(self, histories: TorchObservation) -> Tensor:
        """(B, H, ...) -> (B, L, A), both scaled."""


Impl = TypeVar("Impl", bound=ChunkLearner[Any])


class ChunkedAlgoBase(OfflineBase[Impl, Config], Generic[Impl, Config]):
    """Takes raw observations (B, ...), or with a ``history_size`` above 1, (B, H, ...)."""

    _actions = ActionSpace.CONTINUOUS

    def predict_chunk(self, x: Observation) -> NDArray:
        """Draw the next L raw actions, (B, L, A). A history has its oldest observation first."""
        with torch.no_grad():
            return self._chunk(to_tensors(self._given(x), self._device)).cpu().numpy()

    def predict(self, x: Observation) -> NDArray:
        """The first action (B, A) of a drawn chunk. In an env, use ``as_stateful_wrapper``."""
        return self.predict_chunk(x)[:, 0]

    def sample_action(self, x: Observation) -> NDArray:
        """The same as ``predict``."""
        return self.predict(x)

    def as_stateful_wrapper(
        self, *, replan_every: int | None = None, smoothing: float | None = None
    ) -> StatefulChunkWrapper:
        """A policy for one env, which keeps the history and the plan.

        Args:
            replan_every: How many actions of a chunk are taken. By default half of them, rounded
                up, or 1 with ``smoothing``.
            smoothing: Average the chunks that cover a step, the i-th oldest with the weight
                exp(-smoothing * i); 0.01 is usual. Between two modes, that is the middle.
        """
        return StatefulChunkWrapper(self, replan_every, smoothing)

    def update(self, batch: ChunkMiniBatch) -> dict[str, float]:
        """One update on ``batch``. Returns its losses."""
        return self._update(batch)

    def sample_batch(self, dataset: ReplayBufferBase) -> ChunkMiniBatch:
        """What ``update`` takes: histories and chunks at ``batch_size`` random steps."""
        c = self._config
        return sample_chunks(dataset, c.batch_size, c.history_size, c.chunk_size)

    def save_policy(self, fname: PathLike, action_mask: bool | None = None) -> None:
        """Export ``predict_chunk``, scalers included: ``.onnx``, ``.pt`` (TorchScript) or ``.pt2``.

        The file takes raw float32 arrays, one argument for each, and draws its own noise.
        """
        self._exported_mask(action_mask)
        shape = trees.map_shape(
            lambda row: (*self._history_axis, *row), self._built.observation_shape
        )
        example = export.example(shape, self._device)
        structure = trees.structure(example)
        arrays = {f"input_{i}": array for i, array in enumerate(trees.leaves(example))}
        networks = self._built.modules.get_torch_modules()
        export.save(
            fname,
            lambda *x: self._chunk(structure.unflatten(x)),
            arrays,
            networks,
            self._export_names(),
        )

    @property
    def _history_axis(self) -> tuple[int, ...]:
        return () if self._config.history_size == 1 else (self._config.history_size,)

    def _check_batch(self, batch: ChunkMiniBatch) -> None:
        self._require_own_batch(isinstance(batch, ChunkMiniBatch))
        check_levels(batch.observations, self._cameras, "batch")
        super()._check_batch(batch)

    def _to_tensors(self, batch: ChunkMiniBatch) -> Chunks:
        x, actions, masks = to_tensors(tuple(vars(batch).values()), self._device)
        x = _by_step(scale, self.observation_scaler, x)
        return Chunks(x, _by_step(scale, self.action_scaler, actions), masks, self._device, batch)

    def _given(self, x: Observation) -> Any:
        arrays = self._checked(x, 1 + len(self._history_axis))
        if (
            self._history_axis
            and (given := trees.leaves(arrays)[0].shape[1]) != self._history_axis[0]
        ):
            raise ValueError(f"history_size is {self._history_axis[0]}, but x has {given} steps.")
        return arrays

    def _chunk(self, x: Any) -> Tensor:
        histories = x if self._history_axis else trees.take(x, np.s_[:, None])
        chunk = self._built.predict_chunk(_by_step(scale, self.observation_scaler, histories))
        actions: Tensor = _by_step(unscale, self.action_scaler, chunk)
        return actions

    def _example_masks(self, dataset: ReplayBufferBase) -> None:
        return None


def _by_step(apply: Any, scaler: Scaler | None, tree: Any) -> Any:
    """Scalers take rows, and not (B, steps, ...)."""
    steps = trees.leaves(tree)[0].shape[1]
    rows = apply(scaler, trees.apply(lambda part: part.flatten(0, 1), tree))
    return trees.apply(lambda part: part.unflatten(0, (-1, steps)), rows)
