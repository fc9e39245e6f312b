"""Extreme Q-Learning (Garg et al., 2023)."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.iql import InSampleLearner, IQLSettings
from d3rl.algos.settings import adam, mlp
from d3rl.constants import ActionSpace
from d3rl.core.rules import (
    Limit,
    Multiple,
    MultipleOrZero,
    NonNegative,
    Positive,
    Size,
)
from d3rl.engine import Batch, Builder, Loss, Minimize, Plan, Track
from d3rl.functional import gumbel_loss, huber, smooth_actions
from d3rl.models import EncoderFactory
from d3rl.optimizers import OptimizerFactory

_HUBER_DELTA = 20.0
_NOISE_CLIP = 0.5


@dataclass
class XQLConfig(IQLSettings, type_name="xql"):
    """Settings of XQL, a variant of IQL whose V is a soft maximum of Q.

    Gumbel regression fits V(s) to beta * log E[exp(Q'(s, a) / beta)] over the logged actions.
    ``IQLConfig`` describes the other settings.

    Args:
        beta: The temperature of the soft maximum, in units of the scaled returns. A small value
            gives the maximum, and a large one the mean.
        max_clip: The upper limit of (Q - V) / beta in V's loss.
        action_noise: The standard deviation of noise on the actions in V's loss. The paper tries
            0.1.
        n_uniform_actions: The number of uniformly random actions in each state that V's loss treats
            as if they had been logged.
        n_value_steps: The number of gradient steps that V takes on each batch.
    """

    batch_size: Size = 1024
    value_encoder_factory: EncoderFactory = mlp(use_layer_norm=True, norm_first=True)
    value_learning_rate: NonNegative = 3e-4
    value_optim_factory: OptimizerFactory = adam()
    beta: Positive = 2.0
    max_clip: Limit = 7.0
    weight_temp: NonNegative = 3.0
    max_weight: Limit = 100.0
    action_noise: NonNegative = 0.0
    n_uniform_actions: MultipleOrZero = 0
    n_value_steps: Multiple = 1

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "XQL":
        return XQL(self, device, enable_ddp)


class XQLImpl(InSampleLearner[XQLConfig]):
    """XQL's learner. Unlike in IQL, V has its own optimiser, and is updated first."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.build_networks(make)
        self.value_optim = make.optimizer(
            c.value_optim_factory, c.value_learning_rate, self.value_func
        )
        self.critic_optim = make.optimizer(
            c.critic_optim_factory, c.critic_learning_rate, self.q_funcs
        )
        return [
            *[Minimize(self.value_loss, self.value_optim)] * c.n_value_steps,
            Minimize(self.actor_loss, self.actor_optim),
            Minimize(self.critic_loss, self.critic_optim),
            Track(self.targ_q_funcs, self.q_funcs, c.tau),
        ]

    @torch.no_grad()
    def nearby_q(self, b: Batch) -> Tensor:
        """Return the target values (B, M) of the actions over which V is the soft maximum."""
        c, (rows, size) = self.config, b.actions.shape
        if not (c.action_noise or c.n_uniform_actions):
            return self.data_q(b)
        uniform = 2 * torch.rand((rows, c.n_uniform_actions, size), device=b.actions.device) - 1
        actions = torch.cat([b.actions[:, None], uniform], dim=1)
        actions = smooth_actions(actions, c.action_noise, _NOISE_CLIP)
        return self.targ_q_funcs(b.observations, actions).amin(0).view(rows, -1)

    def value_loss(self, b: Batch) -> Loss:
        """Return the Gumbel regression loss of V."""
        gaps = self.nearby_q(b) - self.value_func(b.observations)
        return Loss(gumbel_loss(gaps / self.config.beta, self.config.max_clip))

    def critic_loss(self, b: Batch) -> Loss:
        """Regress Q(s, a) on r + gamma * V(s') with the Huber loss."""
        q = self.q_funcs.estimate(b.observations, b.actions)
        return Loss(q.loss(self.target(b), partial(huber, delta=_HUBER_DELTA)))


class XQL(QLearningAlgoBase[XQLImpl, XQLConfig]):
    """Extreme Q-Learning; see ``XQLConfig``."""

    learner_class, action_type = XQLImpl, ActionSpace.CONTINUOUS
