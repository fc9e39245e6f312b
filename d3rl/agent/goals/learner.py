"""The settings and the learner that goal-conditioned algorithms have in common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import torch
from torch import Tensor, nn

from d3rl.agent.config import LearnableConfig
from d3rl.core.auto import auto
from d3rl.core.rules import FRACTION, NonNegative, Rule, Size, one_of
from d3rl.dataset.goal_parts import goal_of, state_of
from d3rl.dataset.samplers.goals import Hindsight
from d3rl.engine import BaseLearner, Builder
from d3rl.models import EncoderFactory, MLPEncoderFactory
from d3rl.models.torch.goals import Softmax, UnitGaussian
from d3rl.optimizers import AdamFactory, OptimizerFactory, OptimizerWrapper
from d3rl.types import Shape, TorchObservation

_CHANCES = Rule(
    "three chances that add up to 1, for the current, a future and a random observation",
    lambda x: (
        isinstance(x, list | tuple)
        and len(x) == 3
        and all(map(FRACTION.holds, x))
        and math.isclose(sum(x), 1, abs_tol=0.011)  # thirds are typed as 0.33
    ),
)
GoalMix = Annotated[Sequence[float], _CHANCES]


def _left_to_the_data(n_updates: int, config: Any) -> None:
    """A setting with a rule, even one that decides nothing, is taken over from a loaded file."""


def wide_mlp(use_layer_norm: bool) -> EncoderFactory:
    """Return a dataclass field whose default is OGBench's MLP."""
    return field(
        default_factory=lambda: MLPEncoderFactory([512] * 3, "gelu", use_layer_norm, xavier=True)
    )


@dataclass
class GoalConfig(LearnableConfig):
    """The settings of a policy that learns to reach goals, from logs that need no rewards.

    Args:
        actor_goals: The chances that the policy's goal for a row is the row's own observation, a
            later one of its episode, and any in the dataset.
        actions: ``"continuous"`` or ``"discrete"``. By default it is taken from the data.
    """

    batch_size: Size = 1024
    learning_rate: NonNegative = 3e-4
    optim_factory: OptimizerFactory = field(default_factory=AdamFactory)
    actor_encoder_factory: EncoderFactory = wide_mlp(use_layer_norm=False)
    actor_goals: GoalMix = field(default_factory=lambda: [0.0, 1.0, 0.0])
    actions: Annotated[str, one_of("continuous", "discrete")] = field(
        default=auto("continuous", _left_to_the_data), kw_only=True
    )

    @property
    def hindsight(self) -> Hindsight:
        """The goals that a batch needs."""
        return Hindsight(self.gamma, self.actor_goals)


Config = TypeVar("Config", bound=GoalConfig)


class GoalLearner(BaseLearner[Config]):
    """A learner whose ``policy(x, goals)`` is a distribution over actions.

    Its batches are ``TorchGoals``.
    """

    needs_rewards = False
    policy: nn.Module

    @property
    def state_shape(self) -> Shape:
        shape: Shape = state_of(self.observation_shape)
        return shape

    @property
    def goal_shape(self) -> Shape:
        shape: Shape = goal_of(self.observation_shape)
        return shape

    @property
    def is_discrete(self) -> bool:
        return self.config.actions == "discrete"

    def make_policy(self, make: Builder, goal_shape: Shape) -> nn.Module:
        """Return a policy over the model's actions, for states and goals of ``goal_shape``."""
        kind = Softmax if self.is_discrete else UnitGaussian
        inputs = (self.state_shape, goal_shape)
        return make.joint_policy(self.config.actor_encoder_factory, inputs, self.action_size, kind)

    def make_optimizer(self, make: Builder, *networks: nn.Module) -> OptimizerWrapper:
        return make.optimizer(self.config.optim_factory, self.config.learning_rate, *networks)

    def as_input(self, actions: Tensor) -> Tensor:
        """Return logged actions as a critic takes them, (B, A). Discrete ones become one-hot."""
        if not self.is_discrete:
            return actions
        return (actions == torch.arange(self.action_size, device=actions.device)).float()

    def towards(self, x: TorchObservation, goals: TorchObservation) -> Any:
        """Return the distribution from which the model acts."""
        return self.policy(x, goals)
