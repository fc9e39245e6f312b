"""Policies: an encoder and a head that gives a distribution over actions."""

from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from d3rl.functional import Velocity, forbid
from d3rl.models.torch.distributions import Deterministic, Gaussian, SquashedGaussian
from d3rl.models.torch.encoders import in_states, pair_up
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
    def forward(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        """Normalised log-probabilities, (B, number of actions); -inf for forbidden actions."""
        return self.head(self._encoder(x), action_mask)

    def head(self, features: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return torch.log_softmax(forbid(self._fc(features), action_mask), dim=1)


class Decoder(_LinearPolicy):
    def forward(self, x: TorchObservation, given: Tensor) -> Tensor:
        """An unbounded action for each vector: (B, L) -> (B, A), or (B, M, L) -> (B, M, A)."""
        raw: Tensor = self._fc(self._encoder(*pair_up(self._encoder, x, given)))
        return raw.unflatten(0, (-1, given.shape[1])) if given.dim() == 3 else raw


class Perturbation(Decoder):
    def apply_to(self, x: TorchObservation, actions: Tensor, reach: float) -> Tensor:
        """Move actions, (B, A) or (B, M, A), by at most ``reach``, and stay within [-1, 1]."""
        shift: Tensor = self(x, actions).tanh()
        return (actions + reach * shift).clamp(-1.0, 1.0)


class Flow(_LinearPolicy):
    def forward(self, x: TorchObservation) -> Velocity:
        """The velocity in these states, of points (B, K) at their times (B, 1)."""
        encode = in_states(self._encoder, x)
        return lambda points, t: self._fc(encode(torch.cat([points, t], dim=1)))


class Posterior(nn.Module):
    """A VAE's encoder."""

    def __init__(self, encoder: nn.Module, hidden_size: int, latent_size: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._mu = nn.Linear(hidden_size, latent_size)
        self._logstd = nn.Linear(hidden_size, latent_size)

    def forward(self, x: TorchObservation, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log of the standard deviation of the latent, each (B, L)."""
        features = self._encoder(x, actions)
        return self._mu(features), self._logstd(features).clamp(-4, 15)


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
