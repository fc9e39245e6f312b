"""Behaviour cloning for continuous actions."""

from dataclasses import dataclass
from typing import Annotated

from d3rl._rules import Count, NonNegative, one_of
from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.learner import Batch, Builder, GreedyLearner
from d3rl.algos.settings import adam, default_encoder
from d3rl.base import DeviceArg, LearnableConfig
from d3rl.constants import ActionSpace
from d3rl.engine.plan import Loss, Minimize, Plan
from d3rl.models import EncoderFactory
from d3rl.optimizers import OptimizerFactory


@dataclass
class BCConfig(LearnableConfig, name="bc"):
    """Regress the logged actions: minimise E[(pi(s) - a)^2].

    Args:
        policy_type: ``"stochastic"`` regresses a Gaussian's samples instead. That only ever
            shrinks its spread, so it is no density model. Both kinds act greedily.
    """

    batch_size: Count = 100
    learning_rate: NonNegative = 1e-3
    policy_type: Annotated[str, one_of("deterministic", "stochastic")] = "deterministic"
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = default_encoder()

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "BC":
        return BC(self, device, enable_ddp)


class BCImpl(GreedyLearner[BCConfig]):
    needs_rewards = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.imitator = (
            make.gaussian_policy(c.encoder_factory, log_std=(-4, 15))
            if c.policy_type == "stochastic"
            else make.deterministic_policy(c.encoder_factory)
        )
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.imitator)
        return [Minimize(self.loss, self.optim)]

    def loss(self, b: Batch) -> Loss:
        return Loss((self.imitator(b.observations).sample() - b.actions).square().mean())


class BC(QLearningAlgoBase[BCImpl, BCConfig]):
    """Behaviour cloning; see ``BCConfig``."""

    _learner, _actions = BCImpl, ActionSpace.CONTINUOUS
