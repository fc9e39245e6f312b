"""Runs N networks of the same shape as one network, whose weights have a first axis of N."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from d3rl.models.torch.critics import Critics, Estimate
from d3rl.models.torch.encoders import VectorEncoder, flat, pair_up
from d3rl.models.torch.layers import GEGLU
from d3rl.models.torch.q_heads import QHead
from d3rl.types import TorchObservation

# Layers without weights, which work unchanged on an input with an extra first axis.
_POINTWISE = (nn.ReLU, nn.GELU, nn.Tanh, nn.SiLU, GEGLU, nn.Identity, nn.Dropout)


class StackedLinear(nn.Module):
    """N linear layers, whose ``weight`` is (N, in, out).

    It maps (N, B, in) to (N, B, out). An input (B, in) goes to all N layers.
    """

    is_linear = True  # read by optimisers that apply weight decay only to linear layers

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight.contiguous()), nn.Parameter(bias[:, None])

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(self.weight.shape[0], -1, -1), self.weight)


class StackedLayerNorm(nn.Module):
    """N layer normalisations, each with its own scale and bias, for inputs (N, B, F)."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight[:, None]), nn.Parameter(bias[:, None])

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, nn.functional.layer_norm(x, x.shape[2:]), self.weight)


class StackedCritics(nn.Module):
    """N continuous critics, with one batched matrix multiplication for each layer.

    Its methods take and return the same as those of ``Critics``.
    """

    def __init__(self, members: Sequence[Sequence[nn.Module]]) -> None:
        super().__init__()
        self._count = len(members)
        self._layers = nn.Sequential(*map(_stacked, zip(*members, strict=True)))

    def __len__(self) -> int:
        return self._count

    def forward(self, x: TorchObservation, actions: Tensor) -> Tensor:
        """Return the values (N, B, 1) of actions (B, A), or (N, B * M, 1) of (B, M, A)."""
        values: Tensor = self._layers(torch.cat(pair_up(None, flat(x), actions), dim=1))
        return values

    def estimate(self, x: TorchObservation, actions: Tensor) -> Estimate:
        return _of_means(self(x, actions))

    def estimate_each(self, x: TorchObservation, actions: Tensor) -> Estimate:
        states = flat(x).expand(self._count, -1, -1)
        return _of_means(self._layers(torch.cat([states, actions], dim=2)))

    def estimate_by(self, chosen: Tensor, x: TorchObservation, actions: Tensor) -> Estimate:
        weights = {name: stacked[chosen] for name, stacked in self.named_parameters()}
        return _of_means(functional_call(self, weights, (x, actions)))


def stack(critics: Critics) -> Any:
    """Return ``StackedCritics`` with the same weights if that is possible, and else ``critics``.

    The critics must be continuous, have mean heads, and be plain MLPs that share no encoder.
    """
    members = [_plain_layers(critic) for critic in critics]
    if critics._discrete or critics._shared or not all(members):
        return critics
    return StackedCritics(members)


def _plain_layers(critic: nn.Module) -> list[nn.Module]:
    """Return the layers of ``critic`` in order, or an empty list if it cannot be stacked."""
    if type(critic) is not QHead or type(encoder := critic.encoder) is not VectorEncoder:
        return []
    layers = [*encoder.mix.children(), critic._fc]
    is_plain = all(type(layer) in (nn.Linear, nn.LayerNorm, *_POINTWISE) for layer in layers)
    return layers if is_plain and encoder._parts is None else []


def _stacked(layers: Sequence[Any]) -> nn.Module:
    """Return one module that does the work of the same layer of every critic."""
    if isinstance(layers[0], _POINTWISE):
        return layers[0]
    weight = torch.stack([layer.weight.detach() for layer in layers])
    bias = torch.stack([layer.bias.detach() for layer in layers])
    if isinstance(layers[0], nn.Linear):
        return StackedLinear(weight.transpose(1, 2), bias)
    return StackedLayerNorm(weight, bias)


def _of_means(values: Tensor) -> Estimate:
    return Estimate(values.unsqueeze(3), None)
