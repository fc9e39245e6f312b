"""Goal-conditioned behaviour cloning (Lynch et al., 2019; Ghosh et al., 2021)."""

from dataclasses import dataclass

from d3rl.agent import DeviceArg
from d3rl.agent.goals.base import GoalAlgoBase
from d3rl.agent.goals.learner import GoalConfig, GoalLearner
from d3rl.engine import Builder, Loss, Minimize, Plan
from d3rl.engine.batches import TorchGoals


@dataclass
class GCBCConfig(GoalConfig, type_name="gcbc"):
    """Settings of GCBC, which takes each logged action as a way to whatever was observed later.

    It minimises -log pi(a | s, h). So it follows the logs' detours too, and cannot join episodes.
    """

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "GCBC":
        return GCBC(self, device, enable_ddp)


class GCBCImpl(GoalLearner[GCBCConfig]):
    """GCBC's policy."""

    def build(self, make: Builder) -> Plan:
        self.policy = self.make_policy(make, self.goal_shape)
        self.actor_optim = self.make_optimizer(make, self.policy)
        return [Minimize(self.actor_loss, self.actor_optim)]

    def actor_loss(self, b: TorchGoals) -> Loss:
        return Loss(-self.policy(b.observations, b.actor_goals).log_prob(b.actions).mean())


class GCBC(GoalAlgoBase[GCBCImpl, GCBCConfig]):
    """Goal-conditioned behaviour cloning; see ``GCBCConfig``."""

    learner_class = GCBCImpl
