"""Critic Regularized Regression (Wang et al., 2020)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.settings import ActorCriticSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    Count,
    Fraction,
    Limit,
    Multiple,
    Positive,
    Size,
    one_of,
)
from d3rl.engine import Batch, Builder, Learner, Loss, Minimize, Plan, Track
from d3rl.functional import advantage_weights, choose
from d3rl.types import TorchObservation


@dataclass
class CRRConfig(ActorCriticSettings, type_name="crr"):
    """Settings of CRR, which imitates the logged actions that the critic prefers to its own.

    The critics learn the value of the policy from TD errors. The actor minimises -E[w log pi(a|s)],
    where the weight w grows with the advantage Q(s, a) - V(s).

    Args:
        beta: The temperature of the exponential weights.
        n_action_samples: The number of actions sampled from the policy to estimate V(s).
            ``predict`` samples as many, and draws one of them by the softmax of their Q-values.
        advantage_type: Whether V(s) is the ``"mean"`` or the ``"max"`` of those actions' Q-values.
        weight_type: With ``"exp"``, w is exp(advantage / beta). With ``"binary"``, w is 1 where the
            advantage is positive, and 0 elsewhere.
        max_weight: The upper limit of an exponential weight.
        target_update_type: ``"hard"`` copies the networks into their targets every
            ``target_update_interval`` updates. ``"soft"`` moves the targets by the fraction ``tau``
            in each update.
        update_actor_interval: The number of critic updates for each update of the actor.
    """

    batch_size: Size = 100
    beta: Positive = 1.0
    n_action_samples: Multiple = 4
    advantage_type: Annotated[str, one_of("mean", "max")] = "mean"
    weight_type: Annotated[str, one_of("exp", "binary")] = "exp"
    max_weight: Limit = 20.0
    n_critics: Multiple = 1
    target_update_type: Annotated[str, one_of("hard", "soft")] = "hard"
    tau: Fraction = defaults.sync_rate()
    target_update_interval: Count = defaults.sync_interval(100)
    update_actor_interval: Count = 1

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "CRR":
        return CRR(self, device, enable_ddp)


class CRRImpl(Learner[CRRConfig]):
    """CRR's networks and losses: a Gaussian policy and critics, all with target copies."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.policy = make.gaussian_policy(c.actor_encoder_factory, (-20, 2))
        self.targ_policy = make.target(self.policy)
        self.build_actor_critic(make, self.policy)
        hard = c.target_update_type == "hard"
        tau, every = (1.0, c.target_update_interval) if hard else (c.tau, 1)
        return [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(
                self.actor_loss, self.actor_optim, self.q_funcs, every=c.update_actor_interval
            ),
            Track(self.targ_q_funcs, self.q_funcs, tau, every=every),
            Track(self.targ_policy, self.policy, tau, every=every),
        ]

    def critic_loss(self, b: Batch) -> Loss:
        """Regress Q(s, a) on r + gamma * min Q'(s', a'), with a' sampled from pi'."""
        with torch.no_grad():
            actions = self.targ_policy(b.next_observations).sample()
        return self.td_loss(b, self.next_q(b, actions).lowest())

    def actor_loss(self, b: Batch) -> Loss:
        """Maximise the advantage-weighted log-likelihood of the logged actions."""
        c, policy = self.config, self.policy(b.observations)
        with torch.no_grad():
            logged, sampled = self.q_funcs.contrast(
                b.observations, b.actions, policy.sample_many(c.n_action_samples)
            )
            summarise = torch.mean if c.advantage_type == "mean" else torch.amax
            advantage = logged.mean(0) - summarise(sampled.mean(0), 1, keepdim=True)
            if c.weight_type == "exp":
                weight = advantage_weights(advantage / c.beta, c.max_weight)
            else:
                weight = (advantage > 0).float()
        return Loss(-(weight * policy.log_prob(b.actions)).mean())

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        """Sample candidates, and draw one by the softmax of Q: the critic weighted policy."""
        count = self.config.n_action_samples
        actions = self.policy(x).candidates(count)
        values = self.q_funcs(x, actions).mean(0).view(-1, count)
        return choose(actions, torch.multinomial(values.softmax(1), 1))


class CRR(QLearningAlgoBase[CRRImpl, CRRConfig]):
    """Critic Regularized Regression; see ``CRRConfig``."""

    learner_class, action_type = CRRImpl, ActionSpace.CONTINUOUS
