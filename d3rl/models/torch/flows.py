"""FlowBC's velocity field, and the linear trend that is removed from its targets."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from d3rl.models.torch.layers import ResidualBlock

_FREQUENCIES = 4
_ROWS_PER_INPUT = 10
_RIDGE = 1e-4
_SMALLEST_SPREAD = 0.01


class VelocityField(nn.Module):
    """A network from features (B, F), points (B, K) and times (B, 1) to velocities (B, K).

    Each of ``hidden_units`` is the width of a layer, or with ``residual`` that of a block. The
    blocks add to a stream that is as wide as the first.
    """

    def __init__(
        self, feature_size: int, size: int, hidden_units: Sequence[int], residual: bool
    ) -> None:
        super().__init__()
        widths = [feature_size + size + 2 * _FREQUENCIES, *hidden_units]
        layers: list[nn.Module]
        if residual and hidden_units:
            width = hidden_units[0]
            blocks = (ResidualBlock(width, units, nn.GELU) for units in hidden_units)
            layers = [nn.Linear(widths[0], width), *blocks]
        else:
            width = widths[-1]
            layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.GELU())]
        self._layers = nn.Sequential(*layers, nn.Linear(width, size))

    def forward(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        angles = t * (math.pi * 2.0 ** torch.arange(_FREQUENCIES, device=t.device))
        velocity: Tensor = self._layers(torch.cat([features, x, angles.sin(), angles.cos()], dim=1))
        return velocity


class Trend(nn.Module):
    """A linear regression of targets (B, K) on inputs (B, F), with the spread of its residuals.

    A robot's action lies close to its present position. The residual is small compared with the
    flow's unit noise, so a flow that learns only the standardised residual is much more precise.
    Until ``fit`` is called, the trend is 0 and the spread is 1.
    """

    weight: Tensor
    spread: Tensor

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(inputs + 1, size))
        self.register_buffer("spread", torch.ones(size))

    def fit(self, x: Tensor, targets: Tensor, used: Tensor, distinct: int) -> None:
        """Fit the regression by least squares, with a small ridge penalty.

        Only the inputs that are true in ``used`` (F,) get a weight. ``distinct`` is the number of
        different rows in ``x``. If there are too few for those inputs, only the mean is fitted.
        """
        used = used & (distinct >= _ROWS_PER_INPUT * used.sum())
        rows = _with_ones(x[:, used]).double()
        gram = rows.T @ rows
        ridge = torch.diag(_RIDGE * gram.diag() + _RIDGE)
        solution = torch.linalg.solve(gram + ridge, rows.T @ targets.double()).float()
        self.weight.zero_()
        self.weight[:-1][used], self.weight[-1] = solution[:-1], solution[-1]
        self.spread.copy_((targets - self(x)).square().mean(0).sqrt().clamp(min=_SMALLEST_SPREAD))

    def forward(self, x: Tensor) -> Tensor:
        return _with_ones(x) @ self.weight

    def remove(self, x: Tensor, targets: Tensor) -> Tensor:
        """Return the standardised residuals (B, K) of ``targets``."""
        residuals: Tensor = (targets - self(x)) / self.spread
        return residuals

    def restore(self, x: Tensor, residuals: Tensor) -> Tensor:
        """Return the targets (B, K) that have these ``residuals``. This undoes ``remove``."""
        targets: Tensor = self(x) + self.spread * residuals
        return targets


def _with_ones(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_ones(x.shape[0], 1)], dim=1)
