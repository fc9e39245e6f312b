"""Goal-conditioned implicit V-learning (Park et al., 2023 and 2025)."""

from dataclasses import dataclass

import torch

from d3rl.agent import DeviceArg
from d3rl.agent.goals.base import GoalAlgoBase
from d3rl.agent.goals.learner import GoalLearner
from d3rl.algos.goals.shared import GoalValueSettings, action_free_loss, weighted_imitation
from d3rl.core.rules import Fraction, NonNegative
from d3rl.engine import Builder, Loss, Minimize, Plan, Together, Track
from d3rl.engine.batches import TorchGoals


@dataclass
class GCIVLConfig(GoalValueSettings, type_name="gcivl"):
    """Settings of GCIVL, which learns how far each goal is, and imitates the steps towards it.

    V(s, g) is fitted to an upper expectile of r + gamma * m * V'(s', g). The policy imitates the
    logged actions, weighted by V(s', h) - V(s, h). With no Q-function, it takes luck for skill, so
    it is optimistic where the dynamics are random.

    Args:
        expectile: The expectile that V learns. Values near 1 give the shortest logged way.
        tau: The fraction by which the target networks move in each update.
    """

    weight_temp: NonNegative = 10.0
    expectile: Fraction = 0.9
    tau: Fraction = 0.005

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "GCIVL":
        return GCIVL(self, device, enable_ddp)


class GCIVLImpl(GoalLearner[GCIVLConfig]):
    """GCIVL's two value networks and its policy."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.values = make.twins(c.value_encoder_factory, (self.state_shape, self.goal_shape))
        self.targ_values = make.target(self.values)
        self.policy = self.make_policy(make, self.goal_shape)
        self.value_optim = self.make_optimizer(make, self.values)
        self.actor_optim = self.make_optimizer(make, self.policy)
        losses = [
            Minimize(self.value_loss, self.value_optim),
            Minimize(self.actor_loss, self.actor_optim),
        ]
        return [Together(losses), Track(self.targ_values, self.values, c.tau)]

    def value_loss(self, b: TorchGoals) -> Loss:
        c, g = self.config, b.value_goals
        with torch.no_grad():
            targets = [self.targ_values(x, g) for x in (b.observations, b.next_observations)]
        values = self.values(b.observations, g)
        return action_free_loss(b, values, targets[0], targets[1], c.gamma, c.expectile)

    def actor_loss(self, b: TorchGoals) -> Loss:
        h = b.actor_goals
        with torch.no_grad():
            progress = self.values(b.next_observations, h) - self.values(b.observations, h)
        log_probs = self.policy(b.observations, h).log_prob(b.actions)
        return weighted_imitation(self.config, progress.mean(0), log_probs)


class GCIVL(GoalAlgoBase[GCIVLImpl, GCIVLConfig]):
    """Goal-conditioned implicit V-learning; see ``GCIVLConfig``."""

    learner_class = GCIVLImpl
