"""Conservative Q-Learning (Kumar et al., 2020) for discrete actions."""

from dataclasses import dataclass

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.dqn import DQNImpl, TargetSettings
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, NonNegative
from d3rl.engine import Batch, Loss
from d3rl.functional import TD_LOSSES, conservative_gap, forbid


@dataclass
class DiscreteCQLConfig(TargetSettings, type_name="discrete_cql"):
    """Settings of discrete CQL, which is Double DQN with a penalty on actions outside the data.

    It adds alpha * E[logsumexp Q(s, .) - Q(s, a)] to the TD loss, where a is the logged action.
    ``DQNConfig`` describes the other settings.

    Args:
        alpha: The weight of the penalty. A higher one keeps the policy closer to the data.
    """

    target_update_interval: Count = defaults.sync_interval(8000)
    alpha: NonNegative = 1.0

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DiscreteCQL":
        return DiscreteCQL(self, device, enable_ddp)


class DiscreteCQLImpl(DQNImpl[DiscreteCQLConfig]):
    """Double DQN's learner, with the conservative penalty over the allowed actions."""

    double = True

    def loss(self, b: Batch) -> Loss:
        target = self.target(b)
        q = self.q_funcs.estimate(b.observations)
        logged = q.at(b.actions)
        td_loss = logged.loss(target, TD_LOSSES[self.config.td_loss], b.td_weights)
        gap = conservative_gap(forbid(q.values.mean(0), b.action_masks), logged.values.mean(0))
        return Loss(td_loss + self.config.alpha * gap, td_loss=td_loss, conservative_loss=gap)


class DiscreteCQL(QLearningAlgoBase[DiscreteCQLImpl, DiscreteCQLConfig]):
    """Conservative Q-Learning for discrete actions; see ``DiscreteCQLConfig``."""

    learner_class, action_type = DiscreteCQLImpl, ActionSpace.DISCRETE
