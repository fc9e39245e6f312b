"""Advantage Weighted Actor-Critic (Nair et al., 2020)."""

from dataclasses import dataclass

import torch

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.settings import ActorCriticSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    Fraction,
    Multiple,
    Positive,
    Size,
)
from d3rl.engine import Batch, Builder, Learner, Loss, Minimize, Plan, Track


@dataclass
class AWACConfig(ActorCriticSettings, type_name="awac"):
    """Settings of AWAC, which imitates the logged actions, weighted by their advantages.

    The critics learn the value of the current policy from TD errors. The actor minimises -sum w log
    pi(a|s), where the weights w are proportional to the softmax of (Q(s, a) - V(s)) / lam over the
    batch.

    Args:
        tau: The fraction by which the target critics move towards the critics in each update.
        lam: The temperature of the softmax. A lower one favours the best actions more.
        n_action_samples: V(s) is the mean Q of this many actions sampled from the policy.
    """

    batch_size: Size = 1024
    tau: Fraction = defaults.sync_rate()
    lam: Positive = 1.0
    n_action_samples: Multiple = 1
    n_critics: Multiple = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "AWAC":
        return AWAC(self, device, enable_ddp)


class AWACImpl(Learner[AWACConfig]):
    """AWAC's networks and losses: a Gaussian policy, and critics with target copies."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.policy = make.gaussian_policy(c.actor_encoder_factory, (-6, 0), shared_std=True)
        self.build_actor_critic(make, self.policy)
        return [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs),
            Track(self.targ_q_funcs, self.q_funcs, c.tau),
        ]

    def critic_loss(self, b: Batch) -> Loss:
        """Regress Q(s, a) on r + gamma * min Q'(s', a'), with a' sampled from the policy."""
        with torch.no_grad():
            actions = self.policy(b.next_observations).sample()
        return self.td_loss(b, self.next_q(b, actions).lowest())

    def actor_loss(self, b: Batch) -> Loss:
        """Maximise the advantage-weighted log-likelihood of the logged actions."""
        c, policy = self.config, self.policy(b.observations)
        with torch.no_grad():
            logged, sampled = self.q_funcs.contrast(
                b.observations, b.actions, policy.sample_many(c.n_action_samples)
            )
            advantage = logged.amin(0) - sampled.amin(0).mean(1, keepdim=True)
            weight = len(advantage) * (advantage / c.lam).softmax(0)
        return Loss(-(weight * policy.log_prob(b.actions)).sum())


class AWAC(QLearningAlgoBase[AWACImpl, AWACConfig]):
    """Advantage Weighted Actor-Critic; see ``AWACConfig``."""

    learner_class, action_type = AWACImpl, ActionSpace.CONTINUOUS
