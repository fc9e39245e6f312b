"""Soft Actor-Critic for discrete actions (Christodoulou, 2019)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.settings import SoftActorCriticSettings, TDLoss
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, Multiple, NonNegative, Size
from d3rl.engine import (
    Batch,
    Builder,
    CategoricalLearner,
    Loss,
    Minimize,
    Plan,
    Track,
    once_per_update,
)
from d3rl.functional import TD_LOSSES, forbid, log_action_count, soft_value, temperature_loss
from d3rl.models.torch.critics import Multiplier

_SHARE_OF_FULL_ENTROPY = 0.98


@dataclass
class DiscreteSACConfig(SoftActorCriticSettings, type_name="discrete_sac"):
    """Settings of discrete SAC, which sums over all actions exactly where SAC samples one.

    Args:
        temp_learning_rate: The learning rate of the temperature, which is tuned so that the policy
            has 98% of the entropy of a uniform choice among the allowed actions. 0 keeps it fixed.
        initial_temperature: The temperature at the start. 0 removes the entropy terms.
        target_update_interval: The number of updates between copies of the critics into their
            targets.
        td_loss: The loss on a TD error, as in ``DQNConfig``.
    """

    batch_size: Size = 64
    n_critics: Multiple = 2
    initial_temperature: NonNegative = 1.0
    target_update_interval: Count = defaults.sync_interval(8000)
    td_loss: TDLoss = field(default=defaults.td_loss(), kw_only=True)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteSAC":
        return DiscreteSAC(self, device, enable_ddp)


class DiscreteSACImpl(CategoricalLearner[DiscreteSACConfig]):
    """Discrete SAC's networks and losses: a softmax policy, critics and a temperature."""

    log_temp: Multiplier | None = None

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.policy = make.categorical_policy(c.actor_encoder_factory)
        self.build_actor_critic(make, self.policy, discrete=True)
        tuning = []
        if c.initial_temperature:
            self.log_temp = make.multiplier(c.initial_temperature)
            self.temp_optim = make.optimizer(
                c.temp_optim_factory, c.temp_learning_rate, self.log_temp
            )
            tuning = [Minimize(self.temp_loss, self.temp_optim)]
        return [
            Minimize(self.critic_loss, self.critic_optim),
            *tuning,
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs),
            Track(self.targ_q_funcs, self.q_funcs, every=c.target_update_interval),
        ]

    @property
    def temperature(self) -> Tensor:
        """The weight (1, 1) of the entropy bonus."""
        if self.log_temp is None:
            return torch.zeros(1, 1, device=self.device)
        return self.log_temp.value

    @once_per_update  # safe to share, because the policy's step comes after every use
    def log_probs(self, b: Batch) -> Tensor:
        """Return the policy's log-probabilities (B, A) in the batch's states."""
        log_probs: Tensor = self.policy(b.observations, b.action_masks)
        return log_probs

    def state_value(self, q: Tensor, log_probs: Tensor, action_mask: Tensor | None) -> Tensor:
        """Return the soft value sum_a pi(a|s) (Q(s, a) - temperature * log pi(a|s)), (B, K).

        ``q`` is (B, A, K), and ``log_probs`` is (B, A).
        """
        finite = forbid(log_probs, action_mask, 0)[..., None]  # 0 * log(0) must count as 0
        return (log_probs.exp()[..., None] * soft_value(q, finite, self.temperature)).sum(1)

    def critic_loss(self, b: Batch) -> Loss:
        """Regress Q(s, a) on r + gamma * V'(s'), where V' is the target critics' soft value."""
        with torch.no_grad():
            next_q = self.targ_q_funcs.estimate(b.next_observations).lowest_per_action()
            log_probs = self.policy(b.next_observations, b.next_action_masks)
            target = self.backup(b, self.state_value(next_q, log_probs, b.next_action_masks))
        q = self.q_funcs.estimate(b.observations, b.actions)
        return Loss(q.loss(target, TD_LOSSES[self.config.td_loss], b.td_weights))

    def temp_loss(self, b: Batch) -> Loss:
        """Raise the temperature while the entropy is below its target, and lower it otherwise."""
        log_probs = self.log_probs(b)
        expected = (log_probs.exp() * forbid(log_probs, b.action_masks, 0)).sum(1, keepdim=True)
        target_entropy = _SHARE_OF_FULL_ENTROPY * log_action_count(b.action_masks, self.action_size)
        return Loss(temperature_loss(self.temperature, expected, target_entropy))

    def actor_loss(self, b: Batch) -> Loss:
        """Maximise the soft value of each state under the lowest critic."""
        with torch.no_grad():
            q = self.q_funcs(b.observations).amin(0)
        value = self.state_value(q[..., None], self.log_probs(b), b.action_masks)
        return Loss(-value.mean(), temp=self.temperature)


class DiscreteSAC(QLearningAlgoBase[DiscreteSACImpl, DiscreteSACConfig]):
    """Soft Actor-Critic for discrete actions; see ``DiscreteSACConfig``."""

    learner_class, action_type = DiscreteSACImpl, ActionSpace.DISCRETE
