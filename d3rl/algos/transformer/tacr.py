"""Transformer Actor-Critic with Regularization (Lee and Moon, 2023)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from d3rl.agent import DeviceArg
from d3rl.agent.transformer.base import TransformerAlgoBase
from d3rl.agent.transformer.impl import TransformerConfig, TransformerLearner, Windows
from d3rl.algos import defaults
from d3rl.algos.settings import adam, default_encoder, mean_q
from d3rl.constants import ActionSpace, PositionEncodingType
from d3rl.core import trees
from d3rl.core.rules import (
    Fraction,
    Limit,
    Multiple,
    NonNegative,
    Size,
)
from d3rl.engine import Builder, Loss, Minimize, Plan, Track
from d3rl.functional import masked_mean, relative_value, smooth_actions, td_target
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.models.torch.layers import Activation
from d3rl.optimizers import OptimizerFactory


@dataclass
class TACRConfig(TransformerConfig, type_name="tacr"):
    """Settings of TACR, which is TD3+BC with a Decision Transformer as its actor.

    The critics see single states and actions. ``TD3Config`` and ``DecisionTransformerConfig``
    describe the other settings.

    Args:
        alpha: The weight of Q against imitation, after Q is divided by its mean absolute value.
    """

    batch_size: Size = 64
    actor_learning_rate: NonNegative = 1e-4
    critic_learning_rate: NonNegative = 1e-4
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    q_func_factory: QFunctionFactory = mean_q()
    num_heads: Multiple = 1
    num_layers: Multiple = 3
    attn_dropout: Fraction = 0.1
    resid_dropout: Fraction = 0.1
    embed_dropout: Fraction = 0.1
    activation_type: Activation = "relu"
    position_encoding_type: PositionEncodingType = PositionEncodingType.SIMPLE
    n_critics: Multiple = 2
    alpha: NonNegative = 2.5
    tau: Fraction = defaults.sync_rate()
    target_smoothing_sigma: NonNegative = 0.2
    target_smoothing_clip: Limit = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context_size < 2:
            raise ValueError(
                "TACR's critics learn from pairs of steps. Set context_size to 2 or more."
            )

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "TACR":
        return TACR(self, device, enable_ddp)


class TACRImpl(TransformerLearner[TACRConfig]):
    """TACR's networks and losses, which work on windows of L steps."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.transformer = make.transformer(c.actor_encoder_factory, self.architecture)
        self.build_actor_critic(make, self.transformer)
        return [
            Minimize(self.actor_loss, self.actor_optim),
            Minimize(self.critic_loss, self.critic_optim),
            Track(self.targ_q_funcs, self.q_funcs, c.tau),
        ]

    def actor_loss(self, w: Windows) -> Loss:
        """Return the squared error against the logged actions, minus the weighted value."""
        actions = self.outputs(w)
        seen = trees.apply(Tensor.detach, w.observations)  # an encoder must not learn to fool Q
        q = self.q_funcs(_rows(seen), _rows(actions)).amin(0)
        imitation = masked_mean((actions - w.actions).square().sum(2), w.masks)
        return Loss(imitation - self.config.alpha * relative_value(q, w.masks.view_as(q)))

    def critic_loss(self, w: Windows) -> Loss:
        """Regress each step's Q on a TD target from the following step of its window."""
        c, (size, length) = self.config, w.masks.shape
        with torch.no_grad():
            actions = smooth_actions(
                self.outputs(w)[:, 1:], c.target_smoothing_sigma, c.target_smoothing_clip
            )
            following = _rows(trees.apply(lambda part: part[:, 1:], w.observations))
            next_q = self.targ_q_funcs.estimate(following, _rows(actions)).lowest()
            next_q = torch.nn.functional.pad(next_q.view(size, length - 1, -1), (0, 0, 0, 1))
            target = td_target(w.rewards, c.gamma * (1 - w.terminals), next_q)
        q = self.q_funcs.estimate(_rows(w.observations), _rows(w.actions))
        return Loss(q.loss(_rows(target), weights=_rows(_transition_weights(w))))


class TACR(TransformerAlgoBase[TACRImpl, TACRConfig]):
    """Transformer Actor-Critic with Regularization; see ``TACRConfig``."""

    learner_class, action_type = TACRImpl, ActionSpace.CONTINUOUS


def _rows(steps: Any) -> Any:
    """Merge the batch and time axes: (B, L, ...) -> (B * L, ...)."""
    return trees.apply(lambda part: part.flatten(0, 1), steps)


def _transition_weights(w: Windows) -> Tensor:
    """Return loss weights (B, L, 1) under which all transitions count equally over all windows.

    A step usually appears in L - 1 windows that also hold its next state. A step near a terminal
    one appears in fewer, because no window goes past the end. The window that ends at the terminal
    step gets the missing weight, or else Q would hardly learn about the ends of episodes.
    """
    length = w.masks.shape[1]
    place = torch.arange(1, length + 1, device=w.masks.device)[:, None]
    counts = torch.where(w.terminals[:, -1:] > 0, place.clamp(max=length - 1), place < length)
    return w.masks[..., None] * counts * length / (length - 1)
