"""Implicit Q-Learning (Kostrikov et al., 2021)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypeVar

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.settings import ActorCriticNetworks, default_encoder
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    Fraction,
    Limit,
    Multiple,
    NonNegative,
)
from d3rl.engine import Batch, Builder, Learner, Loss, Minimize, Plan, Track, once_per_update
from d3rl.functional import advantage_weights, expectile_loss
from d3rl.models import EncoderFactory, MeanQFunctionFactory


@dataclass
class IQLSettings(ActorCriticNetworks):
    """The settings that IQL shares with its variants."""

    value_encoder_factory: EncoderFactory = default_encoder()
    tau: Fraction = defaults.sync_rate()
    n_critics: Multiple = 2

    if TYPE_CHECKING:  # each variant declares these fields itself, to keep its own field order
        weight_temp: float = 3.0
        max_weight: float = 100.0


@dataclass
class IQLConfig(IQLSettings, type_name="iql"):
    """Settings of IQL, which learns values without ever evaluating an action outside the data.

    V(s) is fitted to an upper expectile of Q'(s, a) over the logged actions, and Q(s, a) is
    regressed on r + gamma * V(s'). The policy imitates the logged actions, weighted by their
    advantage Q'(s, a) - V(s).

    Args:
        tau: The fraction by which the target critics move towards the critics in each update.
        expectile: The expectile that V learns. 0.5 gives the mean, and values near 1 the maximum.
        weight_temp: The inverse temperature: an action's weight is exp(weight_temp * advantage).
        max_weight: The upper limit of that weight.
    """

    expectile: Fraction = 0.7
    weight_temp: NonNegative = 3.0
    max_weight: Limit = 100.0

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "IQL":
        return IQL(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=IQLSettings)


class InSampleLearner(Learner[Settings]):
    """What IQL and XQL share: a state value V beside the critics, and weighted imitation.

    The TD target uses V(s'), so it needs no action in the next state.
    """

    needs_next_masks = False

    def build_networks(self, make: Builder, discrete: bool = False) -> None:
        """Build the policy with its optimiser, the critics with their targets, and V."""
        c = self.config
        self.policy = (
            make.categorical_policy(c.actor_encoder_factory)
            if discrete
            else make.gaussian_policy(c.actor_encoder_factory, (-5, 2), shared_std=True)
        )
        head = MeanQFunctionFactory()
        self.q_funcs = make.critics(c.critic_encoder_factory, head, c.n_critics, discrete)
        self.targ_q_funcs = make.target(self.q_funcs)
        self.value_func = make.value(c.value_encoder_factory)
        self.actor_optim = make.optimizer(c.actor_optim_factory, c.actor_learning_rate, self.policy)

    @once_per_update  # safe to share, because the target critics move after every use
    @torch.no_grad()
    def data_q(self, b: Batch) -> Tensor:
        """Return the lowest target critic's values (B, 1) of the logged actions."""
        return self.targ_q_funcs(b.observations, b.actions).amin(0)

    def advantage(self, b: Batch) -> Tensor:
        """Return Q'(s, a) - V(s), (B, 1). The gradient reaches only V."""
        values: Tensor = self.value_func(b.observations)
        return self.data_q(b) - values

    @torch.no_grad()
    def target(self, b: Batch) -> Tensor:
        """Return the TD target r + gamma * V(s'), (B, 1)."""
        return self.backup(b, self.value_func(b.next_observations))

    def log_prob(self, b: Batch) -> Tensor:
        """Return log pi(a|s) of the logged actions, (B, 1)."""
        log_probs: Tensor = self.policy(b.observations).log_prob(b.actions)
        return log_probs

    def actor_loss(self, b: Batch) -> Loss:
        """Maximise the advantage-weighted log-likelihood of the logged actions."""
        c = self.config
        with torch.no_grad():
            weight = advantage_weights(c.weight_temp * self.advantage(b), c.max_weight)
        return Loss(-(weight * self.log_prob(b)).mean())


class IQLImpl(InSampleLearner[IQLConfig]):
    """IQL's learner. One optimiser trains both the critics and V."""

    discrete: ClassVar[bool] = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.build_networks(make, self.discrete)
        self.critic_optim = make.optimizer(
            c.critic_optim_factory, c.critic_learning_rate, self.q_funcs, self.value_func
        )
        return [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.actor_loss, self.actor_optim),
            Track(self.targ_q_funcs, self.q_funcs, c.tau),
        ]

    def critic_loss(self, b: Batch) -> Loss:
        """Return the critics' squared TD error plus the expectile loss of V."""
        target = self.target(b)
        q_loss = self.q_funcs.estimate(b.observations, b.actions).loss(target)
        v_loss = expectile_loss(self.advantage(b), self.config.expectile)
        return Loss(q_loss + v_loss, q_loss=q_loss, v_loss=v_loss)


class IQL(QLearningAlgoBase[IQLImpl, IQLConfig]):
    """Implicit Q-Learning; see ``IQLConfig``."""

    learner_class, action_type = IQLImpl, ActionSpace.CONTINUOUS
