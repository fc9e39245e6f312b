"""The networks of a dynamics model, with the units that they work in. M is the member count."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu, softplus

from d3rl.dynamics.rows import Rows
from d3rl.dynamics.settings import EnsembleSettings
from d3rl.models import budget
from d3rl.models.torch.stacked import StackedLinear

_WEIGHT_DECAYS = (2.5e-5, 5e-5, 7.5e-5, 7.5e-5, 1e-4)  # from the first layer to the last
_BOUND_DECAY = 0.01


class Belief(NamedTuple):
    """Each member's Gaussian (M, B, S + 1), in the targets' units, and its logit (M, B, 1)."""

    means: Tensor
    log_variances: Tensor
    terminal_logits: Tensor


class Units(nn.Module):
    """Standardises columns. One that is constant in the data is restored as that constant."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def fit(self, values: Tensor, known: Tensor, rounding: Tensor) -> None:
        """Fit to the ``known`` values. A column that varies within its ``rounding`` is constant."""
        values, known, rounding = values.cpu(), known.cpu(), rounding.cpu()  # MPS has no float64
        count = known.sum(0, dtype=torch.float64)
        mean = ((known * values).sum(0, dtype=torch.float64) / count).float()
        std = ((known * (values - mean)).double().square().sum(0) / count).sqrt()
        self.mean.copy_(mean)
        self.std.copy_((std * (std > rounding)).float())

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / torch.where(self.std > 0, self.std, 1)

    def restore(self, values: Tensor) -> Tensor:
        return self.mean + self.std * values


class Ensemble(nn.Module):
    """The probabilistic ensemble of Chua et al. (2018). ``elites`` is -1 until it is trained."""

    elites: Tensor
    can_terminate: Tensor

    def __init__(self, config: EnsembleSettings, state_size: int, action_size: int) -> None:
        super().__init__()
        self.size = state_size + 1
        widths = [state_size + action_size, *config.hidden_units, 2 * self.size + 1]
        budget.expect(config.n_members * sum(a * b for a, b in pairwise(widths)))
        self.layers = nn.ModuleList(_layer(config.n_members, *pair) for pair in pairwise(widths))
        self.highest = nn.Parameter(torch.full((self.size,), 0.5))
        self.lowest = nn.Parameter(torch.full((self.size,), -10.0))
        self.input_units, self.target_units = Units(widths[0]), Units(self.size)
        self.register_buffer("elites", torch.full((config.n_elites,), -1))
        self.register_buffer("can_terminate", torch.tensor(False))
        depths = np.linspace(0, 1, len(self.layers)), np.linspace(0, 1, len(_WEIGHT_DECAYS))
        self._decays: list[float] = np.interp(*depths, _WEIGHT_DECAYS).tolist()

    @property
    def is_fitted(self) -> bool:
        return bool(self.elites[0] >= 0)

    def forward(self, inputs: Tensor) -> Belief:
        """Return the beliefs for raw inputs (B, S + A), or for each member's own (M, B, S + A)."""
        x = self.input_units(inputs)
        *hidden, last = self.layers
        for layer in hidden:
            x = silu(layer(x))
        means, log_variances, logits = last(x).split(self.size, dim=2)
        log_variances = self.highest - softplus(self.highest - log_variances)
        return Belief(means, self.lowest + softplus(log_variances - self.lowest), logits)

    def loss(self, rows: Rows) -> Tensor:
        """Return the training loss on each member's own rows, (M, B, ...)."""
        means, log_variances, logits = self(rows.inputs)
        squares = (means - self.target_units(rows.targets)).square()
        gaussian = (rows.known * (squares * (-log_variances).exp() + log_variances)).mean()
        termination = binary_cross_entropy_with_logits(logits, rows.terminals)
        pairs = zip(self._decays, self.layers, strict=True)
        decay = sum(
            rate / 2 * layer.get_parameter("weight").square().sum() for rate, layer in pairs
        )
        bounds = _BOUND_DECAY * (self.highest - self.lowest).sum()
        total: Tensor = len(means) * (gaussian + self.can_terminate * termination) + bounds + decay
        return total

    @torch.no_grad()
    def errors(self, rows: Rows) -> Tensor:
        """Return each member's mean squared error (M,) over the targets and the termination."""
        belief = self(rows.inputs)
        misses = rows.known * (belief.means - self.target_units(rows.targets))
        misses = torch.cat([misses, self.terminal_chances(belief) - rows.terminals], dim=2)
        return misses.square().mean((1, 2))

    def terminal_chances(self, belief: Belief) -> Tensor:
        """Return the chances of termination, (M, B, 1), or 0 if no logged episode terminated."""
        return self.can_terminate * belief.terminal_logits.sigmoid()


def _layer(members: int, width: int, units: int) -> StackedLinear:
    std = 1 / (2 * math.sqrt(width))
    weight = nn.init.trunc_normal_(torch.empty(members, width, units), 0, std, -2 * std, 2 * std)
    return StackedLinear(weight, torch.zeros(members, units))
