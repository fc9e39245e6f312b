"""Conservative Q-Learning (Kumar et al., 2020) for continuous actions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, LearnableConfig, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.sac import SACImpl
from d3rl.algos.settings import adam, default_encoder, mean_q
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    Finite,
    Fraction,
    Multiple,
    NonNegative,
    Positive,
)
from d3rl.engine import Batch, Builder, Loss, Minimize, Plan, once_per_update
from d3rl.functional import best_of, conservative_gap
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.models.torch.critics import Estimate
from d3rl.models.torch.distributions import proposals
from d3rl.optimizers import OptimizerFactory

_MAX_MULTIPLIER = 1e6


@dataclass
class CQLConfig(LearnableConfig, type_name="cql"):
    """Settings of CQL, which is SAC with a penalty on the values of actions outside the data.

    Each critic has a gap, E[logsumexp Q(s, .) - Q(s, a)], where a is the logged action. Its loss is
    the squared TD error plus alpha * conservative_weight * (gap - alpha_threshold). The Lagrange
    multiplier alpha is learned.

    Args:
        alpha_learning_rate: The learning rate of alpha. 0 keeps it at ``initial_alpha``.
        initial_alpha: The value of alpha at the start.
        alpha_threshold: Alpha rises while the gap is above this value, and falls while it is below.
        conservative_weight: A constant factor on the penalty.
        n_action_samples: The logsumexp is estimated by importance sampling, with this many actions
            from each of pi(.|s), pi(.|s') and the uniform distribution.
        soft_q_backup: Whether the TD target uses a sampled action and the entropy bonus, as in SAC.
            By default it uses the greedy action.
        max_q_backup: Whether the TD target uses the best of ``n_action_samples`` sampled actions.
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
    tau: Fraction = defaults.sync_rate()
    n_critics: Multiple = 2
    initial_temperature: Positive = 1.0
    initial_alpha: Positive = 1.0
    alpha_threshold: Finite = 10.0
    conservative_weight: NonNegative = 5.0
    n_action_samples: Multiple = 10
    soft_q_backup: bool = False
    max_q_backup: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.soft_q_backup and self.max_q_backup:
            raise ValueError("soft_q_backup and max_q_backup exclude each other. Set only one.")

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "CQL":
        return CQL(self, device, enable_ddp)


class CQLImpl(SACImpl[CQLConfig]):
    """SAC's learner, extended by the conservative penalty and its multiplier."""

    def build(self, make: Builder) -> Plan:
        c, sac_phases = self.config, super().build(make)
        self.log_alpha = make.multiplier(c.initial_alpha)
        self.alpha_optim = make.optimizer(
            c.alpha_optim_factory, c.alpha_learning_rate, self.log_alpha
        )
        return [Minimize(self.alpha_loss, self.alpha_optim), *sac_phases]

    @property
    def alpha(self) -> Tensor:
        """The penalty's Lagrange multiplier, (1, 1)."""
        return self.log_alpha.value.clamp(max=_MAX_MULTIPLIER)

    @once_per_update
    def data_q(self, b: Batch) -> Estimate:
        """Return the critics' estimate for the logged actions."""
        return self.q_funcs.estimate(b.observations, b.actions)

    def candidate_values(self, b: Batch, actions: Tensor) -> Tensor:
        """Return each critic's values (N, B, M) of the sampled ``actions`` (B, M, A)."""
        return self.q_funcs(b.observations, actions).view(-1, *actions.shape[:2])

    @once_per_update
    def penalty(self, b: Batch) -> Tensor:
        """Return conservative_weight * (gap - alpha_threshold) for each critic, (N,)."""
        c = self.config
        actions, log_probs = proposals(self.policy_now(b), self.policy_next(b), c.n_action_samples)
        q = self.candidate_values(b, actions)
        gaps = conservative_gap(q - log_probs[..., 0], self.data_q(b).values)
        return c.conservative_weight * (gaps - c.alpha_threshold)

    @torch.no_grad()
    def next_value(self, b: Batch) -> Tensor:
        """Return the value (B, K) of the next state, by the backup that the config chooses."""
        c, policy = self.config, self.policy_next(b)
        if c.soft_q_backup:
            return super().next_value(b)
        if c.max_q_backup:
            actions = policy.sample_many(c.n_action_samples).actions
            each = self.next_q(b, actions).lowest()
            each = each.view(*actions.shape[:2], -1)
            return best_of(each, each)
        return self.next_q(b, policy.mode).lowest()

    def alpha_loss(self, b: Batch) -> Loss:
        """Raise alpha while the gap is above its threshold, and lower it otherwise."""
        return Loss(-(self.alpha * self.penalty(b).detach()).mean())

    def critic_loss(self, b: Batch) -> Loss:
        """Return the TD loss plus alpha times the penalty, summed over the critics."""
        td_loss = self.data_q(b).loss(self.backup(b, self.next_value(b)))
        conservative = (self.alpha.detach() * self.penalty(b)).sum()
        return Loss(td_loss + conservative, conservative_loss=conservative, alpha=self.alpha)


class CQL(QLearningAlgoBase[CQLImpl, CQLConfig]):
    """Conservative Q-Learning; see ``CQLConfig``."""

    learner_class, action_type = CQLImpl, ActionSpace.CONTINUOUS
