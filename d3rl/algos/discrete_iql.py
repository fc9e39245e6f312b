"""Implicit Q-Learning (Kostrikov et al., 2021) for discrete actions."""

from dataclasses import dataclass

from torch import Tensor

from d3rl.agent import DeviceArg
from d3rl.algos.iql import IQL, IQLConfig, IQLImpl
from d3rl.constants import ActionSpace
from d3rl.engine import Batch, CategoricalLearner


@dataclass
class DiscreteIQLConfig(IQLConfig, type_name="discrete_iql"):
    """Settings of IQL with a softmax policy over the allowed actions; see ``IQLConfig``."""

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteIQL":
        return DiscreteIQL(self, device, enable_ddp)


class DiscreteIQLImpl(CategoricalLearner[IQLConfig], IQLImpl):
    """IQL's learner, with a categorical policy and critics that value every action at once."""

    discrete = True

    def log_prob(self, b: Batch) -> Tensor:
        return self.action_log_probs(b.observations, b.action_masks).gather(1, b.actions.long())


class DiscreteIQL(IQL):
    """Implicit Q-Learning for discrete actions; see ``DiscreteIQLConfig``."""

    learner_class, action_type = DiscreteIQLImpl, ActionSpace.DISCRETE
