"""The settings and losses that several goal-conditioned algorithms use."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import torch
from torch import Tensor

from d3rl.agent.goals.learner import GoalConfig, GoalLearner, GoalMix, wide_mlp
from d3rl.core.rules import Limit, NonNegative, one_of
from d3rl.dataset.samplers.goals import Hindsight
from d3rl.engine import Loss
from d3rl.engine.batches import TorchGoals
from d3rl.functional import advantage_weights, ensemble_sum, relative_value, td_target
from d3rl.models import EncoderFactory


@dataclass
class GoalValueSettings(GoalConfig):
    """The settings of a goal-conditioned policy that is guided by values.

    Args:
        value_goals: As ``actor_goals``, for the value networks. A future goal is k steps ahead with
            a chance proportional to gamma^k.
        weight_temp: The inverse temperature: an action's weight is exp(weight_temp * advantage).
        max_weight: The upper limit of that weight.
    """

    value_encoder_factory: EncoderFactory = wide_mlp(use_layer_norm=True)
    value_goals: GoalMix = field(default_factory=lambda: [0.2, 0.5, 0.3])
    weight_temp: NonNegative = 3.0
    max_weight: Limit = 100.0

    @property
    def hindsight(self) -> Hindsight:
        return super().hindsight._replace(value_mix=self.value_goals)


def weighted_imitation(c: GoalValueSettings, advantages: Tensor, log_probs: Tensor) -> Loss:
    """Return the advantage-weighted negative log-likelihood. Both tensors are (B, 1)."""
    return Loss(-(advantage_weights(c.weight_temp * advantages, c.max_weight) * log_probs).mean())


def action_free_loss(
    b: TorchGoals,
    values: Tensor,
    targets: Tensor,
    next_targets: Tensor,
    gamma: float,
    expectile: float,
) -> Loss:
    """Return GCIVL's expectile loss for V(s, g), V'(s, g) and V'(s', g), each (N, B, 1).

    The target networks decide whether a step was better than expected, for all N at once. Each
    network then follows its own target.
    """
    backups = td_target(b.rewards, b.discounts(gamma), next_targets)
    weights = torch.where(backups.amin(0) >= targets.mean(0), expectile, 1 - expectile)
    return Loss(ensemble_sum(weights * (backups - values).square()))


@dataclass
class GoalCriticSettings(GoalValueSettings):
    """The settings of a goal-conditioned policy that is guided by Q-functions.

    Args:
        actor_loss: ``"ddpg_bc"`` maximises the normalised Q plus ``alpha`` times the log-likelihood
            of the logged action. ``"weighted"`` imitates that action, weighted by its advantage.
            Discrete actions always use the second.
    """

    actor_loss: Annotated[str, one_of("ddpg_bc", "weighted")] = "ddpg_bc"
    alpha: NonNegative = 0.3


Settings = TypeVar("Settings", bound=GoalCriticSettings)


class GoalCriticLearner(GoalLearner[Settings]):
    """What GCIQL and CRL share: the two ways in which a policy learns from Q-functions."""

    @property
    def imitates_by_weight(self) -> bool:
        return self.is_discrete or self.config.actor_loss == "weighted"

    @abstractmethod
    def actor_q(self, b: TorchGoals, actions: Tensor) -> Tensor:
        """Return the lower of the online critics' Q(s, a, h), (B, 1), for ``actions`` (B, A)."""

    @abstractmethod
    def actor_v(self, b: TorchGoals) -> Tensor:
        """Return V(s, h), (B, 1)."""

    def actor_loss(self, b: TorchGoals) -> Loss:
        policy = self.policy(b.observations, b.actor_goals)
        log_probs = policy.log_prob(b.actions)
        if not self.imitates_by_weight:
            q = relative_value(self.actor_q(b, policy.mode))
            return Loss(-q - self.config.alpha * log_probs.mean())
        with torch.no_grad():
            advantages = self.actor_q(b, self.as_input(b.actions)) - self.actor_v(b)
        return weighted_imitation(self.config, advantages, log_probs)
