"""Small networks that learn one regression side by side, each from its own resample of the logs."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from d3rl.engine import Builder, Loss, Plan
from d3rl.engine.batches import TorchRows
from d3rl.models.torch.stacked import StackedLinear
from d3rl.ope.networks import RowLearner
from d3rl.types import NDArray

MEMBERS = 4

_WIDTH, _MOST_PASSES, _FASTEST_PACE = 64, 100, 8

# The pace falls almost to 0, because a long episode adds up any noise left in the weights.
_PACES = np.linspace(1.5, 0, 20, endpoint=False).clip(max=1) ** 2

# Takes outputs (M, B, Y) and the batch's targets (B, ...), and returns each row's loss (M, B).
RowLoss = Callable[[Tensor, Tensor], Tensor]


class Committee(RowLearner):
    """M networks from ``inputs`` (N, K) to ``n_outputs`` numbers, which are fitted when made.

    Each gives its own random weight to each of the sampling ``units`` (N,), so the members differ
    as networks from different logs would.
    """

    def __init__(
        self,
        inputs: Tensor,
        targets: Tensor,
        units: NDArray,
        n_outputs: int,
        row_loss: RowLoss,
        most_steps: int,
    ) -> None:
        weights = torch.empty(units.max() + 1, MEMBERS).exponential_()[units]
        self._columns, self._row_loss = (inputs, targets, weights), row_loss
        self._widths = inputs.shape[1], _WIDTH, _WIDTH, n_outputs
        super().__init__(np.arange(len(inputs)), inputs.shape[1] + targets.shape[1], "cpu")
        n_steps = min(most_steps, _MOST_PASSES * len(inputs) // self.batch_size)
        self.fit_at(_FASTEST_PACE * _PACES, n_steps)
        self.network.requires_grad_(False)

    def build(self, make: Builder) -> Plan:
        first, second, last = (_layer(*sizes) for sizes in pairwise(self._widths))
        self.network = nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), last)
        return [self.minimize(make, self.loss, self.network)]

    def gather(self, drawn: NDArray) -> list[Any]:
        return [column[drawn] for column in self._columns]

    def loss(self, batch: TorchRows) -> Loss:
        inputs, targets, weights = batch.columns
        return Loss((weights.T * self._row_loss(self.network(inputs), targets)).mean())

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return the outputs (M, B, Y) for inputs (B, K), or for each member's own (M, B, K)."""
        outputs: Tensor = self.network(inputs)
        return outputs


def _layer(n_inputs: int, n_outputs: int) -> StackedLinear:
    drawn = (2 * torch.rand(MEMBERS, n_inputs + 1, n_outputs) - 1) / max(n_inputs, 1) ** 0.5
    return StackedLinear(drawn[:, 1:], drawn[:, 0].clone())
