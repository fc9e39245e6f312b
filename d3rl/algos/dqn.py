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
    """The settings that ``DQNImpl`` reads.

    This is no dataclass, so that each config can put ``target_update_interval`` at its own place in
    the order of the fields.
    """

    target_update_interval: int


@dataclass
class DQNConfig(TargetSettings, type_name="dqn"):
    """Settings of DQN, which regresses Q(s, a) on r + gamma * max Q'(s', .).

    The target network Q' is an earlier copy of Q.

    Args:
        n_critics: The number of Q-networks. Their mean chooses the next action, and their minimum
            gives its value.
        target_update_interval: The number of updates between copies of Q into Q'. By default it is
            a hundredth of the run, but at least 20 and at most 8,000.
        td_loss: The loss on a TD error. By default it is ``"squared"``. The paper uses ``"huber"``,
            which overlooks rare large rewards.
    """

    target_update_interval: Count = defaults.sync_interval(8000)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DQN":
        return DQN(self, device, enable_ddp)


@dataclass
class DoubleDQNConfig(DQNConfig, type_name="double_dqn"):
    """Settings of Double DQN, in which Q chooses the next action and Q' gives its value.

    That reduces the overestimation of DQN's maximum. ``DQNConfig`` describes the settings.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DoubleDQN":
        return DoubleDQN(self, device, enable_ddp)


Settings = TypeVar("Settings", bound=CriticSettings)


class QLearner(GreedyLearner[Settings]):
    """The base of the learners that take the discrete action with the highest Q-value."""

    widest_values = 30  # with larger values, errors hide the small gaps between the actions

    @abstractmethod
    def target(self, b: Batch) -> Tensor:
        """Return the TD target (B, K), without gradient."""

    def loss(self, b: Batch) -> Loss:
        """Regress the Q-values of the logged actions on ``target``."""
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
    """Q-learning with a target network.

    Attributes:
        double: Whether the learner's own greedy policy chooses the next action, as in Double DQN.
            Otherwise the target network does.
    """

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
        """Build and return a variant's further networks, which the same optimiser trains."""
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
    """DQN's learner, with the next action chosen by the online network."""

    double = True


class DQN(QLearningAlgoBase[DQNImpl[DQNConfig], DQNConfig]):
    """Deep Q-Network; see ``DQNConfig``."""

    learner_class, action_type = DQNImpl, ActionSpace.DISCRETE
    default_explorer = ConstantEpsilonGreedy(0.1)


class DoubleDQN(DQN):
    """Double DQN; see ``DoubleDQNConfig``."""

    learner_class = DoubleDQNImpl
