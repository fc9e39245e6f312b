"""ReBRAC (Tarasov et al., 2023)."""

from dataclasses import dataclass

from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.td3 import TD3Impl, TD3Settings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, NonNegative
from d3rl.engine import Batch, Loss
from d3rl.functional import relative_value


@dataclass
class ReBRACConfig(TD3Settings, type_name="rebrac"):
    """TD3 whose actor and whose TD target both pay for leaving the logged actions.

    The paper's networks have three hidden layers, with layer norm in the critics.

    Args:
        actor_beta: The weight of the squared distance in the actor's loss.
        critic_beta: Its weight in the value of the next state.
    """

    batch_size: Count = 1024
    actor_learning_rate: NonNegative = 1e-3
    critic_learning_rate: NonNegative = 1e-3
    actor_beta: NonNegative = 0.001
    critic_beta: NonNegative = 0.01
    update_actor_interval: Count = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "ReBRAC":
        return ReBRAC(self, device, enable_ddp)


class ReBRACImpl(TD3Impl[ReBRACConfig]):
    def next_value(self, b: Batch, actions: Tensor) -> Tensor:
        distance = (actions - b.next_actions).square().sum(1, keepdim=True)
        logged = 1 if b.cut_off is None else 1 - b.cut_off  # a final observation has no action
        return super().next_value(b, actions) - self.config.critic_beta * logged * distance

    def actor_loss(self, b: Batch) -> Loss:
        actions = self.policy(b.observations).mode
        value = relative_value(self.q_funcs(b.observations, actions).amin(0))
        bc_loss = (actions - b.actions).square().sum(1).mean()
        return Loss(self.config.actor_beta * bc_loss - value, bc_loss=bc_loss)


class ReBRAC(QLearningAlgoBase[ReBRACImpl, ReBRACConfig]):
    """ReBRAC; see ``ReBRACConfig``."""

    learner_class, action_type = ReBRACImpl, ActionSpace.CONTINUOUS
