"""Single critics. Each is an encoder and a head that predicts the return's mean or quantiles."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from d3rl.types import TorchObservation


class QOutput(NamedTuple):
    """The prediction of one critic.

    A is the number of discrete actions, or 1 if the critic was given a continuous action.

    Attributes:
        q_value: The expected returns, (B, A).
        quantiles: K quantiles of the return, (B, A, K), or ``None`` for a mean head.
        taus: The levels of those quantiles, (B, K).
    """

    q_value: Tensor
    quantiles: Tensor | None = None
    taus: Tensor | None = None


class QHead(nn.Module):
    """A critic that predicts the expected return. For another output, override ``head``."""

    def __init__(self, encoder: nn.Module, hidden_size: int, n_outputs: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._fc = nn.Linear(hidden_size, n_outputs)

    @property
    def encoder(self) -> nn.Module:
        return self._encoder

    def forward(self, x: TorchObservation, action: Tensor | None = None) -> QOutput:
        return self.head(self._encoder(x) if action is None else self._encoder(x, action))

    def head(self, features: Tensor) -> QOutput:
        """Return the prediction for the encoder's ``features`` (B, F)."""
        return QOutput(self._fc(features))


class QuantileHead(QHead):
    """QR-DQN's critic, which predicts ``count`` quantiles at fixed, evenly spaced levels."""

    def __init__(self, encoder: nn.Module, hidden_size: int, n_outputs: int, count: int) -> None:
        super().__init__(encoder, hidden_size, n_outputs * count)
        self._count = count

    def head(self, features: Tensor) -> QOutput:
        quantiles = self._fc(features).unflatten(1, (-1, self._count))
        taus = (torch.arange(self._count, device=features.device) + 0.5) / self._count
        return QOutput(quantiles.mean(2), quantiles, taus.expand(features.shape[0], -1))


class ImplicitQuantileHead(QHead):
    """IQN's critic, which takes the quantile levels as inputs.

    The levels are random in training mode, and evenly spaced in evaluation mode. ``counts`` gives
    their number in each of the two modes.
    """

    def __init__(
        self,
        encoder: nn.Module,
        hidden_size: int,
        n_outputs: int,
        counts: tuple[int, int],
        embed_size: int,
    ) -> None:
        super().__init__(encoder, hidden_size, n_outputs)
        self._training_count, self._greedy_count = counts
        self._embed = nn.Linear(embed_size, hidden_size)

    def head(self, features: Tensor) -> QOutput:
        rows, device = features.shape[0], features.device
        if self.training:
            taus = torch.rand(rows, self._training_count, device=device)
        else:
            taus = torch.linspace(0, 1, self._greedy_count, device=device).expand(rows, -1)
        frequencies = math.pi * torch.arange(1, self._embed.in_features + 1, device=device)
        gates = self._embed(torch.cos(taus[..., None] * frequencies)).relu()
        quantiles = self._fc(features[:, None] * gates).transpose(1, 2)
        return QOutput(quantiles.mean(2), quantiles, taus)
