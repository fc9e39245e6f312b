"""ReBRAC (Tarasov et al., 2023)."""

from dataclasses import dataclass

from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.td3 import TD3Impl, TD3Settings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, NonNegative, Size
from d3rl.engine import Batch, Loss
from d3rl.functional import relative_value


@dataclass
class ReBRACConfig(TD3Settings, type_name="rebrac"):
    """Settings of ReBRAC, which is TD3 with a penalty for leaving the logged actions.

    The penalty is the squared distance from the logged action. It applies both in the actor's loss
    and in the TD target. The paper's networks have three hidden layers, with layer normalisation in
    the critics. ``TD3Config`` describes the other settings.

    Args:
        actor_beta: The weight of the penalty in the actor's loss.
        critic_beta: The weight of the penalty in the value of the next state.
    """

    batch_size: Size = 1024
    actor_learning_rate: NonNegative = 1e-3
    critic_learning_rate: NonNegative = 1e-3
    actor_beta: NonNegative = 0.001
    critic_beta: NonNegative = 0.01
    update_actor_interval: Count = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "ReBRAC":
        return ReBRAC(self, device, enable_ddp)


class ReBRACImpl(TD3Impl[ReBRACConfig]):
    """TD3's learner, with the two penalties."""

    def next_value(self, b: Batch, actions: Tensor) -> Tensor:
        """Return TD3's next value, minus the penalty for leaving the logged next action."""
        distance = (actions - b.next_actions).square().sum(1, keepdim=True)
        logged = 1 if b.cut_off is None else 1 - b.cut_off  # a final observation has no action
        return super().next_value(b, actions) - self.config.critic_beta * logged * distance

    def actor_loss(self, b: Batch) -> Loss:
        """Return the weighted penalty, minus the lowest critic's normalised value."""
        actions = self.policy(b.observations).mode
        value = relative_value(self.q_funcs(b.observations, actions).amin(0))
        bc_loss = (actions - b.actions).square().sum(1).mean()
        return Loss(self.config.actor_beta * bc_loss - value, bc_loss=bc_loss)


class ReBRAC(QLearningAlgoBase[ReBRACImpl, ReBRACConfig]):
    """ReBRAC; see ``ReBRACConfig``."""

    learner_class, action_type = ReBRACImpl, ActionSpace.CONTINUOUS
