"""Distributions over continuous actions (B, A) within [-1, 1]."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# An action this far outside [-1, 1] is taken to be on the bound, and to be off by rounding.
BOUND_TOLERANCE = 1e-3
# Within this distance of a bound, float32 tells little of where tanh's argument was.
_EDGE = 1e-5

NO_DENSITY = (
    "This model has no density over actions: it is deterministic, or only picks among candidates. "
    "Use predict, or a model with a Gaussian policy, such as IQL, SAC or a stochastic BC."
)


class Sample(NamedTuple):
    """Actions (..., A) that carry gradients, and their log-densities (..., 1)."""

    actions: Tensor
    log_probs: Tensor


@dataclass(frozen=True)
class Deterministic:
    """Always tanh(mu)."""

    mu: Tensor

    @property
    def mode(self) -> Tensor:
        """The greedy action."""
        return self.mu.tanh()

    def sample(self) -> Tensor:
        return self.mode

    def log_densities(self, actions: Tensor) -> Tensor:
        """That of each dimension by itself, (B, A) -> (B, A)."""
        raise NotImplementedError(NO_DENSITY)


@dataclass(frozen=True)
class _Noisy(Deterministic):
    log_std: Tensor

    def candidates(self, count: int) -> Tensor:
        """Samples (B, count, A) to choose an action from."""
        return type(self)(self.mu[:, None].repeat(1, count, 1), self.log_std[:, None]).sample()

    def _many(self, count: int) -> Tensor:
        """Noise (count, B, A)."""
        return torch.randn(count, *self.mu.shape, device=self.mu.device)


@dataclass(frozen=True)
class Gaussian(_Noisy):
    """N(tanh(mu), std). Samples are clamped, which the density ignores."""

    def sample(self) -> Tensor:
        return self._shift(torch.randn_like(self.mu))

    def sample_many(self, count: int) -> Tensor:
        """(B, count, A)."""
        return self._shift(self._many(count)).transpose(0, 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """(B, A) -> (B, 1)."""
        return self.log_densities(actions).sum(-1, keepdim=True)

    def log_densities(self, actions: Tensor) -> Tensor:
        return _log_normal((actions - self.mode) / self.log_std.exp(), self.log_std)

    def _shift(self, noise: Tensor) -> Tensor:
        return (self.mode + self.log_std.exp() * noise).clamp(-1.0, 1.0)


@dataclass(frozen=True)
class SquashedGaussian(_Noisy):
    """tanh(u), with u from N(mu, std)."""

    def sample(self) -> Tensor:
        return self.sample_with_log_prob().actions

    def sample_with_log_prob(self) -> Sample:
        """(B, A) and (B, 1)."""
        return self._squash(torch.randn_like(self.mu))

    def sample_many(self, count: int) -> Sample:
        """(B, count, A) and (B, count, 1)."""
        return Sample(*(part.transpose(0, 1) for part in self._squash(self._many(count))))

    def unsquashed(self, count: int) -> Tensor:
        """Samples of u, (B, count, A)."""
        return (self.mu + self.log_std.exp() * self._many(count)).transpose(0, 1)

    def log_densities(self, actions: Tensor) -> Tensor:
        """At a bound, where the density has no finite log, the mean density of the edge there."""
        inner, std = off_the_bounds(actions), self.log_std.exp()
        noise = (inner.atanh() - self.mu) / std
        inside = _log_normal(noise, self.log_std + inner.log1p() + (-inner).log1p())
        at_edge = torch.special.log_ndtr(-actions.sign() * noise) - math.log(_EDGE)
        return within_bounds(torch.where(inner == actions, inside, at_edge), actions)

    def _squash(self, noise: Tensor) -> Sample:
        raw = self.mu + self.log_std.exp() * noise
        # log(1 - tanh(raw)^2), in a form that does not overflow
        log_slope = 2 * (math.log(2) - raw - torch.nn.functional.softplus(-2 * raw))
        log_probs = _log_normal(noise, self.log_std + log_slope).sum(-1, keepdim=True)
        return Sample(raw.tanh(), log_probs)


def proposals(now: SquashedGaussian, later: SquashedGaussian, count: int) -> Sample:
    """For CQL's soft maximum: ``count`` actions each of both, and of the uniform distribution.

    (B, 3 * count, A), with the densities that they were drawn from, and without gradients.
    """
    with torch.no_grad():
        drawn = [policy.sample_many(count) for policy in (now, later)]
    like = drawn[0].actions
    uniform = Sample(
        2 * torch.rand(like.shape, device=like.device) - 1,
        torch.full_like(drawn[0].log_probs, -like.shape[2] * math.log(2)),
    )
    return Sample(*(torch.cat(parts, dim=1) for parts in zip(*drawn, uniform, strict=True)))


def within_bounds(log_densities: Tensor, actions: Tensor) -> Tensor:
    """No density outside [-1, 1]. Keeps the shape."""
    return log_densities.masked_fill(_is_outside(actions), -math.inf)


def off_the_bounds(actions: Tensor) -> Tensor:
    """Move the actions that are on a bound just inside it. Keeps the shape."""
    return torch.where(_is_outside(actions), actions, actions.clamp(_EDGE - 1, 1 - _EDGE))


def _is_outside(actions: Tensor) -> Tensor:
    return actions.abs() > 1 + BOUND_TOLERANCE


def _log_normal(standardised: Tensor, log_scale: Tensor) -> Tensor:
    return -0.5 * standardised.square() - log_scale - 0.5 * math.log(2 * math.pi)
