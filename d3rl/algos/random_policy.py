"""Policies that ignore what they see, for collecting data and as baselines."""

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
    """Random actions within [-1, 1], or within the range of the ``action_scaler``.

    Args:
        distribution: ``"uniform"``, or ``"normal"``, which is clipped to that range.
        normal_std: The spread of the normal distribution, before the scaler.
    """

    distribution: Annotated[str, one_of("uniform", "normal")] = "uniform"
    normal_std: NonNegative = 1.0

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "RandomPolicy":
        return RandomPolicy(self)


@dataclass
class DiscreteRandomPolicyConfig(LearnableConfig, type_name="discrete_random_policy"):
    """Each allowed action is equally likely."""

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteRandomPolicy":
        return DiscreteRandomPolicy(self)


class _Dice(GreedyLearner[Config]):
    needs_rewards = False

    def build(self, make: Builder) -> Plan:
        return []

    def size(self, x: TorchObservation) -> tuple[int, int]:
        return trees.leaves(x)[0].shape[0], self.action_size


class RandomPolicyImpl(_Dice[RandomPolicyConfig]):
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


class DiscreteRandomPolicyImpl(_Dice[DiscreteRandomPolicyConfig]):
    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        return forbid(torch.rand(self.size(x)), action_mask).argmax(1)

    def action_log_probs(self, x: TorchObservation, action_mask: Tensor | None) -> Tensor:
        return forbid(torch.zeros(self.size(x)), action_mask).log_softmax(1)


class _Unteachable(QLearningAlgoBase[_Dice[Config], Config]):
    def __init__(self, config: Config) -> None:
        super().__init__(config, False, False)

    def inner_update(self, batch: Batch) -> dict[str, float]:
        """There is nothing to learn, so ``fit`` only fits the scalers and runs the evaluators."""
        return {}


class RandomPolicy(_Unteachable[RandomPolicyConfig]):
    """Random continuous actions; see ``RandomPolicyConfig``."""

    learner_class, action_type = RandomPolicyImpl, ActionSpace.CONTINUOUS


class DiscreteRandomPolicy(_Unteachable[DiscreteRandomPolicyConfig]):
    """Random discrete actions."""

    learner_class, action_type = DiscreteRandomPolicyImpl, ActionSpace.DISCRETE
