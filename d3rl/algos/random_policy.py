"""Policies that ignore the observation, for collecting data and as baselines."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, LearnableConfig, QLearningAlgoBase
from d3rl.agent.config import Config
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.rules import NonNegative, one_of
from d3rl.engine import Batch, Builder, GreedyLearner, Plan
from d3rl.functional import forbid
from d3rl.models.torch.distributions import Gaussian, within_bounds
from d3rl.types import TorchObservation


@dataclass
class RandomPolicyConfig(LearnableConfig, type_name="random_policy"):
    """Settings of a policy that acts at random within [-1, 1], or the ``action_scaler``'s range.

    Args:
        distribution: ``"uniform"``, or ``"normal"``, whose samples are clipped to that range.
        normal_std: The standard deviation of the normal distribution, in the units of [-1, 1].
    """

    distribution: Annotated[str, one_of("uniform", "normal")] = "uniform"
    normal_std: NonNegative = 1.0

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "RandomPolicy":
        return RandomPolicy(self)


@dataclass
class DiscreteRandomPolicyConfig(LearnableConfig, type_name="discrete_random_policy"):
    """Settings of a policy that takes each allowed action with the same probability."""

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteRandomPolicy":
        return DiscreteRandomPolicy(self)


class _RandomLearner(GreedyLearner[Config]):
    """A learner with no networks and an empty plan."""

    needs_rewards = False

    def build(self, make: Builder) -> Plan:
        return []

    def size(self, x: TorchObservation) -> tuple[int, int]:
        """Return the shape (B, A) of the random numbers for the observations ``x``."""
        return trees.leaves(x)[0].shape[0], self.action_size


class RandomPolicyImpl(_RandomLearner[RandomPolicyConfig]):
    """Draws continuous actions, and gives their densities for off-policy evaluation."""

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        if self.config.distribution == "uniform":
            return 2 * torch.rand(self.size(x)) - 1
        return (self.config.normal_std * torch.randn(self.size(x))).clamp(-1.0, 1.0)

    def action_log_densities(self, x: TorchObservation, actions: Tensor) -> Tensor:
        zeros, std = torch.zeros_like(actions), self.config.normal_std
        if self.config.distribution == "uniform":
            return within_bounds(zeros - math.log(2), actions)
        if std == 0:
            return super().action_log_densities(x, actions)
        return Gaussian(zeros, zeros + math.log(std)).log_densities(actions)


class DiscreteRandomPolicyImpl(_RandomLearner[DiscreteRandomPolicyConfig]):
    """Draws uniformly among the allowed actions."""

    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        return forbid(torch.rand(self.size(x)), action_mask).argmax(1)

    def action_log_probs(self, x: TorchObservation, action_mask: Tensor | None) -> Tensor:
        return forbid(torch.zeros(self.size(x)), action_mask).log_softmax(1)


class _RandomAlgo(QLearningAlgoBase[_RandomLearner[Config], Config]):
    """An algorithm that runs on the CPU and whose updates do nothing."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, False, False)

    def inner_update(self, batch: Batch) -> dict[str, float]:
        """There is nothing to learn, so ``fit`` only fits the scalers and runs the evaluators."""
        return {}


class RandomPolicy(_RandomAlgo[RandomPolicyConfig]):
    """Random continuous actions; see ``RandomPolicyConfig``."""

    learner_class, action_type = RandomPolicyImpl, ActionSpace.CONTINUOUS


class DiscreteRandomPolicy(_RandomAlgo[DiscreteRandomPolicyConfig]):
    """Random discrete actions."""

    learner_class, action_type = DiscreteRandomPolicyImpl, ActionSpace.DISCRETE
