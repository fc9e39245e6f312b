"""Critic Regularized Regression (Wang et al., 2020)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.settings import ActorCriticSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, Fraction, Limit, Positive, one_of
from d3rl.engine import Batch, Builder, Learner, Loss, Minimize, Plan, Track
from d3rl.functional import advantage_weights, choose
from d3rl.types import TorchObservation


@dataclass
class CRRConfig(ActorCriticSettings, type_name="crr"):
    """Imitate the logged actions that the critic prefers to the policy's own.

    Args:
        beta: With ``weight_type="exp"``, a weight is exp(advantage / beta), up to ``max_weight``.
            With ``"binary"`` it is 1 where the advantage is positive.
        n_action_samples: A state's value is the ``advantage_type``, ``"mean"`` or ``"max"``, of
            this many actions' Q. ``predict`` draws one of as many, by the softmax of Q.
        target_update_type: ``"hard"`` copies each ``target_update_interval`` updates, and
            ``"soft"`` moves by ``tau`` in each.
        update_actor_interval: Critic updates for each update of the actor.
    """

    batch_size: Count = 100
    beta: Positive = 1.0
    n_action_samples: Count = 4
    advantage_type: Annotated[str, one_of("mean", "max")] = "mean"
    weight_type: Annotated[str, one_of("exp", "binary")] = "exp"
    max_weight: Limit = 20.0
    n_critics: Count = 1
    target_update_type: Annotated[str, one_of("hard", "soft")] = "hard"
    tau: Fraction = defaults.sync_rate()
    target_update_interval: Count = defaults.sync_interval(100)
    update_actor_interval: Count = 1

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "CRR":
        return CRR(self, device, enable_ddp)


class CRRImpl(Learner[CRRConfig]):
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
        with torch.no_grad():
            actions = self.targ_policy(b.next_observations).sample()
        return self.td_loss(b, self.next_q(b, actions).lowest())

    def actor_loss(self, b: Batch) -> Loss:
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
        count = self.config.n_action_samples
        actions = self.policy(x).candidates(count)
        values = self.q_funcs(x, actions).mean(0).view(-1, count)
        return choose(actions, torch.multinomial(values.softmax(1), 1))


class CRR(QLearningAlgoBase[CRRImpl, CRRConfig]):
    """Critic Regularized Regression; see ``CRRConfig``."""

    learner_class, action_type = CRRImpl, ActionSpace.CONTINUOUS
