"""Extreme Q-Learning (Garg et al., 2023)."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.iql import InSampleLearner, IQLSettings
from d3rl.algos.settings import adam, mlp
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, Index, Limit, NonNegative, Positive
from d3rl.engine import Batch, Builder, Loss, Minimize, Plan, Track
from d3rl.functional import gumbel_loss, huber, smooth_actions
from d3rl.models import EncoderFactory
from d3rl.optimizers import OptimizerFactory

_HUBER_DELTA = 20.0
_NOISE_CLIP = 0.5


@dataclass
class XQLConfig(IQLSettings, type_name="xql"):
    """IQL whose V is the soft maximum beta * log E[exp(Q / beta)]; see also ``IQLConfig``.

    Args:
        beta: In units of the scaled returns. Small is the maximum, and large the mean.
        max_clip: The cap on (Q - V) / beta in V's loss.
        action_noise: The spread of noise on the actions in V's loss; the paper tries 0.1.
        n_uniform_actions: Uniform actions in each state, which V's loss counts as logged.
        n_value_steps: V's steps on each batch.
    """

    batch_size: Count = 1024
    value_encoder_factory: EncoderFactory = mlp(use_layer_norm=True, norm_first=True)
    value_learning_rate: NonNegative = 3e-4
    value_optim_factory: OptimizerFactory = adam()
    beta: Positive = 2.0
    max_clip: Limit = 7.0
    weight_temp: NonNegative = 3.0
    max_weight: Limit = 100.0
    action_noise: NonNegative = 0.0
    n_uniform_actions: Index = 0
    n_value_steps: Count = 1

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "XQL":
        return XQL(self, device, enable_ddp)


class XQLImpl(InSampleLearner[XQLConfig]):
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
        """The values (B, M) of the actions that V is the soft maximum of."""
        c, (rows, size) = self.config, b.actions.shape
        if not (c.action_noise or c.n_uniform_actions):
            return self.data_q(b)
        uniform = 2 * torch.rand((rows, c.n_uniform_actions, size), device=b.actions.device) - 1
        actions = torch.cat([b.actions[:, None], uniform], dim=1)
        actions = smooth_actions(actions, c.action_noise, _NOISE_CLIP)
        return self.targ_q_funcs(b.observations, actions).amin(0).view(rows, -1)

    def value_loss(self, b: Batch) -> Loss:
        gaps = self.nearby_q(b) - self.value_func(b.observations)
        return Loss(gumbel_loss(gaps / self.config.beta, self.config.max_clip))

    def critic_loss(self, b: Batch) -> Loss:
        q = self.q_funcs.estimate(b.observations, b.actions)
        return Loss(q.loss(self.target(b), partial(huber, delta=_HUBER_DELTA)))


class XQL(QLearningAlgoBase[XQLImpl, XQLConfig]):
    """Extreme Q-Learning; see ``XQLConfig``."""

    learner_class, action_type = XQLImpl, ActionSpace.CONTINUOUS
