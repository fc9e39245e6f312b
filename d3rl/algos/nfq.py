"""Neural Fitted Q iteration (Riedmiller, 2005)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.learner import Batch, Builder, GreedyLearner
from d3rl.algos.settings import CriticSettings
from d3rl.base import DeviceArg
from d3rl.constants import ActionSpace
from d3rl.engine.plan import Loss, Minimize, Plan
from d3rl.functional import huber
from d3rl.types import TorchObservation


@dataclass
class NFQConfig(CriticSettings, name="nfq"):
    """DQN without a target network: regress Q(s, a) on r + gamma * max Q(s', .)."""

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "NFQ":
        return NFQ(self, device, enable_ddp)


class NFQImpl(GreedyLearner[NFQConfig]):
    def build(self, make: Builder) -> Plan:
        c = self.config
        self.q_funcs = make.critics(c.encoder_factory, c.q_func_factory, c.n_critics, discrete=True)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.q_funcs)
        return [Minimize(self.loss, self.optim)]

    def loss(self, b: Batch) -> Loss:
        with torch.no_grad():
            next_q = self.q_funcs.estimate(b.next_observations)
            target = self.backup(b, next_q.at(next_q.best_actions(b.next_action_masks)).lowest())
        q = self.q_funcs.estimate(b.observations, b.actions)
        return Loss(q.loss(target, huber, b.td_weights))

    def inner_predict_best_action(
        self, x: TorchObservation, action_mask: Tensor | None = None
    ) -> Tensor:
        return self.q_funcs.estimate(x).best_actions(action_mask)


class NFQ(QLearningAlgoBase[NFQImpl, NFQConfig]):
    """Neural Fitted Q iteration; see ``NFQConfig``."""

    _learner, _actions = NFQImpl, ActionSpace.DISCRETE
