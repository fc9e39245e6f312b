"""TD3+BC (Fujimoto and Gu, 2021)."""

from dataclasses import dataclass

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos.td3 import TD3Impl, TD3Settings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, NonNegative
from d3rl.engine import Batch, Loss
from d3rl.functional import relative_value


@dataclass
class TD3PlusBCConfig(TD3Settings, type_name="td3_plus_bc"):
    """Settings of TD3+BC, which adds a behaviour cloning term to the loss of TD3's actor.

    The actor minimises E[(pi(s) - a)^2] - alpha * E[Q(s, pi(s))] / E[|Q(s, pi(s))|]. ``TD3Config``
    describes the other settings.

    Args:
        alpha: The weight of the normalised Q against imitation. 0 gives behaviour cloning.
    """

    alpha: NonNegative = 2.5
    update_actor_interval: Count = 2

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "TD3PlusBC":
        return TD3PlusBC(self, device, enable_ddp)


class TD3PlusBCImpl(TD3Impl[TD3PlusBCConfig]):
    """TD3's learner, with the behaviour cloning term in the actor's loss."""

    def actor_loss(self, b: Batch) -> Loss:
        actions = self.policy(b.observations).mode
        value = relative_value(self.q_funcs.first(b.observations, actions))
        bc_loss = (actions - b.actions).square().mean()
        return Loss(bc_loss - self.config.alpha * value, bc_loss=bc_loss)


class TD3PlusBC(QLearningAlgoBase[TD3PlusBCImpl, TD3PlusBCConfig]):
    """TD3+BC; see ``TD3PlusBCConfig``."""

    learner_class, action_type = TD3PlusBCImpl, ActionSpace.CONTINUOUS
