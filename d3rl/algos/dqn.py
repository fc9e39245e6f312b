"""DQN (Mnih et al., 2015) and Double DQN (van Hasselt et al., 2016)."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from d3rl._rules import Count, NonNegative
from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.learner import Batch, Builder, Learner, adam, default_encoder, mean_q
from d3rl.base import DeviceArg, LearnableConfig
from d3rl.constants import ActionSpace
from d3rl.engine.plan import Loss, Minimize, Plan, Track
from d3rl.functional import (
    huber,
)
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.optimizers import OptimizerFactory
from d3rl.types import TorchObservation


@dataclass
class DQNSettings(LearnableConfig):
    """What DQN shares with its variants."""

    batch_size: Count = 32
    learning_rate: NonNegative = 6.25e-5
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
    n_critics: Count = 1
    target_update_interval: Count = 8000


@dataclass
class DQNConfig(DQNSettings, name="dqn"):
    """Regress Q(s, a) on r + gamma * max Q'(s', .), with the Huber loss.

    Args:
        n_critics: Their mean picks the next action, and their minimum values it.
        target_update_interval: Updates between copies of Q into its target Q'. Runs of only a
            few thousand steps need far less than the default.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DQN":
        return DQN(self, device, enable_ddp)


@dataclass
class DoubleDQNConfig(DQNConfig, name="double_dqn"):
    """DQN in which Q, and not its target, picks the next action."""

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DoubleDQN":
        return DoubleDQN(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=DQNSettings)


class DQNImpl(Learner[Settings]):
    double: ClassVar[bool] = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.q_funcs = make.critics(c.encoder_factory, c.q_func_factory, c.n_critics, discrete=True)
        self.targ_q_funcs = make.target(self.q_funcs)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.q_funcs)
        return [
            Minimize(self.loss, self.optim),
            Track(self.targ_q_funcs, self.q_funcs, every=c.target_update_interval),
        ]

    @torch.no_grad()
    def target(self, b: Batch) -> Tensor:
        next_q = self.targ_q_funcs.estimate(b.next_observations)
        ranking = self.q_funcs(b.next_observations) if self.double else next_q.values
        return self.backup(b, next_q.at(ranking.mean(0).argmax(1)).lowest())

    def loss(self, b: Batch) -> Loss:
        target = self.target(b)
        return Loss(self.q_funcs.estimate(b.observations).at(b.actions).loss(target, huber))

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        return self.q_funcs(x).mean(0).argmax(1)

    def inner_sample_action(self, x: TorchObservation) -> Tensor:
        return self.inner_predict_best_action(x)

    def inner_predict_value(self, x: TorchObservation, action: Tensor) -> Tensor:
        return self.q_funcs.estimate(x).at(action).values.mean(0).flatten()


class DoubleDQNImpl(DQNImpl[DQNConfig]):
    double = True


class DQN(QLearningAlgoBase[DQNImpl[DQNConfig], DQNConfig]):
    """Deep Q-Network; see ``DQNConfig``."""

    _learner, _actions = DQNImpl, ActionSpace.DISCRETE


class DoubleDQN(DQN):
    """Double DQN; see ``DoubleDQNConfig``."""

    _learner = DoubleDQNImpl
