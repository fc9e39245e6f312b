"""The small networks that an evaluation fits. They take rows of the logs, and need no tuning."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.core import trees
from d3rl.models import DefaultEncoderFactory
from d3rl.models.torch.encoders import feature_size
from d3rl.ope.logs import Logs, in_chunks
from d3rl.types import NDArray

WIDTH = 128
BATCH_SIZE = 256

_FOLDS = 2
_ROWS_FOR_MOMENTS = 4096
_LARGEST_INPUT = 6.0  # in standard deviations
_LARGEST_FINITE = 1e9  # its square fits a float32
_HELD_BACK_SHARE = 0.15
_MOST_HELD_BACK = 2048
_PASSES_AT_ONCE = 1024
_LEARNING_RATE = 3e-3
_LASSO = 0.5


@dataclass(frozen=True)
class Fold:
    """A model learns from the rows ``known``, and is asked about ``unseen``, of other episodes."""

    known: NDArray  # in random order
    unseen: NDArray

    @classmethod
    def split(cls, logs: Logs) -> list["Fold"]:
        """Each row is unseen in exactly one fold."""
        part = np.random.permutation(len(logs.steps.lengths))[logs.steps.episode] % _FOLDS
        return [
            cls(np.random.permutation(np.flatnonzero(part != i)), np.flatnonzero(part == i))
            for i in range(_FOLDS)
        ]

    @property
    def held_back(self) -> NDArray:
        """The known rows that tell when to stop."""
        return self.known[: min(math.ceil(_HELD_BACK_SHARE * len(self.known)), _MOST_HELD_BACK)]

    @property
    def trained(self) -> NDArray:
        """The others, if there are any."""
        return self.known[min(len(self.held_back), len(self.known) - 1) :]


class Standard:
    """Centres and scales rows like ``values`` (B, ...). An image is scaled as a whole."""

    def __init__(self, values: NDArray, device: str) -> None:
        axis = None if values.ndim == 4 else 0
        self.mean, spread = values.mean(axis, np.float64), values.std(axis, np.float64)
        self.std = np.where(values.max(axis) > values.min(axis), spread, 1.0)
        self._device = device

    def __call__(self, values: NDArray, clip: bool = True) -> Tensor:
        limit = _LARGEST_INPUT if clip else _LARGEST_FINITE
        scaled = ((values - self.mean) / self.std).clip(-limit, limit)
        return torch.as_tensor(scaled, dtype=torch.float32, device=self._device)


class States(nn.Module):
    """The first layer: each observation, and how late in its episode it is. -> (B, ``WIDTH``)."""

    def __init__(self, logs: Logs, known: NDArray, device: str) -> None:
        super().__init__()
        self._logs, self._count = logs, len(known)
        examples = self._arrays(known[:_ROWS_FOR_MOMENTS])
        self._scalers = [Standard(array, device) for array in examples]
        shapes = [array.shape[1:] for array in examples]
        self._parts = nn.ModuleList(
            DefaultEncoderFactory().create(shape) if len(shape) == 3 else nn.Flatten()
            for shape in shapes
        )
        self._layer = nn.Linear(sum(map(feature_size, self._parts, shapes)), WIDTH)

    def inputs(self, rows: NDArray) -> list[Tensor]:
        """What ``forward`` takes for these rows of the logs."""
        return [scale(part) for scale, part in zip(self._scalers, self._arrays(rows), strict=True)]

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        parts = [encode(part) for encode, part in zip(self._parts, inputs, strict=True)]
        mixed: Tensor = self._layer(torch.cat(parts, 1))
        return mixed

    def penalty(self) -> Tensor:
        """A group lasso. It drops the inputs that tell nothing, which small logs would memorise."""
        norms: Tensor = torch.linalg.vector_norm(self._layer.weight, dim=0)
        return _LASSO * norms.sum() / math.sqrt(self._count)

    def _arrays(self, rows: NDArray) -> list[NDArray]:
        t = self._logs.steps.t[rows]
        return [*trees.leaves(self._logs.observations(rows)), np.stack([t, np.log1p(t)], 1)]


class Descent:
    """Adam, at a ``pace`` from 0 to 1."""

    def __init__(self, network: nn.Module) -> None:
        self._optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def step(self, loss: Tensor, pace: float) -> None:
        self._optimizer.param_groups[0]["lr"] = _LEARNING_RATE * pace
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        self._optimizer.step()


@torch.no_grad()
def for_rows(function: Callable[..., Tensor], *arrays: NDArray, passes: int = 1) -> NDArray:
    """``function`` on chunks of the rows of ``arrays``, as float64. A row takes ``passes``."""
    chunks = (in_chunks(array, max(_PASSES_AT_ONCE // passes, 1)) for array in arrays)
    return torch.cat(list(map(function, *chunks))).cpu().double().numpy()
