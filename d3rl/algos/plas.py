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
    """First fit a VAE to the logged actions. Then freeze it, and learn to choose its latent.

    Args:
        lam: The share of the lowest target critic in the backup; the highest has the rest.
        warmup_steps: Updates that train the VAE. Only those after them train the policy.
            By default they are half of the run.
        beta: The weight of the VAE's KL term.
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
    """PLAS with a second actor, which may move the decoded action by ``action_flexibility``."""

    action_flexibility: NonNegative = 0.05

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "PLASWithPerturbation":
        return PLASWithPerturbation(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=PLASConfig)


class PLASImpl(WithVAE[Settings], GreedyLearner[Settings]):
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
        """Each network that the actor's optimiser trains, and its target."""
        self.policy = make.deterministic_policy(self.config.actor_encoder_factory, self.latent_size)
        self.targ_policy = make.target(self.policy)
        return {self.policy: self.targ_policy}

    def act(self, x: TorchObservation, by_target: bool = False) -> Tensor:
        policy = self.targ_policy if by_target else self.policy
        return self.decode(x, _LATENT_BOUND * policy(x).mode)

    def vae_loss(self, b: Batch) -> Loss:
        return self.vae_error(b, self.config.beta)

    def critic_loss(self, b: Batch) -> Loss:
        with torch.no_grad():
            actions = self.act(b.next_observations, by_target=True)
        return self.td_loss(b, self.next_q(b, actions).blend(self.config.lam))

    def actor_loss(self, b: Batch) -> Loss:
        return Loss(-self.q_funcs.first(b.observations, self.act(b.observations)).mean())

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        return self.act(x)


class PLASWithPerturbationImpl(PLASImpl[PLASWithPerturbationConfig]):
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
