"""Neural Fitted Q iteration (Riedmiller, 2005)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.agent.explorers import ConstantEpsilonGreedy
from d3rl.algos.dqn import QLearner
from d3rl.algos.settings import CriticSettings
from d3rl.constants import ActionSpace
from d3rl.engine import Batch, Builder, Minimize, Plan


@dataclass
class NFQConfig(CriticSettings, type_name="nfq"):
    """Settings of NFQ, which is DQN without a target network.

    It regresses Q(s, a) on r + gamma * max Q(s', .). ``DQNConfig`` describes the settings.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "NFQ":
        return NFQ(self, device, enable_ddp)


class NFQImpl(QLearner[NFQConfig]):
    """Q-learning whose TD target comes from the critics themselves."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.q_funcs = make.critics(c.encoder_factory, c.q_func_factory, c.n_critics, discrete=True)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.q_funcs)
        return [Minimize(self.loss, self.optim)]

    @torch.no_grad()
    def target(self, b: Batch) -> Tensor:
        next_q = self.q_funcs.estimate(b.next_observations)
        return self.backup(b, next_q.at(next_q.best_actions(b.next_action_masks)).lowest())


class NFQ(QLearningAlgoBase[NFQImpl, NFQConfig]):
    """Neural Fitted Q iteration; see ``NFQConfig``."""

    learner_class, action_type = NFQImpl, ActionSpace.DISCRETE
    default_explorer = ConstantEpsilonGreedy(0.1)
