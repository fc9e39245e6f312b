"""PRDC's exact search for the logged transition that is nearest to a state and an action."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d3rl.agent.interface import Interface
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.pickers import picked_values
from d3rl.engine.batches import to_tensors
from d3rl.models.torch.encoders import flat
from d3rl.types import NDArray, TorchObservation


class NearestActions:
    """A k-d tree over the points (``weight`` * s, a) of a dataset.

    The tree is built at the first search, with the scalers that ``interface`` has at that time.
    """

    def __init__(self, dataset: ReplayBufferBase, interface: Interface, weight: float) -> None:
        self._episodes, self._picker = list(dataset.episodes), dataset.transition_picker
        self._interface, self._weight = interface, weight

    def __call__(self, x: TorchObservation, actions: Tensor) -> Tensor:
        """Return the action (B, A) of the logged point nearest to each state and action.

        The observations ``x``, the ``actions`` (B, A) and the result are all scaled.
        """
        points = self._points(x, actions)
        # The tree refuses NaN. The training loop reports a diverged policy when it sees the loss.
        _, rows = self._index.query(np.nan_to_num(points), workers=torch.get_num_threads())
        return torch.as_tensor(self._index.data[rows, -actions.shape[1] :]).to(actions)

    @cached_property
    def _index(self) -> Any:
        from scipy.spatial import KDTree

        states = self._column("observation", self._interface.observation_map)
        actions = self._column("action", self._interface.config.action_scaler)
        return KDTree(self._points(states, actions))

    def _column(self, name: str, scaler: Any) -> Tensor:
        chunks = (c for e in self._episodes for c in picked_values(self._picker, e, name))
        device = self._interface.impl.device
        return torch.cat([flat(to_tensors(chunk, device, scaler)).cpu() for chunk in chunks])

    def _points(self, x: TorchObservation, actions: Tensor) -> NDArray:
        return torch.cat([self._weight * flat(x), actions], dim=1).numpy(force=True)
