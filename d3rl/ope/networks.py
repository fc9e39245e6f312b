"""The small networks that an evaluation fits. They take rows of the logs, and need no tuning."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.core import trees
from d3rl.core.randomness import RandomStreams
from d3rl.dataset.samplers.base import Sampler
from d3rl.engine import BaseLearner, Builder, Loss, Minimize
from d3rl.engine.fitting import Fitting
from d3rl.engine.state import TrainingState
from d3rl.models import DefaultEncoderFactory
from d3rl.models.torch.encoders import feature_size
from d3rl.ope.logs import Logs, in_chunks
from d3rl.optimizers import AdamFactory, OptimizerWrapper
from d3rl.types import NDArray

WIDTH = 128

_FOLDS = 2
_ROWS_FOR_MOMENTS = 4096
_LARGEST_INPUT = 6.0  # in standard deviations
_LARGEST_FINITE = 1e9  # its square fits a float32
_HELD_BACK_SHARE = 0.15
_MOST_HELD_BACK = 2048
_PASSES_AT_ONCE = 1024
_LEARNING_RATE = 3e-3
_LASSO = 0.5
_ROWS_WORTH_COMPILING = 5000


@dataclass(frozen=True)
class Fold:
    """A model learns from the rows ``known``, and is asked about ``unseen``, of other units."""

    known: NDArray  # in random order
    unseen: NDArray

    @classmethod
    def split(cls, units: NDArray) -> list["Fold"]:
        """Split the sampling ``units`` (N,) at random, so that each is unseen in one fold."""
        part = np.random.permutation(units.max() + 1)[units] % _FOLDS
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
        """The known rows that are not held back, or one row if there are no others."""
        return self.known[min(len(self.held_back), len(self.known) - 1) :]


class Standard:
    """Centres and scales rows like ``values`` (B, ...). An image is scaled as a whole.

    A flag is scaled by its range, so that a rare one does not become huge.
    """

    def __init__(self, values: NDArray, device: str) -> None:
        axis = None if values.ndim == 4 else 0
        self.mean, spread = values.mean(axis, np.float64), values.std(axis, np.float64)
        low, high = values.min(axis).astype(float), values.max(axis).astype(float)
        is_flag = ((values == low) | (values == high)).all(axis)
        self.std = np.select([low == high, is_flag], [1.0, (high - low) / 2], spread)
        self._device = device

    def __call__(self, values: NDArray, clip: bool = True) -> Tensor:
        limit = _LARGEST_INPUT if clip else _LARGEST_FINITE
        kind = np.promote_types(values.dtype, np.float32)
        scaled = torch.from_numpy((values - self.mean.astype(kind)) / self.std.astype(kind))
        return scaled.clamp_(-limit, limit).to(self._device, torch.float32)


class StateInputs:
    """Gives the networks each row's observation, and its row of ``context`` (N, C), scaled."""

    def __init__(self, logs: Logs, context: NDArray, known: NDArray, device: str) -> None:
        self._logs, self._context, self.n_known = logs, context, len(known)
        some = known[:_ROWS_FOR_MOMENTS]
        examples = [*trees.leaves(logs.features(some)), context[some]]
        *self._scalers, self._context_scaler = [Standard(array, device) for array in examples]
        self.shapes = [array.shape[1:] for array in examples]
        self.row_size = sum(map(math.prod, self.shapes))

    def __call__(self, rows: NDArray) -> list[Tensor]:
        return [*self.observations(rows), self._context_scaler(self._context[rows])]

    def observations(self, rows: NDArray) -> list[Tensor]:
        parts = trees.leaves(self._logs.features(rows))
        return [scale(part) for scale, part in zip(self._scalers, parts, strict=True)]


class FirstLayer(nn.Module):
    """The first layer, which maps what ``inputs`` gives to (B, ``WIDTH``)."""

    def __init__(self, inputs: StateInputs) -> None:
        super().__init__()
        self._count = inputs.n_known
        self._parts = nn.ModuleList(
            DefaultEncoderFactory().create(shape) if len(shape) == 3 else nn.Flatten()
            for shape in inputs.shapes
        )
        self._layer = nn.Linear(sum(map(feature_size, self._parts, inputs.shapes)), WIDTH)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        parts = [encode(part) for encode, part in zip(self._parts, inputs, strict=True)]
        mixed: Tensor = self._layer(torch.cat(parts, 1))
        return mixed

    def penalty(self) -> Tensor:
        """A group lasso. It drops the inputs that tell nothing, which small logs would memorise."""
        norms: Tensor = torch.linalg.vector_norm(self._layer.weight, dim=0)
        return _LASSO * norms.sum() / math.sqrt(self._count)


class RowLearner(BaseLearner[None], Sampler[Any]):
    """A network that learns from the rows ``pool``, and the sampler of its batches."""

    optim: OptimizerWrapper

    batch_size = 256

    def __init__(self, pool: NDArray, row_size: int, device: str) -> None:
        self.pool, self.row_size = pool, row_size
        super().__init__(None, (row_size,), 0, device)

    def draw(self, size: int) -> Any:
        return self.pool[np.random.randint(len(self.pool), size=size)]

    def minimize(self, make: Builder, loss: Callable[..., Loss], network: nn.Module) -> Minimize:
        self.optim = make.optimizer(AdamFactory(), _LEARNING_RATE, network)
        return Minimize(loss, self.optim)

    def set_pace(self, pace: float) -> None:
        """Set the learning rate to the share ``pace`` of its highest."""
        self.optim.optim.param_groups[0]["lr"] = _LEARNING_RATE * pace

    def fit(self, rule: Iterator[object], n_steps_per_epoch: int) -> None:
        """Train on the engine, for one epoch each time that ``rule`` yields."""
        state = TrainingState(RandomStreams(self.device))
        is_worth_it = self.device.startswith("cpu") and len(self.pool) >= _ROWS_WORTH_COMPILING
        self.runner.request_compilation(is_worth_it)
        for _ in Fitting(self, self, self.batch_size, state).epochs(rule, n_steps_per_epoch):
            pass

    def fit_at(self, paces: NDArray, n_steps: int) -> None:
        """Train for ``n_steps``, which are shared evenly among ``paces``."""
        self.fit(map(self.set_pace, paces), max(n_steps // len(paces), 1))


class FoldLearner(RowLearner):
    """A network that reads the observations of one fold's rows, and their ``context`` (N, C)."""

    def __init__(self, logs: Logs, context: NDArray, fold: Fold, device: str) -> None:
        self._logs, self._fold = logs, fold
        self._inputs = StateInputs(logs, context, fold.known, device)
        super().__init__(fold.trained, self._inputs.row_size, device)


@torch.no_grad()
def for_rows(function: Callable[..., Tensor], *arrays: NDArray, passes: int = 1) -> NDArray:
    """Return ``function`` of chunks of rows, as float64. A row takes ``passes`` forward passes."""
    chunks = (in_chunks(array, max(_PASSES_AT_ONCE // passes, 1)) for array in arrays)
    return torch.cat(list(map(function, *chunks))).cpu().double().numpy()
