"""Policies: an encoder and a head that gives a distribution over actions."""

from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from d3rl.models.torch.distributions import Deterministic, Gaussian, SquashedGaussian
from d3rl.types import TorchObservation

D = TypeVar("D", Gaussian, SquashedGaussian)


class _LinearPolicy(nn.Module):
    def __init__(self, encoder: nn.Module, hidden_size: int, action_size: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._fc = nn.Linear(hidden_size, action_size)


class DeterministicPolicy(_LinearPolicy):
    def forward(self, x: TorchObservation) -> Deterministic:
        return Deterministic(self._fc(self._encoder(x)))


class CategoricalPolicy(_LinearPolicy):
    def forward(self, x: TorchObservation) -> Tensor:
        """Normalised log-probabilities, (B, number of actions)."""
        return torch.log_softmax(self._fc(self._encoder(x)), dim=1)


class GaussianPolicy(nn.Module, Generic[D]):
    """The log of the standard deviation stays within ``log_std_range``.

    With ``shared_std`` it is the same in all states, and starts in the middle of that range.
    """

    def __init__(
        self,
        encoder: nn.Module,
        hidden_size: int,
        action_size: int,
        distribution: type[D],
        log_std_range: tuple[float, float],
        shared_std: bool,
    ) -> None:
        super().__init__()
        self._distribution: type[D] = distribution
        self._low, self._high = log_std_range
        self._encoder = encoder
        self._mu = nn.Linear(hidden_size, action_size)
        self._logstd: nn.Parameter | nn.Linear = (
            nn.Parameter(torch.zeros(1, action_size))
            if shared_std
            else nn.Linear(hidden_size, action_size)
        )

    def forward(self, x: TorchObservation) -> D:
        features = self._encoder(x)
        if isinstance(self._logstd, nn.Linear):
            log_std = self._logstd(features).clamp(self._low, self._high)
        else:
            log_std = self._low + (self._high - self._low) * self._logstd.sigmoid()
        return self._distribution(self._mu(features), log_std)
