"""The velocity field that carries noise to actions."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_FREQUENCIES = 4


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
