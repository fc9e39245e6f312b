"""DQN (Mnih et al., 2015) and Double DQN (van Hasselt et al., 2016)."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.agent.explorers import ConstantEpsilonGreedy
from d3rl.algos import defaults
from d3rl.algos.settings import CriticSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count
from d3rl.dataset.masks import with_mask
from d3rl.engine import Batch, Builder, GreedyLearner, Loss, Minimize, Plan, Track
from d3rl.functional import TD_LOSSES
from d3rl.types import TorchObservation


class TargetSettings(CriticSettings):
    """What DQN's learner reads. Each variant declares the field at its own place."""

    target_update_interval: int


@dataclass
class DQNConfig(TargetSettings, type_name="dqn"):
    """Regress Q(s, a) on r + gamma * max Q'(s', .), where Q' is an earlier copy of Q.

    Args:
        n_critics: Their mean picks the next action, and their minimum values it.
        target_update_interval: Updates between copies of Q into its target Q'. By default a
            run has 100 copies.
        td_loss: The penalty on a TD error. By default it is ``"squared"``; the paper's is
            ``"huber"``, which overlooks rare large rewards.
    """

    target_update_interval: Count = defaults.sync_interval(8000)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DQN":
        return DQN(self, device, enable_ddp)


@dataclass
class DoubleDQNConfig(DQNConfig, type_name="double_dqn"):
    """DQN in which Q, and not its target, picks the next action."""

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DoubleDQN":
        return DoubleDQN(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=CriticSettings)


class QLearner(GreedyLearner[Settings]):
    """Takes the discrete action with the highest Q, and regresses Q on its ``target``."""

    widest_values = 30  # larger ones drown the small gaps between the actions' values

    @abstractmethod
    def target(self, b: Batch) -> Tensor: ...

    def loss(self, b: Batch) -> Loss:
        target = self.target(b)
        q = self.q_funcs.estimate(b.observations, b.actions)
        return Loss(q.loss(target, TD_LOSSES[self.config.td_loss], b.td_weights))

    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        return self.q_funcs.estimate(x).best_actions(action_mask)

    def greedy_network(self) -> torch.nn.Module | None:
        return self.q_funcs if self.predicts_as(QLearner) else None


WithTarget = TypeVar("WithTarget", bound=TargetSettings)


class DQNImpl(QLearner[WithTarget]):
    double: ClassVar[bool] = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.q_funcs = make.critics(c.encoder_factory, c.q_func_factory, c.n_critics, discrete=True)
        self.targ_q_funcs = make.target(self.q_funcs)
        trained = [self.q_funcs, *self.build_others(make)]
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, *trained)
        return [
            Minimize(self.loss, self.optim),
            Track(self.targ_q_funcs, self.q_funcs, every=c.target_update_interval),
        ]

    def build_others(self, make: Builder) -> list[torch.nn.Module]:
        """A variant's own networks, which the one optimiser trains too."""
        return []

    @torch.no_grad()
    def target(self, b: Batch) -> Tensor:
        next_q = self.targ_q_funcs.estimate(b.next_observations)
        if self.double:
            choose = with_mask(self.inner_predict_best_action, b.next_action_masks)
            best = choose(b.next_observations)
        else:
            best = next_q.best_actions(b.next_action_masks)
        return self.backup(b, next_q.at(best).lowest())


class DoubleDQNImpl(DQNImpl[DQNConfig]):
    double = True


class DQN(QLearningAlgoBase[DQNImpl[DQNConfig], DQNConfig]):
    """Deep Q-Network; see ``DQNConfig``."""

    learner_class, action_type = DQNImpl, ActionSpace.DISCRETE
    default_explorer = ConstantEpsilonGreedy(0.1)


class DoubleDQN(DQN):
    """Double DQN; see ``DoubleDQNConfig``."""

    learner_class = DoubleDQNImpl
