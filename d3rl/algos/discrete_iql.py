"""Implicit Q-Learning (Kostrikov et al., 2021) for discrete actions."""

from dataclasses import dataclass

from torch import Tensor

from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.iql import IQLImpl, IQLSettings
from d3rl.algos.learner import Batch, CategoricalLearner
from d3rl.base import DeviceArg
from d3rl.constants import ActionSpace
from d3rl.core.rules import Fraction, Limit, NonNegative


@dataclass
class DiscreteIQLConfig(IQLSettings, type_name="discrete_iql"):
    """IQL with a softmax policy over the allowed actions; the settings are ``IQLConfig``'s."""

    expectile: Fraction = 0.7
    weight_temp: NonNegative = 3.0
    max_weight: Limit = 100.0

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteIQL":
        return DiscreteIQL(self, device, enable_ddp)


class DiscreteIQLImpl(CategoricalLearner[DiscreteIQLConfig], IQLImpl[DiscreteIQLConfig]):
    discrete = True

    def log_prob(self, b: Batch) -> Tensor:
        return self._log_probs(b.observations, b.action_masks).gather(1, b.actions.long())


class DiscreteIQL(QLearningAlgoBase[DiscreteIQLImpl, DiscreteIQLConfig]):
    """Implicit Q-Learning for discrete actions; see ``DiscreteIQLConfig``."""

    _learner, _actions = DiscreteIQLImpl, ActionSpace.DISCRETE
