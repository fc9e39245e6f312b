"""Policy in the Latent Action Space (Zhou et al., 2020), with and without perturbation."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.vae import VAESettings, WithVAE
from d3rl.constants import ActionSpace
from d3rl.core.rules import Fraction, Index, NonNegative
from d3rl.engine import Batch, Builder, GreedyLearner, Loss, Minimize, Plan, Track
from d3rl.types import TorchObservation

_LATENT_BOUND = 2.0


@dataclass
class PLASConfig(VAESettings, type_name="plas"):
    """Settings of PLAS, whose policy acts in the latent space of a VAE of the logged actions.

    The VAE is trained first, and then frozen. A deterministic actor then learns, as in DDPG, to
    choose a bounded latent vector, which the VAE decodes into an action like the logged ones.

    Args:
        lam: The TD target uses lam * min Q' + (1 - lam) * max Q' over the target critics.
        warmup_steps: The number of updates at the start that train the VAE. The actor and the
            critics train only after them. By default it is half of the run, and at most 500,000.
        beta: The weight of the KL term in the VAE's loss.
    """

    actor_learning_rate: NonNegative = 1e-4
    imitator_learning_rate: NonNegative = 1e-4
    lam: Fraction = 0.75
    warmup_steps: Index = defaults.warm_up(500000, share=0.5)
    beta: NonNegative = 0.5

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "PLAS":
        return PLAS(self, device, enable_ddp)


@dataclass
class PLASWithPerturbationConfig(PLASConfig, type_name="plas_with_perturbation"):
    """Settings of PLAS with a second actor, which perturbs the decoded action.

    Args:
        action_flexibility: The most that the perturbation may change each dimension of an action.
    """

    action_flexibility: NonNegative = 0.05

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "PLASWithPerturbation":
        return PLASWithPerturbation(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=PLASConfig)


class PLASImpl(WithVAE[Settings], GreedyLearner[Settings]):
    """PLAS's networks and losses. Its ``policy`` returns latent vectors, and not actions."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.build_vae(make)
        targets = self.build_actors(make)
        self.build_actor_critic(make, *targets)
        targets[self.q_funcs] = self.targ_q_funcs
        return [
            Minimize(self.vae_loss, self.vae_optim, stop=c.warmup_steps),
            Minimize(self.critic_loss, self.critic_optim, start=c.warmup_steps),
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs, start=c.warmup_steps),
            *(Track(targets[source], source, c.tau, start=c.warmup_steps) for source in targets),
        ]

    def build_actors(self, make: Builder) -> dict[nn.Module, nn.Module]:
        """Build the networks that the actor's optimiser trains, and map each to its target."""
        self.policy = make.deterministic_policy(self.config.actor_encoder_factory, self.latent_size)
        self.targ_policy = make.target(self.policy)
        return {self.policy: self.targ_policy}

    def act(self, x: TorchObservation, by_target: bool = False) -> Tensor:
        """Return the decoded actions (B, A) of the policy, or with ``by_target`` of its target."""
        policy = self.targ_policy if by_target else self.policy
        return self.decode(x, _LATENT_BOUND * policy(x).mode)

    def vae_loss(self, b: Batch) -> Loss:
        return self.vae_error(b, self.config.beta)

    def critic_loss(self, b: Batch) -> Loss:
        with torch.no_grad():
            actions = self.act(b.next_observations, by_target=True)
        return self.td_loss(b, self.next_q(b, actions).blend(self.config.lam))

    def actor_loss(self, b: Batch) -> Loss:
        """Maximise the first critic's value of the decoded actions."""
        return Loss(-self.q_funcs.first(b.observations, self.act(b.observations)).mean())

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        return self.act(x)


class PLASWithPerturbationImpl(PLASImpl[PLASWithPerturbationConfig]):
    """PLAS's learner, with a perturbation network after the decoder."""

    policy_parts = (*PLASImpl.policy_parts, "perturbation")

    def build_actors(self, make: Builder) -> dict[nn.Module, nn.Module]:
        targets = super().build_actors(make)
        self.perturbation = make.perturbation(self.config.actor_encoder_factory)
        self.targ_perturbation = make.target(self.perturbation)
        return targets | {self.perturbation: self.targ_perturbation}

    def act(self, x: TorchObservation, by_target: bool = False) -> Tensor:
        actor = self.targ_perturbation if by_target else self.perturbation
        return actor.apply_to(x, super().act(x, by_target), self.config.action_flexibility)


class PLAS(QLearningAlgoBase[PLASImpl[PLASConfig], PLASConfig]):
    """Policy in the Latent Action Space; see ``PLASConfig``."""

    learner_class, action_type = PLASImpl, ActionSpace.CONTINUOUS


class PLASWithPerturbation(PLAS):
    """PLAS with a perturbation layer; see ``PLASWithPerturbationConfig``."""

    learner_class = PLASWithPerturbationImpl
