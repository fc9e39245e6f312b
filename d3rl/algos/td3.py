"""Twin Delayed DDPG (Fujimoto et al., 2018)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import torch

from d3rl._rules import Count, Fraction, NonNegative
from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.learner import Batch, Builder, Learner, adam, default_encoder, mean_q
from d3rl.base import DeviceArg, LearnableConfig
from d3rl.constants import ActionSpace
from d3rl.engine.plan import Loss, Minimize, Plan, Track
from d3rl.functional import (
    smooth_actions,
)
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.optimizers import OptimizerFactory


@dataclass
class TD3Settings(LearnableConfig):
    """What TD3 shares with its variants."""

    actor_learning_rate: NonNegative = 3e-4
    critic_learning_rate: NonNegative = 3e-4
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
    tau: Fraction = 0.005
    n_critics: Count = 2
    target_smoothing_sigma: NonNegative = 0.2
    target_smoothing_clip: NonNegative = 0.5

    if TYPE_CHECKING:  # each variant has this field last, after its own
        update_actor_interval: int = 2


@dataclass
class TD3Config(TD3Settings, name="td3"):
    """A deterministic actor that climbs the first critic; the lowest target critic bootstraps.

    Args:
        tau: How far the targets move towards their networks at a time.
        target_smoothing_sigma: The spread of the noise on the next action.
        target_smoothing_clip: The bound of that noise.
        update_actor_interval: Critic updates for each update of the actor and the targets.
    """

    update_actor_interval: Count = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "TD3":
        return TD3(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=TD3Settings)


class TD3Impl(Learner[Settings]):
    def build(self, make: Builder) -> Plan:
        c = self.config
        self.policy = make.deterministic_policy(c.actor_encoder_factory)
        self.targ_policy = make.target(self.policy)
        self.q_funcs = make.critics(c.critic_encoder_factory, c.q_func_factory, c.n_critics)
        self.targ_q_funcs = make.target(self.q_funcs)
        self.actor_optim = make.optimizer(c.actor_optim_factory, c.actor_learning_rate, self.policy)
        self.critic_optim = make.optimizer(
            c.critic_optim_factory, c.critic_learning_rate, self.q_funcs
        )
        delay = c.update_actor_interval
        return [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs, every=delay),
            Track(self.targ_q_funcs, self.q_funcs, c.tau, every=delay),
            Track(self.targ_policy, self.policy, c.tau, every=delay),
        ]

    def critic_loss(self, b: Batch) -> Loss:
        c = self.config
        with torch.no_grad():
            greedy = self.targ_policy(b.next_observations).mode
            actions = smooth_actions(greedy, c.target_smoothing_sigma, c.target_smoothing_clip)
            next_q = self.targ_q_funcs.estimate(b.next_observations, actions).lowest()
        return Loss(self.q_funcs.estimate(b.observations, b.actions).loss(self.backup(b, next_q)))

    def actor_loss(self, b: Batch) -> Loss:
        return Loss(-self.q_funcs.first(b.observations, self.policy(b.observations).mode).mean())


class TD3(QLearningAlgoBase[TD3Impl[TD3Config], TD3Config]):
    """Twin Delayed DDPG; see ``TD3Config``."""

    _learner, _actions = TD3Impl, ActionSpace.CONTINUOUS
