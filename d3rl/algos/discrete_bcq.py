"""Batch-Constrained Q-learning for discrete actions (Fujimoto et al., 2019)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.dqn import DQNImpl, TargetSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, Fraction, NonNegative
from d3rl.engine import Batch, Builder, Loss
from d3rl.functional import TD_LOSSES, classification_losses, forbid
from d3rl.models.torch.critics import Estimate
from d3rl.models.torch.encoders import outputs_of
from d3rl.types import TorchObservation


@dataclass
class DiscreteBCQConfig(TargetSettings, type_name="discrete_bcq"):
    """Settings of discrete BCQ, which is Double DQN over the actions that are likely in the data.

    An imitator learns the logging policy's probabilities. Both ``predict`` and the TD target take
    the action with the highest Q among those that the imitator finds likely. ``DQNConfig``
    describes the other settings.

    Args:
        action_flexibility: An action is ruled out if its probability is below this fraction of the
            likeliest allowed action's. 0 gives Double DQN, and 1 gives imitation.
        beta: The weight of the imitator's penalty, as in ``DiscreteBCConfig``. By default it is
            0.01. d3rlpy's 0.5 makes all actions look likely, so that none is ruled out.
        share_encoder: Whether the imitator is a second head on the first critic's encoder.
    """

    action_flexibility: Fraction = 0.3
    beta: NonNegative = defaults.replacing(0.5, by=0.01)
    target_update_interval: Count = defaults.sync_interval(8000)
    share_encoder: bool = True

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteBCQ":
        return DiscreteBCQ(self, device, enable_ddp)


class DiscreteBCQImpl(DQNImpl[DiscreteBCQConfig]):
    """Double DQN's learner, extended by the imitator. One optimiser trains both."""

    double = True

    def build_others(self, make: Builder) -> list[torch.nn.Module]:
        c = self.config
        body = self.q_funcs.first_encoder if c.share_encoder else c.encoder_factory
        self.imitator = make.categorical_policy(body)
        return [self.imitator]

    def heads(self, x: TorchObservation, action_mask: Tensor | None) -> tuple[Estimate, Tensor]:
        """Return the critics' estimate, and the imitator's log-probabilities (B, A).

        A shared encoder runs only once for both.
        """
        if not self.config.share_encoder:
            return self.q_funcs.estimate(x), self.imitator(x, action_mask)
        with outputs_of(self.q_funcs.first_encoder) as features:
            return self.q_funcs.estimate(x), self.imitator.head(features[0], action_mask)

    def loss(self, b: Batch) -> Loss:
        """Return the TD loss plus the imitator's classification loss."""
        target = self.target(b)
        q, log_probs = self.heads(b.observations, b.action_masks)
        td_loss = q.at(b.actions).loss(target, TD_LOSSES[self.config.td_loss], b.td_weights)
        imitation, spread = classification_losses(log_probs, b.actions, b.action_masks)
        imitator_loss = imitation + self.config.beta * spread
        return Loss(td_loss + imitator_loss, td_loss=td_loss, imitator_loss=imitator_loss)

    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        q, log_probs = self.heads(x, action_mask)
        share = (log_probs - log_probs.amax(1, keepdim=True)).exp()
        unlikely = share < self.config.action_flexibility
        return forbid(q.values.mean(0), action_mask).masked_fill(unlikely, -math.inf).argmax(1)


class DiscreteBCQ(QLearningAlgoBase[DiscreteBCQImpl, DiscreteBCQConfig]):
    """Batch-Constrained Q-learning for discrete actions; see ``DiscreteBCQConfig``."""

    learner_class, action_type = DiscreteBCQImpl, ActionSpace.DISCRETE
