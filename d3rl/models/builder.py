"""Making an algorithm's networks from its factories."""

import copy
import math
from dataclasses import dataclass
from typing import TypeVar

from torch import nn

from d3rl.models.encoders import EncoderFactory
from d3rl.models.q_functions import QFunctionFactory
from d3rl.models.torch.critics import Critics, Multiplier, ValueFunction
from d3rl.models.torch.distributions import Gaussian, SquashedGaussian
from d3rl.models.torch.encoders import feature_size
from d3rl.models.torch.policies import (
    CategoricalPolicy,
    Decoder,
    DeterministicPolicy,
    Flow,
    GaussianPolicy,
    Perturbation,
    Posterior,
)
from d3rl.models.torch.stacked import stack
from d3rl.models.torch.transformers import Architecture, ContinuousTransformer, DiscreteTransformer
from d3rl.types import Shape

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class NetworkBuilder:
    """Weights are drawn on the CPU and then moved, so that a seed gives the same ones anywhere."""

    observation_shape: Shape
    action_size: int
    device: str

    def deterministic_policy(
        self, encoder: EncoderFactory, size: int | None = None
    ) -> DeterministicPolicy:
        policy = DeterministicPolicy(*self.encoder(encoder), size or self.action_size)
        return policy.to(self.device)

    def categorical_policy(self, encoder: EncoderFactory | nn.Module) -> CategoricalPolicy:
        """On an encoder of its own, or on one that another network has."""
        if isinstance(encoder, EncoderFactory):
            body = self.encoder(encoder)
        else:
            body = encoder, feature_size(encoder, self.observation_shape, device=self.device)
        return CategoricalPolicy(*body, self.action_size).to(self.device)

    def perturbation(self, encoder: EncoderFactory) -> Perturbation:
        body = self.encoder(encoder, self.action_size)
        return Perturbation(*body, self.action_size).to(self.device)

    def decoder(self, encoder: EncoderFactory, latent_size: int) -> Decoder:
        return Decoder(*self.encoder(encoder, latent_size), self.action_size).to(self.device)

    def flow(self, encoder: EncoderFactory) -> Flow:
        return Flow(*self.encoder(encoder, self.action_size + 1), self.action_size).to(self.device)

    def vae(self, encoder: EncoderFactory, latent_size: int) -> tuple[Posterior, Decoder]:
        posterior = Posterior(*self.encoder(encoder, self.action_size), latent_size)
        return posterior.to(self.device), self.decoder(encoder, latent_size)

    def gaussian_policy(
        self, encoder: EncoderFactory, log_std: tuple[float, float], shared_std: bool = False
    ) -> GaussianPolicy[Gaussian]:
        body = self.encoder(encoder)
        policy = GaussianPolicy(*body, self.action_size, Gaussian, log_std, shared_std)
        return policy.to(self.device)

    def squashed_gaussian_policy(
        self, encoder: EncoderFactory, log_std: tuple[float, float] = (-20, 2)
    ) -> GaussianPolicy[SquashedGaussian]:
        body = self.encoder(encoder)
        policy = GaussianPolicy(*body, self.action_size, SquashedGaussian, log_std, False)
        return policy.to(self.device)

    def critics(
        self, encoder: EncoderFactory, head: QFunctionFactory, count: int, discrete: bool = False
    ) -> Critics:
        action_size = 0 if discrete else self.action_size
        shared = self.encoder(encoder, action_size) if head.share_encoder else None
        encoders = (shared or self.encoder(encoder, action_size) for _ in range(count))
        members = [
            head.create_discrete(*one, self.action_size)
            if discrete
            else head.create_continuous(*one)
            for one in encoders
        ]
        members = [member.to(self.device) for member in members]
        return Critics(members, shared[0] if shared else None, discrete)

    def stacked_critics(
        self, encoder: EncoderFactory, head: QFunctionFactory, count: int, discrete: bool = False
    ) -> Critics:
        """For large ensembles: continuous critics that are plain MLPs run as one network."""
        critics: Critics = stack(self.critics(encoder, head, count, discrete))
        return critics

    def transformer(
        self, encoder: EncoderFactory, architecture: Architecture, discrete: bool = False
    ) -> nn.Module:
        body, width = self.encoder(encoder)
        if width % architecture.num_heads:
            raise ValueError(
                f"num_heads is {architecture.num_heads}, which does not divide the encoder's "
                f"{width} features. Change one of them."
            )
        kind = DiscreteTransformer if discrete else ContinuousTransformer
        return kind(body, width, self.action_size, architecture).to(self.device)

    def value(self, encoder: EncoderFactory) -> ValueFunction:
        return ValueFunction(*self.encoder(encoder)).to(self.device)

    def multiplier(self, initial: float) -> Multiplier:
        return Multiplier(math.log(initial)).to(self.device)

    def target(self, network: M) -> M:
        """A frozen copy."""
        return copy.deepcopy(network).requires_grad_(False)

    def encoder(self, factory: EncoderFactory, action_size: int = 0) -> tuple[nn.Module, int]:
        """An encoder on the CPU, and the size of its features."""
        shape = self.observation_shape
        encoder: nn.Module = (
            factory.create_with_action(shape, action_size) if action_size else factory.create(shape)
        )
        return encoder, feature_size(encoder, shape, action_size)
