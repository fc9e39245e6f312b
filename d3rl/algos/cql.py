"""Conservative Q-Learning (Kumar et al., 2020) for continuous actions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl._config import Count, Finite, Fraction, NonNegative, Positive
from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.learner import Batch, Builder, Learner, adam, default_encoder, mean_q
from d3rl.base import DeviceArg, LearnableConfig
from d3rl.constants import ActionSpace
from d3rl.engine.plan import Loss, Minimize, Plan, Track, once_per_update
from d3rl.functional import (
    conservative_gap,
    soft_value,
    temperature_loss,
)
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.models.torch.critics import Estimate
from d3rl.models.torch.distributions import Sample, SquashedGaussian
from d3rl.optimizers import OptimizerFactory

_MAX_MULTIPLIER = 1e6


@dataclass
class CQLConfig(LearnableConfig, name="cql"):
    """SAC whose critics are also penalised for the gap E[logsumexp Q(s, .) - Q(s, a)].

    Args:
        alpha_learning_rate: Of the penalty's Lagrange multiplier. 0 fixes it.
        initial_alpha: The multiplier's first value.
        alpha_threshold: The gap that the multiplier aims at.
        conservative_weight: A constant factor of the penalty.
        n_action_samples: The logsumexp is estimated from this many actions each of the policy
            at s, the policy at s', and the uniform distribution.
        soft_q_backup: Bootstrap as SAC does, and not from the greedy action.
        max_q_backup: Bootstrap from the best of ``n_action_samples`` actions.
    """

    actor_learning_rate: NonNegative = 1e-4
    critic_learning_rate: NonNegative = 3e-4
    temp_learning_rate: NonNegative = 1e-4
    alpha_learning_rate: NonNegative = 1e-4
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    temp_optim_factory: OptimizerFactory = adam()
    alpha_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
    tau: Fraction = 0.005
    n_critics: Count = 2
    initial_temperature: Positive = 1.0
    initial_alpha: Positive = 1.0
    alpha_threshold: Finite = 10.0
    conservative_weight: NonNegative = 5.0
    n_action_samples: Count = 10
    soft_q_backup: bool = False
    max_q_backup: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.soft_q_backup and self.max_q_backup:
            raise ValueError("soft_q_backup and max_q_backup exclude each other. Set only one.")

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "CQL":
        return CQL(self, device, enable_ddp)


class CQLImpl(Learner[CQLConfig]):
    def build(self, make: Builder) -> Plan:
        c = self.config
        self.policy = make.squashed_gaussian_policy(c.actor_encoder_factory)
        self.q_funcs = make.critics(c.critic_encoder_factory, c.q_func_factory, c.n_critics)
        self.targ_q_funcs = make.target(self.q_funcs)
        self.log_temp = make.multiplier(c.initial_temperature)
        self.log_alpha = make.multiplier(c.initial_alpha)
        self.actor_optim = make.optimizer(c.actor_optim_factory, c.actor_learning_rate, self.policy)
        self.critic_optim = make.optimizer(
            c.critic_optim_factory, c.critic_learning_rate, self.q_funcs
        )
        self.temp_optim = make.optimizer(c.temp_optim_factory, c.temp_learning_rate, self.log_temp)
        self.alpha_optim = make.optimizer(
            c.alpha_optim_factory, c.alpha_learning_rate, self.log_alpha
        )
        return [
            Minimize(self.alpha_loss, self.alpha_optim),
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.temp_loss, self.temp_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs),
            Track(self.targ_q_funcs, self.q_funcs, c.tau),
        ]

    @once_per_update  # the policy steps last
    def policies(self, b: Batch) -> tuple[SquashedGaussian, SquashedGaussian]:
        """At s, and without gradient at s'."""
        with torch.no_grad():
            following = self.policy(b.next_observations)
        return self.policy(b.observations), following

    @once_per_update
    def data_q(self, b: Batch) -> Estimate:
        return self.q_funcs.estimate(b.observations, b.actions)

    @once_per_update
    def penalty(self, b: Batch) -> Tensor:
        """The weighted excess of each critic's gap over the threshold, (N,)."""
        c, policies = self.config, self.policies(b)
        with torch.no_grad():
            samples = [policy.sample_many(c.n_action_samples) for policy in policies]
            uniform = 2 * torch.rand(samples[0].actions.shape, device=b.actions.device) - 1
            density = torch.full_like(samples[0].log_probs, -self.action_size * math.log(2))
            samples.append(Sample(uniform, density))
            actions, log_probs = (torch.cat(parts, dim=1) for parts in zip(*samples, strict=True))
        q = self.q_funcs.estimate_many(b.observations, actions).values.view(-1, *actions.shape[:2])
        gaps = conservative_gap(q - log_probs[..., 0], self.data_q(b).values)
        return c.conservative_weight * (gaps - c.alpha_threshold)

    def next_value(self, b: Batch) -> Tensor:
        c, (_, policy) = self.config, self.policies(b)
        if c.max_q_backup:
            actions = policy.sample_many(c.n_action_samples).actions
            each = self.targ_q_funcs.estimate_many(b.next_observations, actions).lowest()
            each = each.view(*actions.shape[:2], -1)
            return each.take_along_dim(each.mean(2, keepdim=True).argmax(1, keepdim=True), 1)[:, 0]
        if c.soft_q_backup:
            actions, log_probs = policy.sample_with_log_prob()
            next_q = self.targ_q_funcs.estimate(b.next_observations, actions).lowest()
            return soft_value(next_q, log_probs, self.log_temp.value)
        return self.targ_q_funcs.estimate(b.next_observations, policy.mode).lowest()

    def alpha_loss(self, b: Batch) -> Loss:
        return Loss(
            -(self.log_alpha.value.clamp(max=_MAX_MULTIPLIER) * self.penalty(b).detach()).mean()
        )

    def critic_loss(self, b: Batch) -> Loss:
        with torch.no_grad():
            target = self.backup(b, self.next_value(b))
            alpha = self.log_alpha.value.clamp(max=_MAX_MULTIPLIER)
        conservative = (alpha * self.penalty(b)).sum()
        return Loss(
            self.data_q(b).loss(target) + conservative, conservative_loss=conservative, alpha=alpha
        )

    @once_per_update
    def sample(self, b: Batch) -> Sample:
        return self.policies(b)[0].sample_with_log_prob()

    def temp_loss(self, b: Batch) -> Loss:
        return Loss(
            temperature_loss(self.log_temp.value, self.sample(b).log_probs, -self.action_size)
        )

    def actor_loss(self, b: Batch) -> Loss:
        actions, log_probs = self.sample(b)
        q, temperature = self.q_funcs(b.observations, actions).amin(0), self.log_temp.value
        return Loss(-soft_value(q, log_probs, temperature).mean(), temp=temperature)


class CQL(QLearningAlgoBase[CQLImpl, CQLConfig]):
    """Conservative Q-Learning; see ``CQLConfig``."""

    _learner, _actions = CQLImpl, ActionSpace.CONTINUOUS
