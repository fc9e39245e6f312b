"""The conditional VAE of the logged actions, with which BCQ, BEAR and PLAS stay near the data."""

from dataclasses import dataclass, field
from typing import ClassVar, Protocol, TypeVar

import torch
from torch import Tensor

from d3rl.agent import LearnableConfig
from d3rl.algos import defaults
from d3rl.algos.settings import adam, default_encoder, mean_q
from d3rl.core.rules import (
    Fraction,
    Multiple,
    NonNegative,
    Size,
)
from d3rl.engine import Batch, Builder, Learner, Loss
from d3rl.engine.policy_impl import QLearningAlgoImplBase
from d3rl.functional import kl_from_standard_normal
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.optimizers import OptimizerFactory
from d3rl.types import TorchObservation

_PRIOR_BOUND = 0.5


@dataclass
class DecoderSetting(LearnableConfig):
    """The setting that every algorithm with a VAE has.

    Args:
        d3rlpy_decoder: Whether to decode as d3rlpy does. It leaves out the final tanh where an
            action is wanted, and applies it where the unsquashed value is wanted. Loading a model
            that d3rlpy trained sets this, because its weights depend on it.
    """

    d3rlpy_flags = ("d3rlpy_decoder",)

    d3rlpy_decoder: bool = field(default=False, kw_only=True)


@dataclass
class VAESettings(DecoderSetting):
    """The settings that BCQ and PLAS share. Those named ``imitator_*`` are the VAE's."""

    batch_size: Size = 100
    actor_learning_rate: NonNegative = 1e-3
    critic_learning_rate: NonNegative = 1e-3
    imitator_learning_rate: NonNegative = 1e-3
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    imitator_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()
    imitator_encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
    tau: Fraction = defaults.sync_rate()
    n_critics: Multiple = 2


class VAEReads(Protocol):
    """The settings that ``WithVAE`` reads."""

    imitator_encoder_factory: EncoderFactory
    imitator_optim_factory: OptimizerFactory
    imitator_learning_rate: float
    d3rlpy_decoder: bool


Settings = TypeVar("Settings", bound=VAEReads)


class WithVAE(Learner[Settings]):
    """A learner that has a VAE of the logged actions, conditioned on the state."""

    policy_parts: ClassVar[tuple[str, ...]] = ("vae_encoder", "vae_decoder")

    @property
    def latent_size(self) -> int:
        """The size L of the VAE's latent vectors."""
        return 2 * self.action_size

    def build_vae(self, make: Builder) -> None:
        """Build the VAE's encoder and decoder, and one optimiser for both."""
        c = self.config
        self.vae_encoder, self.vae_decoder = make.vae(c.imitator_encoder_factory, self.latent_size)
        self.vae_optim = make.optimizer(
            c.imitator_optim_factory, c.imitator_learning_rate, self.vae_encoder, self.vae_decoder
        )

    def copy_policy_from(self, impl: QLearningAlgoImplBase) -> None:
        """Copy the policy, and the way of decoding that its weights were trained with."""
        super().copy_policy_from(impl)
        if isinstance(impl, WithVAE):
            self.config.d3rlpy_decoder = impl.config.d3rlpy_decoder

    def prior(self, *rows: int) -> Tensor:
        """Return latent vectors (*rows, L) from the standard normal prior, clipped to near 0."""
        device = next(self.vae_decoder.parameters()).device  # torch.export fails on "cpu:0"
        latents = torch.randn(*rows, self.latent_size, device=device)
        return latents.clamp(-_PRIOR_BOUND, _PRIOR_BOUND)

    def decode(self, x: TorchObservation, latents: Tensor, squash: bool = True) -> Tensor:
        """Return the actions (B, A) for ``latents`` (B, L), or (B, M, A) for (B, M, L).

        Without ``squash``, the result is the value before the final tanh.
        """
        raw: Tensor = self.vae_decoder(x, latents)
        return raw.tanh() if squash != self.config.d3rlpy_decoder else raw

    def vae_error(self, b: Batch, kl_weight: float) -> Loss:
        """Return the squared reconstruction error plus the weighted KL term."""
        mean, log_std = self.vae_encoder(b.observations, b.actions)
        decoded = self.decode(b.observations, mean + log_std.exp() * torch.randn_like(mean))
        error = (decoded - b.actions).square().mean()
        return Loss(error + kl_weight * kl_from_standard_normal(mean, log_std).mean())
