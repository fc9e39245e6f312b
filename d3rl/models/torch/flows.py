"""FlowBC's velocity fields, and the linear maps that it fits to its inputs and its targets."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_FREQUENCIES = 4
_ROWS_PER_INPUT = 10
_RIDGE = 1e-4
_SMALLEST_SPREAD = 0.01
_MOST_COMPONENTS, _VARIANCE_FLOOR = 64, 0.1


class VelocityField(nn.Module):
    """An MLP from features (B, F), points (B, K) and times (B, 1) to velocities (B, K)."""

    def __init__(self, feature_size: int, size: int, hidden_units: Sequence[int]) -> None:
        super().__init__()
        widths = [feature_size + size + 2 * _FREQUENCIES, *hidden_units]
        layers = (layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.GELU()))
        self._layers = nn.Sequential(*layers, nn.Linear(widths[-1], size))

    def forward(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        velocity: Tensor = self._layers(torch.cat([features, x, _waves(t)], dim=1))
        return velocity


class ModulatedField(nn.Module):
    """The same map by residual blocks, which the features and the time scale and shift (FiLM).

    Each of ``hidden_units`` is the width of a block, and the first is also that of their sum.
    """

    def __init__(self, feature_size: int, size: int, hidden_units: Sequence[int]) -> None:
        super().__init__()
        width, conditions = next(iter(hidden_units), size), feature_size + 2 * _FREQUENCIES
        self._first = nn.Linear(size, width)
        self._blocks = nn.ModuleList(_Block(conditions, width, units) for units in hidden_units)
        self._last = nn.Linear(width, size)

    def forward(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        conditions, hidden = torch.cat([features, _waves(t)], dim=1), self._first(x)
        for block in self._blocks:
            hidden = hidden + block(hidden, conditions)
        velocity: Tensor = self._last(hidden)
        return velocity


class _Block(nn.Module):
    def __init__(self, conditions: int, width: int, units: int) -> None:
        super().__init__()
        self._norm = nn.LayerNorm(width)
        self._scale, self._shift = nn.Linear(conditions, width), nn.Linear(conditions, width)
        self._layers = nn.Sequential(nn.Linear(width, units), nn.GELU(), nn.Linear(units, width))

    def forward(self, hidden: Tensor, conditions: Tensor) -> Tensor:
        modulated = self._norm(hidden) * (1 + self._scale(conditions)) + self._shift(conditions)
        change: Tensor = self._layers(modulated)
        return change


def _waves(t: Tensor) -> Tensor:
    angles = t * (math.pi * 2.0 ** torch.arange(_FREQUENCIES, device=t.device))
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Components(nn.Module):
    """Maps inputs (B, F) to their leading principal components (B, ``size``), of like variance.

    Keypoints of one object move together, so its position would drown what tells them apart, such
    as its angle. Until ``fit`` is called, the components are 0.
    """

    mean: Tensor
    weight: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.size = min(inputs, _MOST_COMPONENTS)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("weight", torch.zeros(inputs, self.size))

    def fit(self, x: Tensor) -> None:
        self.mean.copy_(x.mean(0))
        centred = (x - self.mean) / math.sqrt(len(x))
        if not centred.any():
            return
        _, spreads, directions = torch.svd_lowrank(centred, min(self.size, len(x)))
        floor = _VARIANCE_FLOOR * centred.square().sum(0).mean()  # so that noise is not magnified
        self.weight[:, : len(spreads)] = directions / (spreads.square() + floor).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) @ self.weight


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
