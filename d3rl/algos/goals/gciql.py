"""Goal-conditioned implicit Q-learning (Kostrikov et al., 2021; Park et al., 2025)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent import DeviceArg
from d3rl.agent.goals.base import GoalAlgoBase
from d3rl.algos.goals.shared import GoalCriticLearner, GoalCriticSettings
from d3rl.core.rules import Fraction
from d3rl.engine import Builder, Loss, Minimize, Plan, Together, Track
from d3rl.engine.batches import TorchGoals
from d3rl.functional import ensemble_sum, expectile_loss, td_target


@dataclass
class GCIQLConfig(GoalCriticSettings, type_name="gciql"):
    """Settings of GCIQL, which is IQL with a cost of 1 for each step until the goal.

    V(s, g) is fitted to an upper expectile of Q'(s, a, g) over the logged actions, and Q(s, a, g)
    is regressed on r + gamma * m * V(s', g).

    Args:
        expectile: The expectile that V learns. Values near 1 give the best logged action's value.
        tau: The fraction by which the target critics move in each update.
    """

    expectile: Fraction = 0.9
    tau: Fraction = 0.005

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "GCIQL":
        return GCIQL(self, device, enable_ddp)


class GCIQLImpl(GoalCriticLearner[GCIQLConfig]):
    """GCIQL's value network, its two critics and its policy."""

    def build(self, make: Builder) -> Plan:
        c, s, a, g = self.config, self.state_shape, (self.action_size,), self.goal_shape
        self.value_func = make.joint(c.value_encoder_factory, (s, g))
        self.critics = make.twins(c.value_encoder_factory, (s, a, g))
        self.targ_critics = make.target(self.critics)
        self.policy = self.make_policy(make, g)
        self.value_optim = self.make_optimizer(make, self.value_func)
        self.critic_optim = self.make_optimizer(make, self.critics)
        self.actor_optim = self.make_optimizer(make, self.policy)
        losses = [
            Minimize(self.value_loss, self.value_optim),
            Minimize(self.critic_loss, self.critic_optim),
            Minimize(self.actor_loss, self.actor_optim, judge=self.critics),
        ]
        return [Together(losses), Track(self.targ_critics, self.critics, c.tau)]

    def value_loss(self, b: TorchGoals) -> Loss:
        with torch.no_grad():
            q = self.targ_critics(b.observations, self.as_input(b.actions), b.value_goals).amin(0)
        values = self.value_func(b.observations, b.value_goals)
        return Loss(expectile_loss(q - values, self.config.expectile))

    def critic_loss(self, b: TorchGoals) -> Loss:
        with torch.no_grad():
            next_values = self.value_func(b.next_observations, b.value_goals)
        target = td_target(b.rewards, b.discounts(self.config.gamma), next_values)
        q = self.critics(b.observations, self.as_input(b.actions), b.value_goals)
        return Loss(ensemble_sum((q - target).square()))

    def actor_q(self, b: TorchGoals, actions: Tensor) -> Tensor:
        q: Tensor = self.critics(b.observations, actions, b.actor_goals)
        return q.amin(0)

    def actor_v(self, b: TorchGoals) -> Tensor:
        values: Tensor = self.value_func(b.observations, b.actor_goals)
        return values


class GCIQL(GoalAlgoBase[GCIQLImpl, GCIQLConfig]):
    """Goal-conditioned implicit Q-learning; see ``GCIQLConfig``."""

    learner_class = GCIQLImpl
