"""Soft Actor-Critic (Haarnoja et al., 2018)."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.settings import SoftActorCriticSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    Fraction,
    Multiple,
    Positive,
)
from d3rl.engine import Batch, Builder, Learner, Loss, Minimize, Plan, Track, once_per_update
from d3rl.functional import soft_value, temperature_loss
from d3rl.models import EncoderFactory
from d3rl.models.torch.distributions import Sample, SquashedGaussian
from d3rl.optimizers import OptimizerFactory


@dataclass
class SACSettings(SoftActorCriticSettings):
    """The settings that SAC shares with its variants."""

    tau: Fraction = defaults.sync_rate()
    n_critics: Multiple = 2
    initial_temperature: Positive = 1.0


@dataclass
class SACConfig(SACSettings, type_name="sac"):
    """Settings of SAC, which maximises the return plus the policy's entropy.

    The soft value of an action is min Q(s, a) - temperature * log pi(a|s). The actor maximises the
    soft value of its own samples, and the critics regress Q(s, a) on r plus the discounted soft
    value of an action sampled in s'.

    Args:
        temp_learning_rate: The learning rate of the temperature, which is tuned so that the
            policy's entropy is minus the action size. 0 keeps it at ``initial_temperature``.
        tau: The fraction by which the target critics move towards the critics in each update.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "SAC":
        return SAC(self, device, enable_ddp)


class SACReads(Protocol):
    """The settings that ``SACImpl`` reads itself."""

    actor_encoder_factory: EncoderFactory
    temp_optim_factory: OptimizerFactory
    temp_learning_rate: float
    initial_temperature: float
    tau: float


Settings = TypeVar("Settings", bound=SACReads)


class SACImpl(Learner[Settings]):
    """SAC's networks and losses, on which CQL, BEAR and the other variants build.

    Attributes:
        log_std_range: The bounds of the log of the policy's standard deviation.
        entropy_per_dimension: The target entropy, divided by the action size.
    """

    log_std_range: ClassVar[tuple[float, float]] = (-20, 2)
    entropy_per_dimension: ClassVar[float] = -1

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.policy = make.squashed_gaussian_policy(c.actor_encoder_factory, self.log_std_range)
        self.build_actor_critic(make, self.policy)
        self.log_temp = make.multiplier(c.initial_temperature or 1)
        self.temp_optim = make.optimizer(c.temp_optim_factory, c.temp_learning_rate, self.log_temp)
        return [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.temp_loss, self.temp_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs),
            Track(self.targ_q_funcs, self.q_funcs, c.tau),
        ]

    @property
    def temperature(self) -> Tensor:
        """The weight (1, 1) of the entropy bonus.

        It stays 0 if ``initial_temperature`` is 0, which BEAR allows.
        """
        return self.log_temp.value if self.config.initial_temperature else 0 * self.log_temp.value

    @once_per_update  # no loss may use this after the actor's step
    def policy_now(self, b: Batch) -> SquashedGaussian:
        """Return the distribution pi(.|s)."""
        policy: SquashedGaussian = self.policy(b.observations)
        return policy

    @once_per_update
    @torch.no_grad()
    def policy_next(self, b: Batch) -> SquashedGaussian:
        """Return the distribution pi(.|s'), without gradient."""
        policy: SquashedGaussian = self.policy(b.next_observations)
        return policy

    @once_per_update
    def sample(self, b: Batch) -> Sample:
        """Return the sample of pi(.|s) that the actor's and the temperature's losses share."""
        return self.policy_now(b).sample_with_log_prob()

    @torch.no_grad()
    def next_value(self, b: Batch) -> Tensor:
        """Return min Q'(s', a') - temperature * log pi(a'|s') for a sampled a', (B, K)."""
        actions, log_probs = self.policy_next(b).sample_with_log_prob()
        return soft_value(self.next_q(b, actions).lowest(), log_probs, self.temperature)

    def critic_loss(self, b: Batch) -> Loss:
        return self.td_loss(b, self.next_value(b))

    def temp_loss(self, b: Batch) -> Loss:
        """Raise the temperature while the entropy is below its target, and lower it otherwise."""
        target_entropy = self.entropy_per_dimension * self.action_size
        return Loss(temperature_loss(self.temperature, self.sample(b).log_probs, target_entropy))

    def actor_value(self, b: Batch, actions: Tensor) -> Tensor:
        """Return the value (B, 1) of ``actions`` that the actor maximises: the lowest critic's."""
        return self.q_funcs(b.observations, actions).amin(0)

    def actor_loss(self, b: Batch) -> Loss:
        """Maximise the soft value of actions sampled with the reparameterisation trick."""
        actions, log_probs = self.sample(b)
        q, temperature = self.actor_value(b, actions), self.temperature
        return Loss(-soft_value(q, log_probs, temperature).mean(), temp=temperature)


class SAC(QLearningAlgoBase[SACImpl[SACConfig], SACConfig]):
    """Soft Actor-Critic; see ``SACConfig``."""

    learner_class, action_type = SACImpl, ActionSpace.CONTINUOUS
