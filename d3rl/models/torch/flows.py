"""The velocity field that carries noise to actions, and the units that it works in."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_FREQUENCIES = 4
_ROWS_PER_INPUT = 10
_RIDGE = 1e-4
_SMALLEST_SPREAD = 0.01


class VelocityField(nn.Module):
    """An MLP of features (B, F), a point (B, K) and its time (B, 1) -> (B, K)."""

    def __init__(self, feature_size: int, size: int, hidden_units: Sequence[int]) -> None:
        super().__init__()
        widths = [feature_size + size + 2 * _FREQUENCIES, *hidden_units]
        layers = (layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.GELU()))
        self._layers = nn.Sequential(*layers, nn.Linear(widths[-1], size))

    def forward(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        angles = t * (math.pi * 2.0 ** torch.arange(_FREQUENCIES, device=t.device))
        velocity: Tensor = self._layers(torch.cat([features, x, angles.sin(), angles.cos()], dim=1))
        return velocity


class Trend(nn.Module):
    """A linear guess at targets (B, K) from inputs (B, F), and the size of its errors.

    A robot's action lies close to its present position. What is left of it is small beside the
    flow's unit noise, so a flow that learns only that, enlarged, is much more precise.
    """

    weight: Tensor
    spread: Tensor

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(inputs + 1, size))
        self.register_buffer("spread", torch.ones(size))

    def fit(self, x: Tensor, targets: Tensor, distinct: int) -> None:
        """Least squares. With too few ``distinct`` rows to trust it, the guess is the mean."""
        used = x.shape[1] if distinct >= _ROWS_PER_INPUT * x.shape[1] else 0
        rows = _with_ones(x[:, :used]).double()
        gram = rows.T @ rows
        ridge = torch.diag(_RIDGE * gram.diag() + _RIDGE)
        self.weight[-1 - used :] = torch.linalg.solve(gram + ridge, rows.T @ targets.double())
        self.spread.copy_((targets - self(x)).square().mean(0).sqrt().clamp(min=_SMALLEST_SPREAD))

    def forward(self, x: Tensor) -> Tensor:
        return _with_ones(x) @ self.weight

    def remove(self, x: Tensor, targets: Tensor) -> Tensor:
        residuals: Tensor = (targets - self(x)) / self.spread
        return residuals

    def restore(self, x: Tensor, residuals: Tensor) -> Tensor:
        targets: Tensor = self(x) + self.spread * residuals
        return targets


def _with_ones(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_ones(x.shape[0], 1)], dim=1)
