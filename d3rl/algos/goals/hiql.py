"""Hierarchical implicit Q-learning (Park et al., 2023)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from d3rl.agent import DeviceArg
from d3rl.agent.goals.base import GoalAlgoBase
from d3rl.agent.goals.learner import GoalLearner
from d3rl.algos.goals.shared import GoalValueSettings, action_free_loss, weighted_imitation
from d3rl.core.rules import Fraction, Size
from d3rl.dataset.goal_parts import goal_of
from d3rl.dataset.samplers.goals import Hindsight
from d3rl.engine import Builder, Loss, Minimize, Plan, Together, Track
from d3rl.engine.batches import TorchGoals
from d3rl.models.torch.goals import UnitGaussian
from d3rl.types import TorchObservation


@dataclass
class HIQLConfig(GoalValueSettings, type_name="hiql"):
    """Settings of HIQL, in which one policy proposes a nearby subgoal, and another goes there.

    One step hardly changes the value of a distant goal, so noise in V drowns it. Many steps do, and
    so does one step for a nearby goal. V(s, z(s, g)) is learned as in GCIVL, and the code z is the
    language in which the two policies name subgoals. Both imitate, weighted by the gain in V.

    Args:
        expectile: The expectile that V learns.
        tau: The fraction by which the target networks move in each update.
        subgoal_steps: How many steps ahead a subgoal is.
        code_size: The number of outputs of z.
    """

    expectile: Fraction = 0.7
    tau: Fraction = 0.005
    subgoal_steps: Size = 25
    code_size: Size = 10

    @property
    def hindsight(self) -> Hindsight:
        return super().hindsight._replace(subgoal_steps=self.subgoal_steps)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "HIQL":
        return HIQL(self, device, enable_ddp)


class HIQLImpl(GoalLearner[HIQLConfig]):
    """HIQL's code, its two value networks, its ``high_policy``, and the low one, ``policy``."""

    def build(self, make: Builder) -> Plan:
        c, s, g = self.config, self.state_shape, self.goal_shape
        self.coder = make.joint(c.value_encoder_factory, (s, g), c.code_size)
        self.values = make.twins(c.value_encoder_factory, (s, (c.code_size,)))
        self.targ_values = make.target(self.values)
        self.policy = self.make_policy(make, (c.code_size,))
        self.high_policy = make.joint_policy(
            c.actor_encoder_factory, (s, g), c.code_size, UnitGaussian
        )
        self.value_optim = self.make_optimizer(make, self.values, self.coder)
        self.actor_optim = self.make_optimizer(make, self.policy)
        self.high_optim = self.make_optimizer(make, self.high_policy)
        losses = [
            Minimize(self.value_loss, self.value_optim),
            Minimize(self.low_actor_loss, self.actor_optim),
            Minimize(self.high_actor_loss, self.high_optim),
        ]
        return [Together(losses), Track(self.targ_values, self.values, c.tau)]

    def code(self, x: TorchObservation, goals: TorchObservation) -> Tensor:
        """Return z(s, g), (B, code_size)."""
        return on_sphere(self.coder(x, goals))

    def value(self, x: TorchObservation, code: Tensor) -> Tensor:
        """Return the mean of the online value networks, (B, 1)."""
        values: Tensor = self.values(x, code)
        return values.mean(0)

    def value_loss(self, b: TorchGoals) -> Loss:
        c, s, after, g = self.config, b.observations, b.next_observations, b.value_goals
        z = self.code(s, g)
        with torch.no_grad():  # the code has no target network
            targets = self.targ_values(s, z), self.targ_values(after, self.code(after, g))
        return action_free_loss(b, self.values(s, z), *targets, c.gamma, c.expectile)

    def low_actor_loss(self, b: TorchGoals) -> Loss:
        """Imitate the actions that approach the subgoal."""
        s, after = b.observations, b.next_observations
        with torch.no_grad():
            z = self.code(s, b.subgoals)
            progress = self.value(after, self.code(after, b.subgoals)) - self.value(s, z)
        return weighted_imitation(self.config, progress, self.policy(s, z).log_prob(b.actions))

    def high_actor_loss(self, b: TorchGoals) -> Loss:
        """Imitate the codes of the waypoints that approach the goal."""
        s, y, h = b.observations, b.waypoints, b.actor_goals
        with torch.no_grad():
            z = self.code(s, goal_of(y))
            progress = self.value(y, self.code(y, h)) - self.value(s, self.code(s, h))
        return weighted_imitation(self.config, progress, self.high_policy(s, h).log_prob(z))

    def towards(self, x: TorchObservation, goals: TorchObservation) -> Any:
        return self.policy(x, on_sphere(self.high_policy(x, goals).mean))


class HIQL(GoalAlgoBase[HIQLImpl, HIQLConfig]):
    """Hierarchical implicit Q-learning; see ``HIQLConfig``."""

    learner_class = HIQLImpl


def on_sphere(codes: Tensor) -> Tensor:
    """Rescale each row of ``codes`` (B, D) to the length sqrt(D)."""
    # A new network gives 0 for an input of zeros, which has no direction.
    lengths = (codes.square().sum(1, keepdim=True) + 1e-12).sqrt()
    return codes * (math.sqrt(codes.shape[1]) / lengths)
