"""Deep Deterministic Policy Gradient (Lillicrap et al., 2015)."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.agent.explorers import RelativeNormalNoise
from d3rl.algos import defaults
from d3rl.algos.settings import ActorCriticSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Fraction, Multiple
from d3rl.engine import Batch, Builder, Learner, Loss, Minimize, Plan, Track


@dataclass
class DDPGSettings(ActorCriticSettings):
    """The settings that ``DDPGImpl`` reads, which DDPG shares with TD3 and its variants."""

    tau: Fraction = defaults.sync_rate()
    n_critics: Multiple = 1


@dataclass
class DDPGConfig(DDPGSettings, type_name="ddpg"):
    """Settings of DDPG, in which a deterministic actor maximises Q(s, pi(s)).

    The critics regress Q(s, a) on r + gamma * Q'(s', pi'(s')).

    Args:
        tau: The fraction by which the target networks move towards their sources in each update.
        n_critics: The number of critics. The actor maximises the first, and the TD target uses the
            minimum of all.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DDPG":
        return DDPG(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=DDPGSettings)


class DDPGImpl(Learner[Settings]):
    """DDPG's networks and losses. TD3 and its variants override single methods."""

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
        """The number of critic updates for each update of the actor and the target networks."""
        return 1

    def next_actions(self, b: Batch) -> Tensor:
        """Return the actions (B, A) that the TD target takes in the next states."""
        actions: Tensor = self.targ_policy(b.next_observations).mode
        return actions

    def next_value(self, b: Batch, actions: Tensor) -> Tensor:
        """Return the lowest target critic's value (B, K) of ``actions`` in the next states."""
        return self.next_q(b, actions).lowest()

    def critic_loss(self, b: Batch) -> Loss:
        with torch.no_grad():
            next_q = self.next_value(b, self.next_actions(b))
        return self.td_loss(b, next_q)

    def actor_loss(self, b: Batch) -> Loss:
        """Maximise the first critic's value of the policy's actions."""
        return Loss(-self.q_funcs.first(b.observations, self.policy(b.observations).mode).mean())


class DDPG(QLearningAlgoBase[DDPGImpl[DDPGConfig], DDPGConfig]):
    """Deep Deterministic Policy Gradient; see ``DDPGConfig``."""

    learner_class, action_type = DDPGImpl, ActionSpace.CONTINUOUS
    default_explorer = RelativeNormalNoise(std=0.1)
