"""Deep Deterministic Policy Gradient (Lillicrap et al., 2015)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from d3rl.algos import defaults
from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.explorers import RelativeNormalNoise
from d3rl.algos.learner import Batch, Builder, Learner
from d3rl.algos.settings import ActorCriticSettings
from d3rl.base import DeviceArg
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, Fraction
from d3rl.engine.plan import Loss, Minimize, Plan, Track

if TYPE_CHECKING:
    from d3rl.algos.td3 import TD3Settings


@dataclass
class DDPGConfig(ActorCriticSettings, type_name="ddpg"):
    """A deterministic actor that climbs the first critic; the lowest target critic bootstraps.

    Args:
        tau: How far the targets move towards their networks in each update.
    """

    tau: Fraction = defaults.sync_rate()
    n_critics: Count = 1

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DDPG":
        return DDPG(self, device, enable_ddp)


Settings = TypeVar("Settings", bound="DDPGConfig | TD3Settings")


class DDPGImpl(Learner[Settings]):
    def build(self, make: Builder) -> Plan:
        c = self.config
        self.policy = make.deterministic_policy(c.actor_encoder_factory)
        self.targ_policy = make.target(self.policy)
        self.build_actor_critic(make, self.policy)
        return [
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.q_funcs, every=self.delay),
            Track(self.targ_q_funcs, self.q_funcs, c.tau, every=self.delay),
            Track(self.targ_policy, self.policy, c.tau, every=self.delay),
        ]

    @property
    def delay(self) -> int:
        """Critic updates for each update of the actor and the targets."""
        return 1

    def next_actions(self, b: Batch) -> Tensor:
        actions: Tensor = self.targ_policy(b.next_observations).mode
        return actions

    def next_value(self, b: Batch, actions: Tensor) -> Tensor:
        return self.next_q(b, actions).lowest()

    def critic_loss(self, b: Batch) -> Loss:
        with torch.no_grad():
            next_q = self.next_value(b, self.next_actions(b))
        return self.td_loss(b, next_q)

    def actor_loss(self, b: Batch) -> Loss:
        return Loss(-self.q_funcs.first(b.observations, self.policy(b.observations).mode).mean())


class DDPG(QLearningAlgoBase[DDPGImpl[DDPGConfig], DDPGConfig]):
    """Deep Deterministic Policy Gradient; see ``DDPGConfig``."""

    _learner, _actions = DDPGImpl, ActionSpace.CONTINUOUS
    _default_explorer = RelativeNormalNoise(std=0.1)
