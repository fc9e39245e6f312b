"""The distributions that policies return, over continuous actions (B, A) within [-1, 1].

Samples are reparameterised, so gradients flow through them to the policy.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# An action up to this far outside [-1, 1] counts as on the bound, with a rounding error.
BOUND_TOLERANCE = 1e-3
# Within this distance of a bound, float32 is too coarse to invert tanh.
_EDGE = 1e-5

NO_DENSITY = (
    "This model has no density over actions: it is deterministic, or only picks among candidates. "
    "Use predict, or a model with a Gaussian policy, such as IQL, SAC or a stochastic BC."
)


class Sample(NamedTuple):
    """Sampled ``actions`` (..., A), and their log-densities ``log_probs`` (..., 1)."""

    actions: Tensor
    log_probs: Tensor


@dataclass(frozen=True)
class Deterministic:
    """The distribution that always gives tanh(mu), where ``mu`` (B, A) is the network's output."""

    mu: Tensor

    @property
    def mode(self) -> Tensor:
        """The greedy action tanh(mu), (B, A)."""
        return self.mu.tanh()

    def sample(self) -> Tensor:
        """Return one action (B, A) for each state, which here is the mode."""
        return self.mode

    def log_densities(self, actions: Tensor) -> Tensor:
        """Raise ``NotImplementedError``, because a deterministic policy has no density."""
        raise NotImplementedError(NO_DENSITY)


@dataclass(frozen=True)
class _Noisy(Deterministic):
    """The base of the distributions that have a standard deviation, exp(``log_std``)."""

    log_std: Tensor

    def candidates(self, count: int) -> Tensor:
        """Return ``count`` sampled actions (B, count, A) in each state, to choose among."""
        return type(self)(self.mu[:, None].repeat(1, count, 1), self.log_std[:, None]).sample()

    def _many(self, count: int) -> Tensor:
        """Return standard normal noise (count, B, A)."""
        return torch.randn(count, *self.mu.shape, device=self.mu.device)


@dataclass(frozen=True)
class Gaussian(_Noisy):
    """The normal distribution N(tanh(mu), std), independent in each dimension.

    Samples are clamped to [-1, 1]. The densities are those of the unclamped distribution.
    """

    def sample(self) -> Tensor:
        """Return one sampled action (B, A) for each state."""
        return self._shift(torch.randn_like(self.mu))

    def sample_many(self, count: int) -> Tensor:
        """Return ``count`` sampled actions (B, count, A) for each state."""
        return self._shift(self._many(count)).transpose(0, 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-density (B, 1) of ``actions`` (B, A)."""
        return self.log_densities(actions).sum(-1, keepdim=True)

    def log_densities(self, actions: Tensor) -> Tensor:
        """Return the log-density (B, A) of each dimension of ``actions`` (B, A)."""
        return _log_normal((actions - self.mode) / self.log_std.exp(), self.log_std)

    def _shift(self, noise: Tensor) -> Tensor:
        return (self.mode + self.log_std.exp() * noise).clamp(-1.0, 1.0)


@dataclass(frozen=True)
class SquashedGaussian(_Noisy):
    """The distribution of tanh(u), where u is drawn from N(mu, std), as in SAC."""

    def sample(self) -> Tensor:
        """Return one sampled action (B, A) for each state."""
        return self.sample_with_log_prob().actions

    def sample_with_log_prob(self) -> Sample:
        """Return sampled actions (B, A), and their log-densities (B, 1)."""
        return self._squash(torch.randn_like(self.mu))

    def sample_many(self, count: int) -> Sample:
        """Return sampled actions (B, count, A), and their log-densities (B, count, 1)."""
        return Sample(*(part.transpose(0, 1) for part in self._squash(self._many(count))))

    def unsquashed(self, count: int) -> Tensor:
        """Return ``count`` samples (B, count, A) of u, the value before the tanh."""
        return (self.mu + self.log_std.exp() * self._many(count)).transpose(0, 1)

    def log_densities(self, actions: Tensor) -> Tensor:
        """Return the log-density (B, A) of each dimension of ``actions`` (B, A).

        Exactly at -1 or 1 the log-density is not finite. An action there gets the mean density of
        the thin strip next to that bound instead.
        """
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
    """Return the actions from which CQL estimates logsumexp Q(s, .) by importance sampling.

    There are ``count`` from each of ``now``, ``later`` and the uniform distribution, in that order.
    The actions are (B, 3 * count, A). Each has the log-density of the distribution that it came
    from, (B, 3 * count, 1). Neither has a gradient.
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
    """Return ``log_densities`` with minus infinity wherever ``actions`` is outside [-1, 1]."""
    return log_densities.masked_fill(_is_outside(actions), -math.inf)


def off_the_bounds(actions: Tensor) -> Tensor:
    """Return ``actions`` with the values at -1 or 1 moved just inside that range."""
    return torch.where(_is_outside(actions), actions, actions.clamp(_EDGE - 1, 1 - _EDGE))


def _is_outside(actions: Tensor) -> Tensor:
    return actions.abs() > 1 + BOUND_TOLERANCE


def _log_normal(standardised: Tensor, log_scale: Tensor) -> Tensor:
    return -0.5 * standardised.square() - log_scale - 0.5 * math.log(2 * math.pi)
