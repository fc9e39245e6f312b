"""Builds an algorithm's networks from the factories in its config."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from torch import Tensor, nn

from d3rl.models.budget import repeated
from d3rl.models.encoders import EncoderFactory
from d3rl.models.q_functions import QFunctionFactory
from d3rl.models.torch.critics import Critics, Multiplier, ValueFunction
from d3rl.models.torch.distributions import Gaussian, SquashedGaussian
from d3rl.models.torch.encoders import feature_size
from d3rl.models.torch.goals import Ensemble, JointNetwork, JointPolicy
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
    """Makes networks for one observation shape and action size, on one device.

    Weights are initialised on the CPU and then moved, so a seed gives the same weights on any
    device. Each network gets a new encoder from the factory ``encoder``, unless its method says
    otherwise.

    In the methods' docstrings, ``x`` is a batch of B scaled observations: a tensor (B, ...), or a
    tuple or dict of tensors. A is ``action_size``, and M is a number of actions in each state.

    Attributes:
        observation_shape: The shape of one observation.
        action_size: The number of dimensions of a continuous action, or of discrete actions.
        device: The torch device of the networks.
    """

    observation_shape: Shape
    action_size: int
    device: str

    def deterministic_policy(
        self, encoder: EncoderFactory, size: int | None = None
    ) -> DeterministicPolicy:
        """Return a policy for which ``policy(x).mode`` is the action (B, A), within [-1, 1].

        ``policy(x)`` is a ``Deterministic`` distribution. ``size`` replaces A, for a policy whose
        output is not an action.
        """
        policy = DeterministicPolicy(*self.encoder(encoder), size or self.action_size)
        return policy.to(self.device)

    def categorical_policy(self, encoder: EncoderFactory | nn.Module) -> CategoricalPolicy:
        """Return a softmax policy over A discrete actions.

        ``policy(x, action_mask=None)`` returns log-probabilities (B, A), which are minus infinity
        where the boolean mask (B, A) forbids an action. To share another network's encoder, pass
        that module instead of a factory.
        """
        if isinstance(encoder, EncoderFactory):
            body = self.encoder(encoder)
        else:
            body = encoder, feature_size(encoder, self.observation_shape, device=self.device)
        return CategoricalPolicy(*body, self.action_size).to(self.device)

    def perturbation(self, encoder: EncoderFactory) -> Perturbation:
        """Return BCQ's network that makes small corrections to actions.

        ``network.apply_to(x, actions, reach)`` takes actions (B, A) or (B, M, A), and returns them
        moved by at most ``reach`` in each dimension, within [-1, 1].
        """
        body = self.encoder(encoder, self.action_size)
        return Perturbation(*body, self.action_size).to(self.device)

    def decoder(self, encoder: EncoderFactory, latent_size: int) -> Decoder:
        """Return a network that maps a state and a vector of L = ``latent_size`` to an action.

        ``decoder(x, latents)`` returns (B, A) for latents (B, L), and (B, M, A) for (B, M, L). The
        output is unbounded, so apply tanh or clamp it.
        """
        return Decoder(*self.encoder(encoder, latent_size), self.action_size).to(self.device)

    def flow(self, encoder: EncoderFactory) -> Flow:
        """Return a velocity field over actions, for flow matching.

        ``flow(x)`` returns a function from points (B, A) and times (B, 1) to velocities (B, A).
        ``flow_matching_errors`` and ``follow_flow`` in ``d3rl.functional`` take that function.
        """
        return Flow(*self.encoder(encoder, self.action_size + 1), self.action_size).to(self.device)

    def vae(self, encoder: EncoderFactory, latent_size: int) -> tuple[Posterior, Decoder]:
        """Return the two halves of a conditional VAE of actions, ``(posterior, decoder)``.

        ``posterior(x, actions)`` takes actions (B, A), and returns the mean and the log of the
        standard deviation of the latent vector, each (B, ``latent_size``). The second network is as
        in ``decoder``.
        """
        posterior = Posterior(*self.encoder(encoder, self.action_size), latent_size)
        return posterior.to(self.device), self.decoder(encoder, latent_size)

    def gaussian_policy(
        self, encoder: EncoderFactory, log_std: tuple[float, float], shared_std: bool = False
    ) -> GaussianPolicy[Gaussian]:
        """Return a policy for which ``policy(x)`` is a ``Gaussian`` over actions (B, A).

        Its mean is squashed by tanh, and its samples are clamped to [-1, 1]. It suits losses that
        need ``log_prob`` of the logged actions, as IQL's does.

        Args:
            encoder: The factory of the policy's encoder.
            log_std: The lowest and the highest log of the standard deviation.
            shared_std: Whether the standard deviation is a learned vector that is the same in all
                states. Otherwise it depends on the state.
        """
        body = self.encoder(encoder)
        policy = GaussianPolicy(*body, self.action_size, Gaussian, log_std, shared_std)
        return policy.to(self.device)

    def squashed_gaussian_policy(
        self, encoder: EncoderFactory, log_std: tuple[float, float] = (-20, 2)
    ) -> GaussianPolicy[SquashedGaussian]:
        """Return a policy for which ``policy(x)`` is a ``SquashedGaussian``, as in SAC.

        ``policy(x).sample_with_log_prob()`` returns differentiable actions (B, A) and their
        log-densities (B, 1). ``log_std`` bounds the log of the standard deviation.
        """
        body = self.encoder(encoder)
        policy = GaussianPolicy(*body, self.action_size, SquashedGaussian, log_std, False)
        return policy.to(self.device)

    def critics(
        self, encoder: EncoderFactory, head: QFunctionFactory, count: int, discrete: bool = False
    ) -> Critics:
        """Return an ensemble of N = ``count`` Q-functions, as ``Critics``.

        ``critics(x, actions)`` returns the values (N, B, 1) of continuous actions (B, A), or of
        discrete ones (B, 1). With ``discrete``, ``critics(x)`` returns the values (N, B, A) of all
        actions. ``critics.estimate`` takes the same inputs, and returns an ``Estimate``, which has
        the methods for TD targets and losses.

        ``head`` decides whether each critic predicts a mean or quantiles, and whether all share one
        encoder.
        """
        action_size = 0 if discrete else self.action_size
        shared = self.encoder(encoder, action_size) if head.share_encoder else None

        def critic() -> nn.Module:
            body = shared or self.encoder(encoder, action_size)
            if discrete:
                return head.create_discrete(*body, self.action_size).to(self.device)
            return head.create_continuous(*body).to(self.device)

        return Critics(repeated(critic, count), shared[0] if shared else None, discrete)

    def stacked_critics(
        self, encoder: EncoderFactory, head: QFunctionFactory, count: int, discrete: bool = False
    ) -> Critics:
        """Return the same as ``critics``, but as one network where that is possible.

        This is faster for large ensembles. It applies to continuous critics that are plain MLPs
        with a mean head. The result is then a ``StackedCritics``, which lacks ``first``,
        ``contrast`` and indexing.
        """
        critics: Critics = stack(self.critics(encoder, head, count, discrete))
        return critics

    def transformer(
        self, encoder: EncoderFactory, architecture: Architecture, discrete: bool = False
    ) -> nn.Module:
        """Return a Decision Transformer, whose width is the encoder's feature size.

        ``network(x, actions, returns_to_go, timesteps, masks)`` takes windows of L steps, with the
        shapes (B, L, ...), (B, L, A), (B, L, 1), (B, L) and (B, L). The masks are 0 for padding. It
        returns each step's action (B, L, A). With ``discrete``, it takes action indices (B, L, 1),
        and returns logits (B, L, A).
        """
        body, width = self.encoder(encoder)
        if width % architecture.num_heads:
            raise ValueError(
                f"num_heads is {architecture.num_heads}, which does not divide the encoder's "
                f"{width} features. Change num_heads or the encoder's last layer."
            )
        kind = DiscreteTransformer if discrete else ContinuousTransformer
        return kind(body, width, self.action_size, architecture).to(self.device)

    def value(self, encoder: EncoderFactory) -> ValueFunction:
        """Return a state-value function, for which ``value(x)`` is V(s), (B, 1)."""
        return ValueFunction(*self.encoder(encoder)).to(self.device)

    def joint(self, encoder: EncoderFactory, inputs: Shape, size: int = 1) -> JointNetwork:
        """Return a network of several arguments, whose shapes are the tuple ``inputs``.

        With the shapes of a state and a goal, ``network(x, goals)`` is (B, ``size``).
        """
        body = replace(self, observation_shape=inputs).encoder(encoder)
        return JointNetwork(*body, size).to(self.device)

    def twins(self, encoder: EncoderFactory, inputs: Shape, size: int = 1) -> Ensemble:
        """Return two ``joint`` networks as one, whose outputs are (2, B, ``size``)."""
        return Ensemble(self.joint(encoder, inputs, size) for _ in range(2))

    def joint_policy(
        self, encoder: EncoderFactory, inputs: Shape, size: int, kind: Callable[[Tensor], Any]
    ) -> JointPolicy:
        """Return a ``joint`` network that gives the distribution ``kind(outputs)``."""
        body = replace(self, observation_shape=inputs).encoder(encoder)
        return JointPolicy(*body, size, kind).to(self.device)

    def multiplier(self, initial: float) -> Multiplier:
        """Return a learnable positive number, such as a temperature, that starts at ``initial``.

        The module is not called. Read its ``value`` or its ``log_value``, each (1, 1).
        """
        return Multiplier(math.log(initial)).to(self.device)

    def target(self, network: M) -> M:
        """Return a copy of ``network`` that gets no gradients, for a ``Track`` phase to update."""
        return copy.deepcopy(network).requires_grad_(False)

    def encoder(self, factory: EncoderFactory, action_size: int = 0) -> tuple[nn.Module, int]:
        """Return a new encoder and its number of features F, to build your own network on.

        ``encoder(x)`` returns features (B, F). If ``action_size`` is above 0, call
        ``encoder(x, actions)`` with actions (B, ``action_size``). The encoder is on the CPU, so
        move the finished network to ``device``.
        """
        shape = self.observation_shape
        encoder: nn.Module = (
            factory.create_with_action(shape, action_size) if action_size else factory.create(shape)
        )
        return encoder, feature_size(encoder, shape, action_size)
