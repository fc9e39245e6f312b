"""Networks that produce actions. Each is an encoder followed by linear output layers."""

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
    """Maps observations to a ``Deterministic`` distribution over actions (B, A)."""

    def forward(self, x: TorchObservation) -> Deterministic:
        return Deterministic(self._fc(self._encoder(x)))


class CategoricalPolicy(_LinearPolicy):
    """A softmax policy over A discrete actions."""

    def forward(self, x: TorchObservation, action_mask: Tensor | None = None) -> Tensor:
        """Return normalised log-probabilities (B, A), with minus infinity for forbidden actions."""
        return self.head(self._encoder(x), action_mask)

    def head(self, features: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """Return the log-probabilities (B, A) for ``features`` that the encoder already gave."""
        return torch.log_softmax(forbid(self._fc(features), action_mask), dim=1)


class Decoder(_LinearPolicy):
    """Maps a state and a vector, such as a latent or noise, to an unbounded action."""

    def forward(self, x: TorchObservation, given: Tensor) -> Tensor:
        """Return actions (B, A) for ``given`` (B, L), or (B, M, A) for (B, M, L)."""
        raw: Tensor = self._fc(self._encoder(*pair_up(self._encoder, x, given)))
        return raw.unflatten(0, (-1, given.shape[1])) if given.dim() == 3 else raw


class Perturbation(Decoder):
    """Predicts a small correction to an action, as in BCQ."""

    def apply_to(self, x: TorchObservation, actions: Tensor, reach: float) -> Tensor:
        """Return ``actions``, (B, A) or (B, M, A), moved by at most ``reach`` within [-1, 1]."""
        shift: Tensor = self(x, actions).tanh()
        return (actions + reach * shift).clamp(-1.0, 1.0)


class Flow(_LinearPolicy):
    """A velocity field over actions that is conditioned on the state."""

    def forward(self, x: TorchObservation) -> Velocity:
        """Return a function from points (B, A) and times (B, 1) to velocities (B, A)."""
        encode = in_states(self._encoder, x)
        return lambda points, t: self._fc(encode(torch.cat([points, t], dim=1)))


class Posterior(nn.Module):
    """The encoder of a conditional VAE: a Gaussian over latent vectors, given state and action."""

    def __init__(self, encoder: nn.Module, hidden_size: int, latent_size: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._mu = nn.Linear(hidden_size, latent_size)
        self._logstd = nn.Linear(hidden_size, latent_size)

    def forward(self, x: TorchObservation, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent's mean and the log of its standard deviation, each (B, L)."""
        features = self._encoder(x, actions)
        return self._mu(features), self._logstd(features).clamp(-4, 15)


class GaussianPolicy(nn.Module, Generic[D]):
    """Maps observations to a ``Gaussian`` or a ``SquashedGaussian`` over actions (B, A).

    The log of the standard deviation stays within ``log_std_range``. With ``shared_std`` it is the
    same in all states, and starts in the middle of that range.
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
