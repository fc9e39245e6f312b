"""An exact search for the logged row that is nearest to a state and an action."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d3rl.agent import LearnableConfig
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.pickers import picked_values
from d3rl.engine.batches import to_tensors
from d3rl.models.torch.encoders import flat
from d3rl.types import NDArray, TorchObservation


class NearestActions:
    """Rows are (``weight`` * s, a), through the scalers of ``config`` at the first search."""

    def __init__(self, dataset: ReplayBufferBase, config: LearnableConfig, weight: float) -> None:
        self._episodes, self._picker = list(dataset.episodes), dataset.transition_picker
        self._config, self._weight = config, weight

    def __call__(self, x: TorchObservation, actions: Tensor) -> Tensor:
        """The nearest row's action for each scaled state and action. (B, ...), (B, A) -> (B, A)."""
        points = self._points(x, actions)
        # A diverged policy is reported by the loop, through its loss.
        _, rows = self._index.query(np.nan_to_num(points), workers=torch.get_num_threads())
        return torch.as_tensor(self._index.data[rows, -actions.shape[1] :]).to(actions)

    @cached_property
    def _index(self) -> Any:
        from scipy.spatial import KDTree

        states = self._column("observation", self._config.observation_scaler)
        return KDTree(self._points(states, self._column("action", self._config.action_scaler)))

    def _column(self, name: str, scaler: Any) -> Tensor:
        chunks = (c for e in self._episodes for c in picked_values(self._picker, e, name))
        return torch.cat([flat(to_tensors(chunk, "cpu", scaler)) for chunk in chunks])

    def _points(self, x: TorchObservation, actions: Tensor) -> NDArray:
        return torch.cat([self._weight * flat(x), actions], dim=1).cpu().numpy()
